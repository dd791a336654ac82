//! Lines on their way from one worker to the access log's thread.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::thread::Thread;

const LEAST_CAPACITY: usize = 64 << 10;
const CAPACITY: usize = 1 << 20;

/// The reader is woken when this part of the queue is in use. With less, it finds the lines at its
/// next regular flush.
const WAKE_DIVISOR: usize = 8;

/// A ring of bytes with one writer and one reader, neither of which ever waits for the other.
pub(crate) struct LineQueue {
    ring: Box<[AtomicU8]>,
    /// How many bytes were ever pushed, and how many taken.
    pushed: AtomicUsize,
    taken: AtomicUsize,
    dropped: AtomicU64,
    reader: Thread,
}

impl LineQueue {
    /// The queue takes `memory`, within reason.
    pub(super) fn new(reader: Thread, memory: usize) -> Self {
        let capacity = 1 << memory.clamp(LEAST_CAPACITY, CAPACITY).ilog2();
        Self {
            ring: (0..capacity).map(|_| AtomicU8::new(0)).collect(),
            pushed: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            reader,
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.ring.len()
    }

    /// Adds all of `line`, or counts it as dropped.
    pub(super) fn push(&self, line: &[u8]) {
        let start = self.pushed.load(Relaxed);
        let waiting = start - self.taken.load(Acquire);
        if waiting + line.len() > self.capacity() {
            return self.count_dropped(1);
        }
        for (cell, &byte) in self.cells(start).zip(line) {
            cell.store(byte, Relaxed);
        }
        self.pushed.store(start + line.len(), Release);
        let wake_at = self.capacity() / WAKE_DIVISOR;
        if waiting < wake_at && waiting + line.len() >= wake_at {
            self.reader.unpark();
        }
    }

    /// Moves all lines to the end of `out`.
    pub(super) fn take(&self, out: &mut Vec<u8>) {
        let start = self.taken.load(Relaxed);
        let end = self.pushed.load(Acquire);
        debug_assert!(end - start <= self.capacity());
        out.extend(self.cells(start).take(end - start).map(|cell| cell.load(Relaxed)));
        self.taken.store(end, Release);
    }

    pub(super) fn count_dropped(&self, lines: u64) {
        self.dropped.fetch_add(lines, Relaxed);
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    fn cells(&self, from: usize) -> impl Iterator<Item = &AtomicU8> {
        let (wrapped, first) = self.ring.split_at(from & (self.capacity() - 1));
        first.iter().chain(wrapped)
    }
}

impl fmt::Debug for LineQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LineQueue").field("dropped", &self.dropped).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_kept_whole_or_dropped_whole() {
        let queue = LineQueue::new(std::thread::current(), CAPACITY);
        let lines = [b'a', b'b', b'c'].map(|byte| vec![byte; CAPACITY / 2 - 7]);
        // Each round starts at another place in the ring.
        for round in 1..=3 {
            for line in &lines {
                queue.push(line);
            }
            let mut out = Vec::new();
            queue.take(&mut out);
            assert!(out == lines[..2].concat());
            assert_eq!(queue.dropped(), round);
        }
    }
}
