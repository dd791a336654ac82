//! A request's stream (RFC 9114, 4.1).

use std::task::Waker;
use std::time::Duration;

use http::HeaderMap;
use quinn_proto::{Connection, StreamId};

use super::encode::Encoder;
use super::error::{Close, ErrorCode};
use super::frame::{self, FrameReader, Piece, kind};
use super::input::{Demand, FIRST_WINDOW, Input, READ_SIZE, Ration, Rest, stop_sending};
use super::qpack::{QpackDecoder, RecentFields};
use super::send_half::{SendHalf, SendState};
use super::sender::Sender;
use super::waiting_frames::WaitingFrames;
use crate::buffer::{ALWAYS_GRANTED, Reservation, Stall, StallJudge};
use crate::config::Limits;
use crate::message::{BodyLength, Refusal, RequestHead, Tunneling};
use crate::metrics::{Refused, TimedOut};
use crate::proto::fields::head::{self, BlockError, HeadBuilder, Trailers, Verdict};
use crate::proto::flood::{FloodGuard, Waste};
use crate::service::{self, ConnContext, Exchange, Progress, RequestLine};
use crate::state::WorkerState;
use crate::sys::Time;

const CORRUPT_BLOCK: Close =
    Close::new(ErrorCode::QpackDecompression, "a header block does not decode");
const UNEXPECTED_FRAME: Close =
    Close::new(ErrorCode::FrameUnexpected, "a request's frames are out of order");

/// A body that has brought nothing for this long no longer keeps the others waiting.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What a stream uses of its connection, during one call.
pub(super) struct Link<'a> {
    pub(super) quic: &'a mut Connection,
    pub(super) input: &'a mut Input,
    pub(super) sender: &'a mut Sender,
    pub(super) flood: &'a mut FloodGuard,
    pub(super) recent_fields: &'a mut RecentFields,
    pub(super) other_streams: usize,
}

impl Link<'_> {
    /// Whether a request may start, as far as memory and the bounds on floods are concerned.
    #[inline]
    pub(super) fn may_start(&self, context: &ConnContext<'_>) -> bool {
        context.room > 0 && self.flood.pause_ends().is_none()
    }
}

/// What the client sends next.
enum Reading {
    Head,
    /// `expected` is how much more the request's `content-length` has promised.
    Body {
        expected: Option<u64>,
        received: u64,
    },
    /// The trailers have come, or a fault in them. Only the stream's end may follow.
    End {
        trailers: Box<Result<Option<HeaderMap>, Refusal>>,
        is_short: bool,
    },
    /// Nobody wants the rest, so its frames are not looked at.
    Discarded,
    Closed,
}

enum Work {
    AwaitingHead,
    Exchange(Box<Exchange>),
    /// The response is made. Input is discarded until one of these times. RFC 9114, 4.1 allows
    /// stopping it at once, but some clients then lose the response.
    Answered {
        pause_ends: Time,
        all_ends: Time,
    },
}

/// The start of a HEADERS frame that has not come in one read.
struct PartialBlock {
    bytes: Vec<u8>,
    reservation: Reservation,
}

pub(super) struct Stream {
    send: SendHalf,
    pub(super) waiting: WaitingFrames,
    frames: FrameReader,
    reading: Reading,
    block: Option<Box<PartialBlock>>,
    work: Work,
    /// When the stream's first input arrived.
    opened_at: Time,
    /// When its latest input arrived, if QUIC may hold some.
    readable_since: Option<Time>,
    read_at: Time,
    /// Input is short, and it is not this body's turn to grow.
    pub(super) is_held_back: bool,
    /// A window has opened, or something else has happened that `work` has to hear of.
    is_due: bool,
    /// Since when a shut window has held the stream up, or `Time::NEVER`.
    shut_since: Time,
}

impl Stream {
    #[inline]
    pub(super) fn new(id: StreamId, waiting: WaitingFrames, arrived: Time) -> Self {
        Self {
            send: SendHalf::new(id),
            waiting,
            frames: FrameReader::default(),
            reading: Reading::Head,
            block: None,
            work: Work::AwaitingHead,
            opened_at: arrived,
            readable_since: Some(arrived),
            read_at: arrived,
            is_held_back: false,
            is_due: true,
            shut_since: Time::NEVER,
        }
    }

