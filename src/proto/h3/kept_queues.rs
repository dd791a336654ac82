//! The queues in which QUIC keeps the frames of a connection's streams.
//!
//! quinn-proto hands the queue of a stream that has ended to a later one, and never shrinks it. So a
//! connection that has carried large bodies stays larger, up to one long queue for each stream that
//! it allows.

use crate::buffer::Reservation;
use crate::state::WorkerState;

const ENTRY_SIZE: usize = 56;

/// What stays of any stream, with its shortest queue. So many are part of what a connection costs.
const STREAM_SIZE: usize = 448;
const UNCOUNTED_STREAMS: usize = 16;

/// A connection that keeps more than this is asked to make way for a new one when memory is short.
const WORTH_REPLACING: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct KeptQueues {
    /// The entries that all streams have added, and the most that one has had.
    added: usize,
    longest: usize,
    streams: usize,
    reservation: Option<Reservation>,
}

impl KeptQueues {
    /// A stream's queue, which had room for `len` frames, has doubled.
    #[cold]
    pub(super) fn note_doubling(&mut self, len: usize, worker: &WorkerState) {
        self.longest = self.longest.max(2 * len);
        let most = self.longest.saturating_mul(worker.limits.http2_max_streams);
        self.added = (self.added + len).min(most);
        self.reserve(worker);
    }

    /// The client has used so many of the streams that it is allowed at once.
    #[inline]
    pub(super) fn count_streams(&mut self, used: usize, worker: &WorkerState) {
        if used > self.streams + UNCOUNTED_STREAMS {
            self.streams = used - UNCOUNTED_STREAMS;
            self.reserve(worker);
        }
    }

    fn reserve(&mut self, worker: &WorkerState) {
        let new = || Reservation::for_output(0, &worker.memory);
        let held = self.added * ENTRY_SIZE + self.streams * STREAM_SIZE;
        self.reservation.get_or_insert_with(new).set(held);
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::bytes)
    }

    #[inline]
    pub(super) fn is_worth_replacing(&self) -> bool {
        self.added * ENTRY_SIZE > WORTH_REPLACING
    }
}
