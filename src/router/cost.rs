//! What a route's calls have cost, which decides whether the next one is timed.

use std::cell::Cell;
use std::time::Duration;

use crate::sys::Time;

/// A call that takes this long has the route's next calls timed one by one.
const COSTLY: Duration = Duration::from_micros(250);
const TIMED_CALLS: u16 = 256;

/// A call that takes this long has held its worker.
const HOLD: Duration = Duration::from_millis(10);
/// So many holds are no accident of the kernel's scheduler.
const HOLDS_TO_WARN: u8 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct RouteCost {
    /// How many of the next calls are timed. It does not fall below `least_timed_calls`.
    timed_calls: Cell<u16>,
    least_timed_calls: Cell<u16>,
    /// The holds since the route was last cheap, or last warned of.
    holds: Cell<u8>,
    quiet_until: Cell<Time>,
}

impl RouteCost {
    /// A route counts as costly until it has shown otherwise.
    pub(super) fn new() -> Self {
        Self {
            timed_calls: TIMED_CALLS.into(),
            least_timed_calls: 0.into(),
            holds: 0.into(),
            quiet_until: Time::ZERO.into(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_timed(&self) -> bool {
        self.timed_calls.get() > 0
    }

    /// Has all calls timed from now on, whatever they cost.
    pub(crate) fn time_all(&self) {
        self.least_timed_calls.set(1);
    }

    /// Notes a call that has just ended, and returns whether a warning is due.
    #[inline]
    pub(crate) fn record(&self, took: Duration, now: Time) -> bool {
        if took < COSTLY {
            if self.timed_calls.get() > self.least_timed_calls.get() {
                self.timed_calls.set(self.timed_calls.get() - 1);
            } else {
                self.holds.set(0);
            }
            return false;
        }
        self.timed_calls.set(TIMED_CALLS);
        self.holds.set(self.holds.get().saturating_add((took >= HOLD).into()));
        let is_due = self.holds.get() >= HOLDS_TO_WARN && now >= self.quiet_until.get();
        if is_due {
            self.holds.set(0);
            self.quiet_until.set(now + WARNING_INTERVAL);
        }
        is_due
    }
}
