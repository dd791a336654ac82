//! Output buffers. A connection has one only while it has something to send.

use super::output::Output;

/// The capacity that the pool keeps in all. Buffers beyond it are freed.
const POOL_BYTES: usize = 4 << 20;
/// A larger buffer is freed too, so that one large reply does not pin its memory.
const LARGEST_KEPT: usize = 256 << 10;
const INITIAL_CAPACITY: usize = 512;

#[derive(Default)]
pub(crate) struct Pool {
    /// A stack, so that the next buffer out is likely to be in the CPU's cache.
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    /// The capacity that has been freed instead of kept.
    pub(crate) freed: usize,
}

impl Pool {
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
            && self.bytes + buffer.capacity() <= POOL_BYTES
        {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        } else {
            self.freed = self.freed.saturating_add(buffer.capacity());
        }
    }
}
