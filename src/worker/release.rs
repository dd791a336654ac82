//! When the memory that a worker has freed goes back to the kernel.
//!
//! Under steady load it would only be taken again. So it goes back after a quiet second, or after
//! one in which the worker needed much less than before.

use std::time::Duration;

use super::resources::Resources;
use crate::sys::{self, Time};

/// An interval in which less than this was freed counts as quiet.
const WORTH_RELEASING: usize = 4 << 20;
const INTERVAL: Duration = Duration::from_secs(1);

/// A load that needs this much less than at its peak has subsided.
const SUBSIDED_BY: usize = 8 << 20;
/// This many idle connections may take [`SUBSIDED_BY`] bytes, which the account does not count.
const MANY_CONNECTIONS: usize = 512;

#[derive(Default)]
pub(super) struct MemoryRelease {
    /// The end of the interval, once much has been freed.
    next_look: Option<Time>,
    /// The most that was held since the last release.
    peak: usize,
    most_open: usize,
}

impl MemoryRelease {
    /// When [`on_timer`](Self::on_timer) is due.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.next_look.unwrap_or(Time::NEVER)
    }

    /// Starts an interval if much has been freed.
    #[inline]
    pub(super) fn watch(&mut self, resources: &mut Resources, now: Time) {
        if self.next_look.is_none() && self.take_freed(resources) {
            self.next_look = Some(now + INTERVAL);
        }
    }

    /// A connection has closed, and `open` are left.
    pub(super) fn note_close(&mut self, open: usize, resources: &mut Resources) {
        self.most_open = self.most_open.max(open + 1);
        if self.most_open - open >= MANY_CONNECTIONS {
            self.most_open = open;
            self.peak = self.peak.max(resources.worker.memory.peak()) + SUBSIDED_BY;
            resources.pool.freed = resources.pool.freed.saturating_add(SUBSIDED_BY);
        }
    }

    pub(super) fn on_timer(&mut self, resources: &mut Resources, now: Time) {
        if self.next_look.is_none_or(|at| now < at) {
            return;
        }
        let recent_peak = resources.worker.memory.peak();
        let is_quiet = !self.take_freed(resources);
        if is_quiet || self.peak.saturating_sub(recent_peak) >= SUBSIDED_BY {
            sys::release_memory();
            self.peak = recent_peak;
        }
        self.next_look = (!is_quiet).then(|| now + INTERVAL);
    }

    /// Whether much memory has been freed since the last call that returned true.
    #[inline]
    fn take_freed(&mut self, Resources { pool, worker, .. }: &mut Resources) -> bool {
        let is_much = pool.freed.max(worker.memory.fall()) >= WORTH_RELEASING;
        if is_much {
            pool.freed = 0;
            self.peak = self.peak.max(worker.memory.peak());
            worker.memory.reset_peak();
        }
        is_much
    }
}
