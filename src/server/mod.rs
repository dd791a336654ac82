//! The life of a server, from its settings to its end.
//!
//! Each folder uses only those before it: `config`, `listen`, `upgrade`, `supervise`. The file
//! `start` joins them, and `drop_in` runs the result inside a program's own runtime.

mod builder;
mod config;
#[cfg(feature = "axum")]
mod drop_in;
mod error;
mod handle;
mod listen;
mod placement;
mod start;
mod summary;
mod supervise;
mod upgrade;

/// The public part.
pub(crate) mod api {
    pub use super::builder::Server;
    #[cfg(feature = "axum")]
    pub use super::drop_in::serve;
    pub use super::error::{ServerError, ServerErrorKind};
    pub use super::handle::ServerHandle;
    pub use super::supervise::shutdown_handle::ShutdownHandle;
    pub use super::supervise::worker_main::Worker;
    pub use crate::config::{Backend, Steering};
    pub use crate::metrics::LogFormat;

    /// What [`serve`](fn@crate::serve) takes and returns, in the place where axum has its own.
    #[cfg(feature = "axum")]
    pub mod serve {
        pub use crate::server::drop_in::{App, Listener, Serve};
    }
}

/// What the command and the tests reach.
pub(crate) mod internal {
    pub use super::config::env::{variables, with_variables};
    pub use super::config::values::{clean, is_off};

    /// Receives a datagram and its descriptor, for a test that plays the service manager.
    pub fn receive_message(
        socket: &socket2::Socket,
    ) -> std::io::Result<(String, Option<std::os::fd::OwnedFd>)> {
        crate::sys::receive_message(socket)
    }

    /// Gives the server the smallest rings and buffer pools that work.
    pub fn with_tiny_buffers(mut server: crate::Server) -> crate::Server {
        server.tiny_buffers = true;
        server
    }
}
