//! An HTTP/2 connection: it reads frames, gives the streams their turns, and looks after its own
//! timers and its end.

use super::encode::{Encoder, HEADROOM, SendHalf, Sender};
use super::frame::{
    self, ACK, BAD_PADDING, BAD_SIZE, ConnectionError, END_HEADERS, END_STREAM, ErrorCode,
    FrameHeader, HAS_PRIORITY, MAX_PAYLOAD, PADDED, PREFACE, SELF_DEPENDENCY, WINDOW_OVERFLOW,
    fault, kind, read_u31, window_of,
};
use super::goaway::GoAway;
use super::hpack::HpackDecoder;
use super::liveness::Liveness;
use super::partial_block::PartialBlock;
use super::recv_half::RecvHalf;
use super::settings::{self, OFFERS_EXTENDED_CONNECT, Setting};
use super::stream::Stream;
use super::streams::{Input, StreamIndex, Streams};
use crate::buffer::{Stall, StallJudge};
use crate::logging;
use crate::message::{BodyLength, RequestHead, Tunneling};
use crate::metrics::{Refused, TimedOut};
use crate::proto::ending::Ending;
use crate::proto::fields::head::{self, BlockError, HeadBuilder, Trailers, Verdict};
use crate::proto::first_request::first_request_deadline;
use crate::proto::flood::{FloodGuard, Waste};
use crate::service::{self, ConnContext, RequestLine};
use crate::state::WorkerState;
use crate::sys::Time;

/// What the only response on a connection may send at once, without a stream's state.
const LONE_QUANTUM: usize = 4 * MAX_PAYLOAD;

/// When the memory is full, a connection that holds more than this sends before it takes a new
/// stream, and refuses that stream if the client keeps it from sending.
const HELD_WHEN_FULL: usize = 64 * 1024;

/// A CONTINUATION frame with less than this is not worth its work, unless it is the last.
const LEAST_USEFUL_FRAGMENT: usize = 1024;

/// What the next bytes of input are.
enum Reading {
    Preface,
    FirstSettings,
    Frames,
    /// The payload of a DATA frame, which is passed on as it comes.
    Data(PartialData),
    /// CONTINUATION frames.
    Block(Box<PartialBlock>),
    /// All that follows a breach of the protocol.
    Discarded,
}

struct PartialData {
    stream: u32,
    data_left: usize,
    padding_left: usize,
    ends_stream: bool,
}

/// What lasts while the frames of one input are read.
struct Batch {
    /// The head of the request at hand.
    head: RequestHead,
    /// The buffer that `head` points into.
    raw: Vec<u8>,
    /// The highest stream before this input. The client has seen no answer to a higher one.
    highest_earlier_id: u32,
    /// The new streams whose resets are known to follow in this input, in order.
    cancelled: Vec<u32>,
}

pub(in crate::proto) struct Http2 {
    reading: Reading,
    /// When the preface, frame or header block that has begun to arrive has to be whole.
    partial_deadline: Time,
    /// Frames are waiting, for room in the output, for the connection's turn or for the end of a flood's pause.
    is_paused: bool,
    decoder: HpackDecoder,
    /// A header block was given up, so no later one can be decoded.
    is_table_lost: bool,
    /// The data that has come since the connection's window was last opened.
    uncredited: u32,
    sender: Sender,
    streams: Streams,
    flood: FloodGuard,
    goaway: GoAway,
    liveness: Liveness,
    /// Applies while there is no stream.
    idle_deadline: Time,
    /// The earliest deadline of the connection and its streams.
    deadline: Time,
    /// `deadline` has passed, and the next call is to act on that.
    is_expired: bool,
}

