//! One call of an HTTP/2 connection: it reads frames, gives the streams their turns, and looks
//! after its own timers and its end.

use super::control_frames::{self, GOAWAY_PING, LIVENESS_PING};
use super::encode::{Blocked, HEADROOM};
use super::frame::{
    self, ACK, ConnectionError, ErrorCode, FrameHeader, MAX_PAYLOAD, MAX_STREAM_ID, PADDED,
    PREFACE, fault, kind,
};
use super::request_frames::HeadBuffer;
use super::state::{Http2, Leaving, Liveness, Reading};
use super::stream::Stream;
use crate::logging;
use crate::message::RequestHead;
use crate::metrics::{Refused, TimedOut};
use crate::proto::ending::Ending;
use crate::proto::first_request::first_request_deadline;
use crate::service::{ConnContext, Service};
use crate::sys::Time;

/// A head's buffer that has grown past this is not kept for the next.
const LARGEST_SPARE: usize = 64 * 1024;

impl Http2 {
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
                    control_frames::write_settings(context);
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
