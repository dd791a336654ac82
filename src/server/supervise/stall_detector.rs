//! Detects a worker whose event loop has stopped turning.
//!
//! An idle loop sleeps. So each check wakes every worker, and the next check compares the workers'
//! counts of turns.

use std::time::{Duration, Instant};

use super::threads::{ThreadState, WorkerThread};
use crate::logging;

/// The bounds on the time between two checks.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct StallDetector {
    /// The time after which a worker that has not turned is named in the log.
    warn_after: Duration,
    /// When the next check is due.
    pub(crate) next: Instant,
    progress: Vec<Progress>,
}

#[derive(Clone)]
struct Progress {
    /// The loop's count of turns when it last changed, and when that was.
    turns: u64,
    moved: Instant,
    /// The loop has turned since [`StallDetector::check`] last returned true.
    has_turned: bool,
    /// The present stall has been logged.
    reported: bool,
}

impl StallDetector {
    /// `limit` is the shortest stall that has a consequence.
    pub(crate) fn new(workers: usize, limit: Duration) -> Self {
        let now = Instant::now();
        let each = Progress { turns: 0, moved: now, has_turned: false, reported: false };
        Self { warn_after: limit / 2, next: now, progress: vec![each; workers] }
    }

    /// Returns whether every loop has turned since the last time that this was true.
    pub(crate) fn check(&mut self, workers: &[WorkerThread], now: Instant) -> bool {
        debug_assert_eq!(workers.len(), self.progress.len());
        self.next = now + (self.warn_after / 4).clamp(MIN_INTERVAL, MAX_INTERVAL);
        for (index, (state, worker)) in self.progress.iter_mut().zip(workers).enumerate() {
            let turns = worker.metrics.counters.turns.get();
            if turns != state.turns || worker.state != ThreadState::Serving {
                *state = Progress { turns, moved: now, has_turned: true, reported: false };
            }
            let stalled = now - state.moved;
            worker.metrics.set_stalled(stalled);
            if stalled >= self.warn_after && !state.reported {
                state.reported = true;
                logging::warn!(
                    "worker {index} has not turned for {stalled:.1?}: a handler blocks it"
                );
            }
            worker.control.event_fd.notify();
        }
        let all_have_turned = self.progress.iter().all(|state| state.has_turned);
        if all_have_turned {
            for state in &mut self.progress {
                state.has_turned = false;
            }
        }
        all_have_turned
    }
}
