//! The state of one connection, and the order in which its requests are answered.

use bytes::Bytes;

use super::buffered::Buffered;
use super::exchange::{self, Exchange};
use super::fast;
use super::parse::{self, Progress};
use super::refusal::{BODY_TIMEOUT, HEAD_TIMEOUT, Refusal};
use super::service::{CONTINUE, Link, Service, Shared};
use super::switch::{PREFACE, Protocol, Switched, Turn};
use super::upload::Upload;
use super::wake::Wakeup;
use crate::buffer::Backlog;
use crate::handler::{AsyncHandler, Framing, Persistence, Request, RequestBody};
use crate::message::{BodyLength, Coding, RequestHead};
use crate::metrics::TimedOut;
use crate::router::{Route, Routes};
use crate::sys::Time;

/// A connection that has to wait still reads this far ahead, which spares most a pause.
const READ_AHEAD: usize = 16 * 1024;

/// An unfinished head up to this size is kept even when the worker's budget is spent, so that
/// large bodies cannot lock out small requests.
pub(crate) const SMALL_HEAD: usize = 8 * 1024;

/// How a connection ends, once its output has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The client has asked for the close, and has sent nothing since. So it sends no more.
    Requested,
    Close,
    /// Shut down the write side and discard input for a while. A close with unread input sends a
    /// reset, which would destroy the last reply on its way out.
    Linger,
    /// Reset, where a close would pass for the end of a body.
    Abort,
}

enum Phase {
    /// It is not yet known whether the client speaks HTTP/2.
    Undecided,
    /// Between two requests.
    Idle,
    Head(Progress),
    Body(Box<Buffered>),
    Async(Box<Exchange>),
    Switched(Box<Switched>),
    Over(Ending),
}

pub(crate) struct Connection {
    phase: Phase,
    backlog: Option<Box<Backlog>>,
    deadline: Time,
    /// The peer will send no more.
    ended: bool,
}

impl Connection {
    pub(crate) fn new(shared: &Shared) -> Self {
        let phase = if shared.http2.is_some() { Phase::Undecided } else { Phase::Idle };
        Self { phase, backlog: None, deadline: shared.idle_deadline, ended: false }
    }

    /// When [`expire`](Self::expire) is due.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    #[inline]
    pub(crate) fn ending(&self) -> Option<Ending> {
        if let Phase::Over(ending) = self.phase { Some(ending) } else { None }
    }

