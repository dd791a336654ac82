//! [`serve`], which takes the place of `axum::serve` in a program that has a runtime of its own.

mod app;
mod listener;
mod run;

use std::{fmt, io};

pub use app::App;
pub use listener::Listener;
use run::{BoxFuture, BuildRouter};

use super::builder::Server;
use super::supervise::worker_main::Worker;

/// Serves an axum app on `listener`, in the place of `axum::serve`.
///
/// ```no_run
/// use axum::routing::get;
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> std::io::Result<()> {
///     let app = axum::Router::new().route("/", get(async || "hello"));
///     let listener = tokio::net::TcpListener::bind("0.0.0.0:3000").await?;
///     corelane::serve(listener, app).await
/// }
/// ```
///
/// The server starts when the future is first polled. A handler starts on a worker, and moves to
/// the caller's runtime if it waits or is costly. The tasks that it spawns live until that runtime
/// ends, even if the server has ended before. Dropping the future begins a shutdown, and does not wait for it.
///
/// No signal handler is installed. The `CORELANE_` variables apply, except `CORELANE_LISTEN`. Of
/// several servers that run side by side, the first to start gets `CORELANE_ADMIN`.
///
/// # Errors
///
/// The future fails if the server cannot start, or a worker dies. The error holds a
/// [`ServerError`](crate::ServerError).
pub fn serve<L: Listener, Kind>(listener: L, app: impl App<Kind>) -> Serve<L> {
    let server = Server::new().systemd(false);
    // An app need not be `Sync`.
    let app = std::sync::Mutex::new(app);
    let router = Box::new(move |_: &Worker| {
        let app = app.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone();
        app.into_router()
    });
    Serve { listener, server, router, signal: Box::pin(std::future::pending()) }
}

/// What [`serve`] returns. Await it to run the server.
#[must_use = "the server runs only when this is awaited"]
pub struct Serve<L> {
    listener: L,
    server: Server,
    router: BuildRouter,
    signal: BoxFuture<()>,
}

impl<L: Listener> Serve<L> {
    /// Shuts the server down when `signal` resolves, as [`ServerHandle::shutdown`] does. The future
    /// resolves once the requests under way have finished.
    ///
    /// [`ServerHandle::shutdown`]: crate::ServerHandle::shutdown
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.signal = Box::pin(signal);
        self
    }

    /// Changes the server's settings. The `CORELANE_` variables override them.
    ///
    /// `change` receives the defaults of a [`Server`], but without [`systemd`](Server::systemd). An
    /// address that it adds is served besides the listener.
    /// [`upgrade_on_signal`](Server::upgrade_on_signal) fails the start, since the new process
    /// could not bind the listener's address.
    ///
    /// ```no_run
    /// # async fn run(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// corelane::serve(listener, app).configure(|server| server.workers(4).access_log("stdout")).await
    /// # }
    /// ```
    pub fn configure(mut self, change: impl FnOnce(Server) -> Server) -> Self {
        self.server = change(self.server);
        self
    }

    /// The address that the listener is bound to.
    ///
    /// # Errors
    ///
    /// Those of the listener's own `local_addr`.
    pub fn local_addr(&self) -> io::Result<L::Addr> {
        axum::serve::Listener::local_addr(&self.listener)
    }
}

impl<L: Listener> IntoFuture for Serve<L> {
    type Output = io::Result<()>;
    type IntoFuture = BoxFuture<io::Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { listener, server, router, signal } = self;
        Box::pin(async move {
            let listener = listener.into_socket()?;
            run::run(server, listener, router, signal).await.map_err(io::Error::other)
        })
    }
}

impl<L: fmt::Debug> fmt::Debug for Serve<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("listener", &self.listener).finish_non_exhaustive()
    }
}
