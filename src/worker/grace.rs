//! The wait before a deadline that has passed takes effect, during which queued input is read.

use std::time::Duration;

use crate::sys::Time;

/// A worker that comes late to a deadline has been stopped or blocked, and the peer may have been
/// waiting for the worker. The peer gets as long again to react, up to this.
const LONGEST: Duration = Duration::from_secs(1);

/// How often a deadline waits for input that has come meanwhile. A TLS handshake and its first
/// request take three flights, and a peer that floods must not put the deadline off for ever.
const MOST_ROUNDS: u8 = 3;

/// The grace of a connection's present deadline, if that has passed.
#[derive(Default)]
pub(super) struct Grace(Option<Box<Round>>);

struct Round {
    deadline: Time,
    /// The connection's count of received bytes, once the input that was queued has been read.
    received: u64,
    ends: Time,
    number: u8,
}

impl Grace {
    /// When `deadline` takes effect. Returns `Time::NEVER` until the bytes that were queued at the
    /// deadline are read. `received` is `None` for a connection that is not being read.
    pub(super) fn expiry(&self, deadline: Time, received: Option<u64>) -> Time {
        match self.round_for(deadline) {
            Some(round) if received.is_some_and(|received| received < round.received) => {
                Time::NEVER
            }
            Some(round) => round.ends,
            None => deadline,
        }
    }

    /// Returns whether `deadline`, which has passed, is put off. `queued` bytes wait in the socket.
    ///
    /// The first round is always granted, since a backend may hold input that has left the socket.
    pub(super) fn grant(
        &mut self,
        deadline: Time,
        received: u64,
        queued: usize,
        now: Time,
    ) -> bool {
        let (number, due) = match self.round_for(deadline) {
            None => (1, deadline),
            Some(round) if queued > 0 && round.number < MOST_ROUNDS => {
                (round.number + 1, round.ends)
            }
            Some(_) => return false,
        };
        let (received, ends) = (received + queued as u64, now + now.since(due).min(LONGEST));
        self.0 = Some(Box::new(Round { deadline, received, ends, number }));
        true
    }

    fn round_for(&self, deadline: Time) -> Option<&Round> {
        self.0.as_deref().filter(|round| round.deadline == deadline)
    }
}
