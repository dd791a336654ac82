//! How far a worker is behind: when input arrived, and whether it has been late for long.
//!
//! A worker that keeps up finds input as it arrives, so the start of the turn is its time. One that
//! is behind asks the kernel, at a system call for each read.

use std::time::Duration;

use crate::backend::{ConnId, IoBackend};
use crate::state::{Lateness, SLICE, WorkerState};
use crate::sys::Time;

/// The kernel is asked about input that may have waited this long. It cannot tell much less.
const WORTH_ASKING: Duration = Duration::from_millis(8);

/// Short turns may hide a long queue. Once one is suspected, the kernel is asked until so many reads
/// in a row have been fresh.
const FRESH_READS: u8 = 4;

/// The kernel is asked about every new connection for this long after a sign that they have waited.
/// Nothing else keeps it being asked for longer, unless a log or a deadline needs the time.
const ALERT_TIME: Duration = Duration::from_millis(100);

/// A shorter wait is not recorded.
const LEAST_RECORDED: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Lag {
    /// The work since the last look for input, if it was long.
    unwatched: Option<Duration>,
    /// The kernel is asked from this time on.
    asks_from: Time,
    /// What `asks_from` is while no queue is suspected.
    turn_is_long_at: Time,
    /// For how many more reads a queue is suspected.
    suspect_reads: u8,
    alert_until: Time,
    /// If the time is needed, the kernel is also asked whenever this count wraps around.
    reads: u8,
    lateness: Lateness,
}

impl Lag {
    /// Notes work during which the worker has not looked for input.
    #[inline]
    pub(super) fn note_work(&mut self, time: Duration) {
        if time >= SLICE {
            *self.unwatched.get_or_insert_default() += time;
        }
    }

    /// Notes that the worker has had nothing to do from `since` until `now`.
    #[inline(always)]
    pub(super) fn note_rest(&mut self, since: Time, now: Time) {
        self.lateness.note_rest(since, now);
    }

    #[inline(always)]
    pub(super) fn begin_turn(&mut self, now: Time) {
        self.turn_is_long_at = now + WORTH_ASKING;
        if self.unwatched.is_some() {
            self.begin_late_turn(now);
        }
        if self.suspect_reads == 0 {
            self.asks_from = self.turn_is_long_at;
        }
    }

    #[cold]
    fn begin_late_turn(&mut self, now: Time) {
        let unwatched = self.unwatched.take().unwrap_or_default();
        self.turn_is_long_at = self.turn_is_long_at - unwatched;
        if unwatched >= WORTH_ASKING {
            // What has come meanwhile may be read only in a later turn, which is short.
            self.alert_until = now + ALERT_TIME;
            (self.suspect_reads, self.asks_from) = (FRESH_READS, Time::ZERO);
        }
    }

    /// New connections may have waited in a listener's queue or a mailbox, although turns are short.
    pub(super) fn suspect_new_connections(&mut self, worker: &WorkerState) {
        self.alert_until = worker.budget.last_checked() + ALERT_TIME;
    }

    /// When the input arrived that has just been read from `conn`.
    #[inline(always)]
    pub(super) fn date_input(
        &mut self,
        conn: ConnId,
        is_new: bool,
        backend: &impl IoBackend,
        worker: &WorkerState,
    ) -> Time {
        self.reads = self.reads.wrapping_add(1);
        let may_have_waited = worker.budget.last_checked() >= self.asks_from
            || is_new && worker.now < self.alert_until
            || self.reads == 0 && worker.arrival.is_needed();
        if may_have_waited { self.ask_kernel(conn, backend, worker) } else { worker.now }
    }

    #[cold]
    fn ask_kernel<B: IoBackend>(
        &mut self,
        conn: ConnId,
        backend: &B,
        worker: &WorkerState,
    ) -> Time {
        let now = worker.budget.now();
        let at = backend.input_age(conn).map_or(worker.now, |age| now - age);
        let may_go_on = worker.arrival.is_needed() || worker.now < self.alert_until;
        if may_go_on && worker.now.since(at) >= WORTH_ASKING {
            (self.suspect_reads, self.asks_from) = (FRESH_READS, Time::ZERO);
        } else if self.suspect_reads > 1 {
            self.suspect_reads -= 1;
        } else {
            self.suspect_reads = 0;
            self.asks_from = self.turn_is_long_at;
        }
        // The kernel knows only the age of the latest input, which may have come after the read.
        if B::READS_IN_WAIT { at.min(worker.now) } else { at }
    }

    /// Notes the wait of what the slice that has just ended has served.
    #[inline(always)]
    pub(super) fn end_slice(&mut self, worker: &WorkerState) {
        if worker.budget.slice_began() >= worker.arrival.at() + LEAST_RECORDED {
            self.note_wait(worker);
        }
    }

    #[cold]
    fn note_wait(&mut self, worker: &WorkerState) {
        let (began, now) = (worker.budget.slice_began(), worker.budget.last_checked());
        let waited = began.since(worker.arrival.at());
        worker.counters.queue_delay.record(waited, now);
        self.lateness.note_work(waited, began, now);
    }

    /// Whether the worker has been running behind for a second, call after call.
    #[inline(always)]
    pub(super) fn is_overloaded(&self, now: Time) -> bool {
        self.lateness.is_overloaded(now)
    }
}
