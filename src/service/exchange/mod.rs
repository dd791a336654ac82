//! A request that could not be finished at once, up to its last byte in both directions.

mod receive;
mod respond;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};

use super::collector::Collector;
use super::context::ConnContext;
use super::recv_body::RecvBody;
use super::request_log::{Logged, PendingLog};
use super::responder::Responder;
use super::send_body::{BodyProgress, SendBody};
use super::state::Service;
use super::tunnel::OpenTunnel;
use crate::buffer::Reservation;
use crate::handler::{
    AsyncRequest, CallState, Error, ErrorHandler, Request, RequestBody, ResponseFuture, copy_head,
    panic, restore_target,
};
use crate::message::{HeaderList, Negotiation, Refusal, map_overhead};
use crate::metrics::{ABANDONED, TimedOut};
use crate::router::{Route, RouteKind, Wrapping};
use crate::sys::Time;

/// About what a pending request holds besides its head and its bodies.
pub(super) const PENDING_SIZE: usize = 1024;

/// About what the task and the `http::Request` of a handler that waits hold besides the headers.
const WAITING_SIZE: usize = 1024;

/// How long async middleware may work on the 503 for a handler that has timed out.
const MIDDLEWARE_GRACE: Duration = Duration::from_secs(1);

/// How far the response has got.
enum Stage {
    /// The body is being collected for an inline handler.
    Collecting,
    Collected(Box<Collector>),
    /// No handler is to see the request, and this is to be the answer. With the collector, which has
    /// the request's head, middleware has yet to run.
    Refused(Refusal, Option<Box<Collector>>),
    /// The async handler has not been polled yet. Its request holds `size` bytes besides the head.
    Called {
        future: ResponseFuture,
        size: usize,
    },
    Waiting {
        future: ResponseFuture,
        reservation: Reservation,
    },
    /// The async handler has failed, and this is to be the answer.
    Failed(Error),
    /// The head is being sent. This lasts only within one call.
    Answering,
    Sending(SendBody),
    /// A 101 is out.
    Upgrading(OpenTunnel),
    Sent,
    Aborted,
}

/// How far the request's body has got.
enum Inbound {
    Receiving(Box<RecvBody>),
    Complete,
    /// The rest will not be read.
    Abandoned,
}

pub(crate) enum Progress {
    Pending,
    /// The response is complete or aborted, and no more of the request is wanted.
    Done,
    Upgrade(OpenTunnel),
}

/// A protocol gives it the body through the `recv_` methods, and calls
/// [`advance`](Self::advance) after those, after [`expire`](Self::expire), when it is woken, and
/// when the responder has room again. Dropping it drops the handler.
pub(crate) struct Exchange {
    stage: Stage,
    inbound: Inbound,
    head_only: bool,
    /// What middleware has set, for the async handler's response.
    headers: HeaderList,
    defaults: HeaderList,
    asks_to_close: bool,
    negotiation: Option<Negotiation>,
    on_error: Option<ErrorHandler>,
    /// `None` unless the route has async middleware.
    call: Option<Arc<CallState>>,
    handler_deadline: Time,
    cancel_on_close: bool,
    is_event_stream: bool,
    status: StatusCode,
    body_bytes: u64,
    /// `None` once the request has been logged, or if the server logs no requests.
    log: Option<Box<PendingLog>>,
    reservation: Option<Reservation>,
}

impl Exchange {
    /// An exchange whose request has no body to come. The caller then passes the request on,
    /// collects its body or follows its response's head.
    #[inline(always)]
    pub(super) fn new(line: Logged<'_>, context: &ConnContext<'_>) -> Self {
        Self {
            stage: Stage::Answering,
            inbound: Inbound::Complete,
            head_only: matches!(*line.line().method, Method::HEAD),
            headers: HeaderList::default(),
            defaults: HeaderList::default(),
            asks_to_close: false,
            negotiation: None,
            on_error: None,
            call: None,
            handler_deadline: Time::NEVER,
            cancel_on_close: false,
            is_event_stream: false,
            status: ABANDONED,
            body_bytes: 0,
            log: line.keep(context),
            reservation: None,
        }
    }

    /// Moves the exchange to the heap, and counts it against the worker's memory.
    pub(super) fn into_pending(mut self, head_len: usize, service: &Service) -> Box<Self> {
        let size = head_len + PENDING_SIZE + self.log.as_ref().map_or(0, |log| log.size());
        self.reservation = Some(Reservation::for_input(size, &service.memory));
        Box::new(self)
    }

    pub(super) fn receive(&mut self, body: Box<RecvBody>) {
        self.inbound = Inbound::Receiving(body);
    }

    pub(super) fn collect(&mut self, body: Box<RecvBody>) {
        self.receive(body);
        self.stage = Stage::Collecting;
    }

    /// Calls the async handler to which the inline one has just passed a request that is whole.
    #[inline(always)]
    pub(super) fn pass_whole(
        &mut self,
        route: &Route,
        request: &Request<'_>,
        body: &[u8],
        responder: &impl Responder,
        service: &mut Service,
    ) {
        let mut passed = AsyncRequest::default();
        if !body.is_empty() {
            *passed.body_mut() = RequestBody::whole(Bytes::copy_from_slice(body), &service.memory);
        }
        let held = responder.other_requests() * PENDING_SIZE;
        if service.memory.admits(held, request.head.len()) {
            self.pass(route, request, passed, None, service);
            if let Stage::Called { size, .. } = &mut self.stage {
                *size += body.len().min(RequestBody::SMALL);
            }
        } else {
            service.reply.passed_to = None;
            self.on_error = route.on_error.clone();
            self.stage = Stage::Refused(Refusal::NO_MEMORY, None);
        }
    }

