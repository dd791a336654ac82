//! A connection's place in the [line](super::line) for input.

use std::sync::Arc;
use std::task::Waker;

use super::bound::MemoryBound;

/// Dropping it leaves the line.
pub(crate) struct Place {
    bound: Arc<MemoryBound>,
    number: u64,
}

impl Place {
    pub(crate) fn new(bound: &Arc<MemoryBound>) -> Self {
        Self { bound: Arc::clone(bound), number: bound.with_line(|line, _| line.join()) }
    }

    /// Whether the connection, which holds `held` bytes of input, may be read. If not, `waker` is
    /// woken when it may.
    pub(crate) fn poll(&self, held: usize, waker: &Waker) -> bool {
        self.bound.with_line(|line, input| line.poll(self.number, held, waker, input))
    }

    /// Lets the connection go on out of turn.
    pub(crate) fn let_through(&self) {
        self.bound.with_line(|line, input| line.let_through(self.number, input));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.bound.with_line(|line, input| line.leave(self.number, input));
    }
}