    /// Whether it has nothing to do until more input comes.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Undecided) && self.backlog.is_none()
    }

    #[inline]
    pub(crate) fn wants_input(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| {
            matches!(self.phase, Phase::Head(_)) || backlog.unused().len() < READ_AHEAD
        })
    }

    /// Notes that the peer will send no more. [`advance`](Self::advance) has to follow.
    pub(crate) fn end_input(&mut self) {
        self.ended = true;
    }

    /// Whether the peer has said that it will send no more.
    pub(crate) fn has_input_ended(&self) -> bool {
        self.ended
    }

    /// Whether a handler has yet to return, and is to go on if its client has left.
    pub(crate) fn has_handler_to_finish(&self) -> bool {
        matches!(&self.phase, Phase::Async(exchange) if exchange.has_handler_to_finish())
    }

    /// Whether a close now would pass for the end of a body.
    pub(crate) fn needs_reset_if_cut(&self) -> bool {
        matches!(&self.phase, Phase::Async(exchange) if exchange.ending_if_cut() == Ending::Abort)
    }

    /// Notes that the peer is taking output that was made earlier, and so is not silent.
    /// [`advance`](Self::advance) has to follow.
    pub(crate) fn note_peer_is_reading(&mut self, shared: &Shared) {
        match &mut self.phase {
            Phase::Switched(switched) => switched.protocol.note_peer_is_reading(shared.now),
            _ => self.restart_idle_time(shared),
        }
    }

    /// Starts the idle time anew: a slow reader has only now got its reply, or draining has begun.
    pub(crate) fn restart_idle_time(&mut self, shared: &Shared) {
        if self.is_idle() {
            self.deadline = shared.idle_deadline;
        }
    }

    /// Takes new input, which may be none, and answers all that it can.
    ///
    /// If it leaves `link` full, it has to be called again when there is room.
    #[inline(always)]
    pub(crate) fn advance(&mut self, input: &[u8], service: &mut Service, link: &mut Link<'_>) {
        let mut backlog = self.backlog.take();
        let all = backlog.as_mut().map_or(input, |backlog| backlog.push(input));
        let left = self.run(all, &service.routes, &mut service.shared, link);
        if left > 0 {
            let fresh = || Backlog::new(&input[input.len() - left..], &service.shared.budget);
            self.backlog.insert(backlog.unwrap_or_else(fresh)).keep_last(left);
        }
    }

    /// Acts on the deadline, which has passed. [`advance`](Self::advance) has to follow.
    pub(crate) fn expire(&mut self, shared: &mut Shared, link: &mut Link<'_>) {
        match std::mem::replace(&mut self.phase, Phase::Over(Ending::Close)) {
            Phase::Undecided if self.backlog.is_none() => self.phase_out(shared),
            Phase::Idle => self.phase_out(shared),
            Phase::Undecided | Phase::Head(_) => {
                let backlog = self.backlog.take();
                self.refuse(
                    &HEAD_TIMEOUT,
                    backlog.as_ref().map_or(&[], |it| it.unused()),
                    shared,
                    link,
                );
            }
            Phase::Body(buffered) => self.refuse(&BODY_TIMEOUT, &buffered.bytes, shared, link),
            Phase::Async(mut exchange) => {
                exchange.expire(shared);
                self.phase = Phase::Async(exchange);
            }
            Phase::Switched(mut switched) => {
                switched.expired = shared.now;
                self.phase = Phase::Switched(switched);
            }
            Phase::Over(ending) => self.phase = Phase::Over(ending),
        }
    }

    fn phase_out(&self, shared: &Shared) {
        if !shared.draining {
            shared.counters.timed_out(TimedOut::Idle);
        }
    }

    /// Takes TLS's word for the protocol, before any input.
    #[cfg(feature = "http2")]
    pub(crate) fn negotiated(&mut self, http2: bool, shared: &Shared, token: u64) {
        match shared.http2.filter(|_| http2) {
            Some(open) => self.switch(open(shared), shared, token),
            None => self.phase = Phase::Idle,
        }
    }

    fn switch(&mut self, protocol: Box<dyn Protocol>, shared: &Shared, token: u64) {
        let wakeup = Wakeup::new(&shared.wakes, token);
        self.phase = Phase::Switched(Box::new(Switched { protocol, wakeup, expired: Time::ZERO }));
    }

    /// Looks for HTTP/2's preface. Returns whether the protocol is now known.
    fn decide(&mut self, input: &[u8], shared: &Shared, token: u64) -> bool {
        if !input.is_empty() {
            self.deadline = self.deadline.min(shared.now + shared.limits.head_timeout);
        }
        match shared.http2 {
            Some(open) if input.starts_with(PREFACE) => self.switch(open(shared), shared, token),
            _ if PREFACE.starts_with(input) && !self.ended => return false,
            _ if input.starts_with(b"P") => self.phase = Phase::Head(Progress::default()),
            _ => (self.phase, self.deadline) = (Phase::Idle, shared.idle_deadline),
        }
        true
    }

    /// Returns how many bytes at the end of `input` have to be kept.
    #[inline(always)]
    fn run(
        &mut self,
        mut input: &[u8],
        routes: &Routes,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> usize {
        let mut head = RequestHead::default();
        loop {
            if matches!(self.phase, Phase::Idle) {
                if input.is_empty() && !self.ended {
                    return 0;
                }
                if !link.is_full()
                    && fast::parse(input, &shared.limits, shared.vectors, &mut head).is_some()
                {
                    self.begin(&head, &mut input, routes, shared, link);
                    continue;
                }
            }
            let mut rest = input;
            let moved = self.step(&mut rest, routes, shared, link);
            input = rest;
            if !moved {
                return input.len();
            }
        }
    }

    /// Does whatever is not a plain head on an idle connection. Returns whether more may follow.
    #[inline(never)]
    fn step(
        &mut self,
        input: &mut &[u8],
        routes: &Routes,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> bool {
        match &mut self.phase {
            Phase::Idle | Phase::Head(_) => self.read_head(input, routes, shared, link),
            Phase::Undecided => self.decide(input, shared, link.token),
            Phase::Switched(switched) => {
                let (ended, expired) = (self.ended, switched.expired);
                let Switched { protocol, wakeup, .. } = &mut **switched;
                let ending = wakeup.run(|waker| {
                    protocol.advance(&mut Turn {
                        input,
                        ended,
                        expired,
                        waker,
                        routes,
                        shared,
                        link,
                    })
                });
                self.deadline = protocol.deadline();
                ending.map(|ending| self.phase = Phase::Over(ending)).is_some()
            }
            Phase::Body(_) => self.read_body(input, routes, shared, link),
            Phase::Async(exchange) => {
                let progress = exchange.advance(input, self.ended, shared, link);
                self.deadline = exchange.deadline(shared);
                self.conclude(progress, shared, link.token)
            }
            Phase::Over(_) => {
                (self.deadline, *input) = (Time::NEVER, &[]);
                false
            }
        }
    }

    fn read_head(
        &mut self,
        input: &mut &[u8],
        routes: &Routes,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> bool {
        // RFC 9112, 2.2: empty lines before a request are ignored. They do not restart any timer.
        let before = input.len();
        while let [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] = *input {
            *input = rest;
        }
        if matches!(*input, [] | [b'\r']) {
            if self.ended {
                self.phase = Phase::Over(Ending::Close);
            } else if self.deadline == Time::NEVER {
                self.deadline = shared.idle_deadline;
            }
            return self.ended;
        }
        let mut progress = match self.phase {
            Phase::Head(progress) if input.len() == before => progress,
            _ if link.is_full() => {
                self.deadline = Time::NEVER;
                return false;
            }
            _ => {
                self.deadline = shared.now + shared.limits.head_timeout;
                Progress::default()
            }
        };
        let refusal = match parse::parse(input, &mut progress, &shared.limits) {
            Ok(Some(head)) => {
                self.phase = Phase::Idle;
                self.begin(&head, input, routes, shared, link);
                return true;
            }
            Ok(None) if self.ended => Refusal::CUT_SHORT,
            Ok(None) if input.len() > SMALL_HEAD && shared.budget.available() == 0 => {
                Refusal::NO_MEMORY
            }
            Ok(None) => {
                self.phase = Phase::Head(progress);
                return false;
            }
            Err(refusal) => refusal,
        };
        self.refuse(&refusal, input, shared, link);
        true
    }

    /// Starts on the request whose head is at the front of `input`. The phase is idle.
    #[inline(always)]
    fn begin(
        &mut self,
        head: &RequestHead,
        input: &mut &[u8],
        routes: &Routes,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) {
        let (raw, rest) = (*input, &input[head.len()..]);
        let mut params = None;
        let route = routes.find(&head.method, head.path(raw), &mut params);
        let mut request = Request::new(raw, head, &[], params.as_ref(), link.peer);
        let mut body: &[u8] = &[];
        *input = rest;
        if head.body != BodyLength::Exactly(0) {
            let Some(whole) = whole_body(head, rest, route, shared) else {
                return self.await_body(route, &request, rest.is_empty(), shared, link);
            };
            (body, *input) = rest.split_at(whole.len());
            // What a wrapper sees of a streaming body must not depend on how the bytes were split.
            request.body = if route.streams { &[] } else { body };
        }
        self.answer(route, (&request, body), input.is_empty(), shared, link);
    }

    /// Calls the handler of a request that is whole. `is_last` says that no input is behind it.
    #[inline(always)]
    fn answer(
        &mut self,
        route: &Route,
        (request, body): (&Request<'_>, &[u8]),
        is_last: bool,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) {
        let mut framing = Framing { direct: link.direct, ..Framing::of(request.head) };
        if shared.draining && is_last {
            framing.persistence = Persistence::Close;
        }
        match shared.call(route, request, framing, link.out) {
            Some(handler) => self.pass(&handler, route, (request, body), is_last, shared, link),
            None if shared.draft.framing.persistence == Persistence::Close => {
                let agreed = request.head.persistence == Persistence::Close && is_last;
                self.phase = Phase::Over(if agreed { Ending::Requested } else { Ending::Linger });
            }
            None => self.deadline = shared.idle_deadline,
        }
    }

    /// Lets an async handler answer a request that is whole.
    #[inline(never)]
    fn pass(
        &mut self,
        handler: &AsyncHandler,
        route: &Route,
        (request, body): (&Request<'_>, &[u8]),
        is_last: bool,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) {
        let set_body = |it: &mut RequestBody, shared: &Shared| {
            if !body.is_empty() {
                *it = RequestBody::whole(Bytes::copy_from_slice(body), &shared.budget);
            }
        };
        let framing = shared.draft.framing;
        let mut exchange = Exchange::new(handler, route, request, set_body, framing, shared);
        match exchange.first_step(is_last, shared, link) {
            exchange::Progress::Pending => self.phase = Phase::Async(Box::new(exchange)),
            exchange::Progress::Over(Ending::Linger)
                if request.head.persistence == Persistence::Close && is_last =>
            {
                self.phase = Phase::Over(Ending::Requested);
            }
            progress => _ = self.conclude(progress, shared, link.token),
        }
    }

    /// Returns whether the exchange is over.
    fn conclude(&mut self, progress: exchange::Progress, shared: &Shared, token: u64) -> bool {
        match progress {
            exchange::Progress::Pending => return false,
            exchange::Progress::Done => {
                (self.phase, self.deadline) = (Phase::Idle, shared.idle_deadline)
            }
            exchange::Progress::Over(ending) => self.phase = Phase::Over(ending),
            exchange::Progress::Switch(open) => self.switch(open(shared), shared, token),
        }
        true
    }

    /// Starts on a request whose body cannot be borrowed from the input.
    #[inline(never)]
    fn await_body(
        &mut self,
        route: &Route,
        request: &Request<'_>,
        none_sent: bool,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) {
        let head = request.head;
        let phase = if route.streams {
            Upload::new(head, route, shared).map(|(upload, body)| {
                // If a wrapper answers instead, the body stays unread and ends the connection.
                let framing = Framing::of(head);
                let closing = Framing { persistence: Persistence::Close, ..framing };
                let Some(handler) = shared.call(route, request, closing, link.out) else {
                    return Phase::Over(Ending::Linger);
                };
                let framing = if shared.draft.asked_to_close { closing } else { framing };
                let exchange =
                    Exchange::new(&handler, route, request, |it, _| *it = body, framing, shared);
                Phase::Async(Box::new(exchange).with_upload(upload))
            })
        } else {
            Buffered::new(head, request.raw, route, shared).map(|buffered| {
                if head.expects_continue && none_sent {
                    link.out.push(CONTINUE);
                }
                self.deadline = buffered.deadline(shared);
                Phase::Body(buffered)
            })
        };
        match phase {
            Ok(phase) => self.phase = phase,
            Err(refusal) => self.refuse(&refusal, request.raw, shared, link),
        }
    }

    fn read_body(
        &mut self,
        input: &mut &[u8],
        routes: &Routes,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> bool {
        let Phase::Body(mut buffered) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return true;
        };
        if !input.is_empty() {
            self.deadline = buffered.deadline(shared);
        }
        match buffered.collect(input, shared) {
            Ok(true) => {
                let (head, mut params) = (&buffered.head, None);
                let (raw, body) = buffered.bytes.split_at(head.len());
                let route = routes.find(&head.method, head.path(raw), &mut params);
                let request = Request::new(raw, head, body, params.as_ref(), link.peer);
                self.answer(route, (&request, body), input.is_empty(), shared, link);
            }
            Ok(false) if self.ended => {
                self.refuse(&Refusal::CUT_SHORT, &buffered.bytes, shared, link)
            }
            Ok(false) => {
                self.phase = Phase::Body(buffered);
                return false;
            }
            Err(refusal) => self.refuse(&refusal, &buffered.bytes, shared, link),
        }
        true
    }

    fn refuse(&mut self, refusal: &Refusal, raw: &[u8], shared: &mut Shared, link: &mut Link<'_>) {
        shared.refuse(refusal, raw, link);
        self.phase = Phase::Over(Ending::Linger);
    }
}

/// The body, if all of it lies at the front of `input` in the form that the handler wants.
#[inline]
fn whole_body<'a>(
    head: &RequestHead,
    input: &'a [u8],
    route: &Route,
    shared: &Shared,
) -> Option<&'a [u8]> {
    let BodyLength::Exactly(len) = head.body else { return None };
    let as_sent = head.coding == Coding::Identity || !route.decodes;
    input.get(..usize::try_from(len).ok()?).filter(|_| as_sent && len <= shared.body_limit(route))
}
