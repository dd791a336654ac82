//! What is passed down to serve one connection.

use super::state::Service;
use crate::buffer::Output;
use crate::message::ConnectionInfo;
use crate::router::Routes;
use crate::state::WorkerState;

/// The worker's routes and state, with the output and the identity of the connection that is being
/// served. It lasts for one call.
pub(crate) struct ConnContext<'a> {
    pub(crate) routes: &'a Routes,
    pub(crate) worker: &'a WorkerState,
    pub(crate) service: &'a mut Service,
    pub(crate) out: &'a mut Output,
    /// No new reply is begun, and no body is asked for more, while `out` is this long.
    pub(crate) room: usize,
    /// `out` goes to a socket as it is, without TLS.
    pub(crate) direct: bool,
    pub(crate) info: &'a ConnectionInfo,
    /// The connection's id in the worker's `WakeQueue`.
    pub(crate) token: u64,
}

impl ConnContext<'_> {
    /// Whether the output is full or the connection's slice of time is spent. If a call leaves it
    /// so, the connection is called again when there is room, and the others have had their turn.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        !self.has_room() || self.worker.budget.is_spent()
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        !self.out.is_full(self.room)
    }

    /// Whether there is room and time for another request. If not, the context is full.
    #[inline(always)]
    pub(crate) fn allows_request(&self) -> bool {
        self.has_room() && self.worker.budget.allows_step()
    }
}
