//! Warnings that peers can cause, and that are therefore logged at most once a minute.

use std::time::Duration;

use crate::logging;
use crate::metrics::{Refused, TimedOut};
use crate::state::WorkerState;
use crate::sys::Time;

const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Warnings {
    pub(super) accept: Throttle,
    pub(super) connection_limit: Throttle,
    pub(super) orphans: Throttle,
    pub(super) memory: Throttle,
    write_timeout: Throttle,
    cut_replies: CutReplies,
    overload: Throttle,
    /// How many of the requests that were shed for their wait have been logged.
    logged_overload: u64,
}

impl Warnings {
    /// Logs the requests and the handshakes that have been shed since the last report.
    #[inline]
    pub(super) fn report_overload(&mut self, worker: &WorkerState) {
        let total = worker.counters.refusals[Refused::Overload as usize].get();
        if total > self.logged_overload && self.overload.is_due(worker.now) {
            log_overload(total - std::mem::replace(&mut self.logged_overload, total));
        }
    }

    /// Logs the replies that any protocol has cut off since the last report.
    pub(super) fn report_write_timeouts(&mut self, worker: &WorkerState) {
        let cut = &mut self.cut_replies;
        cut.total = worker.counters.timeouts[TimedOut::Write as usize].get();
        cut.timeout = worker.limits.write_timeout;
        if cut.total > cut.logged && self.write_timeout.is_due(worker.now) {
            cut.log();
        }
    }
}

#[cold]
fn log_overload(count: u64) {
    logging::warn!(
        "a worker is overloaded, and sheds requests and TLS handshakes that have waited past \
         CORELANE_MAX_QUEUE_DELAY or whose clients have given up: {count} since the last report"
    );
}

/// The replies that the write timeout has cut off.
#[derive(Default)]
struct CutReplies {
    total: u64,
    logged: u64,
    timeout: Duration,
}

impl CutReplies {
    fn log(&mut self) {
        let count = self.total - self.logged;
        self.logged = self.total;
        logging::warn!(
            "cut off {count} {} of which the client took nothing for {} (CORELANE_WRITE_TIMEOUT)",
            if count == 1 { "reply" } else { "replies" },
            humantime::format_duration(self.timeout),
        );
    }
}

impl Drop for CutReplies {
    /// A worker that ends within the quiet time still reports them all.
    fn drop(&mut self) {
        if self.total > self.logged {
            self.log();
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
