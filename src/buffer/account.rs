//! The cap on the request bytes that one worker holds in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A worker's allowance. It is atomic only because a request body may move to another thread.
#[derive(Debug)]
pub(crate) struct MemoryAccount {
    limit: usize,
    used: AtomicUsize,
    /// The most that was used since [`reset_peak`](Self::reset_peak).
    peak: AtomicUsize,
}

impl MemoryAccount {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), peak: AtomicUsize::new(0) })
    }

    /// How far the use has fallen from its peak.
    #[inline]
    pub(crate) fn fall(&self) -> usize {
        self.peak.load(Relaxed).saturating_sub(self.used.load(Relaxed))
    }

    pub(crate) fn reset_peak(&self) {
        self.peak.store(self.used.load(Relaxed), Relaxed);
    }

    pub(crate) fn available(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }
}

/// A share of a [`MemoryAccount`], given back when it is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    budget: Arc<MemoryAccount>,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn new(budget: &Arc<MemoryAccount>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    /// One for memory that is held already.
    pub(crate) fn of(bytes: usize, budget: &Arc<MemoryAccount>) -> Self {
        let mut reservation = Self::new(budget);
        reservation.set(bytes);
        reservation
    }

    /// Accounts for memory that is held already, whether it fits or not.
    pub(crate) fn set(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            let used = self.budget.used.fetch_add(change, Relaxed).wrapping_add(change);
            self.budget.peak.fetch_max(used, Relaxed);
        }
    }

    /// Appends to the buffer that this reservation stands for, unless the budget cannot cover it.
    /// The buffer is not expected to pass `most` bytes.
    #[must_use]
    pub(crate) fn append(&mut self, buffer: &mut Vec<u8>, bytes: &[u8], most: u64) -> bool {
        let needed = buffer.len() + bytes.len();
        if needed > buffer.capacity() {
            let affordable = self.bytes + self.budget.available();
            let doubled = (buffer.capacity() * 2).min(usize::try_from(most).unwrap_or(usize::MAX));
            let capacity = doubled.min(affordable).max(needed);
            if capacity > affordable || buffer.try_reserve_exact(capacity - buffer.len()).is_err() {
                return false;
            }
            self.set(capacity);
        }
        buffer.extend_from_slice(bytes);
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
