//! The one account of the memory that a worker holds because of its peers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::ranges::RangeUnion;

/// A request may always hold this much, so that large ones cannot lock out small ones.
const ALWAYS_GRANTED: usize = 8 * 1024;

/// The counts are atomic only because a request body may move to another thread.
#[derive(Debug)]
pub(crate) struct MemoryAccount {
    input_limit: usize,
    limit: usize,
    input: AtomicUsize,
    /// Input and output together.
    total: AtomicUsize,
    /// The highest total since [`reset_peak`](Self::reset_peak).
    peak: AtomicUsize,
    /// The greatest of [`Replies::oversized`], or zero.
    largest_reply: AtomicUsize,
    replies: Mutex<Replies>,
}

#[derive(Debug, Default)]
struct Replies {
    /// The addresses of bodies that have other owners too.
    shared: RangeUnion,
    /// How many replies there are of each size above the account's [margin](MemoryAccount::margin).
    oversized: BTreeMap<usize, usize>,
}

impl MemoryAccount {
    /// `limit` is for input and output together.
    pub(crate) fn new(input_limit: usize, limit: usize) -> Arc<Self> {
        Arc::new(Self {
            input_limit: input_limit.min(limit),
            limit,
            input: AtomicUsize::new(0),
            total: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            largest_reply: AtomicUsize::new(0),
            replies: Mutex::default(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    #[cfg(feature = "http2")]
    pub(crate) fn input_limit(&self) -> usize {
        self.input_limit
    }

    pub(crate) fn input(&self) -> usize {
        self.input.load(Relaxed)
    }

    pub(crate) fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// How much more input fits.
    pub(crate) fn available(&self) -> usize {
        self.input_limit.saturating_sub(self.input())
    }

    /// Whether a request that holds `held` bytes of input may take `more`.
    pub(crate) fn admits(&self, held: usize, more: usize) -> bool {
        held.saturating_add(more) <= ALWAYS_GRANTED || more <= self.available()
    }

    /// How far the total is above the limit. The largest reply is left out, so that a client can
    /// get one of any size.
    #[inline]
    pub(crate) fn excess(&self) -> usize {
        let total = self.total.load(Relaxed);
        total.saturating_sub(self.limit).saturating_sub(self.largest_reply.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.excess() > 0
    }

    /// Whether a connection that holds `bytes` may hold the largest reply, which
    /// [`excess`](Self::excess) leaves out.
    pub(crate) fn covers_largest_reply(&self, bytes: usize) -> bool {
        (1..=bytes).contains(&self.largest_reply.load(Relaxed))
    }

    /// The excess that a worker tolerates for a moment, before it sheds connections.
    pub(crate) fn margin(&self) -> usize {
        self.limit / 8
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// How far the total has fallen from its peak.
    #[inline]
    pub(crate) fn fall(&self) -> usize {
        self.peak.load(Relaxed).saturating_sub(self.total.load(Relaxed))
    }

    pub(crate) fn reset_peak(&self) {
        self.peak.store(self.total.load(Relaxed), Relaxed);
    }

    pub(super) fn resize_input(&self, old: usize, new: usize) {
        self.input.fetch_add(new.wrapping_sub(old), Relaxed);
        self.resize_total(old, new);
    }

    pub(super) fn resize_output(&self, old: usize, new: usize) {
        self.resize_total(old, new);
        self.resize_reply(old, new);
    }

    pub(super) fn add_shared(&self, addresses: Range<usize>) {
        self.resize_reply(0, addresses.len());
        self.resize_total(0, self.replies().shared.insert(addresses));
    }

    pub(super) fn remove_shared(&self, addresses: Range<usize>) {
        self.resize_reply(addresses.len(), 0);
        self.resize_total(self.replies().shared.remove(addresses), 0);
    }

    fn resize_total(&self, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        let before = self.total.fetch_add(change, Relaxed);
        debug_assert!(before >= old, "more is given back than was reserved");
        if new > old {
            self.peak.fetch_max(before.wrapping_add(change), Relaxed);
        }
    }

    fn resize_reply(&self, old: usize, new: usize) {
        if old.max(new) <= self.margin() {
            return;
        }
        let oversized = &mut self.replies().oversized;
        if let Some(count) = oversized.get_mut(&old) {
            *count -= 1;
            if *count == 0 {
                oversized.remove(&old);
            }
        }
        if new > self.margin() {
            *oversized.entry(new).or_default() += 1;
        }
        let largest = oversized.last_key_value().map_or(0, |(&size, _)| size);
        self.largest_reply.store(largest, Relaxed);
    }

    fn replies(&self) -> MutexGuard<'_, Replies> {
        self.replies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
