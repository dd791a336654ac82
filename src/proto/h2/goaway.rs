//! Ending a connection in good order (RFC 9113, 6.8).

use super::frame::{self, ConnectionError, ErrorCode, MAX_STREAM_ID, kind};
use crate::metrics::Refused;
use crate::state::WorkerState;
use crate::sys::Time;

/// The payload of the ping that follows the first GOAWAY.
const PING: &[u8; 8] = b"draining";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    NotSent,
    /// A first GOAWAY has told the client to open no more streams. Those on their way are still
    /// served, until the client answers a ping or this time comes.
    Announced {
        until: Time,
    },
    /// A GOAWAY has named the last stream that is served.
    Final {
        last_stream: u32,
    },
}

/// An error that ends the connection once its open streams have finished.
struct Failure {
    fault: ConnectionError,
    /// When the streams that are still open are cut.
    deadline: Time,
}

pub(super) struct GoAway {
    stage: Stage,
    failure: Option<Box<Failure>>,
}

impl GoAway {
    pub(super) fn new() -> Self {
        Self { stage: Stage::NotSent, failure: None }
    }

    #[inline]
    pub(super) fn is_sent(&self) -> bool {
        self.stage != Stage::NotSent
    }

    /// Whether the last stream has been named, so that new ones are ignored.
    #[inline]
    pub(super) fn is_final(&self) -> bool {
        matches!(self.stage, Stage::Final { .. })
    }

    /// The error that the connection is to end with.
    #[inline]
    pub(super) fn fault(&self) -> Option<ConnectionError> {
        self.failure.as_ref().map(|failure| failure.fault)
    }

    /// When an error stops waiting for the open streams.
    #[inline]
    pub(super) fn failure_deadline(&self) -> Time {
        self.failure.as_ref().map_or(Time::NEVER, |failure| failure.deadline)
    }

    /// When the last stream is named, although the client has not answered the ping.
    #[inline]
    pub(super) fn ping_deadline(&self) -> Time {
        if let Stage::Announced { until } = self.stage { until } else { Time::NEVER }
    }

    pub(super) fn is_awaited_ping(&self, payload: &[u8]) -> bool {
        payload == PING && matches!(self.stage, Stage::Announced { .. })
    }

    /// The client is still reading output that came before the ping, so its time starts anew.
    pub(super) fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        if let Stage::Announced { until } = &mut self.stage {
            *until = worker.now + worker.limits.linger_timeout;
        }
    }

    /// Sends the first GOAWAY, and the ping whose answer shows that the client has read it.
    pub(super) fn announce(&mut self, worker: &WorkerState, out: &mut Vec<u8>) {
        self.stage = Stage::Announced { until: worker.now + worker.limits.linger_timeout };
        frame::write_goaway(MAX_STREAM_ID, ErrorCode::NoError, "", out);
        frame::write(kind::PING, 0, 0, PING, out);
    }

    /// Sends the GOAWAY that names the last stream, unless that has been sent.
    pub(super) fn name_last_stream(&mut self, last_stream: u32, out: &mut Vec<u8>) {
        if !self.is_final() {
            self.stage = Stage::Final { last_stream };
            frame::write_goaway(last_stream, ErrorCode::NoError, "", out);
        }
    }

    /// Makes the connection end with `fault` after its open streams. Only the first call counts.
    ///
    /// The client learns the code at the very end, since some drop their streams on any error.
    #[cold]
    pub(super) fn fail_later(
        &mut self,
        fault: ConnectionError,
        cause: Refused,
        worker: &WorkerState,
    ) {
        if self.failure.is_none() {
            worker.counters.refused(cause);
            let deadline = worker.now + worker.limits.shutdown_timeout;
            self.failure = Some(Box::new(Failure { fault, deadline }));
        }
    }

    /// Sends the GOAWAY that tells the error, which is the connection's last frame.
    pub(super) fn write_error(
        &self,
        fault: ConnectionError,
        highest_stream: u32,
        out: &mut Vec<u8>,
    ) {
        let last_stream = match self.stage {
            Stage::Final { last_stream } => last_stream,
            Stage::NotSent | Stage::Announced { .. } => highest_stream,
        };
        frame::write_goaway(last_stream, fault.code, fault.reason, out);
    }
}
