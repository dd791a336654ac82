//! Warnings that peers can cause, and that are therefore logged at most once a minute.

use std::time::Duration;

use crate::h1::Shared;
use crate::logging;
use crate::metrics::TimedOut;
use crate::sys::Time;

const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Warnings {
    pub(super) accept: Throttle,
    pub(super) connection_limit: Throttle,
    pub(super) orphans: Throttle,
    write_timeout: Throttle,
    /// How many write timeouts the log has been told of.
    write_timeouts: u64,
}

impl Warnings {
    /// Logs the replies that any protocol has cut off since the last report.
    pub(super) fn report_write_timeouts(&mut self, shared: &Shared) {
        let total = shared.counters.timeouts[TimedOut::Write as usize].get();
        if total > self.write_timeouts && self.write_timeout.is_due(shared.now) {
            let count = total - self.write_timeouts;
            logging::warn!(
                "cut off {count} {} of which the client took nothing for {} (CORELANE_WRITE_TIMEOUT)",
                if count == 1 { "reply" } else { "replies" },
                humantime::format_duration(shared.limits.write_timeout),
            );
            self.write_timeouts = total;
        }
    }
}

#[derive(Default)]
pub(super) struct Throttle {
    quiet_until: Time,
}

impl Throttle {
    /// Whether to log now. If so, the quiet time starts.
    pub(super) fn is_due(&mut self, now: Time) -> bool {
        let is_due = now >= self.quiet_until;
        if is_due {
            self.quiet_until = now + INTERVAL;
        }
        is_due
    }
}
