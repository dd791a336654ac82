//! Whether a thread has been running behind for a second, call after call.

use std::time::Duration;

use crate::sys::Time;

/// A request that has waited this long is late.
const LATE: Duration = Duration::from_millis(100);
/// A thread that has served late requests for this long is overloaded.
const OVERLOADED_AFTER: Duration = Duration::from_secs(1);
/// One call or one pause counts for this much of that time at most.
const MOST_PER_STEP: Duration = Duration::from_millis(250);
/// A thread that has had no late request for this long has caught up.
const CAUGHT_UP_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Lateness {
    /// When a late request was last served, and for how long that has gone on.
    last_late: Time,
    late_for: Duration,
    /// For how long the thread has had nothing to do since `last_late`.
    rested: Duration,
}

impl Lateness {
    /// Notes that the thread has had nothing to do from `since` until `now`.
    #[inline(always)]
    pub(crate) fn note_rest(&mut self, since: Time, now: Time) {
        if now <= self.last_late + CAUGHT_UP_AFTER {
            self.rested += now.since(since);
        }
    }

    /// Notes work from when it `began` until `now`, for a request that had `waited` before that.
    pub(crate) fn note_work(&mut self, waited: Duration, began: Time, now: Time) {
        if waited < LATE {
            return;
        }
        let rested = std::mem::take(&mut self.rested);
        if began.since(self.last_late) > CAUGHT_UP_AFTER {
            (self.last_late, self.late_for) = (began, Duration::ZERO);
        }
        // A thread that rests is not behind: the request has waited for those before it on its
        // own connection.
        let worked = now.since(self.last_late).saturating_sub(rested).min(MOST_PER_STEP);
        self.late_for = (self.late_for + worked).saturating_sub(rested);
        self.last_late = now;
    }

    #[inline(always)]
    pub(crate) fn is_overloaded(&self, now: Time) -> bool {
        self.late_for >= OVERLOADED_AFTER && now.since(self.last_late) <= CAUGHT_UP_AFTER
    }
}
