//! A share of the bound for memory that is kept only to be faster.

use std::sync::Arc;

use super::bound::MemoryBound;

/// What a cache or a pool may keep. Unlike a reservation it is asked for first, and may be refused.
/// Each change touches the bound, and dropping it gives all back.
#[derive(Debug)]
pub(crate) struct Allowance {
    bound: Arc<MemoryBound>,
    bytes: usize,
}

impl Allowance {
    /// An allowance of nothing.
    pub(crate) fn new(bound: &Arc<MemoryBound>) -> Self {
        Self { bound: Arc::clone(bound), bytes: 0 }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Refuses if too much is kept already, or if the last quarter of the bound would be touched.
    #[must_use]
    pub(crate) fn try_grow(&mut self, more: usize) -> bool {
        let bound = &self.bound;
        let fits = bound.kept().saturating_add(more) <= bound.keep_limit()
            && bound.drawn().saturating_add(more) <= bound.limit() - bound.limit() / 4;
        if fits {
            self.set(self.bytes + more);
        }
        fits
    }

    /// Gives some back, or takes what its owner cannot do without.
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.bound.resize_kept(std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.set(0);
    }
}
