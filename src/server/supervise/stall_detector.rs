//! Whether every worker's loop still turns.
//!
//! An idle loop sleeps, so each beat rings every bell, and the next looks at the count of turns.

use std::time::{Duration, Instant};

use super::threads::{ThreadState, WorkerThread};
use crate::logging;

/// The longest time between two beats.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct StallDetector {
    /// The time after which a worker that has not turned is named in the log.
    warn_after: Duration,
    pub(crate) next: Instant,
    progress: Vec<Progress>,
}

#[derive(Clone)]
struct Progress {
    /// Its turns when it was last seen to move, and when that was.
    turns: u64,
    moved: Instant,
    /// It has moved since the last time that all had.
    has_turned: bool,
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
        self.next = now + (self.warn_after / 4).clamp(MIN_INTERVAL, MAX_INTERVAL);
        for (index, (state, worker)) in self.progress.iter_mut().zip(workers).enumerate() {
            let turns = worker.metrics.counters.turns.get();
            if turns != state.turns || worker.state != ThreadState::Serving {
                *state = Progress { turns, moved: now, has_turned: true, reported: false };
            }
            let stalled = now - state.moved;
            worker.metrics.set_stalled(stalled);
            if stalled >= self.warn_after && !std::mem::replace(&mut state.reported, true) {
                logging::warn!(
                    "worker {index} has not turned for {stalled:.1?}: a handler blocks it"
                );
            }
            worker.control.bell.ring();
        }
        let all = self.progress.iter().all(|state| state.has_turned);
        self.progress.iter_mut().for_each(|state| state.has_turned &= !all);
        all
    }
}
