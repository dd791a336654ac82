//! What a connection or a stream speaks after a 101, and how a response takes that along.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};

use http::{Response, StatusCode};
use send_wrapper::SendWrapper;

use crate::buffer::{Output, StallJudge};
use crate::state::WorkerState;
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
        context: &mut TunnelContext<'_>,
    ) -> Poll<()>;

    fn deadline(&self) -> Time;

    /// Tells the tunnel that its deadlines up to `now` have passed. It must not judge that by the
    /// clock, since the input that meets them may be waiting in the socket.
    fn expire(&mut self, now: Time);

    /// The peer is taking output that was made earlier, so it cannot yet answer what came later.
    fn note_peer_is_reading(&mut self, worker: &WorkerState);

    fn held_bytes(&self) -> usize;

    /// What the tunnel holds of a message that has yet to become whole.
    fn arriving_bytes(&self) -> usize {
        0
    }

    /// Gives up input that has stalled, if `judge` says so. Returns whether it did, and then
    /// [`advance`](Self::advance) follows.
    fn refuse_stalled(&mut self, _judge: &mut StallJudge, _worker: &WorkerState) -> bool {
        false
    }

    /// Whether the tunnel keeps the waker that it is given. If not, no waker is made. When this
    /// becomes true, [`advance`](Self::advance) is called again with a real one.
    fn needs_waker(&self) -> bool {
        true
    }

    /// Whether the tunnel may have written more than a ping or a close since the last call.
    fn take_has_written_data(&mut self) -> bool {
        true
    }

    /// Whether the tunnel holds nothing, and waits for nothing but input or a wake-up.
    fn is_idle(&self) -> bool {
        false
    }
}

/// Makes the tunnel, once the 101 is out.
pub(crate) type OpenTunnel = Box<dyn FnOnce(&WorkerState) -> Box<dyn Tunnel>>;

/// Where a tunnel writes. It lasts for one call.
pub(crate) struct TunnelContext<'a> {
    pub(crate) worker: &'a WorkerState,
    pub(crate) out: &'a mut Output,
    /// The tunnel makes no more output while `out` is this long.
    pub(crate) room: usize,
}

impl TunnelContext<'_> {
    /// Whether the output is full or the connection's slice of time is spent. If a call leaves it
    /// so, another follows when there is room, and the others have had their turn.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.out.is_full(self.room) || self.worker.budget.is_spent()
    }
}

/// The extension of a response that opens a tunnel. Middleware may replace the body, and keeps this.
#[derive(Clone)]
struct Attachment {
    /// A 101, or the 2xx for a CONNECT. Middleware that changes the status declines the tunnel.
    status: StatusCode,
    open: Arc<SendWrapper<Cell<Option<OpenTunnel>>>>,
}

pub(crate) fn attach_tunnel<B>(response: &mut Response<B>, open: OpenTunnel) {
    let open = Arc::new(SendWrapper::new(Cell::new(Some(open))));
    let status = response.status();
    response.extensions_mut().insert(Attachment { status, open });
}

#[inline]
pub(crate) fn take_tunnel<B>(response: &Response<B>) -> Option<OpenTunnel> {
    let attachment: &Attachment = response.extensions().get()?;
    Cell::take(&attachment.open).filter(|_| attachment.status == response.status())
}
