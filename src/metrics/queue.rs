//! Lines on their way from one worker to the access log's thread.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::thread::Thread;

const CAPACITY: usize = 1 << 20;
/// The reader is woken when this many bytes wait. With fewer, it finds them at its next regular
/// flush.
const WAKE_AT: usize = CAPACITY / 8;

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
    pub(super) fn new(reader: Thread) -> Self {
        Self {
            ring: (0..CAPACITY).map(|_| AtomicU8::new(0)).collect(),
            pushed: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            reader,
        }
    }

    /// Adds all of `line`, or counts it as dropped.
    pub(super) fn push(&self, line: &[u8]) {
        let start = self.pushed.load(Relaxed);
        let waiting = start - self.taken.load(Acquire);
        if waiting + line.len() > CAPACITY {
            return self.count_dropped(1);
        }
        for (cell, &byte) in self.cells(start).zip(line) {
            cell.store(byte, Relaxed);
        }
        self.pushed.store(start + line.len(), Release);
        if waiting < WAKE_AT && waiting + line.len() >= WAKE_AT {
            self.reader.unpark();
        }
    }

    /// Moves all lines to the end of `out`.
    pub(super) fn take(&self, out: &mut Vec<u8>) {
        let start = self.taken.load(Relaxed);
        let end = self.pushed.load(Acquire);
        debug_assert!(end - start <= CAPACITY);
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
        let (wrapped, first) = self.ring.split_at(from % CAPACITY);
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
        let queue = LineQueue::new(std::thread::current());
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
