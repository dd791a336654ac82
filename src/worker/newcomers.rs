//! New connections whose first input waits, so that established ones come first.
//!
//! That input is the costly part of a TLS handshake, or a first request. In each turn, newcomers
//! get one slice, and more if the established connections have taken long.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::backend::ConnId;
use crate::buffer::Backlog;
use crate::state::{SLICE, WorkerState};
use crate::sys::Time;

/// Beyond their slice, newcomers get this fraction of what the rest of the turn has taken.
const SHARE: u32 = 8;

/// A newcomer that sends more than this does not wait, since its input would take up memory.
const MOST_INPUT: usize = 16 * 1024;

/// While this many wait, further connections stay where they are. There they take no descriptor, and
/// another worker can still get them.
const FULL_QUEUE: usize = 64;

/// The tables keep room for this many.
const USUAL_COUNT: usize = 128;

#[derive(Default)]
pub(super) struct Newcomers {
    /// The oldest first. It may name connections that no longer wait.
    queue: VecDeque<ConnId>,
    waiting: HashMap<u64, FirstInput>,
    /// The time that newcomers have had in this turn.
    taken: Duration,
}

pub(super) struct FirstInput {
    /// It is empty if the input is still in the socket.
    pub(super) bytes: Box<Backlog>,
    pub(super) arrived: Time,
}

impl Newcomers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.taken = Duration::ZERO;
    }

    /// How many more connections are worth taking in now.
    pub(super) fn room(&self) -> usize {
        FULL_QUEUE.saturating_sub(self.waiting.len())
    }

    /// Whether first input may be served as it comes.
    pub(super) fn has_time(&self) -> bool {
        self.is_empty() && self.taken < SLICE
    }

    pub(super) fn charge(&mut self, time: Duration) {
        self.taken += time;
    }

    /// Keeps `input` behind any that is kept for the connection, and returns whether it could.
    pub(super) fn keep(&mut self, conn: ConnId, input: &[u8], worker: &WorkerState) -> bool {
        let kept = self.waiting.get_mut(&conn.token());
        let len = input.len() + kept.as_ref().map_or(0, |kept| kept.bytes.unused().len());
        if len > MOST_INPUT || worker.memory.available() < len {
            return false;
        }
        if let Some(kept) = kept {
            kept.bytes.push(input);
        } else {
            let bytes = Backlog::new(input, &worker.memory);
            self.waiting.insert(conn.token(), FirstInput { bytes, arrived: worker.arrival.at() });
            self.queue.push_back(conn);
        }
        true
    }

    pub(super) fn take(&mut self, conn: ConnId) -> Option<FirstInput> {
        self.waiting.remove(&conn.token())
    }

    /// The connection that has waited longest, if there is time for it in a turn that has taken
    /// `turn` so far.
    pub(super) fn next(&mut self, turn: Duration) -> Option<ConnId> {
        if self.taken >= SLICE + turn.saturating_sub(self.taken) / SHARE {
            return None;
        }
        self.queue.pop_front()
    }

    /// Gives back the memory of a storm that is over.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            self.queue.shrink_to(USUAL_COUNT);
            self.waiting.shrink_to(USUAL_COUNT);
        }
    }
}
