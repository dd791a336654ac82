//! A server that runs in the background.

use std::fmt;
use std::net::SocketAddr;
use std::thread::JoinHandle;

use super::config::builder::Backend;
use super::error::{ServerError, ServerErrorKind};
use crate::logging;

/// A running server. Dropping it shuts the server down, and waits for that.
#[must_use = "dropping the handle shuts the server down"]
pub struct ServerHandle {
    addresses: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    backend: Backend,
    begin_shutdown: Box<dyn Fn() + Send + Sync>,
    supervisor: Option<JoinHandle<Result<(), ServerError>>>,
}

impl ServerHandle {
    pub(super) fn new(
        addresses: Vec<SocketAddr>,
        admin: Option<SocketAddr>,
        backend: Backend,
        begin_shutdown: Box<dyn Fn() + Send + Sync>,
        supervisor: JoinHandle<Result<(), ServerError>>,
    ) -> Self {
        Self { addresses, admin, backend, begin_shutdown, supervisor: Some(supervisor) }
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

    /// Every IP address that the server listens on, in the order in which they were given.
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
        (self.begin_shutdown)();
        self.wait()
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
        let outcome = supervisor.join().unwrap_or_else(panicked);
        logging::flush();
        outcome
    }
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        (self.begin_shutdown)();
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