    #[inline]
    pub(super) fn id(&self) -> StreamId {
        self.send.id()
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        matches!((&self.reading, &self.work), (Reading::Closed, Work::Answered { .. }))
            && self.send.state == SendState::Closed
    }

    #[inline]
    pub(super) fn is_awaiting_head(&self) -> bool {
        matches!(self.work, Work::AwaitingHead)
    }

    pub(super) fn has_handler_to_finish(&self) -> bool {
        matches!(&self.work, Work::Exchange(exchange) if exchange.has_handler_to_finish())
    }

    /// Whether input waits in QUIC because the server has not taken it.
    pub(super) fn has_unread_input(&self) -> bool {
        self.readable_since.is_some()
    }

    pub(super) fn held_bytes(&self) -> usize {
        let held =
            if let Work::Exchange(exchange) = &self.work { exchange.held_bytes() } else { 0 };
        held + self.block.as_ref().map_or(0, |block| block.reservation.bytes())
    }

    /// What the stream holds of a head or a body that has yet to become whole.
    pub(super) fn arriving_bytes(&self) -> usize {
        match &self.work {
            Work::Exchange(exchange) => exchange.arriving_bytes(),
            _ => self.held_bytes(),
        }
    }

    /// Whether a body keeps arriving that stays in memory until it is whole.
    pub(super) fn is_growing(&self, now: Time) -> bool {
        matches!(&self.work, Work::Exchange(exchange) if exchange.is_collecting())
            && (self.has_unread_input() || now < self.read_at + LONGEST_PAUSE)
    }

    pub(super) fn set_held_back(&mut self, is_held_back: bool) {
        self.is_due |= std::mem::replace(&mut self.is_held_back, is_held_back) && !is_held_back;
    }

    /// Adds what the stream needs of the connection's window, and what QUIC holds for it.
    pub(super) fn add_demand(&self, stream_window: usize, demand: &mut Demand) {
        match self.reading {
            // As in a slow start, a client earns its window by sending.
            Reading::Body { expected, received } if received >= FIRST_WINDOW as u64 / 4 => {
                let useful = expected.unwrap_or(u64::MAX).min(received.saturating_mul(8));
                demand.wanted += useful.min(stream_window as u64) as usize;
            }
            Reading::Closed => return,
            _ => {}
        }
        let held =
            if self.has_unread_input() { &mut demand.unread } else { &mut demand.behind_gaps };
        *held += self.waiting.bytes(stream_window);
    }

    pub(super) fn note_readable(&mut self, arrived: Time) {
        if !matches!(self.reading, Reading::Closed) {
            self.readable_since.get_or_insert(arrived);
            self.is_due = true;
        }
    }

    pub(super) fn note_writable(&mut self, now: Time) {
        self.is_due = true;
        self.shut_since = now;
    }

    pub(super) fn note_drain(&mut self) {
        self.is_due = true;
    }

    /// The connection has gone. A handler may go on, and all else is dropped.
    pub(super) fn note_loss(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        self.send.reset(ErrorCode::RequestCancelled, link.quic, link.sender);
        if !matches!(self.reading, Reading::Closed)
            && let Work::Exchange(exchange) = &mut self.work
        {
            exchange.recv_error(Refusal::CUT_SHORT, worker);
        }
        (self.reading, self.readable_since, self.is_due) = (Reading::Closed, None, true);
    }

    /// The client has given the request up.
    pub(super) fn cancel(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        let waste = match self.work {
            Work::Exchange(_) if self.send.state == SendState::AwaitingHead => Waste::Handler,
            _ => Waste::Request,
        };
        link.flood.charge_waste(waste, worker);
        self.reset(ErrorCode::RequestCancelled, link);
    }

    /// Ends both directions, and drops the handler.
    #[cold]
    pub(super) fn reset(&mut self, code: ErrorCode, link: &mut Link<'_>) {
        self.send.reset(code, link.quic, link.sender);
        self.stop_reading(code, link.quic);
        self.work = Work::Answered { pause_ends: Time::ZERO, all_ends: Time::ZERO };
    }

    fn stop_reading(&mut self, code: ErrorCode, quic: &mut Connection) {
        stop_sending(quic, self.id(), code);
        (self.reading, self.block, self.readable_since) = (Reading::Closed, None, None);
    }

