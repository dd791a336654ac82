//! When a worker could act, and so how late it may be.

use std::ops::Range;
use std::time::Duration;

use super::scenario::Scenario;
use crate::sys::Time;

/// What a few turns of the loop may take.
pub(super) const SLACK: Duration = Duration::from_millis(2);

/// The most that a peer gets to react when a worker comes late to its deadline.
pub(super) const LONGEST_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Timeline {
    pause: Range<Time>,
    /// When it began to drain, and when its time for that is over.
    pub(super) drain: Time,
    pub(super) cut_off: Time,
}

impl Timeline {
    pub(super) fn new(scenario: &Scenario, worker: usize, drain: Time) -> Self {
        let cut_off = (drain + scenario.limits.shutdown_timeout).min(scenario.stop);
        let timeline = Self { pause: scenario.pauses[worker].clone(), drain, cut_off };
        assert!(timeline.is_in_time(drain, scenario.drain), "a worker began to drain late");
        timeline
    }

    /// When steps that take `span` in all are over at the latest. The pause may come between any two.
    pub(super) fn after(&self, start: Time, span: Duration) -> Time {
        let is_held_up = start < self.pause.end && self.pause.start <= start + span + SLACK;
        if is_held_up { self.pause.end + span } else { start + span }
    }

    /// When the worker can do what is due at `time`.
    pub(super) fn resumed(&self, time: Time) -> Time {
        self.after(time, Duration::ZERO)
    }

    /// When a deadline is judged at the latest.
    pub(super) fn judged(&self, deadline: Time) -> Time {
        let has_paused = self.pause.start <= deadline + SLACK && deadline != Time::NEVER;
        if has_paused { deadline.max(self.pause.end + LONGEST_GRACE) } else { deadline }
    }

    /// Whether something that was `due` may happen as late as `at`.
    pub(super) fn is_in_time(&self, at: Time, due: Time) -> bool {
        at <= self.resumed(due) + SLACK
    }
}
