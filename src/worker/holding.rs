//! What a connection holds while its peer is slow, and how it ranks when the memory is full.
//!
//! Input, bodies and chunks count themselves in the account. Output buffers are counted here, and
//! only while they wait for the peer, so that an ordinary reply pays nothing.

use std::time::Duration;

use super::in_line::InLine;
use crate::buffer::Reservation;
use crate::state::WorkerState;
use crate::sys::Time;

/// A connection that holds no more than this is never shed. A peer that takes less is not reading.
pub(super) const NEGLIGIBLE: usize = 16 * 1024;

/// A peer keeps up if it takes output at a rate that clears what its connection holds in this time.
const CLEARS_WITHIN: Duration = Duration::from_secs(5);
/// A peer that is faster than that earns a pause of at most this.
const LONGEST_EARNED_PAUSE: Duration = Duration::from_millis(500);
/// A peer that has made no progress for this long no longer counts as reading.
const READER_PAUSES_FOR: Duration = Duration::from_secs(5);
/// How long the peer with the largest reply has to show that it reads.
const TRIAL: Duration = Duration::from_secs(1);

/// Set in the weight of a peer that does not read, so that all those go before any that does.
const STUCK: u64 = 1 << 62;

/// How a connection that holds much stands. The heaviest is shed first.
#[derive(Clone, Copy)]
pub(super) struct Rank {
    pub(super) weight: u64,
    /// How far the peer has fallen behind the rate that keeps up. `None` if it is not to be shed.
    pub(super) behind: Option<Duration>,
}

impl Rank {
    pub(super) fn is_reading(self) -> bool {
        self.weight < STUCK
    }

    /// Whether the connection is about as heavy as another worker's of weight `rival`, or heavier.
    pub(super) fn matches(self, rival: u64) -> bool {
        self.weight + self.weight % STUCK >= rival
    }
}

/// The record of a connection that holds more than a little, or whose output waits for its peer.
pub(super) struct Holding {
    buffers: Reservation,
    /// Only a worker whose memory is full looks at how fast its peers are.
    pace: Option<Pace>,
    pub(super) in_line: Option<Box<InLine>>,
}

struct Pace {
    first_seen: Time,
    /// All the output that the peer had taken at the last look.
    taken: u64,
    /// The peer is behind from this time on, unless it takes more.
    paid_until: Time,
    /// What it had taken when it last made progress, and until when that makes it a reader.
    progress: (u64, Time),
}

impl Holding {
    pub(super) fn new(worker: &WorkerState) -> Box<Self> {
        let buffers = Reservation::for_output(0, &worker.memory);
        Box::new(Self { buffers, pace: None, in_line: None })
    }

    /// Counts output buffers of this capacity in the account.
    pub(super) fn count(&mut self, buffered: usize) {
        self.buffers.set(buffered);
    }

    pub(super) fn counted(&self) -> usize {
        self.buffers.bytes()
    }

    /// Starts the judgement anew, because the connection does not wait for its peer.
    pub(super) fn excuse(&mut self) {
        self.pace = None;
    }

    /// Ranks a connection that holds `held` bytes, and whose peer has taken `taken` bytes in all.
    pub(super) fn rank(
        &mut self,
        held: usize,
        taken: u64,
        now: Time,
        worker: &WorkerState,
    ) -> Rank {
        let first = Pace { first_seen: now, taken, paid_until: now, progress: (taken, now) };
        let pace = self.pace.get_or_insert(first);
        let newly_taken = taken.saturating_sub(pace.taken);
        pace.taken += newly_taken;
        let earned = CLEARS_WITHIN.mul_f64(newly_taken as f64 / held as f64);
        pace.paid_until = (pace.paid_until + earned).min(now + LONGEST_EARNED_PAUSE);
        if pace.taken - pace.progress.0 >= NEGLIGIBLE as u64 {
            pace.progress = (pace.taken, now + READER_PAUSES_FOR);
        }

        let is_reading = now < pace.progress.1;
        let is_exempt = (is_reading || now < pace.first_seen + TRIAL)
            && worker.memory.bound().covers_only_large_reply(held);
        if is_exempt || now < pace.paid_until {
            return Rank { weight: 1, behind: None };
        }
        let behind = now.since(pace.paid_until);
        let weight = (held as u64 / 1024).saturating_mul(behind.as_millis() as u64 + 1);
        let weight = weight.min(STUCK - 1) + if is_reading { 0 } else { STUCK };
        Rank { weight, behind: Some(behind) }
    }
}