    #[cold]
    fn reset_as_malformed(&mut self, code: ErrorCode, link: &mut Link<'_>, worker: &WorkerState) {
        worker.counters.refused(Refused::Malformed);
        let waste = if self.is_awaiting_head() { Waste::Request } else { Waste::Handler };
        link.flood.charge_waste(waste, worker);
        self.reset(code, link);
    }

    /// Refuses the request if it has stalled and `judge` says so. Returns whether it did.
    pub(super) fn refuse_stalled(
        &mut self,
        judge: &mut StallJudge,
        link: &mut Link<'_>,
        worker: &WorkerState,
    ) -> bool {
        let still_for = worker.now.since(self.opened_at);
        let is_refused = match &mut self.work {
            _ if self.readable_since.is_some() => false,
            Work::Exchange(exchange) => exchange.refuse_stalled(judge, worker),
            Work::AwaitingHead => judge(Stall { bytes: self.held_bytes(), still_for }),
            Work::Answered { .. } => false,
        };
        if is_refused && self.is_awaiting_head() {
            self.reject_for_memory(link, worker);
        }
        self.is_due |= is_refused;
        is_refused
    }

    /// Gives the request up if QUIC holds input of it behind a gap.
    pub(super) fn refuse_if_behind_gap(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        if self.has_unread_input()
            || self.waiting.is_empty()
            || matches!(self.reading, Reading::Closed)
        {
            return;
        }
        match &mut self.work {
            Work::AwaitingHead => return self.reject_for_memory(link, worker),
            Work::Exchange(exchange) => exchange.recv_error(Refusal::NO_MEMORY, worker),
            Work::Answered { .. } => {}
        }
        self.stop_reading(ErrorCode::NoError, link.quic);
        self.is_due = true;
    }

    fn reject_for_memory(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        worker.counters.refused(Refused::NoMemory);
        link.flood.charge_waste(Waste::Request, worker);
        self.reset(ErrorCode::RequestRejected, link);
    }

    pub(super) fn deadline(&self, limits: &Limits) -> Time {
        let for_work = match &self.work {
            // The head may be at hand, and wait only for the server.
            Work::AwaitingHead if self.has_unread_input() => Time::NEVER,
            Work::AwaitingHead => self.opened_at + limits.head_timeout,
            Work::Exchange(exchange) => exchange.deadline(),
            Work::Answered { .. } if matches!(self.reading, Reading::Closed) => Time::NEVER,
            Work::Answered { pause_ends, all_ends } => *pause_ends.min(all_ends),
        };
        for_work.min(self.shut_since + limits.write_timeout)
    }

    /// Whether the stream has anything to do, apart from what its waker says.
    #[inline]
    pub(super) fn wants_turn(&self, sender: &Sender, worker: &WorkerState) -> bool {
        self.is_due
            || self.send.wants_room && !self.send.has_unsent() && sender.allowance() > 0
            || self.deadline(&worker.limits) <= worker.now
    }

    /// The first turn of a new stream, which has no waker yet. Most requests need no other.
    #[inline]
    pub(super) fn start(
        &mut self,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        self.read(READ_SIZE, link, context)?;
        self.flush(link, context);
        Ok(())
    }

    /// Gives the stream one turn, in which it reads once and sends what its allowance lets it.
    pub(super) fn advance(
        &mut self,
        waker: &Waker,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        self.is_due = false;
        if self.send.has_unsent() {
            self.flush(link, context);
        }
        if self.has_unread_input()
            && let wanted @ 1.. = self.capacity(waker, context.worker.now)
        {
            self.read(wanted, link, context)?;
        }
        if self.deadline(&context.worker.limits) <= context.worker.now {
            self.expire(link, context.worker);
        }
        if let Work::Exchange(exchange) = &mut self.work {
            self.send.wants_room = false;
            let mut encoder = Encoder::new(link.sender, &mut self.send, link.other_streams);
            let is_done = match exchange.advance(waker, &mut encoder, context) {
                Progress::Pending => exchange.is_only_discarding(waker),
                Progress::Done | Progress::Upgrade(_) => true,
            };
            if is_done {
                self.finish_work(context.worker);
            }
        }
        self.flush(link, context);
        self.is_due = self.has_unread_input() && self.capacity(waker, context.worker.now) > 0;
        Ok(())
    }

