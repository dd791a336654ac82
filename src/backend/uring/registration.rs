//! The ring's table of registered sockets.

use io_uring::types::Fd;

use super::ring::Ring;

/// After this many sends, a connection is likely to repay the system call that registers its
/// socket.
///
/// The number must be above zero, so that the ring has been entered since the slot's last
/// connection was closed.
const SENDS_BEFORE_REGISTERING: u8 = 4;

/// Whether a connection's socket is in the ring's table of registered files. That spares each send
/// the kernel's look-up and two atomic operations. All other operations use the ordinary
/// descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Registration {
    /// The socket is not registered yet, and has made this many sends.
    Pending(u8),
    Done,
    Refused,
}

impl Default for Registration {
    fn default() -> Self {
        Self::Pending(0)
    }
}

impl Registration {
    #[inline]
    pub(super) fn count_send(&mut self, ring: &Ring, slot: usize, fd: Fd) {
        *self = match *self {
            Self::Pending(sends @ ..SENDS_BEFORE_REGISTERING) => Self::Pending(sends + 1),
            Self::Pending(_) if ring.register(slot, fd) => Self::Done,
            _ => Self::Refused,
        };
    }
}
