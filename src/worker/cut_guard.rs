//! Makes sure that a reply whose end only the close marks cannot pass for whole when it is cut off,
//! even by the death of the process.
//!
//! The peer has to see a reset. On TCP, a linger time of zero makes every close send one. A Unix
//! socket ignores that option, and is reset only by a close with unread input. So its input is
//! peeked at, and the request's last byte stays in the socket until the reply is complete.
//!
//! No byte is kept while more of the request has to come. The kernel charges a whole write to the
//! peer's send buffer until its last byte is read, and wakes the peer only once three quarters of
//! that buffer are free. A peer with a small buffer, or one that uses `sendfile`, would never send
//! the rest, and it cannot be told from one that pauses. If the process dies meanwhile, the peer
//! reads a plain end, and its next write fails.

use std::io;

use crate::backend::{ConnId, IoBackend};
use crate::sys::{queues, socket};

/// The most that one look at a Unix socket takes.
pub(super) const PEEK_SIZE: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CutGuard {
    Off,
    /// The linger time is zero.
    ResetOnClose,
    /// The worker reads this Unix socket by itself, and has left nothing in it.
    Peeking,
    /// As `Peeking`, but the socket still has the last byte that the protocol has seen.
    HoldingByte,
}

/// What a look at a Unix socket has found.
pub(super) enum Peeked<'a> {
    Input(&'a mut [u8]),
    Nothing,
    End,
    Failure,
}

impl CutGuard {
    /// The guard of a new connection on a Unix socket.
    pub(super) fn start_peeking(conn: ConnId, backend: &mut impl IoBackend) -> Self {
        backend.read_manually(conn, true);
        Self::Peeking
    }

    #[inline]
    pub(super) fn is_peeking(self) -> bool {
        matches!(self, Self::Peeking | Self::HoldingByte)
    }

    /// How much of the socket's unread input the protocol has seen.
    pub(super) fn held_len(self) -> usize {
        usize::from(self == Self::HoldingByte)
    }

    /// Looks at the new input. If there is any, [`consume`](Self::consume) has to follow.
    pub(super) fn peek<'a>(
        self,
        conn: ConnId,
        backend: &impl IoBackend,
        buffer: &'a mut [u8],
    ) -> Peeked<'a> {
        let Some(socket) = backend.socket(conn) else { return Peeked::Nothing };
        // A byte that is held hides the end of the input from a read. The end is asked for first,
        // since more input may come right before it.
        let has_ended = self == Self::HoldingByte && queues::has_peer_shut_down(socket);
        match socket::peek(socket, buffer) {
            Ok(len) if len > self.held_len() => Peeked::Input(&mut buffer[self.held_len()..len]),
            Ok(len) if len == 0 || has_ended => Peeked::End,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Peeked::Failure,
            Ok(_) | Err(_) => Peeked::Nothing,
        }
    }

    /// Takes the `len` bytes that [`peek`](Self::peek) has shown out of the socket, but for the
    /// last one if `holds_byte`. It overwrites `buffer`.
    pub(super) fn consume(
        &mut self,
        len: usize,
        holds_byte: bool,
        conn: ConnId,
        backend: &impl IoBackend,
        buffer: &mut [u8],
    ) {
        let mut left = self.held_len() + len - usize::from(holds_byte);
        // A read stops early at a message that carries descriptors or other credentials.
        while left > 0
            && let Some(socket) = backend.socket(conn)
            && let Ok(read @ 1..) = socket::recv(socket, &mut buffer[..left])
        {
            left -= read;
        }
        *self = if holds_byte { Self::HoldingByte } else { Self::Peeking };
    }

    /// Gives the reading back to the backend, since no reply will need the guard.
    pub(super) fn stop_peeking(&mut self, conn: ConnId, backend: &mut impl IoBackend) {
        self.release(conn, backend);
        backend.read_manually(conn, false);
        *self = Self::Off;
    }

    /// Makes any close reset the connection. One that peeks has its byte for that.
    pub(super) fn engage(&mut self, conn: ConnId, backend: &mut impl IoBackend) {
        if *self == Self::Off {
            backend.set_reset_on_close(conn, true);
            *self = Self::ResetOnClose;
        }
    }

    /// Lets a close be an orderly one again.
    pub(super) fn release(&mut self, conn: ConnId, backend: &mut impl IoBackend) {
        match self {
            Self::Off | Self::Peeking => {}
            Self::ResetOnClose => {
                backend.set_reset_on_close(conn, false);
                *self = Self::Off;
            }
            Self::HoldingByte => self.consume(0, false, conn, backend, &mut [0]),
        }
    }
}