    /// How much to read. If it is zero, the stream gets a turn when that changes.
    fn capacity(&self, waker: &Waker, now: Time) -> usize {
        match &self.work {
            // At its deadline a body goes on out of turn, since the client is not late.
            Work::Exchange(exchange) if self.is_held_back && now < exchange.deadline() => {
                ALWAYS_GRANTED.saturating_sub(exchange.arriving_bytes())
            }
            Work::Exchange(exchange) if exchange.is_receiving() => {
                exchange.recv_capacity(waker).min(READ_SIZE)
            }
            _ => READ_SIZE,
        }
    }

    #[inline]
    fn flush(&mut self, link: &mut Link<'_>, context: &mut ConnContext<'_>) {
        let is_aborted = self.send.state == SendState::Aborted;
        self.send.flush(&mut context.out.buffer, link.quic, link.sender, &context.worker.memory);
        if is_aborted {
            self.reset(ErrorCode::Internal, link);
        }
        self.shut_since = if self.send.has_unsent() {
            self.shut_since.min(context.worker.now)
        } else {
            Time::NEVER
        };
    }

    #[inline]
    fn finish_work(&mut self, worker: &WorkerState) {
        let (mut pause_ends, mut all_ends) = (Time::ZERO, Time::ZERO);
        if !matches!(self.reading, Reading::Closed) {
            (self.reading, self.block) = (Reading::Discarded, None);
            pause_ends = worker.now + worker.limits.linger_timeout;
            all_ends = worker.now + worker.limits.linger_total_timeout;
        }
        self.send.wants_room = false;
        self.work = Work::Answered { pause_ends, all_ends };
    }

    #[cold]
    fn expire(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        if self.shut_since + worker.limits.write_timeout <= worker.now {
            worker.counters.timed_out(TimedOut::Write);
            return self.reset(ErrorCode::RequestCancelled, link);
        }
        if let (Work::Exchange(exchange), Ration::None) = (&mut self.work, link.input.ration) {
            // The other streams may have used up the window while the connection waits in line.
            exchange.excuse_pause(worker.now);
            if exchange.deadline() > worker.now {
                return;
            }
        }
        match &mut self.work {
            Work::AwaitingHead => {
                worker.counters.timed_out(TimedOut::Head);
                self.reset(ErrorCode::RequestIncomplete, link);
            }
            Work::Exchange(exchange) => exchange.expire(worker),
            Work::Answered { .. } => self.stop_reading(ErrorCode::NoError, link.quic),
        }
    }

    #[inline]
    fn read(
        &mut self,
        wanted: usize,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        let read = link.input.read(link.quic, self.id(), &mut self.waiting, wanted);
        self.read_at = worker.now;
        worker.arrival.begin_input(self.readable_since.unwrap_or(worker.now));
        self.readable_since.take_if(|_| read.rest != Rest::Unread);
        if read.rest == Rest::Reset {
            self.note_reset(link, worker);
            return Ok(());
        }
        let (mut bytes, is_last) = (read.bytes(), read.rest == Rest::Finished);
        if let (Work::Answered { pause_ends, .. }, [_, ..]) = (&mut self.work, bytes) {
            *pause_ends = worker.now + worker.limits.linger_timeout;
        }
        while !matches!(self.reading, Reading::Discarded | Reading::Closed)
            && let Some(piece) = self.frames.next(&mut bytes)
        {
            match (piece.kind, &self.reading) {
                (kind::HEADERS, Reading::Head | Reading::Body { .. }) => {
                    let whole_body = frame::whole_body(bytes).filter(|_| is_last);
                    self.read_block(piece, whole_body, link, context)?;
                }
                (kind::DATA, Reading::Body { .. }) => self.read_data(piece, link, worker),
                (other, _) if kind::is_known(other) => return Err(UNEXPECTED_FRAME),
                // RFC 9114, 9: unknown frames are ignored.
                _ => link.flood.charge_frame(worker),
            }
        }
        if is_last && !matches!(self.reading, Reading::Closed) {
            self.read_end(link, worker)?;
        }
        Ok(())
    }

