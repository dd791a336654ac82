//! Configuration, listeners, and the life of a server from its start to its end.

mod address;
mod admin;
mod bind;
mod builder;
mod busy_poll;
mod check;
mod crew;
mod env;
mod error;
mod gate;
mod group;
mod handle;
mod handover;
#[cfg(feature = "tls")]
mod inherit;
mod label;
mod listeners;
mod operations;
mod placement;
mod pulse;
mod sharing;
mod signals;
mod start;
mod steering;
mod summary;
mod supervisor;
mod systemd;
mod thread;
mod upgrade;

use api::*;

/// The public part.
pub(crate) mod api {
    pub use super::builder::{Backend, Server, Steering};
    pub use super::error::{ServerError, ServerErrorKind};
    pub use super::handle::ServerHandle;
    pub use super::thread::Worker;
    pub use crate::metrics::LogFormat;
}

/// What the command and the tests reach.
pub(crate) mod internal {
    pub use super::env::{variables, with_variables};

    /// Receives a datagram and its descriptor, for a test that plays the service manager.
    pub fn receive_message(
        socket: &socket2::Socket,
    ) -> std::io::Result<(String, Option<std::os::fd::OwnedFd>)> {
        crate::sys::receive_message(socket)
    }

    /// Gives the server the smallest rings and buffer pools that work.
    pub fn with_tiny_buffers(mut server: super::Server) -> super::Server {
        server.tiny_buffers = true;
        server
    }
}
