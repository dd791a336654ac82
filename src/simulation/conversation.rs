//! What the simulation needs from the clients of each protocol.

use std::ops::Range;

use super::backend::Wire;
use super::record::{Fate, Owed, Record, StreamFate};
use crate::sys::Time;

/// The part of a client that knows a protocol.
pub(super) trait Conversation {
    /// Writes, half-closes, leaves or resets, as far as it wants to now. It may act on the output
    /// that has been taken. Returns when it has more to do, whatever the server does.
    fn act(&mut self, wire: &mut Wire, now: Time) -> Time;

    /// How much of its requests the server may have to hold at once.
    fn largest_request(&self) -> usize;

    /// How far its protocol may go past the limit on unsent output, besides one body.
    fn extra_output(&self) -> usize {
        0
    }

    /// How much of the server's `output` a close has to wait for.
    fn owed(&self, output: &[u8]) -> Owed {
        Owed { replies: output.len(), answers: output.len() }
    }

    /// Says why the connection ended.
    ///
    /// # Panics
    ///
    /// If the server has wronged this client.
    fn judge(&self, record: &Record<'_>) -> Fate;

    /// Like [`judge`](Self::judge) for each of its streams, if its protocol has any.
    fn judge_streams(&self, _: &Record<'_>) -> Vec<StreamFate> {
        Vec::new()
    }

    /// From when the handler of the request with this tag may be dropped although the connection
    /// is open, and when it has to be.
    fn cancellation(&self, _tag: usize, _: &Record<'_>) -> Option<Range<Time>> {
        None
    }

    /// When the protocol has come to the end of the input at the latest.
    fn end_is_seen(&self, record: &Record<'_>) -> Time {
        record.wire.ended
    }
}
