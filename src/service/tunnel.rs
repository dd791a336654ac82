//! What a connection or a stream speaks after a 101.

use std::task::{Poll, Waker};

use super::context::ConnContext;
use super::state::Service;
use crate::sys::Time;

/// A tunnel may leave this much input because it needs more to make sense of it. More is read then.
pub(crate) const TUNNEL_LOOKAHEAD: usize = 256;

pub(crate) trait Tunnel {
    /// Does all that can be done now, and is ready when the tunnel has ended.
    ///
    /// It consumes from the front of `input`, and may overwrite what it consumes. The rest comes
    /// again, and in time stops the reading.
    /// `ended` says that no more will come. It is called when there is input, when a full output
    /// has room again, when `waker` is woken, after [`expire`](Self::expire) and when draining begins.
    fn advance(
        &mut self,
        input: &mut &mut [u8],
        ended: bool,
        waker: &Waker,
        context: &mut ConnContext<'_>,
    ) -> Poll<()>;

    fn deadline(&self) -> Time;

    /// Tells the tunnel that its deadlines up to `now` have passed. It must not judge that by the
    /// clock, since the input that meets them may be waiting in the socket.
    fn expire(&mut self, now: Time);

    /// The peer is taking output that was made earlier, so it cannot yet answer what came later.
    fn note_peer_is_reading(&mut self, service: &Service);

    fn held_bytes(&self) -> usize;

    /// Whether the tunnel keeps the waker that it is given. If not, no waker is made. When this
    /// becomes true, [`advance`](Self::advance) is called again with a real one.
    fn needs_waker(&self) -> bool {
        true
    }

    /// Whether it may have written more than a ping or a close since this was last asked.
    fn take_has_written_data(&mut self) -> bool {
        true
    }

    /// Whether the tunnel holds nothing, and waits for nothing but input or a wake-up.
    fn is_idle(&self) -> bool {
        false
    }
}

/// Makes the tunnel, once the 101 is out.
pub(crate) type OpenTunnel = Box<dyn FnOnce(&Service) -> Box<dyn Tunnel>>;