impl Http2 {
    pub(in crate::proto) fn new(worker: &WorkerState) -> Box<Self> {
        let partial_deadline = worker.now + worker.limits.head_timeout;
        Box::new(Self {
            reading: Reading::Preface,
            partial_deadline,
            is_paused: false,
            decoder: HpackDecoder::default(),
            is_table_lost: false,
            uncredited: 0,
            sender: Sender::new(),
            streams: Streams::new(),
            flood: FloodGuard::new(worker),
            goaway: GoAway::new(),
            liveness: Liveness::Heard(worker.now),
            idle_deadline: first_request_deadline(worker),
            deadline: partial_deadline.min(first_request_deadline(worker)),
            is_expired: false,
        })
    }

    #[inline]
    pub(in crate::proto) fn deadline(&self) -> Time {
        self.deadline
    }

    #[inline]
    pub(in crate::proto) fn is_idle(&self) -> bool {
        self.streams.is_empty() && matches!(self.reading, Reading::Frames)
    }

    /// Whether the input that is left over is only the start of a frame.
    pub(in crate::proto) fn is_within_frame(&self) -> bool {
        !self.is_paused
    }

    pub(in crate::proto) fn has_handler_to_finish(&self) -> bool {
        self.streams.has_handler_to_finish()
    }

    pub(in crate::proto) fn held_bytes(&self) -> usize {
        let block = if let Reading::Block(block) = &self.reading { block.held_bytes() } else { 0 };
        block + self.streams.held_bytes()
    }

    pub(in crate::proto) fn arriving_bytes(&self) -> usize {
        let block = if let Reading::Block(block) = &self.reading { block.held_bytes() } else { 0 };
        block + self.streams.arriving_bytes()
    }

    pub(in crate::proto) fn withholds_credit(&self) -> bool {
        self.streams.withholds_credit()
    }

    /// Whether stopping the connection frees nothing later than otherwise. One that holds more has
    /// to go on, and holds back its new streams instead.
    pub(in crate::proto) fn can_wait_for_memory(&self) -> bool {
        self.held_bytes() <= HELD_WHEN_FULL
    }

    pub(in crate::proto) fn is_waiting_for_credit(&mut self) -> bool {
        self.streams.iter_mut().any(|stream| stream.is_waiting_for_credit(&self.sender))
    }

    /// Refuses the requests that have stalled, as far as `judge` says so. A header block holds up
    /// all else, and ends the connection as its timeout would.
    pub(in crate::proto) fn refuse_stalled(
        &mut self,
        judge: &mut StallJudge,
        worker: &WorkerState,
    ) -> bool {
        if let Reading::Block(block) = &self.reading {
            let time_left = self.partial_deadline.since(worker.now);
            let still_for = worker.limits.head_timeout.saturating_sub(time_left);
            if judge(Stall { bytes: block.held_bytes(), still_for }) {
                (self.partial_deadline, self.is_expired) = (worker.now, true);
                return true;
            }
        }
        self.streams.refuse_stalled(judge, worker)
    }

    /// If the connection is idle: when it is closed for that, and whether it has had a request.
    pub(in crate::proto) fn idle_deadline(&self) -> Option<(Time, bool)> {
        (self.is_idle() && !self.goaway.is_sent())
            .then(|| (self.idle_deadline, self.streams.highest_id() > 0))
    }

    /// Tells the client that no request will be served which it has yet to send.
    pub(in crate::proto) fn say_goodbye(&mut self, out: &mut Vec<u8>) {
        self.goaway.name_last_stream(self.streams.highest_id(), out);
    }

    /// Whether part of a response has been written since this was last asked.
    pub(in crate::proto) fn take_has_written_reply(&mut self) -> bool {
        self.sender.take_has_written_reply()
    }

    pub(in crate::proto) fn expire(&mut self) {
        self.is_expired = true;
    }

    pub(in crate::proto) fn note_input_is_waiting(&mut self, worker: &WorkerState) {
        for stream in self.streams.iter_mut() {
            stream.note_input_is_waiting(worker.now);
        }
    }

