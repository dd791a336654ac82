//! A server that runs in the background.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use super::error::{ServerError, ServerErrorKind};
use super::supervise::latch::Latch;
use super::supervise::shutdown_handle::ShutdownHandle;
use super::supervise::supervisor::Supervisor;
use crate::config::Backend;
use crate::logging;

/// A running server. Dropping it shuts the server down, and waits for that.
#[must_use = "dropping the handle shuts the server down"]
pub struct ServerHandle {
    addresses: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    backend: Backend,
    shutdown: ShutdownHandle,
    /// It is set when the supervisor's thread has nothing more to do.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    ended: Arc<Latch>,
    supervisor: Option<JoinHandle<Result<(), ServerError>>>,
}

impl ServerHandle {
    /// Gives the supervisor its thread.
    pub(super) fn spawn(
        addresses: Vec<SocketAddr>,
        admin: Option<SocketAddr>,
        backend: Backend,
        shutdown: ShutdownHandle,
        supervisor: Supervisor,
    ) -> io::Result<Self> {
        let ended = Arc::new(Latch::default());
        let end = AnnounceEnd(Arc::clone(&ended));
        let thread = thread::Builder::new().name("corelane".into()).spawn(move || {
            let _end = end;
            supervisor.run()
        })?;
        Ok(Self { addresses, admin, backend, shutdown, ended, supervisor: Some(thread) })
    }

    /// The first IP address that the server listens on, with the port that the kernel chose for
    /// port 0.
    ///
    /// # Panics
    ///
    /// If the server listens on Unix sockets only, as it may with `CORELANE_LISTEN`. Use
    /// [`local_addrs`](Self::local_addrs) where that can happen.
    pub fn local_addr(&self) -> SocketAddr {
        *self.addresses.first().expect("the server listens on no IP address")
    }

    /// Every IP address that the server listens on, in the order in which they were given. Those
    /// with a [name](crate::Listener) come last.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The IP address of the [admin listener](crate::Server::admin), if it has one.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// The backend that the workers use. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Stops accepting, lets the requests under way finish, and returns when the server has ended.
    ///
    /// It waits for the [delay](crate::Server::shutdown_delay) first, if there is one.
    /// A connection's next reply says `Connection: close`. One that stays idle is closed after
    /// the [grace](crate::Limits::drain_grace), and all that is left after the
    /// [timeout](crate::Limits::shutdown_timeout). A moment after that it returns, even if a
    /// worker is stuck. That worker's thread is left behind.
    ///
    /// # Errors
    ///
    /// A worker has died, or is stuck in a handler.
    pub fn shutdown(self) -> Result<(), ServerError> {
        self.shutdown.shutdown();
        self.wait()
    }

    /// A handle that can be cloned, to begin the shutdown from elsewhere or to hear of the drain.
    pub fn shutdown_handle(&self) -> ShutdownHandle {
        self.shutdown.clone()
    }

    /// Serves until `signal` resolves, and then [shuts down](Self::shutdown), without blocking the
    /// caller's runtime. It also returns if something else has ended the server.
    ///
    /// Dropping the future drops the handle, which blocks until the server has shut down.
    ///
    /// ```no_run
    /// use corelane::{Router, Server};
    ///
    /// # async fn lease_is_lost() {}
    /// # async fn run() -> Result<(), corelane::ServerError> {
    /// let server = Server::new().start(|_worker| Router::new())?;
    /// server.run_until(lease_is_lost()).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The same as for [`shutdown`](Self::shutdown).
    #[cfg(feature = "tokio")]
    pub async fn run_until(mut self, signal: impl Future) -> Result<(), ServerError> {
        either(signal, self.ended.wait()).await;
        self.shutdown.shutdown();
        self.ended().await
    }

    /// Like [`wait`](Self::wait), without blocking the caller's runtime.
    #[cfg(feature = "tokio")]
    pub(super) async fn ended(&mut self) -> Result<(), ServerError> {
        self.ended.wait().await;
        self.join()
    }

    /// Waits until a signal, an upgrade or a failure has ended the server.
    ///
    /// # Errors
    ///
    /// The same as for [`shutdown`](Self::shutdown).
    pub fn wait(mut self) -> Result<(), ServerError> {
        self.join()
    }

    fn join(&mut self) -> Result<(), ServerError> {
        let panicked =
            |_| Err(ServerError::new(ServerErrorKind::Worker, "the supervisor panicked"));
        let Some(supervisor) = self.supervisor.take() else { return Ok(()) };
        supervisor.join().unwrap_or_else(panicked)
    }
}

/// Ends the supervisor's thread, even if that panics.
struct AnnounceEnd(Arc<Latch>);

impl Drop for AnnounceEnd {
    fn drop(&mut self) {
        logging::flush();
        self.0.set();
    }
}

/// Waits until one of the two has resolved.
#[cfg(feature = "tokio")]
pub(super) async fn either(first: impl Future, second: impl Future) {
    use std::pin::pin;
    use std::task::Poll;

    let (mut first, mut second) = (pin!(first), pin!(second));
    std::future::poll_fn(|cx| {
        let is_ready = first.as_mut().poll(cx).is_ready() || second.as_mut().poll(cx).is_ready();
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        self.shutdown.shutdown();
        // The supervisor has already logged any error.
        let _ = self.join();
    }
}

impl fmt::Debug for ServerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("ServerHandle");
        f.field("addresses", &self.addresses)
            .field("backend", &self.backend)
            .finish_non_exhaustive()
    }
}
