//! All that an HTTP/2 connection remembers.

use std::ops::Range;

use super::continuation::PartialBlock;
use super::encode::Sender;
use super::frame::{ConnectionError, ErrorCode, fault};
use super::hpack::HpackDecoder;
use super::overhead::{Overhead, Waste};
use super::stream::Stream;
use crate::metrics::Refused;
use crate::proto::first_request::first_request_deadline;
use crate::service::{ConnContext, Service, Wakeup};
use crate::sys::Time;

/// What the next bytes of input are.
pub(super) enum Reading {
    Preface,
    FirstSettings,
    Frames,
    /// The payload of a DATA frame, which is passed on as it comes.
    Data(PartialData),
    /// CONTINUATION frames.
    Block(Box<PartialBlock>),
    /// The client has broken the protocol, so its input is discarded.
    Nothing,
}

pub(super) struct PartialData {
    pub(super) stream: u32,
    pub(super) data_left: usize,
    pub(super) padding_left: usize,
    pub(super) ends_stream: bool,
}

/// How far the server has got with ending the connection in good order (RFC 9113, 6.8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leaving {
    No,
    /// A first GOAWAY has told the client to open no more streams. Those on their way are still
    /// served, until the client answers a ping or this time comes.
    Announced {
        until: Time,
    },
    /// A second GOAWAY has named the last stream that is served.
    Final {
        last_stream: u32,
    },
}

/// An error that ends the connection once its open streams have finished.
pub(super) struct Failure {
    pub(super) fault: ConnectionError,
    /// When the streams that are still open are cut.
    pub(super) deadline: Time,
}

/// Whether the client is known to be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Heard(Time),
    Pinged(Time),
    /// It has closed its side, and has been pinged to see whether it still reads.
    HalfClosed,
}

pub(in crate::proto) struct Http2 {
    pub(super) reading: Reading,
    /// When the preface, frame or header block that has begun to arrive has to be whole.
    pub(super) partial_deadline: Time,
    /// Frames are waiting, for lack of room for what they would make, or for a flood's pause to end.
    pub(super) is_paused: bool,
    pub(super) decoder: HpackDecoder,
    /// A header block was skipped, so no later one can be decoded.
    pub(super) is_table_lost: bool,
    /// The data that has come since the connection's window was last opened.
    pub(super) uncredited: u32,
    pub(super) sender: Sender,
    /// In the order of their ids.
    pub(super) streams: Vec<Stream>,
    /// How many of them are closed, and yet to be removed.
    pub(super) closed_streams: usize,
    /// The highest stream that the client has opened.
    pub(super) highest_stream: u32,
    /// What that was before the input at hand. The client has seen no answer to a higher one.
    pub(super) highest_before_input: u32,
    /// The ids that the client has most recently skipped.
    pub(super) skipped: Range<u32>,
    /// The stream that sent last. The next round of turns starts behind it.
    pub(super) last_sender: u32,
    /// When any stream last sent data.
    pub(super) last_data: Time,
    /// Made when the first stream has to wait.
    pub(super) wakeup: Option<Wakeup>,
    pub(super) leaving: Leaving,
    pub(super) failure: Option<Box<Failure>>,
    pub(super) liveness: Liveness,
    /// It counts while there is no stream.
    pub(super) idle_deadline: Time,
    /// The earliest of all its deadlines, and its streams'.
    pub(super) deadline: Time,
    /// The deadline has passed, and the next call is to act on that.
    pub(super) is_expired: bool,
}

impl Http2 {
    pub(in crate::proto) fn new(service: &Service) -> Box<Self> {
        let partial_deadline = service.now + service.limits.head_timeout;
        Box::new(Self {
            reading: Reading::Preface,
            partial_deadline,
            is_paused: false,
            decoder: HpackDecoder::default(),
            is_table_lost: false,
            uncredited: 0,
            sender: Sender::new(Overhead::new(&service.limits, service.now)),
            streams: Vec::new(),
            closed_streams: 0,
            highest_stream: 0,
            highest_before_input: 0,
            skipped: 0..0,
            last_sender: 0,
            last_data: Time::ZERO,
            wakeup: None,
            leaving: Leaving::No,
            failure: None,
            liveness: Liveness::Heard(service.now),
            idle_deadline: first_request_deadline(service),
            deadline: partial_deadline.min(first_request_deadline(service)),
            is_expired: false,
        })
    }

    pub(super) fn open_streams(&self) -> usize {
        self.streams.len() - self.closed_streams
    }

    /// The place in `streams` of a stream that is open, or `None` for one that is closed.
    pub(super) fn find(&self, id: u32) -> Result<Option<usize>, ConnectionError> {
        if id == 0 || id > self.highest_stream || id.is_multiple_of(2) {
            return Err(fault!(Protocol, "a frame names a stream that was never opened"));
        }
        let found = self.streams.binary_search_by_key(&id, |stream| stream.send.id).ok();
        Ok(found.filter(|&at| !self.streams[at].is_closed()))
    }

    /// Acts on the open stream at `at`, and resets it if that fails.
    pub(super) fn with_stream(
        &mut self,
        at: usize,
        context: &mut ConnContext<'_>,
        act: impl FnOnce(&mut Stream, &Service) -> Result<(), ErrorCode>,
    ) {
        let stream = &mut self.streams[at];
        let result = act(stream, context.service);
        let id = stream.send.id;
        if result.is_err() {
            stream.close();
        }
        self.closed_streams += usize::from(stream.is_closed());
        if let Err(code) = result {
            self.provoked_reset(id, code, Waste::Handler, context);
        }
    }

    /// Resets a stream that is not open any more, for a fault of the client's.
    #[cold]
    pub(super) fn provoked_reset(
        &mut self,
        id: u32,
        code: ErrorCode,
        waste: Waste,
        context: &mut ConnContext<'_>,
    ) {
        context.service.counters.refused(Refused::Malformed);
        self.sender.reset(id, code, context.out);
        self.charge_waste(waste, context.service);
    }

    pub(super) fn charge_frame(&mut self, service: &Service) {
        self.sender.overhead.charge_frame(&service.limits, service.now);
    }

    pub(super) fn charge_waste(&mut self, waste: Waste, service: &Service) {
        self.sender.overhead.charge_waste(waste, &service.limits, service.now);
    }

    /// Makes the connection end with `fault`, once its open streams have finished. The first counts.
    #[cold]
    pub(super) fn begin_failure(
        &mut self,
        fault: ConnectionError,
        cause: Refused,
        service: &Service,
    ) {
        if self.failure.is_none() {
            service.counters.refused(cause);
            let deadline = service.now + service.limits.shutdown_timeout;
            self.failure = Some(Box::new(Failure { fault, deadline }));
        }
    }
}