    pub(in crate::proto) fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        if self.streams.highest_id() > 0 {
            self.idle_deadline = worker.idle_deadline;
        }
        self.goaway.note_peer_is_reading(worker);
        self.liveness.note_peer_is_reading(worker.now);
        for stream in self.streams.iter_mut() {
            stream.note_peer_is_reading(&self.sender, worker);
        }
        self.set_deadline(worker);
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
                self.set_deadline(context.worker);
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
            self.handle_timeouts(context)?;
        }
        if self.flood.is_out_of_tokens() {
            let fault = fault!(EnhanceYourCalm, "too many frames that serve no request");
            self.goaway.fail_later(fault, Refused::Flood, context.worker);
        }
        let is_failing = self.goaway.fault().is_some();
        if (context.worker.draining || is_failing) && !self.goaway.is_sent() {
            if self.streams.highest_id() > 0 || is_failing {
                self.announce_goaway(context);
            } else {
                // Many clients fail their first request if a GOAWAY comes before it.
                let deadline = first_request_deadline(context.worker);
                self.idle_deadline = self.idle_deadline.min(deadline);
            }
        }
        let is_at_eof = ended && !self.is_paused;
        if !self.streams.is_empty() {
            self.run_streams(is_at_eof, context);
            if self.is_paused && !context.is_full() && self.flood.pause_ends().is_none() {
                // The streams have sent what the input was waiting for.
                self.streams.wake_connection();
            }
        }
        let is_finished = self.goaway.is_final() && self.streams.is_empty();
        if let Some(fault) = self.goaway.fault()
            && (is_finished || self.goaway.failure_deadline() <= context.worker.now)
        {
            return Err(fault);
        }
        if is_at_eof {
            return Ok(self.handle_eof(context));
        }
        Ok(is_finished.then_some(Ending::Linger))
    }

    /// RFC 9113, 5.4.1: after a connection error no input counts. The streams that need none finish.
    #[cold]
    fn stop_reading(
        &mut self,
        fault: ConnectionError,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.goaway.fail_later(fault, Refused::Malformed, context.worker);
        if self.streams.open_count() == 0 {
            return Err(fault);
        }
        self.reading = Reading::Discarded;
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
        let mut batch = Batch {
            head: RequestHead::default(),
            raw: std::mem::take(&mut context.service.decoded_head),
            highest_earlier_id: self.streams.highest_id(),
            cancelled: Vec::new(),
        };
        self.flood.end_pause_if_due(context.worker.now);
        if self.flood.is_deep_in_debt(context.worker.now)
            && !self.must_pause(context)
            && !context.worker.budget.is_spent()
        {
            batch.cancelled = self.cancelled_streams(input);
        }
        let len = input.len();
        let result = self.read_frames(input, &mut batch, context);
        let worker = context.worker;
        if batch.raw.capacity() <= head::LARGEST_SPARE {
            context.service.decoded_head = batch.raw;
        }
        if input.len() < len {
            self.liveness = Liveness::Heard(worker.now);
        }
        let is_partial = match self.reading {
            Reading::Frames => !input.is_empty() && !self.is_paused,
            // A DATA frame is under the body's own timeout.
            Reading::Data(_) | Reading::Discarded => false,
            Reading::Preface | Reading::FirstSettings | Reading::Block(_) => true,
        };
        if is_partial && self.partial_deadline == Time::NEVER {
            self.partial_deadline = worker.now + worker.limits.head_timeout;
        }
        result
    }

    #[inline(always)]
    fn must_pause(&self, context: &ConnContext<'_>) -> bool {
        context.out.len() >= context.room.saturating_add(HEADROOM)
            || self.flood.pause_ends().is_some()
    }

    /// Whether the streams have to free memory before the next one is read. They can, so the pause
    /// ends without any input.
    #[inline(never)]
    fn must_send_first(&mut self, context: &ConnContext<'_>) -> bool {
        context.worker.memory.is_full()
            && self.held_bytes() > HELD_WHEN_FULL
            && !self.is_waiting_for_credit()
            && self.streams.iter_mut().any(|stream| stream.can_go_on())
    }

    /// Whether a new stream is refused, because the connection holds much and cannot free it.
    fn lacks_memory(&mut self, worker: &WorkerState) -> bool {
        let memory = &worker.memory;
        memory.is_full()
            && self.held_bytes() > HELD_WHEN_FULL
            && (self.is_waiting_for_credit() || memory.excess() > 2 * memory.margin())
    }

    #[inline(always)]
    fn read_frames(
        &mut self,
        input: &mut &[u8],
        batch: &mut Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        loop {
            self.is_paused = !input.is_empty()
                && (self.must_pause(context) || !context.worker.budget.allows_step());
            if self.is_paused {
                return Ok(());
            }
            if !matches!(self.reading, Reading::Frames) {
                if self.read_other(input, batch, context)? {
                    continue;
                }
                return Ok(());
            }
            let Some((header, mut rest)) = frame::parse_header(input)? else { return Ok(()) };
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
            if header.kind == kind::HEADERS
                && !self.streams.is_empty()
                && self.must_send_first(context)
            {
                self.is_paused = true;
                return Ok(());
            }
            *input = rest;
            if header.kind == kind::HEADERS {
                self.handle_headers(header, payload, input, batch, context)?;
            } else {
                self.handle_control_frame(header, payload, batch, context)?;
            }
            if matches!(self.reading, Reading::Frames) {
                self.partial_deadline = Time::NEVER;
            }
        }
    }

    /// Reads whatever is not the start of an ordinary frame. Returns whether more can be read.
    #[inline(never)]
    fn read_other(
        &mut self,
        input: &mut &[u8],
        batch: &mut Batch,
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
                    settings::write_preface(&context.worker.limits, &mut context.out.buffer);
                } else if PREFACE.starts_with(input) {
                    return Ok(false);
                } else {
                    return Err(fault!(Protocol, "the connection does not start with the preface"));
                }
            }
            Reading::FirstSettings => match frame::parse_header(input)? {
                Some((header, _)) if header.kind == kind::SETTINGS && !header.has(ACK) => {}
                Some(_) => return Err(fault!(Protocol, "the first frame is not SETTINGS")),
                None => {
                    self.reading = Reading::FirstSettings;
                    return Ok(false);
                }
            },
            Reading::Block(block) => {
                let whole =
                    frame::parse_header(input)?.filter(|(header, rest)| rest.len() >= header.len);
                let Some((header, rest)) = whole else {
                    self.reading = Reading::Block(block);
                    return Ok(false);
                };
                let payload;
                (payload, *input) = rest.split_at(header.len);
                self.handle_continuation(block, header, payload, input, batch, context)?;
                if matches!(self.reading, Reading::Frames) {
                    self.partial_deadline = Time::NEVER;
                }
            }
            Reading::Discarded => {
                self.reading = Reading::Discarded;
                *input = &[];
                return Ok(false);
            }
            Reading::Frames => {}
        }
        Ok(true)
    }

    #[inline]
    fn run_streams(&mut self, is_at_eof: bool, context: &mut ConnContext<'_>) {
        let input = match self.reading {
            Reading::Discarded => Input::Discarded,
            _ if is_at_eof => Input::Ended,
            _ => Input::Open,
        };
        self.streams.run(input, &mut self.sender, &mut self.flood, context);
        if self.streams.is_empty() {
            self.idle_deadline = context.worker.idle_deadline;
        }
    }

    #[cold]
    fn handle_eof(&mut self, context: &mut ConnContext<'_>) -> Option<Ending> {
        if self.streams.is_empty() {
            return Some(Ending::Close);
        }
        self.partial_deadline = Time::NEVER;
        self.liveness.note_eof(&mut context.out.buffer);
        None
    }

    #[cold]
    fn announce_goaway(&mut self, context: &mut ConnContext<'_>) {
        if matches!(self.reading, Reading::Preface) {
            // RFC 9113, 3.4: no frame may come before the server's own preface.
            return;
        }
        self.goaway.announce(context.worker, &mut context.out.buffer);
        for stream in self.streams.iter_mut() {
            stream.note_drain();
        }
    }

    fn name_last_stream(&mut self, context: &mut ConnContext<'_>) {
        self.goaway.name_last_stream(self.streams.highest_id(), &mut context.out.buffer);
    }

    #[cold]
    fn handle_timeouts(&mut self, context: &mut ConnContext<'_>) -> Result<(), ConnectionError> {
        let WorkerState { now, ref counters, ref limits, draining, .. } = *context.worker;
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
        if self.liveness_deadline(context.worker) <= now {
            self.liveness.expire(context.worker, &mut context.out.buffer)?;
        }
        if is_idle_too_long && !self.goaway.is_sent() {
            if !draining {
                counters.timed_out(TimedOut::Idle);
            }
            self.announce_goaway(context);
        } else if self.goaway.ping_deadline() <= now {
            self.name_last_stream(context);
        }
        if self.is_paused && context.is_full() {
            self.note_input_is_waiting(context.worker);
        }
        self.streams.expire(&mut self.sender, context);
        Ok(())
    }

    #[inline]
    fn liveness_deadline(&self, worker: &WorkerState) -> Time {
        match self.reading {
            // No frame may be sent yet, and the preface has a deadline of its own.
            Reading::Preface => Time::NEVER,
            _ => self.liveness.deadline(&worker.limits),
        }
    }

    #[inline]
    fn set_deadline(&mut self, worker: &WorkerState) {
        let mut deadline = self.partial_deadline.min(self.liveness_deadline(worker));
        if self.goaway.is_sent() {
            deadline =
                deadline.min(self.goaway.ping_deadline()).min(self.goaway.failure_deadline());
        } else if self.streams.is_empty() {
            deadline = deadline.min(self.idle_deadline);
        }
        if self.is_paused
            && let Some(pause_ends) = self.flood.pause_ends()
        {
            deadline = deadline.min(pause_ends);
        }
        self.deadline = deadline.min(self.streams.deadline(&worker.limits));
    }

    /// Tells the client why the connection ends. Its streams are dropped with it.
    #[cold]
    fn fail(&self, fault: ConnectionError, context: &mut ConnContext<'_>) {
        let fault = self.goaway.fault().unwrap_or(fault);
        logging::debug!("HTTP/2 with {:?} ends: {}", context.info.peer, fault.reason);
        if !matches!(self.reading, Reading::Preface) {
            self.goaway.write_error(fault, self.streams.highest_id(), &mut context.out.buffer);
        }
    }

    /// `rest` is the input behind the frame, from which a whole body may be taken.
    #[inline(always)]
    fn handle_headers(
        &mut self,
        header: FrameHeader,
        mut payload: &[u8],
        rest: &mut &[u8],
        batch: &mut Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.has(PADDED | HAS_PRIORITY) {
            payload = frame::fragment_of(header, payload)?;
        }
        if self.is_table_lost {
            return self.skip_block(header.stream, ErrorCode::Internal, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(header, payload, rest, batch, context);
        }
        self.reading = Reading::Block(PartialBlock::new(header, payload, context.worker));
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
        Batch { head, raw, cancelled, .. }: &mut Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let id = header.stream;
        if !self.streams.is_new(id) {
            return self.handle_trailers(header, block, raw, context);
        }
        let mut ends_stream = header.has(END_STREAM);
        let builder = HeadBuilder::new(head, raw, &context.worker.limits);
        let (verdict, size) = match builder.build(block, ends_stream, &mut self.decoder) {
            Ok(built) => built,
            Err(error) => return self.give_up_block(id, error, context),
        };
        self.flood.charge_expansion(block.len(), size, context.worker);
        if !self.admit(id, cancelled, context) {
            return Ok(());
        }

        let other_streams = self.streams.open_count();
        let quantum = if other_streams == 0 { LONE_QUANTUM } else { MAX_PAYLOAD };
        let mut send = SendHalf::new(id, &self.sender);
        let mut length = head.body;
        let body = match verdict {
            Verdict::Request if ends_stream => Some(&[][..]),
            Verdict::Request => {
                let body = frame::take_whole_body(id, rest);
                if let Some(body) = body {
                    ends_stream = true;
                    self.credit_connection(body.len(), context);
                    if matches!(length, BodyLength::Exactly(len) if len != body.len() as u64) {
                        self.reset_for_error(id, ErrorCode::Protocol, Waste::Request, context);
                        return Ok(());
                    }
                }
                body
            }
            // RFC 8441, 3: a client may use `:protocol` only after the server has offered it.
            Verdict::Tunnel if OFFERS_EXTENDED_CONNECT || head.tunneling == Tunneling::Connect => {
                send.mark_as_connect();
                length = BodyLength::Unknown;
                Some(&[][..])
            }
            Verdict::Refused(_) => None,
            Verdict::Tunnel | Verdict::Malformed => {
                self.reset_for_error(id, ErrorCode::Protocol, Waste::Request, context);
                return Ok(());
            }
        };
        context.worker.arrival.begin_request(rest.len());
        let mut encoder = Encoder::new(&mut self.sender, &mut send, quantum, other_streams);
        let exchange = match &verdict {
            Verdict::Refused(refusal) => {
                service::refuse(refusal, RequestLine::of(head, raw), &mut encoder, context)
            }
            _ => service::serve(head, raw, body, &mut encoder, context),
        };
        if exchange.is_some() || !ends_stream {
            let recv = (!ends_stream).then(|| RecvHalf::new(length, context.worker));
            self.streams.add(send, recv, exchange, &self.sender, context);
        }
        Ok(())
    }

    /// Takes note of a new stream, and returns whether it is served.
    #[inline(always)]
    fn admit(&mut self, id: u32, cancelled: &[u32], context: &mut ConnContext<'_>) -> bool {
        self.streams.note_opened(id);
        self.idle_deadline = context.worker.idle_deadline;
        let may_be_turned_away =
            !self.streams.is_empty() || self.goaway.is_sent() || !cancelled.is_empty();
        if may_be_turned_away {
            return self.admit_after_checks(id, cancelled, context);
        }
        self.flood.earn_for_request();
        true
    }

    /// RFC 9113, 8.7: a client may repeat a request that is refused here, or is behind the last stream.
    #[inline(never)]
    fn admit_after_checks(
        &mut self,
        id: u32,
        cancelled: &[u32],
        context: &mut ConnContext<'_>,
    ) -> bool {
        let worker = context.worker;
        let is_after_goaway = self.goaway.is_final();
        if !is_after_goaway && self.streams.open_count() >= worker.limits.http2_max_streams {
            // RFC 9113, 5.1.2: the client has to keep to the limit, so no request is to blame.
            worker.counters.refused(Refused::StreamLimit);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
            self.charge_frame(worker);
            return false;
        }
        self.flood.earn_for_request();
        if is_after_goaway {
            self.sender.ignore(id);
        } else if cancelled.binary_search(&id).is_ok() {
            worker.counters.refused(Refused::Flood);
            self.sender.ignore(id);
        } else if self.lacks_memory(worker) {
            worker.counters.refused(Refused::NoMemory);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
        } else {
            return true;
        }
        self.flood.charge_waste(Waste::Request, worker);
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
            if header.kind == kind::RST_STREAM && self.streams.is_new(header.stream) {
                cancelled.push(header.stream);
            }
            rest = after.get(header.len..).unwrap_or_default();
        }
        cancelled.sort_unstable();
        cancelled
    }

    /// Takes a header block for a stream that is not new (RFC 9113, 8.1).
    #[inline(never)]
    fn handle_trailers(
        &mut self,
        header: FrameHeader,
        block: &[u8],
        scratch: &mut Vec<u8>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let limits = &context.worker.limits;
        let (trailers, size) =
            match head::decode_trailers(block, &mut self.decoder, scratch, limits) {
                Ok(decoded) => decoded,
                Err(error) => return self.give_up_block(header.stream, error, context),
            };
        self.flood.charge_expansion(block.len(), size, context.worker);
        let id = header.stream;
        let Some(index) = self.streams.find(id)? else {
            return match id {
                _ if self.streams.was_skipped(id) => {
                    Err(fault!(Protocol, "a new stream has a lower id than one before it"))
                }
                _ if self.sender.may_have_reset(id) => {
                    self.charge_frame(context.worker);
                    Ok(())
                }
                _ => Err(fault!(StreamClosed, "a HEADERS frame names a stream that is closed")),
            };
        };
        self.update_stream(index, context, |stream, worker| match trailers {
            _ if !stream.is_receiving() => Err(ErrorCode::StreamClosed),
            _ if !header.has(END_STREAM) => Err(ErrorCode::Protocol),
            Trailers::Valid(map) => stream.recv_end(Ok((!map.is_empty()).then_some(map)), worker),
            Trailers::Refused(refusal) => stream.recv_end(Err(refusal), worker),
            Trailers::Malformed => Err(ErrorCode::Protocol),
        });
        Ok(())
    }

    /// Starts on a DATA frame. `padding` is its Pad Length field, if it has one (RFC 9113, 6.1).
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
        let open = self.streams.find(id)?;
        self.credit_connection(header.len, context);
        match open {
            Some(index) => self.update_stream(index, context, |stream, _| {
                stream.begin_data(header.len, data_left)
            }),
            None if self.sender.may_have_reset(id) => {}
            None => self.reset_for_error(id, ErrorCode::StreamClosed, Waste::Frame, context),
        }
        if data_left > 0 && open.is_some() {
            self.flood.earn_for_data(1);
        } else if data_left == 0 && (!ends_stream || open.is_none()) {
            self.charge_frame(context.worker);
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
        if let Some(index) = self.streams.find(frame.stream)? {
            self.update_stream(index, context, |stream, worker| {
                if !data.is_empty() {
                    stream.recv_data(data, worker);
                }
                if is_whole && frame.ends_stream {
                    stream.recv_end(Ok(None), worker)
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
        if self.uncredited >= window_of(context.worker.limits.http2_connection_window) / 2 {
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
        batch: &mut Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.kind != kind::CONTINUATION || header.stream != block.header().stream {
            return Err(fault!(Protocol, "another frame interrupts a header block"));
        }
        if let Err(error) = block.append(payload, header.has(END_HEADERS), context.worker) {
            return self.give_up_block(header.stream, error, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(block.header(), block.bytes(), rest, batch, context);
        }
        self.reading = Reading::Block(block);
        if payload.len() < LEAST_USEFUL_FRAGMENT {
            self.charge_frame(context.worker);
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
                if self.streams.is_new(id) {
                    ErrorCode::RefusedStream
                } else {
                    ErrorCode::Internal
                },
            ),
        };
        self.skip_block(id, code, context)?;
        self.is_table_lost = true;
        self.goaway.fail_later(fault, cause, context.worker);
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
        self.charge_frame(context.worker);
        if self.streams.is_new(id) {
            self.streams.note_opened(id);
            if self.goaway.is_final() {
                self.sender.ignore(id);
            } else {
                self.sender.reset(id, code, context.out);
            }
        } else if let Some(index) = self.streams.find(id)? {
            self.streams.update(index, |stream| stream.reset(code, &mut self.sender, context.out));
        }
        Ok(())
    }

    #[inline(never)]
    fn handle_control_frame(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        batch: &Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        match (header.kind, header.stream) {
            (kind::WINDOW_UPDATE, id) => return self.handle_window_update(id, payload, context),
            (kind::RST_STREAM, id) => return self.handle_reset(id, payload, batch, context),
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
        self.charge_frame(context.worker);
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
        let old_window = self.sender.initial_window();
        for &entry in settings {
            match Setting::parse(entry)? {
                Some(Setting::HeaderTableSize(size)) => self.sender.set_table_size(size),
                Some(Setting::InitialWindow(size)) => self.sender.set_initial_window(size),
                None => {}
            }
        }
        // RFC 9113, 6.9.2: the windows of the open streams change by the difference.
        let change = i64::from(self.sender.initial_window()) - i64::from(old_window);
        for stream in self.streams.iter_mut() {
            stream.change_send_window(change).map_err(|_| WINDOW_OVERFLOW)?;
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
        } else if self.goaway.is_awaited_ping(payload) {
            self.name_last_stream(context);
        }
        Ok(())
    }

    /// RFC 9113, 6.9.
    fn handle_window_update(
        &mut self,
        id: u32,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let increment = read_u31(payload.try_into().map_err(|_| BAD_SIZE)?);
        if !self.sender.count_returned_credit(increment) {
            self.charge_frame(context.worker);
        }
        if id == 0 && increment == 0 {
            return Err(fault!(Protocol, "a WINDOW_UPDATE frame adds nothing"));
        } else if id == 0 {
            return self.sender.widen_window(increment).map_err(|_| WINDOW_OVERFLOW);
        }
        if let Some(index) = self.streams.find(id)? {
            self.update_stream(index, context, |stream, _| match increment {
                0 => Err(ErrorCode::Protocol),
                _ => stream.change_send_window(increment.into()),
            });
        }
        Ok(())
    }

    /// RFC 9113, 6.4.
    fn handle_reset(
        &mut self,
        id: u32,
        payload: &[u8],
        batch: &Batch,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if payload.len() != 4 {
            return Err(BAD_SIZE);
        }
        // The request has come in the same read, so the client has not waited for an answer at all.
        let is_immediate = id > batch.highest_earlier_id;
        let Some(index) = self.streams.find(id)? else {
            self.charge_frame(context.worker);
            if is_immediate {
                self.flood.charge_waste(Waste::Request, context.worker);
            }
            return Ok(());
        };
        self.streams.update(index, |stream| {
            if is_immediate || !stream.has_sent_head() {
                self.flood.charge_waste(Waste::Handler, context.worker);
            }
            stream.close();
        });
        Ok(())
    }

    /// Calls `change` on an open stream. An error is a stream error (RFC 9113, 5.4.2).
    fn update_stream(
        &mut self,
        index: StreamIndex,
        context: &mut ConnContext<'_>,
        change: impl FnOnce(&mut Stream, &WorkerState) -> Result<(), ErrorCode>,
    ) {
        let (id, result) = self.streams.update(index, |stream| {
            (stream.id(), change(stream, context.worker).inspect_err(|_| stream.close()))
        });
        if let Err(code) = result {
            self.reset_for_error(id, code, Waste::Handler, context);
        }
    }

    /// Resets a stream that is not open any more, for an error of the client's.
    #[cold]
    fn reset_for_error(
        &mut self,
        id: u32,
        code: ErrorCode,
        waste: Waste,
        context: &mut ConnContext<'_>,
    ) {
        context.worker.counters.refused(Refused::Malformed);
        self.sender.reset(id, code, context.out);
        self.flood.charge_waste(waste, context.worker);
    }

    fn charge_frame(&mut self, worker: &WorkerState) {
        self.flood.earn_for_data(self.sender.take_data_frames());
        self.flood.charge_frame(worker);
    }
}
