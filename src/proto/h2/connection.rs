//! An HTTP/2 connection: it reads frames, gives the streams their turns, and looks after its own
//! timers and its end.

use std::ops::Range;

use super::encode::{Blocked, Encoder, HEADROOM, SendHalf, SendState, Sender};
use super::frame::{
    self, ACK, ConnectionError, DEFAULT_WINDOW, END_HEADERS, END_STREAM, ErrorCode, FrameHeader,
    HAS_PRIORITY, MAX_PAYLOAD, MAX_STREAM_ID, MAX_WINDOW, PADDED, PREFACE, fault, kind, read_u31,
    window_of,
};
use super::head::{self, BlockError, HeadBuilder, Trailers, Verdict};
use super::hpack::HpackDecoder;
use super::overhead::{Overhead, Waste};
use super::recv_half::{RecvHalf, initial_window};
use super::stream::Stream;
use crate::buffer::Reservation;
use crate::logging;
use crate::message::{BodyLength, RequestHead, Tunneling};
use crate::metrics::{Refused, TimedOut};
use crate::proto::ending::Ending;
use crate::proto::first_request::first_request_deadline;
use crate::service::{self, ConnContext, Exchange, RequestLine, Service, Wakeup};
use crate::sys::Time;

/// What the next bytes of input are.
enum Reading {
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

struct PartialData {
    stream: u32,
    data_left: usize,
    padding_left: usize,
    ends_stream: bool,
}

/// How far the server has got with ending the connection in good order (RFC 9113, 6.8).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaving {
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
struct Failure {
    fault: ConnectionError,
    /// When the streams that are still open are cut.
    deadline: Time,
}

/// Whether the client is known to be there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Liveness {
    Heard(Time),
    Pinged(Time),
    /// It has closed its side, and has been pinged to see whether it still reads.
    HalfClosed,
}

pub(in crate::proto) struct Http2 {
    reading: Reading,
    /// When the preface, frame or header block that has begun to arrive has to be whole.
    partial_deadline: Time,
    /// Frames are waiting, for lack of room for what they would make, or for a flood's pause to end.
    is_paused: bool,
    decoder: HpackDecoder,
    /// A header block was skipped, so no later one can be decoded.
    is_table_lost: bool,
    /// The data that has come since the connection's window was last opened.
    uncredited: u32,
    sender: Sender,
    /// In the order of their ids.
    streams: Vec<Stream>,
    /// How many of them are closed, and yet to be removed.
    closed_streams: usize,
    /// The highest stream that the client has opened.
    highest_stream: u32,
    /// What that was before the input at hand. The client has seen no answer to a higher one.
    highest_before_input: u32,
    /// The ids that the client has most recently skipped.
    skipped: Range<u32>,
    /// The stream that sent last. The next round of turns starts behind it.
    last_sender: u32,
    /// When any stream last sent data.
    last_data: Time,
    /// Made when the first stream has to wait.
    wakeup: Option<Wakeup>,
    leaving: Leaving,
    failure: Option<Box<Failure>>,
    liveness: Liveness,
    /// It counts while there is no stream.
    idle_deadline: Time,
    /// The earliest of all its deadlines, and its streams'.
    deadline: Time,
    /// The deadline has passed, and the next call is to act on that.
    is_expired: bool,
}

/// A head's buffer that has grown past this is not kept for the next.
const LARGEST_SPARE: usize = 64 * 1024;

const BAD_PADDING: ConnectionError = fault!(Protocol, "a frame has more padding than payload");

/// An honest block decodes to its strings and, once, to each entry of the tables.
const HONEST_EXPANSION: usize = 8 * 1024;

/// What the only response on a connection may send at once, without a stream's state.
const LONE_QUANTUM: usize = 4 * MAX_PAYLOAD;

/// When the worker's memory is full, a connection that holds more than this gets no new stream.
const HELD_WHEN_FULL: usize = 64 * 1024;

/// The head of the request at hand, and the buffer that it points into.
struct HeadBuffer {
    head: RequestHead,
    raw: Vec<u8>,
    /// The new streams whose resets are known to follow in the input at hand, in order.
    cancelled: Vec<u32>,
}

/// How far unfinished blocks may take a worker past its limit on input. A block cannot be refused
/// by itself, since the HPACK table needs all of it.
const OVERDRAFT: usize = 1024 * 1024;

/// A CONTINUATION frame with less than this is not worth its work, unless it is the last.
const LEAST_USEFUL_FRAGMENT: usize = 1024;

