//! The listeners that [`serve`](super::serve) takes.

use std::io;

use socket2::Socket;
use tokio::net::{TcpListener, UnixListener};

/// What [`serve`](super::serve) listens on: tokio's `TcpListener` or its `UnixListener`. The trait
/// is sealed.
#[diagnostic::on_unimplemented(
    message = "corelane::serve takes a tokio `TcpListener` or `UnixListener`, and not `{Self}`",
    note = "the workers accept for themselves, so pass the listener without `tap_io` or another \
            wrapper; TCP_NODELAY is always on, and `Serve::configure` sets TLS"
)]
pub trait Listener: axum::serve::Listener + IntoSocket {}

impl Listener for TcpListener {}
impl Listener for UnixListener {}

/// It is not exported, which seals [`Listener`].
pub trait IntoSocket {
    /// Takes the socket away from the caller's runtime.
    #[doc(hidden)]
    fn into_socket(self) -> io::Result<Socket>;
}

impl IntoSocket for TcpListener {
    fn into_socket(self) -> io::Result<Socket> {
        self.into_std().map(Socket::from)
    }
}

impl IntoSocket for UnixListener {
    fn into_socket(self) -> io::Result<Socket> {
        self.into_std().map(Socket::from)
    }
}