    /// RFC 9114, 4.1: a client that has its answer may reset the rest of its request.
    #[cold]
    fn note_reset(&mut self, link: &mut Link<'_>, worker: &WorkerState) {
        match &self.work {
            Work::Exchange(exchange) if exchange.is_receiving() => self.cancel(link, worker),
            Work::AwaitingHead => self.cancel(link, worker),
            Work::Exchange(_) | Work::Answered { .. } => self.reading = Reading::Closed,
        }
    }

    /// `whole_body` is the request's body, if all of it and the stream's end follow `piece`.
    #[inline]
    fn read_block(
        &mut self,
        piece: Piece<'_>,
        whole_body: Option<&[u8]>,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        let len = piece.bytes.len() as u64 + piece.left;
        if len > head::largest_block(&worker.limits) as u64 {
            self.refuse_block(BlockError::Oversized, link, context)?;
            return Ok(());
        }
        let mut joined = None;
        if !piece.is_first || piece.left > 0 {
            let new = || PartialBlock {
                bytes: Vec::new(),
                reservation: Reservation::for_input(0, &worker.memory),
            };
            let PartialBlock { bytes, reservation } =
                &mut **self.block.get_or_insert_with(|| Box::new(new()));
            if !reservation.append(bytes, piece.bytes, bytes.len() as u64 + len) {
                return self.refuse_block(BlockError::NoRoom, link, context);
            }
            if piece.left > 0 {
                return Ok(());
            }
            joined = self.block.take();
        }
        let block = joined.as_ref().map_or(piece.bytes, |joined| &joined.bytes);
        let mut raw = std::mem::take(&mut context.service.decoded_head);
        let outcome = match self.reading {
            Reading::Head => self.serve(block, whole_body, &mut raw, link, context),
            _ => self.read_trailers(block, &mut raw, link, worker),
        };
        if raw.capacity() <= head::LARGEST_SPARE {
            context.service.decoded_head = raw;
        }
        outcome.or_else(|error| self.refuse_block(error, link, context))
    }

    #[cold]
    fn refuse_block(
        &mut self,
        error: BlockError,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        match (error, &mut self.work) {
            (BlockError::Corrupt, _) => return Err(CORRUPT_BLOCK),
            (BlockError::NoRoom, Work::AwaitingHead) => self.reject_for_memory(link, worker),
            (BlockError::Oversized, Work::AwaitingHead) => {
                link.flood
                    .charge_waste(Waste::Expansion(head::largest_block(&worker.limits)), worker);
                let head = RequestHead { version: http::Version::HTTP_3, ..RequestHead::default() };
                let line = RequestLine { target: b"-", ..RequestLine::of(&head, &[]) };
                let mut encoder = Encoder::new(link.sender, &mut self.send, link.other_streams);
                let exchange =
                    service::refuse(&Refusal::HEAD_TOO_LARGE, line, &mut encoder, context);
                self.reading = Reading::Discarded;
                self.begin_work(exchange, worker);
            }
            (_, work) => {
                if let Work::Exchange(exchange) = work {
                    exchange.recv_error(Refusal::TRAILERS_TOO_LARGE, worker);
                }
                (self.reading, self.block) = (Reading::Discarded, None);
            }
        }
        Ok(())
    }

    /// Starts on the request whose head is in `block`.
    #[inline]
    fn serve(
        &mut self,
        block: &[u8],
        body: Option<&[u8]>,
        raw: &mut Vec<u8>,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), BlockError> {
        let worker = context.worker;
        let mut head = RequestHead::default();
        let builder = HeadBuilder::new(&mut head, raw, &worker.limits);
        let (verdict, size) = builder.build(
            block,
            body.is_some_and(<[u8]>::is_empty),
            &mut QpackDecoder::new(link.recent_fields),
        )?;
        link.flood.earn_for_request();
        link.flood.charge_expansion(block.len(), size, worker);
        let expected = if let BodyLength::Exactly(len) = head.body { Some(len) } else { None };
        let has_wrong_length =
            body.zip(expected).is_some_and(|(body, len)| body.len() as u64 != len);
        let refusal = match verdict {
            Verdict::Request if !has_wrong_length => None,
            Verdict::Refused(refusal) => Some(refusal),
            Verdict::Tunnel if head.tunneling == Tunneling::Connect => Some(Refusal::NOT_A_PROXY),
            // RFC 9220, 3: a client may use `:protocol` only after the server has offered it.
            Verdict::Request | Verdict::Tunnel | Verdict::Malformed => {
                self.reset_as_malformed(ErrorCode::Message, link, worker);
                return Ok(());
            }
        };
        self.reading = match (body, &refusal) {
            (Some(_), _) => Reading::Closed,
            (None, Some(_)) => Reading::Discarded,
            (None, None) => Reading::Body { expected, received: 0 },
        };
        let mut encoder = Encoder::new(link.sender, &mut self.send, link.other_streams);
        let exchange = match &refusal {
            None => service::serve(&head, raw, body, &mut encoder, context),
            Some(refusal) => {
                service::refuse(refusal, RequestLine::of(&head, raw), &mut encoder, context)
            }
        };
        self.begin_work(exchange, worker);
        Ok(())
    }

