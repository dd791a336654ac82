//! When a worker acts on a shortage of memory, and how patient it is.
//!
//! Each worker looks at its own connections, and tells the others only the weight of its heaviest.

use std::time::Duration;

use super::holding::Rank;
use crate::buffer::{ALWAYS_GRANTED, MemoryAccount, Stall};
use crate::sys::Time;

/// How often the connections are looked at, if any holds much or waits, and otherwise.
const SURVEY_INTERVAL: Duration = Duration::from_millis(25);
const QUIET_SURVEY_INTERVAL: Duration = Duration::from_millis(250);
/// Regular surveys take at most this part of the worker's time.
const SURVEY_DIVISOR: u32 = 10;

/// How far a peer may fall behind: while the excess is within the margin, while requests wait for
/// memory, and once that has taken shedding, since more such peers are likely to be among them.
const PATIENCE: Duration = Duration::from_secs(1);
pub(super) const SHORT_PATIENCE: Duration = Duration::from_millis(250);
const LEAST_PATIENCE: Duration = Duration::from_millis(50);

/// Requests wait no longer than this for peers that keep up. Then another margin's worth is let in.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A stalled request that holds less is not worth refusing.
const LEAST_REFUSED: usize = 1024;
/// How long a request may stand still that holds no more than any may, such as a TLS handshake.
const PATIENCE_WITH_SMALL: Duration = Duration::from_secs(5);

/// Reads are no smaller than this, however many connections share a worker.
const LEAST_READ: usize = 4096;

#[derive(Default)]
pub(super) struct Pressure {
    is_on: bool,
    next_survey: Time,
    /// The next survey is no sooner than this, even if connections begin to wait in line.
    rested_at: Time,
    /// The excess that waiting has failed to clear.
    tolerated: usize,
    wait: Option<Wait>,
    /// Until when the last shedding cuts the patience short.
    impatient_until: Time,
}

/// A time in which new requests wait for memory.
struct Wait {
    since: Time,
    /// Only handlers that had begun can take the excess past this. Nobody gets time then.
    ceiling: usize,
}

impl Pressure {
    /// When the next survey is due.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        if self.is_on { self.next_survey } else { Time::NEVER }
    }

    pub(super) fn end(&mut self) {
        (self.is_on, self.tolerated, self.wait) = (false, 0, None);
    }

    /// Takes note of the excess, and returns whether new requests have to wait.
    pub(super) fn update(&mut self, memory: &MemoryAccount, now: Time) -> bool {
        let excess = memory.excess();
        self.is_on = true;
        if memory.has_line() {
            self.next_survey = self.next_survey.min(self.rested_at);
        }
        self.tolerated = self.tolerated.min(excess);
        if excess <= self.tolerated + memory.margin() {
            self.wait = None;
        } else if self.wait.is_none() {
            self.wait = Some(Wait { since: now, ceiling: ceiling(memory) });
            self.next_survey = self.next_survey.min(now + SURVEY_INTERVAL);
        }
        self.wait.is_some()
    }

    pub(super) fn is_emergency(&self, memory: &MemoryAccount) -> bool {
        self.wait.as_ref().is_some_and(|wait| memory.excess() > wait.ceiling)
    }

    /// Returns what tells the connections that may be shed now.
    pub(super) fn may_shed(
        &self,
        memory: &MemoryAccount,
        now: Time,
    ) -> impl Fn(Rank) -> bool + use<> {
        let is_urgent = memory.excess() > memory.margin();
        let patience = if self.is_emergency(memory) {
            Duration::ZERO
        } else if !is_urgent {
            PATIENCE
        } else if now < self.impatient_until {
            LEAST_PATIENCE
        } else {
            SHORT_PATIENCE
        };
        move |rank| match rank.behind {
            Some(behind) if rank.is_reading() => {
                is_urgent && behind >= patience.max(SHORT_PATIENCE)
            }
            Some(behind) => behind >= patience,
            None => false,
        }
    }

    /// Returns what weighs a stalled request, or gives `None` for one that is not to be refused. It
    /// gets less time if others wait in line, and stalled requests have just had to give way.
    pub(super) fn stall_scale(
        &self,
        memory: &MemoryAccount,
        now: Time,
    ) -> impl Fn(Stall) -> Option<u64> + use<> {
        let is_urgent = now < self.impatient_until && memory.has_line();
        let patience = if is_urgent { SHORT_PATIENCE } else { PATIENCE };
        move |Stall { bytes, still_for }| {
            let patience = if bytes > ALWAYS_GRANTED { patience } else { PATIENCE_WITH_SMALL };
            (bytes >= LEAST_REFUSED && still_for >= patience)
                .then(|| (bytes as u64).saturating_mul(still_for.as_millis() as u64))
        }
    }

    pub(super) fn note_shedding(&mut self, now: Time) {
        self.impatient_until = now + PATIENCE;
    }

    /// `has_holders` says whether a connection of any worker holds output for its peer.
    pub(super) fn review_wait(&mut self, has_holders: bool, memory: &MemoryAccount, now: Time) {
        let longest = if has_holders { LONGEST_WAIT } else { 2 * SURVEY_INTERVAL };
        if self.wait.take_if(|wait| now >= wait.since + longest).is_some() {
            self.tolerated = memory.excess();
        } else if self.is_emergency(memory) {
            self.wait.iter_mut().for_each(|wait| wait.ceiling = ceiling(memory));
        }
    }

    /// Plans the next survey, after one that has lasted from `began` until `now`.
    pub(super) fn plan_survey(&mut self, has_found_any: bool, began: Time, now: Time) {
        let is_busy = has_found_any || self.wait.is_some();
        self.rested_at = now + SURVEY_INTERVAL.max(now.since(began) * SURVEY_DIVISOR);
        let interval = if is_busy { SURVEY_INTERVAL } else { QUIET_SURVEY_INTERVAL };
        self.next_survey = self.rested_at.max(now + interval);
    }
}

fn ceiling(memory: &MemoryAccount) -> usize {
    memory.excess() + (memory.limit() / 2).max(4 * memory.largest_reply())
}

/// The most that one read may take, on a worker with `open` connections. Each of them may get one
/// more before it waits in line.
pub(super) fn read_limit(memory: &MemoryAccount, open: usize) -> usize {
    if !memory.is_input_short() {
        return usize::MAX;
    }
    1 << (memory.bound().worker_share() / open.max(1)).max(LEAST_READ).ilog2()
}

/// Until when the other workers heed a claim that is made now.
pub(super) fn claim_expiry(now: Time) -> Time {
    now + 4 * SURVEY_INTERVAL
}
