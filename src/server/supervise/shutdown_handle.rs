//! How any part of a program begins a shutdown, and hears of one.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::event::SupervisorEvent;
use super::latch::Latch;

/// Begins a server's shutdown, and tells when its drain has begun.
///
/// It comes from [`Worker::shutdown_handle`](crate::Worker::shutdown_handle) or
/// [`ServerHandle::shutdown_handle`](crate::ServerHandle::shutdown_handle). It can be cloned and
/// sent to any thread, and dropping it does nothing.
///
/// ```no_run
/// use corelane::{Router, Server};
///
/// Server::new().serve(|worker| {
///     let server = worker.shutdown_handle();
///     Router::new().post("/quit", move |_req, reply| {
///         server.shutdown();
///         reply.text("goodbye")
///     })
/// })?;
/// # Ok::<(), corelane::ServerError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ShutdownHandle {
    /// `None` if the handle is detached.
    supervisor: Option<Sender<SupervisorEvent>>,
    /// Each worker has its own, so that the streams of two workers share no lock.
    draining: Arc<Latch>,
}

impl ShutdownHandle {
    pub(crate) fn new(supervisor: Sender<SupervisorEvent>) -> Self {
        Self { supervisor: Some(supervisor), draining: Arc::default() }
    }

    /// A handle that belongs to no server, for a router under test. It and its clones are draining
    /// as soon as one of them calls [`shutdown`](Self::shutdown).
    pub fn detached() -> Self {
        Self { supervisor: None, draining: Arc::default() }
    }

    /// Begins what [`ServerHandle::shutdown`](crate::ServerHandle::shutdown) does, and returns at
    /// once. A later call changes nothing.
    pub fn shutdown(&self) {
        match &self.supervisor {
            // The send fails only if the server has ended already.
            Some(supervisor) => _ = supervisor.send(SupervisorEvent::Shutdown),
            None => self.announce_drain(),
        }
    }

    /// Whether the drain has begun, for a shutdown or because an
    /// [upgrade](crate::Server::upgrade_on_signal) has handed over. During the
    /// [delay](crate::Server::shutdown_delay) it has not.
    pub fn is_draining(&self) -> bool {
        self.draining.is_set()
    }

    /// Resolves once the server [is draining](Self::is_draining). A response that would otherwise
    /// never end should end then, so that its client reconnects to another process.
    ///
    /// ```
    /// use corelane::http::Response;
    /// use corelane::{Body, Router, Worker};
    /// use futures_util::{StreamExt, stream};
    ///
    /// # fn events() -> stream::Pending<std::io::Result<String>> { stream::pending() }
    /// fn router(worker: &Worker) -> Router {
    ///     let server = worker.shutdown_handle();
    ///     Router::new().get_async("/events", async move |_req| {
    ///         Ok(Response::new(Body::from_stream(events().take_until(server.draining()))))
    ///     })
    /// }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn draining(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let draining = Arc::clone(&self.draining);
        async move { draining.wait().await }
    }

    /// Has every connection closed at once.
    #[cfg(feature = "axum")]
    pub(in crate::server) fn stop(&self) {
        if let Some(supervisor) = &self.supervisor {
            let _ = supervisor.send(SupervisorEvent::Stop);
        }
    }

    pub(super) fn announce_drain(&self) {
        self.draining.set();
    }
}
