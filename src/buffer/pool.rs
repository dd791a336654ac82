//! Output buffers. A connection has one only while it has something to send.

use std::sync::Arc;

use super::allowance::Allowance;
use super::bound::MemoryBound;
use super::output::Output;

/// The most capacity that the pool keeps in all. Buffers beyond it are freed.
const POOL_BYTES: usize = 4 << 20;
/// The pool may always keep this much, and asks the bound for as much more at a time.
const STEP: usize = 64 << 10;
/// A larger buffer is freed too, so that one large reply does not pin its memory.
const LARGEST_KEPT: usize = 256 << 10;
const INITIAL_CAPACITY: usize = 512;

pub(crate) struct Pool {
    /// A stack, so that the next buffer out is likely to be in the CPU's cache.
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    /// What `bytes` may come to without a larger allowance, and what it may ever come to.
    room: usize,
    most: usize,
    allowance: Allowance,
    /// The capacity that has been freed instead of kept.
    pub(crate) freed: usize,
}

impl Pool {
    pub(crate) fn new(bound: &Arc<MemoryBound>) -> Self {
        let (most, allowance) = (bound.worker_share().min(POOL_BYTES), Allowance::new(bound));
        Self { buffers: Vec::new(), bytes: 0, room: STEP, most, allowance, freed: 0 }
    }

    /// Gives `output` a buffer, if it has none.
    #[inline(always)]
    pub(crate) fn fill(&mut self, output: &mut Output) {
        if output.buffer.capacity() == 0 {
            output.buffer = match self.buffers.pop() {
                Some(buffer) => {
                    self.bytes -= buffer.capacity();
                    buffer
                }
                None => Vec::with_capacity(INITIAL_CAPACITY),
            };
        }
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, output: Output) {
        let mut buffer = output.buffer;
        if (1..=LARGEST_KEPT).contains(&buffer.capacity())
            && (self.bytes + buffer.capacity() <= self.room || self.make_room(buffer.capacity()))
        {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        } else {
            self.freed = self.freed.saturating_add(buffer.capacity());
        }
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> bool {
        let more = len.next_multiple_of(STEP);
        let has_grown = self.allowance.bytes() + more <= self.most && self.allowance.try_grow(more);
        self.room = STEP + self.allowance.bytes();
        has_grown
    }

    #[cfg(all(test, feature = "tokio"))]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Frees the buffers for which it has needed an allowance.
    pub(crate) fn shrink(&mut self) {
        if self.allowance.bytes() > 0 {
            self.freed = self.freed.saturating_add(self.bytes);
            (self.buffers, self.bytes, self.room) = (Vec::new(), 0, STEP);
            self.allowance.set(0);
        }
    }
}