    /// Calls the async middleware of a request whose body the server has refused.
    #[cold]
    pub(super) fn pass_refused(
        &mut self,
        refusal: Refusal,
        route: &Route,
        request: &Request<'_>,
        service: &mut Service,
    ) {
        self.inbound = Inbound::Abandoned;
        let passed = AsyncRequest::new(RequestBody::refused(refusal.clone(), &service.memory));
        self.pass(route, request, passed, Some(refusal), service);
    }

    /// Calls the async handler to which the inline one has just passed the request.
    #[inline(always)]
    pub(super) fn pass(
        &mut self,
        route: &Route,
        request: &Request<'_>,
        mut passed: AsyncRequest,
        refusal: Option<Refusal>,
        service: &mut Service,
    ) {
        let Service { reply, limits, spares, now, memory, .. } = service;
        let handler = reply.passed_to.take().expect("the request was passed on");
        if reply.head.headers.size() > 0 {
            self.headers = reply.head.headers.clone();
        }
        if reply.defaults.size() > 0 {
            self.defaults = reply.defaults.clone();
        }
        self.asks_to_close = reply.head.asks_to_close;
        self.on_error = route.on_error.clone();
        self.negotiation = reply.head.negotiation;
        self.handler_deadline = *now + route.handler_timeout.unwrap_or(limits.handler_timeout);
        self.cancel_on_close = route.cancel_on_close.or(service.cancel_on_close).unwrap_or(false);
        if route.wrapping == Wrapping::Async {
            let call = CallState::new(refusal, self.negotiation, memory, passed.body().pipe());
            passed.extensions_mut().insert(Arc::clone(&call));
            self.call = Some(call);
        }
        let mut copied = copy_head(request, &mut passed, spares, route.kind.decodes());
        if route.kind == RouteKind::Service && !request.head.authority.is_empty() {
            copied = copied.and_then(|()| restore_target(request, &mut passed));
        }
        let params_size = if request.params.is_some() { request.path().len() } else { 0 };
        let size = WAITING_SIZE + map_overhead(passed.headers()) + params_size;
        self.stage = match panic::catch(|| copied.map(|()| (handler.0)(passed))) {
            Ok(Ok(future)) => Stage::Called { future, size },
            Ok(Err(error)) => Stage::Failed(error),
            Err(_) => Stage::Failed(service.panicked()),
        };
    }

    /// Goes on with a response whose head has just been sent.
    #[inline]
    pub(super) fn follow_head(&mut self, progress: BodyProgress, service: &Service) {
        self.status = service.reply.head.status;
        match progress {
            BodyProgress::Partial(body) => self.stage = Stage::Sending(body),
            BodyProgress::Complete(len) => {
                self.body_bytes = len;
                self.finish(Stage::Sent);
            }
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        match &self.inbound {
            Inbound::Receiving(body) => body.deadline().min(self.handler_deadline),
            _ => self.handler_deadline,
        }
    }

    /// Acts on a [deadline](Self::deadline) that has passed.
    pub(crate) fn expire(&mut self, service: &Service) {
        if self.handler_deadline > service.now {
            return self.recv_error(Refusal::BODY_TIMEOUT, service);
        }
        if self.is_event_stream {
            return;
        }
        if !self.call.as_ref().is_some_and(|call| call.has_timed_out()) {
            service.counters.timed_out(TimedOut::Handler);
        }
        if self.call.as_ref().is_some_and(|call| call.time_out()) {
            self.handler_deadline = service.now + MIDDLEWARE_GRACE;
            return;
        }
        self.set_stage(Stage::Failed(Error::timed_out()));
        self.handler_deadline = Time::NEVER;
        // Its task holds the body until the runtime drops it, but nobody will read on.
        if self.is_receiving() {
            self.inbound = Inbound::Abandoned;
        }
    }

    /// Whether the exchange takes more of the request's body.
    pub(crate) fn is_receiving(&self) -> bool {
        matches!(self.inbound, Inbound::Receiving(_))
    }

    /// Whether the exchange is to be dropped when the client closes.
    pub(crate) fn cancels_on_close(&self) -> bool {
        self.cancel_on_close
    }

    /// Whether the handler has yet to return, and is to go on if its client has left.
    pub(crate) fn has_handler_to_finish(&self) -> bool {
        matches!(self.stage, Stage::Called { .. } | Stage::Waiting { .. }) && !self.cancel_on_close
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let own = self.reservation.as_ref().map_or(0, Reservation::bytes);
        let input =
            if let Inbound::Receiving(body) = &self.inbound { body.held_bytes() } else { 0 };
        let response = match &self.stage {
            Stage::Waiting { reservation, .. } => reservation.bytes(),
            Stage::Sending(body) => body.held_bytes(),
            _ => 0,
        };
        own + input + response
    }

    /// Enters the last stage of the response, and logs the request.
    #[inline]
    fn finish(&mut self, stage: Stage) {
        if let Stage::Sending(body) = &self.stage {
            self.body_bytes = body.sent();
        }
        self.set_stage(stage);
        if let Some(log) = self.log.take() {
            log.log(self.status, self.body_bytes);
        }
    }

    /// A future or a body runs the program's code when it is dropped, too.
    #[inline]
    fn set_stage(&mut self, stage: Stage) {
        let _ = panic::contain(|| self.stage = stage);
    }
}

impl Drop for Exchange {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Sent) {
            self.finish(Stage::Aborted);
        }
    }
}