    #[inline]
    fn begin_work(&mut self, exchange: Option<Box<Exchange>>, worker: &WorkerState) {
        match exchange {
            Some(exchange) => self.work = Work::Exchange(exchange),
            None => self.finish_work(worker),
        }
    }

    fn read_data(&mut self, piece: Piece<'_>, link: &mut Link<'_>, worker: &WorkerState) {
        let Reading::Body { expected, received } = &mut self.reading else { return };
        let len = piece.bytes.len() as u64;
        // RFC 9114, 4.1.2: a body that differs from its stated length is malformed.
        if expected.is_some_and(|expected| expected < len + piece.left) {
            return self.reset_as_malformed(ErrorCode::Message, link, worker);
        }
        *expected = expected.map(|expected| expected - len);
        *received += len;
        if len + piece.left == 0 {
            link.flood.charge_frame(worker);
        } else if let Work::Exchange(exchange) = &mut self.work {
            link.flood.earn_for_data(1);
            exchange.recv_data(piece.bytes, piece.left, worker);
        }
    }

    fn read_trailers(
        &mut self,
        block: &[u8],
        scratch: &mut Vec<u8>,
        link: &mut Link<'_>,
        worker: &WorkerState,
    ) -> Result<(), BlockError> {
        let (trailers, size) = head::decode_trailers(
            block,
            &mut QpackDecoder::new(link.recent_fields),
            scratch,
            &worker.limits,
        )?;
        link.flood.charge_expansion(block.len(), size, worker);
        let trailers = match trailers {
            Trailers::Valid(map) => Ok((!map.is_empty()).then_some(map)),
            Trailers::Refused(refusal) => Err(refusal),
            Trailers::Malformed => {
                self.reset_as_malformed(ErrorCode::Message, link, worker);
                return Ok(());
            }
        };
        let is_short = matches!(self.reading, Reading::Body { expected: Some(1..), .. });
        self.reading = Reading::End { trailers: Box::new(trailers), is_short };
        Ok(())
    }

    fn read_end(&mut self, link: &mut Link<'_>, worker: &WorkerState) -> Result<(), Close> {
        let (trailers, is_short) = match std::mem::replace(&mut self.reading, Reading::Closed) {
            Reading::Discarded | Reading::Closed => return Ok(()),
            _ if !self.frames.is_between_frames() => {
                return Err(Close::new(ErrorCode::Frame, "a stream ends within a frame"));
            }
            Reading::Head => {
                self.reset_as_malformed(ErrorCode::RequestIncomplete, link, worker);
                return Ok(());
            }
            Reading::Body { expected, .. } => (Ok(None), matches!(expected, Some(1..))),
            Reading::End { trailers, is_short } => (*trailers, is_short),
        };
        match (&mut self.work, trailers) {
            // A client that has seen its answer may stop early.
            (Work::Exchange(exchange), _) if is_short && exchange.is_receiving() => {
                self.reset_as_malformed(ErrorCode::Message, link, worker);
            }
            (Work::Exchange(exchange), Ok(trailers)) => exchange.recv_end(trailers),
            (Work::Exchange(exchange), Err(refusal)) => exchange.recv_error(refusal, worker),
            (Work::AwaitingHead | Work::Answered { .. }, _) => {}
        }
        Ok(())
    }
}
