//! When a worker shrinks its pools, and when the memory that it has freed goes back to the kernel.
//!
//! Under steady load it would only be taken again. So it goes back after a second in which the
//! worker did not need it, or at once if the other workers do.

use std::time::Duration;

use super::resources::Resources;
use crate::backend::IoBackend;
use crate::compression;
use crate::sys::Time;

const INTERVAL: Duration = Duration::from_secs(1);

/// Less than this is not worth releasing, unless the worker's share of the memory is smaller still.
const WORTH_RELEASING: usize = 4 << 20;
/// The same for a worker that is quiet, and so will not take it again soon.
const WORTH_RELEASING_IF_QUIET: usize = 1 << 20;

/// A worker that has moved less than this in an interval can do without its pools and buffers.
const QUIET_TRAFFIC: u64 = 256 << 10;

/// About what an idle connection takes at most, which the account does not count.
const CONNECTION_SIZE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct MemoryRelease {
    /// The end of the interval, if the worker has had anything to do.
    next_look: Option<Time>,
    /// The worker's count of bytes sent and received, at the last look.
    moved: u64,
    /// The most connections since the last release, and since the last look.
    most_open: usize,
    recently_open: usize,
}

impl MemoryRelease {
    /// When [`on_timer`](Self::on_timer) is due.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.next_look.unwrap_or(Time::NEVER)
    }

    #[inline]
    pub(super) fn note_work(&mut self, now: Time) {
        if self.next_look.is_none() {
            self.next_look = Some(now + INTERVAL);
        }
    }

    /// A connection has closed, and `open` are left.
    pub(super) fn note_close(&mut self, open: usize, now: Time) {
        self.recently_open = self.recently_open.max(open + 1);
        self.note_work(now);
    }

    pub(super) fn on_timer(
        &mut self,
        open: usize,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
        now: Time,
    ) {
        if self.next_look.take_if(|at| *at <= now).is_none() {
            return;
        }
        let counters = &resources.worker.counters;
        let moved = counters.bytes_sent.get() + counters.bytes_received.get();
        let is_quiet = moved - std::mem::replace(&mut self.moved, moved) < QUIET_TRAFFIC;
        let has_shrunk = is_quiet && backend.shrink_buffers();
        if is_quiet {
            shrink_pools(resources);
        }
        let needed = std::mem::take(&mut self.recently_open).max(open);
        self.most_open = self.most_open.max(needed);
        let closed = |open| (self.most_open - open) * CONNECTION_SIZE;
        let Resources { worker, pool, .. } = &*resources;
        let from_pools = if is_quiet { pool.freed } else { 0 };
        let unneeded = worker.memory.take_unneeded() + closed(needed) + from_pools;
        let worth = worth_releasing(resources);
        let worth_if_quiet = worth.min(WORTH_RELEASING_IF_QUIET);
        if unneeded >= if is_quiet { worth_if_quiet } else { worth } {
            self.most_open = needed;
            release(unneeded, resources);
        }
        // What was still needed in this interval may not be in the next.
        let loose = resources.worker.memory.loose() + (self.most_open - open) * CONNECTION_SIZE;
        if !has_shrunk || loose >= worth_if_quiet {
            self.note_work(now);
        }
    }
}

/// Frees what the worker keeps only to be faster.
pub(super) fn shrink_pools(resources: &mut Resources) {
    let Resources { pool, service, plain_input, peeked_input, .. } = resources;
    pool.shrink();
    pool.freed = pool.freed.saturating_add(compression::free_spares());
    for scratch in [&mut service.draft.body, &mut service.decoded_head, plain_input, peeked_input] {
        if scratch.capacity() > CONNECTION_SIZE {
            pool.freed = pool.freed.saturating_add(std::mem::take(scratch).capacity());
        }
    }
}

/// Releases what the worker has freed, if the workers together have too much of that.
pub(super) fn release_if_wanted(resources: &mut Resources) {
    let memory = &resources.worker.memory;
    if memory.loose() >= worth_releasing(resources) && memory.bound().has_too_much_loose() {
        release(memory.loose(), resources);
    }
}

fn worth_releasing(resources: &Resources) -> usize {
    (2 * resources.worker.memory.bound().worker_share()).clamp(1, WORTH_RELEASING)
}

fn release(freed: usize, Resources { worker, pool, .. }: &mut Resources) {
    pool.freed = 0;
    worker.memory.note_released();
    worker.memory.bound().release(freed);
}
