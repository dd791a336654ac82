//! The idle connections that give way to new ones.
//!
//! A request must not pay for keeping them in order. So a worker searches for them, and only while
//! it is at its limit.

use std::time::Duration;

use crate::backend::ConnId;
use crate::state::WorkerState;
use crate::sys::Time;

/// A client that has paused for less is likely to have its next request on the way.
const LEAST_IDLE: Duration = Duration::from_secs(1);
/// A client that has yet to send its first request would not try again, and gets longer.
const LEAST_SILENT: Duration = Duration::from_secs(3);

const SEARCH_INTERVAL: Duration = Duration::from_millis(50);
const MOST_CANDIDATES: usize = 2048;

#[derive(Default)]
pub(super) struct IdleConnections {
    /// Each with the idle deadline that it had, the earliest last. They may have moved since.
    candidates: Vec<(Time, ConnId)>,
    /// No search can find any before this.
    next_search: Time,
}

impl IdleConnections {
    pub(super) fn longest_idle(&self) -> Option<(Time, ConnId)> {
        self.candidates.last().copied()
    }

    pub(super) fn pop(&mut self) -> Option<ConnId> {
        self.candidates.pop().map(|(_, conn)| conn)
    }

    /// When a search is due, which is never while there are candidates.
    pub(super) fn next_search(&self) -> Time {
        if self.candidates.is_empty() { self.next_search } else { Time::NEVER }
    }

    /// `idle` has each idle connection with its deadline, and whether it has had a request.
    pub(super) fn search(
        &mut self,
        idle: impl Iterator<Item = (ConnId, (Time, bool))>,
        worker: &WorkerState,
    ) {
        let mut soonest = LEAST_IDLE;
        for (conn, (deadline, is_kept)) in idle {
            let idle_for = worker.limits.idle_timeout.saturating_sub(deadline.since(worker.now));
            let wait = if is_kept { LEAST_IDLE } else { LEAST_SILENT }.saturating_sub(idle_for);
            soonest = soonest.min(wait);
            if wait.is_zero() {
                self.candidates.push((deadline, conn));
            }
        }
        self.candidates.sort_unstable_by_key(|&(deadline, conn)| (deadline, conn.token()));
        self.candidates.truncate(MOST_CANDIDATES);
        self.candidates.reverse();
        self.candidates.shrink_to_fit();
        self.next_search = worker.now + soonest.max(SEARCH_INTERVAL);
    }
}
