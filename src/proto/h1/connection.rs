//! The state of an HTTP/1.1 connection, which answers its requests one at a time.

use std::task::Waker;

use http::{Method, Version};

use super::decode::{Decoded, Decoder};
use super::encode::{self, Encoder};
use super::fast::{self, Scanned};
use super::parse::{self, HeadSearch};
use crate::buffer::{Stall, StallJudge};
use crate::handler::OpenTunnel;
use crate::message::{BodyLength, Persistence, Refusal, RequestHead};
use crate::metrics::TimedOut;
use crate::proto::ending::Ending;
use crate::service::{self, ConnContext, Exchange, Progress, RequestLine, Service};
use crate::state::{Wakeup, WorkerState};
use crate::sys::Time;

enum Http1State {
    /// Between two requests.
    Idle,
    /// A head has begun to arrive.
    Head(HeadSearch),
    /// The rest of that head is no longer waited for.
    HeadRefused(&'static Refusal),
    Pending(Box<PendingRequest>),
    /// A 101 is out.
    Upgrading(Box<OpenTunnel>),
    Over(Ending),
}

/// A request that has to wait for its body, its handler or room in the output.
struct PendingRequest {
    exchange: Box<Exchange>,
    /// `None` once the whole body has been read.
    decoder: Option<Decoder>,
    encoder: Encoder,
    wakeup: Wakeup,
}

pub(in crate::proto) struct Http1 {
    state: Http1State,
    pub(in crate::proto) deadline: Time,
}

impl Http1 {
    pub(in crate::proto) fn new(worker: &WorkerState) -> Self {
        Self { state: Http1State::Idle, deadline: worker.idle_deadline }
    }

    /// A connection whose first head has begun to arrive, and has to be whole by `deadline`.
    pub(in crate::proto) fn within_head(deadline: Time) -> Self {
        Self { state: Http1State::Head(HeadSearch::default()), deadline }
    }

    #[inline(always)]
    pub(in crate::proto) fn is_idle(&self) -> bool {
        matches!(self.state, Http1State::Idle)
    }

    pub(in crate::proto) fn is_within_head(&self) -> bool {
        matches!(self.state, Http1State::Head(_))
    }

    pub(in crate::proto) fn ending(&self) -> Option<Ending> {
        if let Http1State::Over(ending) = self.state { Some(ending) } else { None }
    }

    /// Takes what the connection speaks from now on, if a 101 is out.
    pub(in crate::proto) fn take_upgrade(&mut self) -> Option<OpenTunnel> {
        match std::mem::replace(&mut self.state, Http1State::Over(Ending::Linger)) {
            Http1State::Upgrading(open) => Some(*open),
            state => {
                self.state = state;
                None
            }
        }
    }

    pub(in crate::proto) fn exchange(&self) -> Option<&Exchange> {
        if let Http1State::Pending(pending) = &self.state { Some(&pending.exchange) } else { None }
    }

    /// Whether a close now would pass for the end of a body.
    pub(in crate::proto) fn needs_reset_if_cut(&self) -> bool {
        matches!(&self.state, Http1State::Pending(it) if it.encoder.ending_if_cut() == Ending::Abort)
    }

    pub(in crate::proto) fn note_input_is_waiting(&mut self, worker: &WorkerState) {
        if let Http1State::Pending(pending) = &mut self.state {
            pending.exchange.excuse_pause(worker.now);
            self.deadline = pending.exchange.deadline();
        }
    }

    pub(in crate::proto) fn expire(&mut self, worker: &WorkerState) {
        match &mut self.state {
            Http1State::Idle => {
                if !worker.draining {
                    worker.counters.timed_out(TimedOut::Idle);
                }
                self.state = Http1State::Over(Ending::Close);
            }
            Http1State::Head(_) => self.state = Http1State::HeadRefused(&Refusal::HEAD_TIMEOUT),
            Http1State::Pending(pending) => pending.exchange.expire(worker),
            Http1State::HeadRefused(_) | Http1State::Upgrading(_) | Http1State::Over(_) => {}
        }
    }

    /// `unused` is the size of the input that [`advance`](Self::advance) has left.
    pub(in crate::proto) fn refuse_stalled(
        &mut self,
        unused: usize,
        judge: &mut StallJudge,
        worker: &WorkerState,
    ) -> bool {
        let still_for = worker.limits.head_timeout.saturating_sub(self.deadline.since(worker.now));
        match &mut self.state {
            Http1State::Head(_) if judge(Stall { bytes: unused, still_for }) => {
                self.state = Http1State::HeadRefused(&Refusal::NO_MEMORY);
                true
            }
            Http1State::Pending(pending) => pending.exchange.refuse_stalled(judge, worker),
            _ => false,
        }
    }

