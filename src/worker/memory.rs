//! What one connection holds, and how it ranks when the worker's memory is full.
//!
//! Input, bodies and chunks count themselves in the account. Output buffers are counted here, and
//! only while they wait for the peer, so that an ordinary reply pays nothing.

use std::time::Duration;

use super::slot::{Holding, Slot};
use crate::backend::LARGE_SEND;
use crate::buffer::Reservation;
use crate::service::Service;
use crate::sys::Time;

/// A connection that holds no more than this is never shed. Moving less is standing still.
const NEGLIGIBLE: usize = 16 * 1024;

/// Any peer takes some output at first, until its buffers are full. One that still does so after
/// this long is reading.
const BUFFERS_FILL_WITHIN: Duration = Duration::from_millis(250);
/// A reader that has stood still for this long is no longer taken for one.
const READER_PAUSES_FOR: Duration = Duration::from_secs(5);
/// How long the peer that has the largest reply may stand still before it has shown that it reads.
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
    /// It has only just got the reply that is exempt from the bound, and may turn out to read.
    OnTrial,
    Stuck,
}

impl Slot {
    /// Brings the account in line with the output that waits.
    pub(super) fn count_memory(&mut self, service: &Service) {
        let is_waiting =
            self.delivery.sending() > 0 && (self.stalled || self.delivery.sending() > LARGE_SEND);
        if !is_waiting && self.held_bytes() <= NEGLIGIBLE {
            self.holding = None;
            return;
        }
        let (now, moved) = (service.now, self.received + self.delivery.written());
        let holding = self.holding.get_or_insert_with(|| {
            let buffers = Reservation::for_output(0, &service.memory);
            Box::new(Holding { buffers, since: now, moved, moved_at: now })
        });
        if moved - holding.moved >= NEGLIGIBLE as u64 {
            holding.moved = moved;
            holding.moved_at = now;
        }
        let sending = if is_waiting { self.delivery.sending_buffered() } else { 0 };
        let unsealed = self.transport.as_ref().map_or(0, |it| it.plain_output.buffer.len());
        holding.buffers.set(sending + self.out.buffer.len() + unsealed);
    }

    fn held_bytes(&self) -> usize {
        let transport = self.transport.as_ref().map_or(0, |transport| transport.held_bytes());
        self.delivery.sending() + self.out.len() + transport + self.connection.held_bytes()
    }

    /// Returns `None` if the connection is not to be shed.
    pub(super) fn rank(&self, service: &Service) -> Option<Rank> {
        let holding = self.holding.as_ref()?;
        let held = self.held_bytes();
        let moved_at = holding.moved_at.max(self.delivery.moved_at().unwrap_or(Time::ZERO));
        let still_for = service.now.max(moved_at).since(moved_at);
        let has_read = moved_at >= holding.since + BUFFERS_FILL_WITHIN;
        let peer = if has_read && still_for < READER_PAUSES_FOR {
            PeerKind::Reading
        } else if still_for < TRIAL && service.memory.covers_largest_reply(held) {
            PeerKind::OnTrial
        } else {
            PeerKind::Stuck
        };
        // Beyond a point, size must not outweigh movement: a reader may get a reply of any size.
        let weight = held.min(service.memory.margin().max(NEGLIGIBLE)) as u128;
        let byte_milliseconds = weight * (still_for.as_millis() + 1);
        (held > NEGLIGIBLE).then_some(Rank { peer, byte_milliseconds })
    }
}
