//! Pings that show whether a silent client is still there (RFC 9113, 6.7).

use super::frame::{self, ConnectionError, fault, kind};
use crate::config::Limits;
use crate::metrics::TimedOut;
use crate::state::WorkerState;
use crate::sys::Time;

const PING: &[u8; 8] = b"liveness";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Heard(Time),
    Pinged(Time),
    /// The client has closed its side, and has been pinged to see whether it still reads.
    HalfClosed,
}

impl Liveness {
    #[inline]
    pub(super) fn deadline(self, limits: &Limits) -> Time {
        match self {
            Self::Heard(at) | Self::Pinged(at) => at + limits.http2_ping_interval,
            Self::HalfClosed => Time::NEVER,
        }
    }

    /// Pings a client that has been silent, and fails if it has been pinged already.
    pub(super) fn expire(
        &mut self,
        worker: &WorkerState,
        out: &mut Vec<u8>,
    ) -> Result<(), ConnectionError> {
        if matches!(self, Self::Pinged(_)) {
            worker.counters.timed_out(TimedOut::Idle);
            return Err(fault!(Cancel, "the client did not answer a ping in time"));
        }
        *self = Self::Pinged(worker.now);
        frame::write(kind::PING, 0, 0, PING, out);
        Ok(())
    }

    /// The client is still reading output that came before the ping, so its time starts anew.
    pub(super) fn note_peer_is_reading(&mut self, now: Time) {
        if let Self::Pinged(at) = self {
            *at = now;
        }
    }

    pub(super) fn note_eof(&mut self, out: &mut Vec<u8>) {
        if *self != Self::HalfClosed {
            // A client that has really closed answers this with a reset, which drops its handlers.
            *self = Self::HalfClosed;
            frame::write(kind::PING, 0, 0, PING, out);
        }
    }
}