    /// Answers all that it can, and returns the input that it has not used.
    #[inline(always)]
    pub(in crate::proto) fn advance<'a>(
        &mut self,
        mut input: &'a [u8],
        ended: bool,
        context: &mut ConnContext<'_>,
    ) -> &'a [u8] {
        let Service { draft, plain_heads, .. } = &mut *context.service;
        if plain_heads.date != draft.head.date {
            *plain_heads = encode::plain_heads(draft.head.date, context.out);
        }
        let mut head = RequestHead::default();
        loop {
            if self.is_idle() {
                if input.is_empty() && !ended {
                    return input;
                }
                let WorkerState { limits, vectors, .. } = context.worker;
                let scanned = if context.allows_request() {
                    fast::scan(input, limits, *vectors, &mut head)
                } else {
                    None
                };
                match scanned {
                    Some(Scanned::Complete) => {
                        let raw = input;
                        input = &raw[head.len()..];
                        self.serve(&head, raw, Some(&[]), Encoder::PLAIN, input, context);
                        continue;
                    }
                    Some(Scanned::Unchecked) => {
                        if let Some(rest) = self.check_and_begin(&head, input, context) {
                            input = rest;
                            continue;
                        }
                    }
                    None => {}
                }
            }
            // A copy lets `input` stay in registers.
            let mut rest = input;
            let has_moved = self.step(&mut rest, ended, context);
            input = rest;
            if !has_moved {
                return input;
            }
        }
    }

    /// Does whatever is not a plain head on an idle connection. Returns whether more may follow.
    #[inline(never)]
    fn step(&mut self, input: &mut &[u8], ended: bool, context: &mut ConnContext<'_>) -> bool {
        match &mut self.state {
            Http1State::Idle | Http1State::Head(_) => return self.read_head(input, ended, context),
            &mut Http1State::HeadRefused(refusal) => self.refuse(refusal, input, context),
            Http1State::Pending(pending) => match pending.advance(input, ended, context) {
                Progress::Pending if ended && pending.exchange.cancels_on_close() => {
                    self.state = Http1State::Over(pending.encoder.ending_if_cut());
                }
                Progress::Pending => {
                    self.deadline = pending.exchange.deadline();
                    return false;
                }
                Progress::Done if pending.is_reusable() => self.become_idle(context.worker),
                Progress::Done => self.state = Http1State::Over(pending.encoder.ending_if_cut()),
                Progress::Upgrade(open) => self.state = Http1State::Upgrading(Box::new(open)),
            },
            Http1State::Upgrading(_) | Http1State::Over(_) => return false,
        }
        true
    }

    fn become_idle(&mut self, worker: &WorkerState) {
        self.state = Http1State::Idle;
        self.deadline = worker.idle_deadline;
    }

    fn read_head(&mut self, input: &mut &[u8], ended: bool, context: &mut ConnContext<'_>) -> bool {
        let worker = context.worker;
        // RFC 9112, 2.2: empty lines before a request are ignored. They do not restart any timer.
        let before = input.len();
        while let [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] = *input {
            *input = rest;
        }
        if matches!(*input, [] | [b'\r']) {
            if ended {
                self.state = Http1State::Over(Ending::Close);
            } else if self.deadline == Time::NEVER {
                // The input that was waiting for room has turned out to be no request.
                self.deadline = worker.idle_deadline;
            }
            return ended;
        }
        let mut search = match self.state {
            Http1State::Head(search) if input.len() == before => search,
            _ if context.is_full() => {
                // A client whose request waits for room or for its turn is neither idle nor late.
                self.deadline = Time::NEVER;
                return false;
            }
            _ => {
                self.deadline = worker.now + worker.limits.head_timeout;
                HeadSearch::default()
            }
        };
        let refusal = match parse::parse(input, &mut search, &worker.limits) {
            Ok(Some(head)) => {
                self.state = Http1State::Idle;
                self.begin(&head, input, context);
                return true;
            }
            Ok(None) if ended => Refusal::CUT_SHORT,
            // The bytes so far are reserved already, so this asks whether there is any room.
            Ok(None) if !worker.memory.admits(input.len() - 1, 1) => Refusal::NO_MEMORY,
            Ok(None) => {
                self.state = Http1State::Head(search);
                return false;
            }
            Err(refusal) => refusal,
        };
        self.refuse(&refusal, input, context);
        true
    }

    /// Returns the input behind the request, unless its headers are left to httparse.
    #[inline(never)]
    fn check_and_begin<'a>(
        &mut self,
        scanned: &RequestHead,
        mut input: &'a [u8],
        context: &mut ConnContext<'_>,
    ) -> Option<&'a [u8]> {
        self.begin(&fast::check(input, scanned)?, &mut input, context);
        Some(input)
    }

    /// Starts on the request whose head is at the front of `input`.
    #[inline(never)]
    fn begin(&mut self, head: &RequestHead, input: &mut &[u8], context: &mut ConnContext<'_>) {
        let raw = *input;
        *input = &raw[head.len()..];
        let body = match head.body {
            BodyLength::Exactly(0) => Some(&[][..]),
            BodyLength::Exactly(len) => input.split_off(..len as usize),
            BodyLength::Unknown => None,
        };
        self.serve(head, raw, body, Encoder::new(head), input, context);
    }

    /// `rest` is the input behind the head, and behind `body` if that is at hand.
    #[inline(always)]
    fn serve(
        &mut self,
        head: &RequestHead,
        raw: &[u8],
        body: Option<&[u8]>,
        mut encoder: Encoder,
        rest: &[u8],
        context: &mut ConnContext<'_>,
    ) {
        debug_assert!(self.is_idle());
        context.worker.arrival.begin_request(rest.len());
        encoder.is_last_of_drain = context.worker.draining && rest.is_empty();
        encoder.advertises_http3 = context.service.draft.head.advertises_http3();
        match service::serve(head, raw, body, &mut encoder, context) {
            Some(exchange) => {
                let decoder = body.is_none().then(|| Decoder::new(head.body));
                self.wait_for(exchange, decoder, encoder, context);
            }
            None if encoder.persistence == Persistence::Close => {
                let client_is_done = head.persistence == Persistence::Close
                    && rest.is_empty()
                    && !encoder.has_unread_body;
                let ending =
                    if client_is_done { Ending::Requested } else { encoder.ending_if_cut() };
                self.state = Http1State::Over(ending);
            }
            None => self.deadline = context.worker.idle_deadline,
        }
    }

    #[inline(never)]
    fn wait_for(
        &mut self,
        exchange: Box<Exchange>,
        decoder: Option<Decoder>,
        encoder: Encoder,
        context: &ConnContext<'_>,
    ) {
        let wakeup = Wakeup::new(&context.worker.wakes, context.token);
        self.state =
            Http1State::Pending(Box::new(PendingRequest { exchange, decoder, encoder, wakeup }));
    }

    /// Sends the connection's last reply. `raw` starts with as much of the request as there is.
    #[cold]
    fn refuse(&mut self, refusal: &Refusal, raw: &[u8], context: &mut ConnContext<'_>) {
        let mut words = raw[..raw.len().min(1024)].split(u8::is_ascii_whitespace);
        let method = Method::from_bytes(words.next().unwrap_or_default());
        let method = method.or_else(|_| Method::from_bytes(b"-")).expect("a hyphen is a token");
        let target = words.next().unwrap_or(b"-");
        let line = RequestLine { method: &method, target, version: Version::HTTP_11 };
        let mut encoder = Encoder::PLAIN;
        match service::refuse(refusal, line, &mut encoder, context) {
            Some(exchange) => self.wait_for(exchange, None, encoder, context),
            None => self.state = Http1State::Over(Ending::Linger),
        }
    }
}

