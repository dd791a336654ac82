//! Pings the workers now and then, for the health checks, the log and systemd's watchdog.

use std::time::{Duration, Instant};

use super::threads::WorkerThreads;
use crate::logging;
use crate::sys::Time;

/// The bounds on the time between two checks.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct StallWatch {
    /// The time after which a worker that has not turned is named in the log.
    warn_after: Duration,
    next_check: Instant,
    /// When [`check`](Self::check) last returned true.
    all_turned_at: Time,
    /// For each worker, when the last stall that was logged had begun.
    logged: Vec<Option<Time>>,
}

impl StallWatch {
    /// `limit` is the shortest stall that has a consequence.
    pub(super) fn new(workers: usize, limit: Duration) -> Self {
        let logged = vec![None; workers];
        Self {
            warn_after: limit / 2,
            next_check: Instant::now(),
            all_turned_at: Time::ZERO,
            logged,
        }
    }

    pub(super) fn next_check(&self) -> Instant {
        self.next_check
    }

    /// Returns whether every loop has turned since the last time that this was true.
    pub(super) fn check(&mut self, workers: &WorkerThreads) -> bool {
        self.next_check = Instant::now() + (self.warn_after / 4).clamp(MIN_INTERVAL, MAX_INTERVAL);
        let now = Time::now();
        let mut have_all_turned = true;
        for (index, since) in workers.ping(now).enumerate() {
            let Some(since) = since else { continue };
            have_all_turned &= since > self.all_turned_at;
            let stalled = now.since(since);
            if stalled >= self.warn_after && self.logged[index].replace(since) != Some(since) {
                logging::warn!(
                    "worker {index} has not turned for {stalled:.1?}: a handler blocks it"
                );
            }
        }
        if have_all_turned {
            self.all_turned_at = now;
        }
        have_all_turned
    }
}
