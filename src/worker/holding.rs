//! What a connection holds while its peer is slow, and how it ranks when the worker's memory is full.
//!
//! Input, bodies and chunks count themselves in the account. Output buffers are counted here, and
//! only while they wait for the peer, so that an ordinary reply pays nothing.

use std::time::Duration;

use crate::buffer::Reservation;
use crate::state::WorkerState;
use crate::sys::Time;

/// A connection that holds no more than this is never shed. A transfer of fewer bytes does not
/// count as progress.
pub(super) const NEGLIGIBLE: usize = 16 * 1024;

/// Any peer takes some output at first, until its buffers are full. A peer that still takes output
/// after this long is reading.
const BUFFERS_FILL_WITHIN: Duration = Duration::from_millis(250);
/// A peer that has made no progress for this long no longer counts as reading.
const READER_PAUSES_FOR: Duration = Duration::from_secs(5);
/// How long the peer with the largest reply has to show that it reads.
const TRIAL: Duration = Duration::from_secs(1);

/// The connection with the greatest rank is shed first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    peer: PeerKind,
    byte_milliseconds: u128,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PeerKind {
    Reading,
    /// The peer has only just got the reply that is exempt from the bound, and may turn out to read.
    OnTrial,
    Stuck,
}

/// The record of a connection that holds more than a little, or whose output waits for its peer.
pub(super) struct Holding {
    buffers: Reservation,
    since: Time,
    /// The bytes received and written when the connection last made progress, and when that was.
    transferred: u64,
    progress_at: Time,
}

impl Holding {
    /// `transferred` counts all the bytes that the connection has received and written.
    pub(super) fn new(transferred: u64, worker: &WorkerState) -> Box<Self> {
        let (buffers, now) = (Reservation::for_output(0, &worker.memory), worker.now);
        Box::new(Self { buffers, since: now, transferred, progress_at: now })
    }

    /// Notes the progress, and counts `buffered` bytes of output in the account.
    pub(super) fn update(&mut self, transferred: u64, buffered: usize, now: Time) {
        if transferred - self.transferred >= NEGLIGIBLE as u64 {
            self.transferred = transferred;
            self.progress_at = now;
        }
        self.buffers.set(buffered);
    }

    /// Ranks a connection that holds `held` bytes in all, and whose peer last took output at
    /// `taken_at`. Returns `None` if the connection is not to be shed.
    pub(super) fn rank(
        &self,
        held: usize,
        taken_at: Option<Time>,
        worker: &WorkerState,
    ) -> Option<Rank> {
        let progress_at = self.progress_at.max(taken_at.unwrap_or(Time::ZERO));
        let still_for = worker.now.since(progress_at);
        let has_read = progress_at >= self.since + BUFFERS_FILL_WITHIN;
        let peer = if has_read && still_for < READER_PAUSES_FOR {
            PeerKind::Reading
        } else if still_for < TRIAL && worker.memory.covers_largest_reply(held) {
            PeerKind::OnTrial
        } else {
            PeerKind::Stuck
        };
        // The weight is capped, because a peer that reads may get a reply of any size.
        let weight = held.min(worker.memory.margin().max(NEGLIGIBLE)) as u128;
        let byte_milliseconds = weight * (still_for.as_millis() + 1);
        (held > NEGLIGIBLE).then_some(Rank { peer, byte_milliseconds })
    }
}
