//! Async work that a router leaves for the end of its server.

use super::builder::{Router, ShutdownWork};

#[cfg(feature = "tokio")]
impl Router {
    /// Adds async work for the server's end, such as flushing a batch or closing a pool.
    ///
    /// It runs on this worker's runtime, after the requests of all workers have ended and before
    /// any runtime does. A router's pieces run one after another, in the order in which they were
    /// added, nested or merged. They have what is left of the
    /// [timeout](crate::Limits::shutdown_timeout), and at least the
    /// [grace](crate::Limits::drain_grace). Then they are dropped.
    ///
    /// It also runs after an upgrade and after a worker has died, but not if the start fails.
    ///
    /// ```no_run
    /// use corelane::{Router, Server};
    ///
    /// # struct Pool;
    /// # impl Pool { async fn close(self) {} }
    /// # async fn connect() -> std::io::Result<Pool> { Ok(Pool) }
    /// Server::new().serve_async(async |_worker| {
    ///     let pool = connect().await?;
    ///     Ok(Router::new().on_shutdown(async move || pool.close().await))
    /// })?;
    /// # Ok::<(), corelane::ServerError>(())
    /// ```
    pub fn on_shutdown(mut self, work: impl AsyncFnOnce() + 'static) -> Self {
        self.is_async = true;
        self.shutdown_work.push(Box::pin(async move { work().await }));
        self
    }
}

impl Router {
    pub(crate) fn take_shutdown_work(&mut self) -> Vec<ShutdownWork> {
        std::mem::take(&mut self.shutdown_work)
    }
}
