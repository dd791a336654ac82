//! Connections that are ready together are served in rounds: all the reads, then all the handlers,
//! then all the sends. Each kind of code then finds itself in the CPU's caches.

use std::collections::VecDeque;
use std::ops::Range;

use crate::backend::table::ConnId;

/// A round ends with the read that reaches one of these two limits. They keep the round's input in
/// the first-level cache.
const MAX_READS: usize = 32;
const MAX_BYTES: usize = 16 * 1024;

pub(super) struct Round {
    /// The round's input, with room for one whole read after [`MAX_BYTES`].
    buffer: Box<[u8]>,
    read_size: usize,
    filled: usize,
    /// Each read's connection, and where it ends in `buffer`.
    reads: Vec<(ConnId, usize)>,
    /// How many of the reads have been reported.
    reported: usize,
    /// Where in `buffer` the latest reported read lies.
    latest: Range<usize>,
    sends: VecDeque<(ConnId, Vec<u8>)>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// Sends wait for one another.
    Holding,
    /// The round's sends have begun, and no more may join. Each send can lead to another, so the
    /// round might never end.
    Sending,
}

impl Round {
    pub(super) fn new(read_size: usize) -> Self {
        Self {
            buffer: vec![0; MAX_BYTES + read_size].into(),
            reads: Vec::with_capacity(MAX_READS),
            read_size,
            filled: 0,
            phase: Phase::Reading,
            reported: 0,
            latest: 0..0,
            sends: VecDeque::with_capacity(MAX_READS),
        }
    }

    /// All the sends have been made. If all the reads have been reported too, the next round starts.
    #[inline(always)]
    pub(super) fn end_sending(&mut self) {
        debug_assert!(self.sends.is_empty());
        self.phase = Phase::Reading;
        if self.has_unreported() {
            return;
        }
        self.reads.clear();
        self.filled = 0;
        self.reported = 0;
        self.latest = 0..0;
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.reads.len() == MAX_READS || self.filled >= MAX_BYTES
    }

    /// Where the next read goes, while the round is not full.
    #[inline(always)]
    pub(super) fn space(&mut self) -> &mut [u8] {
        debug_assert!(!self.is_full());
        &mut self.buffer[self.filled..self.filled + self.read_size]
    }

    pub(super) fn limit_reads(&mut self, most: usize) {
        self.read_size = most.min(self.buffer.len() - MAX_BYTES);
    }

    #[inline(always)]
    pub(super) fn add_read(&mut self, conn: ConnId, len: usize) {
        self.filled += len;
        self.reads.push((conn, self.filled));
    }

    /// Makes the next read the one that is [`received`](Self::received).
    #[inline(always)]
    pub(super) fn next_read(&mut self) -> Option<ConnId> {
        let &(conn, end) = self.reads.get(self.reported)?;
        self.reported += 1;
        self.latest = self.latest.end..end;
        Some(conn)
    }

    #[inline(always)]
    pub(super) fn has_unreported(&self) -> bool {
        self.reported < self.reads.len()
    }

    /// Whether a new send should join the round, because reads or other sends are still waiting.
    #[inline(always)]
    pub(super) fn takes_send(&self) -> bool {
        self.phase == Phase::Holding || self.phase == Phase::Reading && self.has_unreported()
    }

    pub(super) fn hold_sends(&mut self) {
        self.phase = Phase::Holding;
    }

    #[inline(always)]
    pub(super) fn add_send(&mut self, conn: ConnId, buffer: Vec<u8>) {
        self.phase = Phase::Holding;
        self.sends.push_back((conn, buffer));
    }

    #[inline(always)]
    pub(super) fn next_send(&mut self) -> Option<(ConnId, Vec<u8>)> {
        self.phase = Phase::Sending;
        self.sends.pop_front()
    }

    #[inline(always)]
    pub(super) fn received(&mut self) -> &mut [u8] {
        &mut self.buffer[self.latest.clone()]
    }
}
