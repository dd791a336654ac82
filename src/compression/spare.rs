//! An encoder or a decoder that a thread keeps, since making one costs more than a small body does.

use std::cell::Cell;

use crate::buffer::{Allowance, MemoryBound};

pub(super) struct Spare<T> {
    coder: Cell<Option<T>>,
    /// It stays while the coder is in use, so that a request does not touch the bound.
    allowance: Cell<Option<Allowance>>,
}

impl<T> Default for Spare<T> {
    fn default() -> Self {
        Self { coder: Cell::new(None), allowance: Cell::new(None) }
    }
}

impl<T> Spare<T> {
    pub(super) fn take(&self) -> Option<T> {
        self.coder.take()
    }

    /// Keeps a coder that holds `size` bytes, if the bound on memory allows.
    pub(super) fn keep(&self, coder: T, size: usize) {
        let mut allowance = self.allowance.take();
        if allowance.is_none()
            && let Some(bound) = MemoryBound::current()
            && !allowance.insert(Allowance::new(&bound)).try_grow(size)
        {
            return;
        }
        self.allowance.set(allowance);
        self.coder.set(Some(coder));
    }

    /// Frees the coder, and returns about how much that is.
    pub(super) fn free(&self) -> usize {
        self.coder.set(None);
        self.allowance.take().map_or(0, |allowance| allowance.bytes())
    }
}
