//! What a connection's streams share for sending: the count of output that QUIC keeps until the
//! client has acknowledged it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use quinn_proto::Connection;

use crate::buffer::{BodyChunk, MemoryAccount, Reservation};
use crate::service::ConnContext;

/// A whole response of at most this size is not counted by itself, but as one of QUIC's streams.
pub(super) const SMALL_RESPONSE: usize = 1024;

/// What QUIC keeps for a stream with such a response, at most.
const HELD_PER_STREAM: usize = SMALL_RESPONSE + 512;

/// So few streams are part of what any connection costs.
const UNCOUNTED_STREAMS: usize = 4;

/// What it takes to count a chunk, and to queue it.
const CHUNK_OVERHEAD: usize = 160;

/// A stream that is under way gets this much room, even while no request may start.
const LEAST_ROOM: usize = 4096;

/// A chunk that is in the account until QUIC drops it.
struct Counted {
    bytes: Bytes,
    total: Arc<AtomicUsize>,
    _reservations: [Reservation; 2],
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len() + CHUNK_OVERHEAD, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Sender {
    /// The size of the counted chunks that exist, and of all that ever have.
    held: Option<Arc<AtomicUsize>>,
    counted: u64,
    /// The size of those chunks of which some part waits for the client's windows.
    unsent: usize,
    /// How much may be in QUIC's hands, and how much a stream may add in one turn.
    limit: usize,
    quantum: usize,
    for_streams: Option<Reservation>,
}

impl Sender {
    /// Sets the limits for one call: what the path can carry, and some more to keep it busy.
    #[inline]
    pub(super) fn begin(&mut self, quic: &Connection, context: &ConnContext<'_>) {
        self.quantum = context.room.max(LEAST_ROOM);
        self.limit = self.quantum.saturating_mul(2);
        if self.counted > 0 {
            let on_path = usize::try_from(quic.congestion_state().window()).unwrap_or(usize::MAX);
            let affordable = context.worker.memory.spare().saturating_add(self.in_flight()) / 2;
            self.limit = self.limit.saturating_add(on_path.min(affordable));
        }
    }

    /// Counts the streams that QUIC keeps. Those of the requests under way are among them.
    #[inline]
    pub(super) fn count_streams(&mut self, streams: usize, memory: &Arc<MemoryAccount>) {
        match (streams.saturating_sub(UNCOUNTED_STREAMS) * HELD_PER_STREAM, &mut self.for_streams) {
            (0, _) => self.for_streams = None,
            (held, Some(reservation)) => reservation.set(held),
            (held, None) => self.for_streams = Some(Reservation::for_output(held, memory)),
        }
    }

    /// How much a stream may add in this turn.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        if self.in_flight() < self.limit { self.quantum } else { 0 }
    }

    /// Returns `bytes` in a form that is counted for as long as it exists. It is yet to be sent.
    pub(super) fn count(&mut self, bytes: Bytes, memory: &Arc<MemoryAccount>) -> Bytes {
        let total = Arc::clone(self.held.get_or_insert_default());
        total.fetch_add(bytes.len() + CHUNK_OVERHEAD, Relaxed);
        self.counted += (bytes.len() + CHUNK_OVERHEAD) as u64;
        self.unsent += bytes.len() + CHUNK_OVERHEAD;
        let chunk = BodyChunk::Memory(bytes);
        let _reservations = [
            Reservation::for_chunk(&chunk, memory),
            Reservation::for_output(CHUNK_OVERHEAD, memory),
        ];
        Bytes::from_owner(Counted { bytes: chunk.into_bytes(), total, _reservations })
    }

    /// Notes that no part of a counted chunk of this length waits for a window any more.
    pub(super) fn note_sent(&mut self, len: usize) {
        self.unsent -= len + CHUNK_OVERHEAD;
    }

    #[inline]
    fn held_in_chunks(&self) -> usize {
        self.held.as_ref().map_or(0, |held| held.load(Relaxed))
    }

    /// The output that QUIC has. A stream whose window is shut must not hold up the others.
    #[inline]
    pub(super) fn in_flight(&self) -> usize {
        self.held_in_chunks() - self.unsent
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_in_chunks() + self.for_streams.as_ref().map_or(0, Reservation::bytes)
    }

    /// All the counted output that the client has acknowledged.
    #[inline]
    pub(super) fn taken(&self) -> u64 {
        self.counted - self.held_in_chunks() as u64
    }
}