impl PendingRequest {
    /// Whether another request may follow, once this one is done.
    fn is_reusable(&self) -> bool {
        let Encoder { persistence, .. } = self.encoder;
        persistence != Persistence::Close && self.decoder.is_none()
    }

    fn advance(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        context: &mut ConnContext<'_>,
    ) -> Progress {
        let Self { exchange, decoder, encoder, wakeup } = self;
        let progress = wakeup.run(&context.worker.budget, |waker| {
            if let Some(reading) = decoder
                && feed(exchange, reading, input, ended, waker, context.worker)
            {
                *decoder = None;
            }
            encoder.is_last_of_drain =
                context.worker.draining && (decoder.is_some() || input.is_empty());
            match exchange.advance(waker, encoder, context) {
                Progress::Pending => None,
                progress => Some(progress),
            }
        });
        progress.unwrap_or(Progress::Pending)
    }
}

/// Moves body from the front of `input` to the exchange, and returns whether it is now whole.
fn feed(
    exchange: &mut Exchange,
    decoder: &mut Decoder,
    input: &mut &[u8],
    ended: bool,
    waker: &Waker,
    worker: &WorkerState,
) -> bool {
    let mut capacity = 0;
    while exchange.is_receiving() {
        if capacity == 0 {
            // The reader may be emptying the pipe on another thread.
            capacity = exchange.recv_capacity(waker);
        }
        let had_input = !input.is_empty();
        match decoder.next(input, capacity, &worker.limits) {
            Ok(Decoded::Data(data)) => {
                capacity -= data.len();
                exchange.recv_data(data, decoder.announced(), worker);
            }
            Ok(Decoded::End(trailers)) => {
                exchange.recv_end(trailers);
                return true;
            }
            Ok(Decoded::NeedMore) => {
                if had_input {
                    exchange.recv_data(&[], decoder.announced(), worker);
                }
                if ended && input.is_empty() {
                    exchange.recv_error(Refusal::CUT_SHORT, worker);
                }
                return false;
            }
            Err(refusal) => exchange.recv_error(refusal, worker),
        }
    }
    // The body is abandoned, so no request can follow it. Its rest would only take up memory.
    *input = &[];
    false
}
