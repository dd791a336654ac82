//! How much input QUIC holds for a stream.
//!
//! quinn-proto does not say. It reports each STREAM frame, though, and makes one chunk of it. So a
//! stream's frames, less the chunks that have been read, are those that wait.

use super::kept_queues::KeptQueues;
use crate::state::WorkerState;

/// A frame that waits keeps its whole datagram in memory.
pub(super) const HELD_PER_FRAME: usize = 1550;

/// QUIC compacts a stream's frames when they take this much more than 2.5 times their data, or
/// when they would fill a longer queue than this.
const UNCOMPACTED: usize = 32 * 1024;
const LONGEST_QUEUE: u32 = 4096;

#[derive(Clone, Copy)]
pub(super) struct WaitingFrames {
    count: u32,
    /// How many the stream's queue has room for.
    room: u32,
}

impl WaitingFrames {
    /// QUIC reports the frame that opens a stream only as the opening.
    pub(super) const OPENING: Self = Self { count: 1, room: 4 };

    pub(super) fn is_empty(self) -> bool {
        self.count == 0
    }

    #[inline]
    pub(super) fn note_frame(&mut self, queues: &mut KeptQueues, worker: &WorkerState) {
        self.count = self.count.saturating_add(1);
        if self.count > self.room && self.room < LONGEST_QUEUE {
            queues.note_doubling(self.room as usize, worker);
            self.room *= 2;
        }
    }

    #[inline]
    pub(super) fn note_read(&mut self) {
        self.count = self.count.saturating_sub(1);
    }

    /// The most that they take, on a stream with this window.
    pub(super) fn bytes(self, window: usize) -> usize {
        let most = window.saturating_mul(5) / 2 + UNCOMPACTED;
        (self.count as usize).saturating_mul(HELD_PER_FRAME).min(most)
    }
}