struct PartialBlock {
    /// That of the HEADERS frame.
    header: FrameHeader,
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl PartialBlock {
    fn new(header: FrameHeader, fragment: &[u8], service: &Service) -> Box<Self> {
        let reservation = Reservation::for_input(fragment.len(), &service.memory);
        Box::new(Self { header, bytes: fragment.to_vec(), reservation })
    }

    fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    fn append(
        &mut self,
        fragment: &[u8],
        is_last: bool,
        service: &Service,
    ) -> Result<(), BlockError> {
        let Service { limits, memory, .. } = service;
        let len = self.bytes.len() + fragment.len();
        if len > head::largest_block(limits) {
            return Err(BlockError::Oversized);
        }
        if !is_last && memory.input() > memory.input_limit().saturating_add(OVERDRAFT) {
            return Err(BlockError::NoRoom);
        }
        if len > self.bytes.capacity() {
            self.bytes.reserve_exact(fragment.len().max(len / 4));
        }
        self.bytes.extend_from_slice(fragment);
        // A block that is whole is decoded and dropped at once, so it needs no room.
        self.reservation.set(if is_last { 0 } else { self.bytes.capacity() });
        Ok(())
    }
}

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;
const ENABLE_CONNECT_PROTOCOL: u16 = 8;

/// The payloads of the server's pings.
const GOAWAY_PING: &[u8; 8] = b"draining";
const LIVENESS_PING: &[u8; 8] = b"liveness";

const BAD_SIZE: ConnectionError = fault!(FrameSize, "a frame has the wrong size for its type");
const WINDOW_OVERFLOW: ConnectionError = fault!(FlowControl, "a window has grown past 2^31 - 1");
const SELF_DEPENDENCY: ConnectionError = fault!(Protocol, "a stream depends on itself");

/// Browsers use HTTP/2 for every WebSocket as soon as it is offered. With the feature `websocket`, such
/// a request reaches any GET route and its middleware as it would over HTTP/1.1, and the route can
/// accept it. Without that feature, only a tower service can.
const OFFERS_EXTENDED_CONNECT: bool = cfg!(any(feature = "websocket", feature = "tower"));

/// Writes the server's preface.
fn write_settings(context: &mut ConnContext<'_>) {
    let limits = &context.service.limits;
    let narrow = |value: usize| u32::try_from(value).unwrap_or(u32::MAX);
    let mut settings = vec![
        (MAX_CONCURRENT_STREAMS, narrow(limits.http2_max_streams)),
        (INITIAL_WINDOW_SIZE, initial_window(limits)),
        (MAX_HEADER_LIST_SIZE, narrow(limits.max_head)),
    ];
    if OFFERS_EXTENDED_CONNECT {
        settings.push((ENABLE_CONNECT_PROTOCOL, 1));
    }
    let mut payload = Vec::new();
    for (id, value) in settings {
        payload.extend(id.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    frame::write(kind::SETTINGS, 0, 0, &payload, &mut context.out.buffer);
    let increment = window_of(limits.http2_connection_window) - DEFAULT_WINDOW;
    if increment > 0 {
        frame::write_window_update(0, increment, &mut context.out.buffer);
    }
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

    fn open_streams(&self) -> usize {
        self.streams.len() - self.closed_streams
    }

    /// The place in `streams` of a stream that is open, or `None` for one that is closed.
    fn find(&self, id: u32) -> Result<Option<usize>, ConnectionError> {
        if id == 0 || id > self.highest_stream || id.is_multiple_of(2) {
            return Err(fault!(Protocol, "a frame names a stream that was never opened"));
        }
        let found = self.streams.binary_search_by_key(&id, |stream| stream.send.id).ok();
        Ok(found.filter(|&at| !self.streams[at].is_closed()))
    }

    /// Acts on the open stream at `at`, and resets it if that fails.
    fn with_stream(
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
    fn provoked_reset(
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

    fn charge_frame(&mut self, service: &Service) {
        self.sender.overhead.charge_frame(&service.limits, service.now);
    }

    fn charge_waste(&mut self, waste: Waste, service: &Service) {
        self.sender.overhead.charge_waste(waste, &service.limits, service.now);
    }

    /// Makes the connection end with `fault`, once its open streams have finished. The first counts.
    #[cold]
    fn begin_failure(&mut self, fault: ConnectionError, cause: Refused, service: &Service) {
        if self.failure.is_none() {
            service.counters.refused(cause);
            let deadline = service.now + service.limits.shutdown_timeout;
            self.failure = Some(Box::new(Failure { fault, deadline }));
        }
    }

    #[inline]
    pub(in crate::proto) fn deadline(&self) -> Time {
        self.deadline
    }

    #[inline]
    pub(in crate::proto) fn is_idle(&self) -> bool {
        self.streams.is_empty() && matches!(self.reading, Reading::Frames)
    }

    /// Whether the input that it has left over is only the start of a frame.
    pub(in crate::proto) fn is_within_frame(&self) -> bool {
        !self.is_paused
    }

    pub(in crate::proto) fn has_handler_to_finish(&self) -> bool {
        self.streams.iter().any(Stream::has_handler_to_finish)
    }

    /// Whether part of a response has been written since this was last asked.
    pub(in crate::proto) fn take_has_written_reply(&mut self) -> bool {
        std::mem::take(&mut self.sender.has_written_reply)
    }

    pub(in crate::proto) fn expire(&mut self) {
        self.is_expired = true;
    }

    pub(in crate::proto) fn note_input_is_waiting(&mut self, service: &Service) {
        for stream in &mut self.streams {
            stream.note_input_is_waiting(service.now);
        }
    }

    pub(in crate::proto) fn note_peer_is_reading(&mut self, service: &Service) {
        if self.highest_stream > 0 {
            self.idle_deadline = service.idle_deadline;
        }
        if let Leaving::Announced { until } = &mut self.leaving {
            *until = service.now + service.limits.linger_timeout;
        }
        if let Liveness::Pinged(at) = &mut self.liveness {
            *at = service.now;
        }
        for stream in &mut self.streams {
            stream.note_peer_is_reading(&self.sender, service);
        }
        self.set_deadline(service);
    }

    /// Consumes frames from the front of `input`, and returns how the connection ends if it does.
    pub(in crate::proto) fn advance(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        context: &mut ConnContext<'_>,
    ) -> Option<Ending> {
        match self.try_advance(input, ended, context) {
            Ok(None) => {
                self.set_deadline(context.service);
                None
            }
            Ok(ending) => ending,
            Err(fault) => {
                self.fail(fault, context);
                Some(Ending::Linger)
            }
        }
    }

    #[inline(always)]
    fn try_advance(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        context: &mut ConnContext<'_>,
    ) -> Result<Option<Ending>, ConnectionError> {
        if !input.is_empty()
            && let Err(fault) = self.read_input(input, context)
        {
            *input = &[];
            self.stop_reading(fault, context)?;
        }
        if std::mem::take(&mut self.is_expired) {
            self.judge_deadlines(context)?;
        }
        if self.sender.overhead.is_out_of_tokens() {
            let fault = fault!(EnhanceYourCalm, "too many frames that serve no request");
            self.begin_failure(fault, Refused::Flood, context.service);
        }
        if (context.service.draining || self.failure.is_some()) && self.leaving == Leaving::No {
            if self.highest_stream > 0 || self.failure.is_some() {
                self.announce_leaving(context);
            } else {
                // Many clients fail their first request if a GOAWAY comes before it.
                let deadline = first_request_deadline(context.service);
                self.idle_deadline = self.idle_deadline.min(deadline);
            }
        }
        let is_at_eof = ended && !self.is_paused;
        if !self.streams.is_empty() {
            self.run_streams(is_at_eof, context);
        }
        let has_left = matches!(self.leaving, Leaving::Final { .. }) && self.streams.is_empty();
        if let Some(failure) = &self.failure
            && (has_left || failure.deadline <= context.service.now)
        {
            return Err(failure.fault);
        }
        if is_at_eof {
            return Ok(self.handle_eof(context));
        }
        Ok(has_left.then_some(Ending::Linger))
    }

    /// RFC 9113, 5.4.1: after a connection error no input counts. The streams that need none finish.
    #[cold]
    fn stop_reading(
        &mut self,
        fault: ConnectionError,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.begin_failure(fault, Refused::Malformed, context.service);
        if self.open_streams() == 0 {
            return Err(fault);
        }
        self.reading = Reading::Nothing;
        self.is_paused = false;
        self.partial_deadline = Time::NEVER;
        self.name_last_stream(context);
        Ok(())
    }

    #[inline(always)]
    fn read_input(
        &mut self,
        input: &mut &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.highest_before_input = self.highest_stream;
        let raw = std::mem::take(&mut context.service.spares.decoded_head);
        let mut buffer = HeadBuffer { head: RequestHead::default(), raw, cancelled: Vec::new() };
        let (overhead, now) = (&mut self.sender.overhead, context.service.now);
        overhead.end_pause_if_due(now);
        if overhead.is_deep_in_debt(now) && !self.must_pause(context) {
            buffer.cancelled = self.cancelled_streams(input);
        }
        let len = input.len();
        let result = self.read_frames(input, &mut buffer, context);
        let service = &mut *context.service;
        if buffer.raw.capacity() <= LARGEST_SPARE {
            service.spares.decoded_head = buffer.raw;
        }
        if input.len() < len {
            self.liveness = Liveness::Heard(service.now);
        }
        let is_partial = match self.reading {
            Reading::Frames => !input.is_empty() && !self.is_paused,
            // The body's own timeout covers it.
            Reading::Data(_) => false,
            Reading::Nothing => false,
            Reading::Preface | Reading::FirstSettings | Reading::Block(_) => true,
        };
        if is_partial && self.partial_deadline == Time::NEVER {
            self.partial_deadline = service.now + service.limits.head_timeout;
        }
        result
    }

    #[inline(always)]
    fn must_pause(&self, context: &ConnContext<'_>) -> bool {
        context.out.len() >= context.room.saturating_add(HEADROOM)
            || self.sender.overhead.pause_ends().is_some()
    }

    #[inline(always)]
    fn read_frames(
        &mut self,
        input: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        loop {
            self.is_paused = !input.is_empty() && self.must_pause(context);
            if self.is_paused {
                return Ok(());
            }
            if !matches!(self.reading, Reading::Frames) {
                if self.read_other(input, buffer, context)? {
                    continue;
                }
                return Ok(());
            }
            let Some((header, mut rest)) = parse_header(input)? else { return Ok(()) };
            if header.kind == kind::DATA {
                let mut padding = None;
                if header.has(PADDED) {
                    let Some(&len) = rest.split_off_first() else { return Ok(()) };
                    padding = Some(len);
                }
                *input = rest;
                self.partial_deadline = Time::NEVER;
                self.begin_data(header, padding, context)?;
                continue;
            }
            let Some(payload) = rest.split_off(..header.len) else { return Ok(()) };
            *input = rest;
            if header.kind == kind::HEADERS {
                self.handle_headers(header, payload, input, buffer, context)?;
            } else {
                self.handle_control_frame(header, payload, context)?;
            }
            if matches!(self.reading, Reading::Frames) {
                self.partial_deadline = Time::NEVER;
            }
        }
    }

    /// Reads whatever is not the start of an ordinary frame. Returns whether it has got anywhere.
    #[inline(never)]
    fn read_other(
        &mut self,
        input: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<bool, ConnectionError> {
        match std::mem::replace(&mut self.reading, Reading::Frames) {
            Reading::Data(frame) => {
                self.continue_data(frame, input, context)?;
                return Ok(matches!(self.reading, Reading::Frames));
            }
            Reading::Preface => {
                self.reading = Reading::Preface;
                if let Some(rest) = input.strip_prefix(PREFACE) {
                    *input = rest;
                    self.reading = Reading::FirstSettings;
                    write_settings(context);
                } else if PREFACE.starts_with(input) {
                    return Ok(false);
                } else {
                    return Err(fault!(Protocol, "the connection does not start with the preface"));
                }
            }
            Reading::FirstSettings => match parse_header(input)? {
                Some((header, _)) if header.kind == kind::SETTINGS && !header.has(ACK) => {}
                Some(_) => return Err(fault!(Protocol, "the first frame is not SETTINGS")),
                None => {
                    self.reading = Reading::FirstSettings;
                    return Ok(false);
                }
            },
            Reading::Block(block) => {
                let whole = parse_header(input)?.filter(|(header, rest)| rest.len() >= header.len);
                let Some((header, rest)) = whole else {
                    self.reading = Reading::Block(block);
                    return Ok(false);
                };
                let payload;
                (payload, *input) = rest.split_at(header.len);
                self.handle_continuation(block, header, payload, input, buffer, context)?;
                if matches!(self.reading, Reading::Frames) {
                    self.partial_deadline = Time::NEVER;
                }
            }
            Reading::Nothing => {
                self.reading = Reading::Nothing;
                *input = &[];
                return Ok(false);
            }
            Reading::Frames => {}
        }
        Ok(true)
    }

    /// Gives turns to the streams that can use one, in rounds, until none can or the output is full.
    #[inline(never)]
    fn run_streams(&mut self, is_at_eof: bool, context: &mut ConnContext<'_>) {
        let Self { streams, sender, wakeup, last_sender, last_data, .. } = self;
        let wakeup = wakeup.as_ref().expect("it is made with the first stream");
        wakeup.run(|_| {
            loop {
                let other_streams = streams.len() - 1;
                let first = streams.partition_point(|stream| stream.send.id <= *last_sender);
                let (before, after) = streams.split_at_mut(first);
                let mut wants_more = false;
                for stream in after.iter_mut().chain(before) {
                    if is_at_eof {
                        stream.note_eof(sender, context);
                    }
                    if stream.is_closed() || !stream.take_turn(sender, context) {
                        continue;
                    }
                    if stream.advance(other_streams, sender, context) {
                        *last_sender = stream.send.id;
                        *last_data = context.service.now;
                    }
                    wants_more |= stream.send.blocked == Blocked::Turn;
                }
                if !wants_more || context.is_full() {
                    return None::<()>;
                }
            }
        });
        if is_at_eof {
            for stream in streams.iter_mut() {
                stream.note_eof(sender, context);
            }
        }
        if matches!(self.reading, Reading::Nothing) {
            for stream in streams.iter_mut() {
                if stream.is_receiving() || stream.is_waiting_for_credit(sender) {
                    stream.reset(ErrorCode::Cancel, sender, context.out);
                }
            }
        }
        self.streams.retain(|stream| !stream.is_closed());
        self.closed_streams = 0;
        if self.streams.is_empty() {
            // An idle connection owns no buffer.
            self.streams = Vec::new();
            self.idle_deadline = context.service.idle_deadline;
        }
    }

    #[cold]
    fn handle_eof(&mut self, context: &mut ConnContext<'_>) -> Option<Ending> {
        if self.streams.is_empty() {
            return Some(Ending::Close);
        }
        self.partial_deadline = Time::NEVER;
        if self.liveness != Liveness::HalfClosed {
            // A client that has really closed answers this with a reset, which drops its handlers.
            self.liveness = Liveness::HalfClosed;
            frame::write(kind::PING, 0, 0, LIVENESS_PING, &mut context.out.buffer);
        }
        None
    }

    #[cold]
    fn announce_leaving(&mut self, context: &mut ConnContext<'_>) {
        if matches!(self.reading, Reading::Preface) {
            // No frame may come before the server's own preface.
            return;
        }
        let Service { now, limits, .. } = &*context.service;
        self.leaving = Leaving::Announced { until: *now + limits.linger_timeout };
        frame::write_goaway(MAX_STREAM_ID, ErrorCode::NoError, "", &mut context.out.buffer);
        frame::write(kind::PING, 0, 0, GOAWAY_PING, &mut context.out.buffer);
        for stream in &mut self.streams {
            stream.note_drain();
        }
    }

    #[cold]
    fn judge_deadlines(&mut self, context: &mut ConnContext<'_>) -> Result<(), ConnectionError> {
        let Service { now, ref counters, ref limits, draining, .. } = *context.service;
        let is_idle_too_long = self.streams.is_empty() && self.idle_deadline <= now;
        if matches!(self.reading, Reading::Preface) && self.deadline <= now {
            counters.timed_out(TimedOut::Handshake);
            return Err(fault!(NoError, "the preface did not arrive in time"));
        }
        if self.partial_deadline <= now {
            if !context.is_full() {
                counters.timed_out(TimedOut::Head);
                return Err(fault!(Cancel, "a frame or a header block did not arrive in time"));
            }
            // The rest may be waiting in a socket that is not read while the output is full.
            self.partial_deadline = now + limits.head_timeout;
        }
        if self.liveness_deadline(context.service) <= now {
            if matches!(self.liveness, Liveness::Pinged(_)) {
                counters.timed_out(TimedOut::Idle);
                return Err(fault!(Cancel, "the client did not answer a ping in time"));
            }
            self.liveness = Liveness::Pinged(now);
            frame::write(kind::PING, 0, 0, LIVENESS_PING, &mut context.out.buffer);
        }
        match self.leaving {
            Leaving::No if is_idle_too_long => {
                if !draining {
                    counters.timed_out(TimedOut::Idle);
                }
                self.announce_leaving(context);
            }
            Leaving::Announced { until } if until <= now => self.name_last_stream(context),
            _ => {}
        }
        if self.is_paused && context.is_full() {
            self.note_input_is_waiting(context.service);
        }
        for stream in &mut self.streams {
            stream.expire(self.last_data, &mut self.sender, context);
        }
        Ok(())
    }

    #[inline]
    fn liveness_deadline(&self, service: &Service) -> Time {
        match self.liveness {
            // No frame may be sent yet, and the preface has a deadline of its own.
            _ if matches!(self.reading, Reading::Preface) => Time::NEVER,
            Liveness::Heard(at) | Liveness::Pinged(at) => at + service.limits.http2_ping_interval,
            Liveness::HalfClosed => Time::NEVER,
        }
    }

    #[inline]
    fn set_deadline(&mut self, service: &Service) {
        let mut deadline = match self.leaving {
            Leaving::No if self.streams.is_empty() => self.idle_deadline,
            Leaving::Announced { until } => until,
            Leaving::No | Leaving::Final { .. } => Time::NEVER,
        };
        for stream in &self.streams {
            deadline = deadline.min(stream.deadline(self.last_data, &service.limits));
        }
        if let Some(failure) = &self.failure {
            deadline = deadline.min(failure.deadline);
        }
        if self.is_paused
            && let Some(pause_ends) = self.sender.overhead.pause_ends()
        {
            deadline = deadline.min(pause_ends);
        }
        self.deadline = deadline.min(self.partial_deadline).min(self.liveness_deadline(service));
    }

    /// Tells the client why the connection ends. Its streams are dropped with it.
    #[cold]
    fn fail(&self, fault: ConnectionError, context: &mut ConnContext<'_>) {
        let fault = self.failure.as_ref().map_or(fault, |failure| failure.fault);
        logging::debug!("HTTP/2 with {:?} ends: {}", context.info.peer, fault.reason);
        let last_stream = match self.leaving {
            Leaving::Final { last_stream } => last_stream,
            _ => self.highest_stream,
        };
        if !matches!(self.reading, Reading::Preface) {
            frame::write_goaway(last_stream, fault.code, fault.reason, &mut context.out.buffer);
        }
    }

    /// `rest` is the input behind the frame, from which a whole body may be taken.
    #[inline(always)]
    fn handle_headers(
        &mut self,
        header: FrameHeader,
        mut payload: &[u8],
        rest: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.has(PADDED | HAS_PRIORITY) {
            payload = fragment_of(header, payload)?;
        }
        if self.is_table_lost {
            return self.skip_block(header.stream, ErrorCode::Internal, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(header, payload, rest, buffer, context);
        }
        self.reading = Reading::Block(PartialBlock::new(header, payload, context.service));
        Ok(())
    }

    /// Takes a header block that is whole. A request is served from here, and is kept as a stream
    /// only if it cannot be finished.
    #[inline(always)]
    fn handle_block(
        &mut self,
        header: FrameHeader,
        block: &[u8],
        rest: &mut &[u8],
        HeadBuffer { head, raw, cancelled }: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let id = header.stream;
        if !self.is_new(id) {
            return self.handle_trailers(header, block, raw, context);
        }
        let mut ends_stream = header.has(END_STREAM);
        let builder = HeadBuilder::new(head, raw, &context.service.limits);
        let (verdict, size) = match builder.build(block, ends_stream, &mut self.decoder) {
            Ok(built) => built,
            Err(error) => return self.give_up_block(id, error, context),
        };
        if size > HONEST_EXPANSION {
            self.charge_expansion(block.len(), size, context);
        }
        if !self.admit(id, cancelled, context) {
            return Ok(());
        }

        let other_streams = self.open_streams();
        let quantum = if other_streams == 0 { LONE_QUANTUM } else { MAX_PAYLOAD };
        let mut send = SendHalf::new(id, &self.sender);
        let mut length = head.body;
        let body = match verdict {
            Verdict::Request if ends_stream => Some(&[][..]),
            Verdict::Request => {
                let body = take_whole_body(id, rest);
                if let Some(body) = body {
                    ends_stream = true;
                    self.credit_connection(body.len(), context);
                    if matches!(length, BodyLength::Exactly(len) if len != body.len() as u64) {
                        self.provoked_reset(id, ErrorCode::Protocol, Waste::Request, context);
                        return Ok(());
                    }
                }
                body
            }
            // RFC 8441, 3: a client may use `:protocol` only after the server has offered it.
            Verdict::Tunnel if OFFERS_EXTENDED_CONNECT || head.tunneling == Tunneling::Connect => {
                send.is_connect = true;
                length = BodyLength::Unknown;
                Some(&[][..])
            }
            Verdict::Refused(_) => None,
            Verdict::Tunnel | Verdict::Malformed => {
                self.provoked_reset(id, ErrorCode::Protocol, Waste::Request, context);
                return Ok(());
            }
        };
        let mut encoder =
            Encoder { sender: &mut self.sender, stream: &mut send, quantum, other_streams };
        let exchange = match &verdict {
            Verdict::Refused(refusal) => {
                service::refuse(refusal, RequestLine::of(head, raw), &mut encoder, context)
            }
            _ => service::serve(head, raw, body, &mut encoder, context),
        };
        if exchange.is_some() || !ends_stream {
            let recv = (!ends_stream).then(|| RecvHalf::new(length, context.service));
            self.keep_stream(send, recv, exchange, context);
        }
        Ok(())
    }

    #[inline(always)]
    fn is_new(&self, id: u32) -> bool {
        id > self.highest_stream && !id.is_multiple_of(2)
    }

    /// Takes note of a new stream, and returns whether it is served.
    #[inline(always)]
    fn admit(&mut self, id: u32, cancelled: &[u32], context: &mut ConnContext<'_>) -> bool {
        if id > self.highest_stream + 2 {
            self.skipped = self.highest_stream + 1..id;
        }
        self.highest_stream = id;
        self.idle_deadline = context.service.idle_deadline;
        let may_be_turned_away =
            !self.streams.is_empty() || self.leaving != Leaving::No || !cancelled.is_empty();
        if may_be_turned_away {
            return self.admit_after_checks(id, cancelled, context);
        }
        self.sender.overhead.earn_for_request();
        true
    }

    /// The client of a stream that is not served knows that it may try again.
    #[inline(never)]
    fn admit_after_checks(
        &mut self,
        id: u32,
        cancelled: &[u32],
        context: &mut ConnContext<'_>,
    ) -> bool {
        let service = &*context.service;
        let is_after_goaway = matches!(self.leaving, Leaving::Final { .. });
        if !is_after_goaway && self.open_streams() >= service.limits.http2_max_streams {
            // RFC 9113, 5.1.2: the client has to keep to the limit, so no request is to blame.
            service.counters.refused(Refused::StreamLimit);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
            self.charge_frame(service);
            return false;
        }
        self.sender.overhead.earn_for_request();
        if is_after_goaway {
            self.sender.highest_reset = id;
        } else if cancelled.binary_search(&id).is_ok() {
            service.counters.refused(Refused::Flood);
            self.sender.highest_reset = id;
        } else if service.memory.is_full() && self.held_bytes() > HELD_WHEN_FULL {
            service.counters.refused(Refused::NoMemory);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
        } else {
            return true;
        }
        self.charge_waste(Waste::Request, service);
        false
    }

    /// The new streams that `input` resets, in order. Skipping their handlers lets the server catch
    /// up with a flood of cancellations, behind which other requests would wait ever longer.
    #[cold]
    fn cancelled_streams(&self, input: &[u8]) -> Vec<u32> {
        let rest_of_frame = match &self.reading {
            Reading::Data(frame) => frame.data_left + frame.padding_left,
            _ => 0,
        };
        let mut rest = input.get(rest_of_frame..).unwrap_or_default();
        let mut cancelled = Vec::new();
        while let Some((header, after)) = FrameHeader::parse(rest) {
            if header.kind == kind::RST_STREAM && self.is_new(header.stream) {
                cancelled.push(header.stream);
            }
            rest = after.get(header.len..).unwrap_or_default();
        }
        cancelled.sort_unstable();
        cancelled
    }

    #[cold]
    fn charge_expansion(&mut self, block_len: usize, size: usize, context: &ConnContext<'_>) {
        // Huffman's code and the records' prefixes make less than twice as much of a string.
        let excess = size.saturating_sub(2 * block_len + HONEST_EXPANSION);
        self.charge_waste(Waste::Expansion(excess), context.service);
    }

    pub(in crate::proto) fn held_bytes(&self) -> usize {
        let block = if let Reading::Block(block) = &self.reading { block.held_bytes() } else { 0 };
        block + self.streams.iter().map(Stream::held_bytes).sum::<usize>()
    }

    #[inline(never)]
    fn keep_stream(
        &mut self,
        send: SendHalf,
        recv: Option<RecvHalf>,
        exchange: Option<Box<Exchange>>,
        context: &ConnContext<'_>,
    ) {
        let service = &*context.service;
        let wakeup = self.wakeup.get_or_insert_with(|| Wakeup::new(&service.wakes, context.token));
        let stream = Stream::new(send, recv, exchange, &self.sender, wakeup.waker(), service);
        self.closed_streams += usize::from(stream.is_closed());
        self.streams.push(stream);
    }

    /// Takes a header block for a stream that is not new.
    #[inline(never)]
    fn handle_trailers(
        &mut self,
        header: FrameHeader,
        block: &[u8],
        scratch: &mut Vec<u8>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let limits = &context.service.limits;
        let (trailers, size) =
            match head::decode_trailers(block, &mut self.decoder, scratch, limits) {
                Ok(decoded) => decoded,
                Err(error) => return self.give_up_block(header.stream, error, context),
            };
        self.charge_expansion(block.len(), size, context);
        let id = header.stream;
        let Some(at) = self.find(id)? else {
            return match id {
                _ if self.skipped.contains(&id) => {
                    Err(fault!(Protocol, "a new stream has a lower id than one before it"))
                }
                _ if id <= self.sender.highest_reset => {
                    self.charge_frame(context.service);
                    Ok(())
                }
                _ => Err(fault!(StreamClosed, "a HEADERS frame names a stream that is closed")),
            };
        };
        self.with_stream(at, context, |stream, service| match trailers {
            _ if !stream.is_receiving() => Err(ErrorCode::StreamClosed),
            _ if !header.has(END_STREAM) => Err(ErrorCode::Protocol),
            Trailers::Valid(map) => stream.recv_end(Ok((!map.is_empty()).then_some(map)), service),
            Trailers::Refused(refusal) => stream.recv_end(Err(refusal), service),
            Trailers::Malformed => Err(ErrorCode::Protocol),
        });
        Ok(())
    }

    /// Starts on a DATA frame. `padding` is the length that it states for that, if it has any.
    fn begin_data(
        &mut self,
        header: FrameHeader,
        padding: Option<u8>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let id = header.stream;
        let padding_left = padding.map_or(0, usize::from);
        let data_left = header.len.checked_sub(padding_left + usize::from(padding.is_some()));
        let data_left = data_left.ok_or(BAD_PADDING)?;
        let ends_stream = header.has(END_STREAM);
        let open = self.find(id)?;
        self.credit_connection(header.len, context);
        match open {
            Some(at) => {
                self.with_stream(at, context, |stream, _| stream.begin_data(header.len, data_left))
            }
            None if id <= self.sender.highest_reset => {}
            None => self.provoked_reset(id, ErrorCode::StreamClosed, Waste::Frame, context),
        }
        if data_left > 0 && open.is_some() {
            self.sender.overhead.earn_for_data();
        } else if data_left == 0 && (!ends_stream || open.is_none()) {
            self.charge_frame(context.service);
        }
        self.reading =
            Reading::Data(PartialData { stream: id, data_left, padding_left, ends_stream });
        Ok(())
    }

    /// Passes on as much of a DATA frame as has come.
    fn continue_data(
        &mut self,
        mut frame: PartialData,
        input: &mut &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let mut take = |left: &mut usize| {
            let taken = input.split_off(..input.len().min(*left)).unwrap_or_default();
            *left -= taken.len();
            taken
        };
        let data = take(&mut frame.data_left);
        take(&mut frame.padding_left);
        let is_whole = frame.data_left + frame.padding_left == 0;
        if let Some(at) = self.find(frame.stream)? {
            self.with_stream(at, context, |stream, service| {
                if !data.is_empty() {
                    stream.recv_data(data, service);
                }
                if is_whole && frame.ends_stream {
                    stream.recv_end(Ok(None), service)
                } else {
                    Ok(())
                }
            });
        }
        if !is_whole {
            self.reading = Reading::Data(frame);
        }
        Ok(())
    }

    /// The connection's window opens as data arrives, so that a handler that does not read holds
    /// up no other stream. The streams' windows and the memory account bound what waits.
    fn credit_connection(&mut self, len: usize, context: &mut ConnContext<'_>) {
        self.uncredited += len as u32;
        if self.uncredited >= window_of(context.service.limits.http2_connection_window) / 2 {
            let credit = std::mem::take(&mut self.uncredited);
            frame::write_window_update(0, credit, &mut context.out.buffer);
        }
    }

    /// Takes the frame that follows an unfinished header block.
    #[inline(never)]
    fn handle_continuation(
        &mut self,
        mut block: Box<PartialBlock>,
        header: FrameHeader,
        payload: &[u8],
        rest: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.kind != kind::CONTINUATION || header.stream != block.header.stream {
            return Err(fault!(Protocol, "another frame interrupts a header block"));
        }
        if let Err(error) = block.append(payload, header.has(END_HEADERS), context.service) {
            return self.give_up_block(header.stream, error, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(block.header, &block.bytes, rest, buffer, context);
        }
        self.reading = Reading::Block(block);
        if payload.len() < LEAST_USEFUL_FRAGMENT {
            self.charge_frame(context.service);
        }
        Ok(())
    }

    /// RFC 9113, 4.3: a block that is not decoded ends the connection. The streams that are open
    /// need no HPACK table, so they finish first.
    #[cold]
    fn give_up_block(
        &mut self,
        id: u32,
        error: BlockError,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let (fault, cause, code): (ConnectionError, _, _) = match error {
            BlockError::Corrupt => {
                return Err(fault!(Compression, "a header block does not decode"));
            }
            // A client must not try this request again, since it would end the next connection too.
            BlockError::Oversized => (
                fault!(EnhanceYourCalm, "a header block is far larger than the limit"),
                Refused::Flood,
                ErrorCode::EnhanceYourCalm,
            ),
            BlockError::NoRoom => (
                fault!(EnhanceYourCalm, "the server has no memory for a header block"),
                Refused::NoMemory,
                if self.is_new(id) { ErrorCode::RefusedStream } else { ErrorCode::Internal },
            ),
        };
        self.skip_block(id, code, context)?;
        self.is_table_lost = true;
        self.begin_failure(fault, cause, context.service);
        self.name_last_stream(context);
        Ok(())
    }

    /// Ends the stream of a header block that cannot be decoded.
    #[cold]
    fn skip_block(
        &mut self,
        id: u32,
        code: ErrorCode,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.charge_frame(context.service);
        if self.is_new(id) {
            self.highest_stream = id;
            if matches!(self.leaving, Leaving::Final { .. }) {
                self.sender.highest_reset = id;
            } else {
                self.sender.reset(id, code, context.out);
            }
        } else if let Some(at) = self.find(id)? {
            self.streams[at].reset(code, &mut self.sender, context.out);
            self.closed_streams += 1;
        }
        Ok(())
    }

    #[inline(never)]
    fn handle_control_frame(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        match (header.kind, header.stream) {
            (kind::WINDOW_UPDATE, id) => return self.handle_window_update(id, payload, context),
            (kind::RST_STREAM, id) => return self.handle_reset(id, payload, context),
            (kind::SETTINGS, 0) => self.handle_settings(header, payload, context)?,
            (kind::PING, 0) => self.handle_ping(header, payload, context)?,
            // The client opens no more streams, and closes when those that are open have ended.
            (kind::GOAWAY, 0) if payload.len() < 8 => return Err(BAD_SIZE),
            (kind::GOAWAY, 0) => {}
            // RFC 9113, 5.3.2: these priorities are deprecated, so the frame is only checked.
            (kind::PRIORITY, id @ 1..) => {
                let &[a, b, c, d, _weight] = payload else { return Err(BAD_SIZE) };
                if read_u31([a, b, c, d]) == id {
                    return Err(SELF_DEPENDENCY);
                }
            }
            (kind::SETTINGS | kind::PING | kind::GOAWAY | kind::PRIORITY, _) => {
                return Err(fault!(Protocol, "a frame is on the wrong stream for its type"));
            }
            (kind::PUSH_PROMISE, _) => return Err(fault!(Protocol, "a client cannot push")),
            (kind::CONTINUATION, _) if self.is_table_lost => {}
            (kind::CONTINUATION, _) => {
                return Err(fault!(Protocol, "a CONTINUATION frame continues nothing"));
            }
            // RFC 9113, 5.5: unknown frames are ignored.
            _ => {}
        }
        self.charge_frame(context.service);
        Ok(())
    }

    fn handle_settings(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let (settings, []) = payload.as_chunks::<6>() else { return Err(BAD_SIZE) };
        if header.has(ACK) {
            return if settings.is_empty() { Ok(()) } else { Err(BAD_SIZE) };
        }
        let mut initial_window = self.sender.initial_window;
        for &[a, b, value @ ..] in settings {
            match (u16::from_be_bytes([a, b]), u32::from_be_bytes(value)) {
                (HEADER_TABLE_SIZE, size) => self.sender.hpack.set_table_size(size),
                (INITIAL_WINDOW_SIZE, size) if size > MAX_WINDOW => return Err(WINDOW_OVERFLOW),
                (INITIAL_WINDOW_SIZE, size) => initial_window = size,
                (ENABLE_PUSH | ENABLE_CONNECT_PROTOCOL, 2..) => {
                    return Err(fault!(Protocol, "a setting that is 0 or 1 has another value"));
                }
                (MAX_FRAME_SIZE, size) if !(MAX_PAYLOAD..1 << 24).contains(&(size as usize)) => {
                    return Err(fault!(Protocol, "SETTINGS_MAX_FRAME_SIZE is out of range"));
                }
                _ => {}
            }
        }
        let change = i64::from(initial_window) - i64::from(self.sender.initial_window);
        self.sender.initial_window = initial_window;
        for stream in self.streams.iter_mut().filter(|stream| !stream.is_closed()) {
            stream.send.window += change;
            if stream.send.window > MAX_WINDOW.into() {
                return Err(WINDOW_OVERFLOW);
            }
        }
        frame::write(kind::SETTINGS, ACK, 0, &[], &mut context.out.buffer);
        Ok(())
    }

    fn handle_ping(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if payload.len() != 8 {
            return Err(BAD_SIZE);
        }
        if !header.has(ACK) {
            frame::write(kind::PING, ACK, 0, payload, &mut context.out.buffer);
        } else if payload == GOAWAY_PING && matches!(self.leaving, Leaving::Announced { .. }) {
            self.name_last_stream(context);
        }
        Ok(())
    }

    /// Sends the final GOAWAY, unless it has been sent.
    fn name_last_stream(&mut self, context: &mut ConnContext<'_>) {
        if matches!(self.leaving, Leaving::Final { .. }) {
            return;
        }
        self.leaving = Leaving::Final { last_stream: self.highest_stream };
        frame::write_goaway(self.highest_stream, ErrorCode::NoError, "", &mut context.out.buffer);
    }

    fn handle_window_update(
        &mut self,
        id: u32,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let increment = read_u31(payload.try_into().map_err(|_| BAD_SIZE)?);
        // Returning the credit for data is no overhead. It is due twice: to a stream and to the connection.
        let returned = self.sender.returned + u64::from(increment);
        if increment > 0 && returned <= 2 * self.sender.sent {
            self.sender.returned = returned;
        } else {
            self.charge_frame(context.service);
        }
        let widen = |window: &mut i64| {
            *window += i64::from(increment);
            match increment {
                0 => Err(ErrorCode::Protocol),
                _ if *window > MAX_WINDOW.into() => Err(ErrorCode::FlowControl),
                _ => Ok(()),
            }
        };
        if id == 0 {
            return widen(&mut self.sender.window).map_err(|code| match code {
                ErrorCode::FlowControl => WINDOW_OVERFLOW,
                _ => fault!(Protocol, "a WINDOW_UPDATE frame adds nothing"),
            });
        }
        if let Some(at) = self.find(id)? {
            self.with_stream(at, context, |stream, _| widen(&mut stream.send.window));
        }
        Ok(())
    }

    fn handle_reset(
        &mut self,
        id: u32,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if payload.len() != 4 {
            return Err(BAD_SIZE);
        }
        // The request has come in the same read, so the client has not waited for an answer at all.
        let is_immediate = id > self.highest_before_input;
        match self.find(id)? {
            Some(at) => {
                if is_immediate || self.streams[at].send.state == SendState::AwaitingHead {
                    self.charge_waste(Waste::Handler, context.service);
                }
                self.streams[at].close();
                self.closed_streams += 1;
            }
            None => {
                self.charge_frame(context.service);
                if is_immediate {
                    self.charge_waste(Waste::Request, context.service);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn parse_header<'a>(input: &&'a [u8]) -> Result<Option<(FrameHeader, &'a [u8])>, ConnectionError> {
    match FrameHeader::parse(input) {
        Some((header, _)) if header.len > MAX_PAYLOAD => {
            Err(fault!(FrameSize, "a frame is larger than SETTINGS_MAX_FRAME_SIZE"))
        }
        parsed => Ok(parsed),
    }
}

/// The payload of a HEADERS frame without its padding and its priority.
#[inline(never)]
fn fragment_of(header: FrameHeader, mut payload: &[u8]) -> Result<&[u8], ConnectionError> {
    const TOO_SHORT: ConnectionError =
        fault!(FrameSize, "a HEADERS frame is too short for its flags");
    let mut padding = 0;
    if header.has(PADDED) {
        padding = usize::from(*payload.split_off_first().ok_or(TOO_SHORT)?);
    }
    if header.has(HAS_PRIORITY) {
        let (&[dependency @ .., _weight], rest) =
            payload.split_first_chunk::<5>().ok_or(TOO_SHORT)?;
        if read_u31(dependency) == header.stream {
            return Err(SELF_DEPENDENCY);
        }
        payload = rest;
    }
    Ok(&payload[..payload.len().checked_sub(padding).ok_or(BAD_PADDING)?])
}

/// Takes the stream's body from the front of `input`, if all of it is there in one frame. The end
/// of the stream may come in an empty frame behind that.
fn take_whole_body<'a>(id: u32, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *input;
    let mut next_frame = || {
        let (header, after) = FrameHeader::parse(rest)?;
        let is_plain_data = header.kind == kind::DATA && !header.has(PADDED);
        if !is_plain_data || header.stream != id || header.len > MAX_PAYLOAD {
            return None;
        }
        let payload;
        (payload, rest) = after.split_at_checked(header.len)?;
        Some((payload, header.has(END_STREAM)))
    };
    let (body, ends_stream) = next_frame()?;
    if !ends_stream && next_frame()? != (&[], true) {
        return None;
    }
    *input = rest;
    Some(body)
}
