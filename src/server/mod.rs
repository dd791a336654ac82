//! The life of a server, from its settings to its end.
//!
//! Each folder uses only those before it: `listen`, `handover`, `supervise`. The file `start` joins
//! them, `builder` is their public face, and `drop_in` runs the result inside a program's own
//! runtime.

mod builder;
#[cfg(feature = "axum")]
mod drop_in;
mod error;
mod handle;
mod handover;
mod listen;
mod log_filter;
mod memory;
mod placement;
mod start;
mod summary;
mod supervise;

/// The public part.
pub(crate) mod api {
    pub use super::builder::Server;
    #[cfg(feature = "axum")]
    pub use super::drop_in::serve;
    pub use super::error::{ServerError, ServerErrorKind};
    pub use super::handle::ServerHandle;
    pub use super::listen::named::Listener;
    pub use super::log_filter::log_filter;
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
    pub use super::builder::{with_tiny_buffers, with_variables, with_variables_and_flags};
    pub use crate::config::{Setting, clean, is_off, settings};

    /// Receives a datagram and its descriptor, for a test that plays the service manager.
    pub fn receive_message(
        socket: &socket2::Socket,
    ) -> std::io::Result<(String, Option<std::os::fd::OwnedFd>)> {
        crate::sys::receive_message(socket)
    }
}
