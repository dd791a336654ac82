//! Whether every worker's loop still turns.
//!
//! An idle loop sleeps, so each beat rings every bell, and the next looks at the count of turns.

use std::time::{Duration, Instant};

use super::threads::{Running, Stage};
use crate::logging;

/// The longest time between two beats.
const SLOWEST: Duration = Duration::from_secs(1);
const FASTEST: Duration = Duration::from_millis(1);

pub(crate) struct Pulse {
    /// The time after which a worker that has not turned is named in the log.
    complain_after: Duration,
    pub(crate) next: Instant,
    loops: Vec<Loop>,
}

#[derive(Clone)]
struct Loop {
    /// Its turns when it was last seen to move, and when that was.
    turns: u64,
    moved: Instant,
    /// It has moved since the last time that all had.
    vouched: bool,
    reported: bool,
}

impl Pulse {
    /// `limit` is the shortest stall that has a consequence.
    pub(crate) fn new(workers: usize, limit: Duration) -> Self {
        let now = Instant::now();
        let each = Loop { turns: 0, moved: now, vouched: false, reported: false };
        Self { complain_after: limit / 2, next: now, loops: vec![each; workers] }
    }

    /// Returns whether every loop has turned since the last time that this was true.
    pub(crate) fn beat(&mut self, workers: &[Running], now: Instant) -> bool {
        self.next = now + (self.complain_after / 4).clamp(FASTEST, SLOWEST);
        for (index, (state, worker)) in self.loops.iter_mut().zip(workers).enumerate() {
            let turns = worker.gauges.counters.turns.get();
            if turns != state.turns || worker.stage != Stage::Serving {
                *state = Loop { turns, moved: now, vouched: true, reported: false };
            }
            let stalled = now - state.moved;
            worker.gauges.set_stalled(stalled);
            if stalled >= self.complain_after && !std::mem::replace(&mut state.reported, true) {
                logging::warn!(
                    "worker {index} has not turned for {stalled:.1?}: a handler blocks it"
                );
            }
            worker.control.bell.ring();
        }
        let all = self.loops.iter().all(|state| state.vouched);
        self.loops.iter_mut().for_each(|state| state.vouched &= !all);
        all
    }
}
