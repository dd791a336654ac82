//! The call of an async handler, from its request to its result.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Method, Response};

use super::context::ConnContext;
use super::state::Service;
use super::timing;
use crate::buffer::Reservation;
use crate::handler::{
    AsyncHandler, AsyncRequest, Body, CallState, Error, Params, ParsedRequest, Preset, RequestBody,
    ResponseFuture, ShedTerms, panic,
};
use crate::message::{Coding, Negotiation, Refusal, map_overhead};
use crate::metrics::TimedOut;
use crate::router::Route;
use crate::state::WorkerState;
use crate::sys::Time;

/// About what the task and the `http::Request` of a handler that waits hold besides the headers.
const WAITING_SIZE: usize = 1024;

/// How long async middleware may work on the 503 for a handler that has timed out.
const MIDDLEWARE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Call {
    work: Work,
    pub(super) terms: Terms,
    /// `None` unless the route has async middleware.
    middleware: Option<Arc<CallState>>,
    deadline: Time,
    /// Tells the pool that the client has closed, if that does not drop the handler.
    has_closed: Option<Arc<AtomicBool>>,
}

/// What the request and its inline middleware have settled about the response.
pub(super) struct Terms {
    pub(super) route: Rc<Route>,
    pub(super) preset: Option<Box<Preset>>,
    pub(super) negotiation: Option<Negotiation>,
    pub(super) head_only: bool,
}

enum Work {
    /// The future has not been polled yet. Its request holds `size` bytes besides the head.
    Fresh {
        future: ResponseFuture,
        size: usize,
    },
    Waiting {
        task: ResponseFuture,
        reservation: Reservation,
    },
    Failed(Error),
    /// The result has been taken.
    Over,
}

impl Call {
    /// Makes the handler's request and its future. The worker's draft has what was set inline.
    #[inline(always)]
    pub(super) fn start(
        handler: &AsyncHandler,
        route: &Rc<Route>,
        parsed: &ParsedRequest<'_>,
        body: RequestBody,
        refusal: Option<Refusal>,
        context: &mut ConnContext<'_>,
    ) -> Self {
        let WorkerState { limits, memory, arrival, budget, counters, .. } = context.worker;
        let Service { draft, requests, .. } = &mut *context.service;
        let head = parsed.head;
        let middleware =
            route.has_async_middleware.then(|| CallState::new(refusal, memory, body.pipe()));
        let mut size = WAITING_SIZE + body.ready().len().min(RequestBody::SMALL);

        let mut request = AsyncRequest::new(body);
        let target = if route.kind.is_tower() { head.whole_target() } else { head.target() };
        let mut copied = requests.copy_head(parsed, target, middleware.clone(), &mut request);
        if head.coding != Coding::Identity && route.kind.decodes() {
            request.headers_mut().remove(CONTENT_ENCODING);
            request.headers_mut().remove(CONTENT_LENGTH);
        }
        size += map_overhead(request.headers());
        if !matches!(parsed.params, Params::None) {
            size += head.path(parsed.raw).len();
        }

        let max_queue_delay = route.max_queue_delay.unwrap_or(limits.max_queue_delay);
        let outlives_close = route.uses_pool && !route.cancels_on_close(context.worker);
        let has_closed = outlives_close.then(Arc::default);
        if outlives_close || route.uses_pool && max_queue_delay != Duration::MAX {
            let terms = ShedTerms { max_queue_delay, has_closed: has_closed.clone() };
            request.extensions_mut().insert(terms);
        }

        let mut deadline = Time::NEVER;
        let timeout = route.handler_timeout.unwrap_or(limits.handler_timeout);
        if timeout != Duration::MAX {
            arrival.set_needed();
            deadline = parsed.received_at + timeout;
            if deadline <= budget.now() {
                counters.timed_out(TimedOut::Handler);
                copied = Err(Error::timed_out());
            }
        }
        let work = match panic::contain(|| copied.map(|()| handler.call(request))) {
            Ok(Ok(future)) => Work::Fresh { future, size },
            Ok(Err(error)) => Work::Failed(error),
            Err(panic) => Work::Failed(Error::panicked(panic)),
        };
        let terms = Terms {
            route: Rc::clone(route),
            preset: draft.preset(),
            negotiation: draft.negotiation,
            head_only: matches!(head.method, Method::HEAD),
        };
        Self { work, terms, middleware, deadline, has_closed }
    }

    /// The handler's result. The caller contains a panic, and then calls [`fail`](Self::fail).
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        context: &ConnContext<'_>,
    ) -> Poll<Result<Response<Body>, Error>> {
        if let Work::Fresh { future, .. } | Work::Waiting { task: future, .. } = &mut self.work {
            let (route, budget) = (&self.terms.route, &context.worker.budget);
            let began = timing::is_timed(route, budget).then(|| budget.now());
            let polled = future.as_mut().poll(cx);
            if let Some(began) = began {
                timing::end_call(route, began, budget);
            }
            if polled.is_ready() {
                self.work = Work::Over;
                return polled;
            }
        }
        self.poll_unfinished(cx, context)
    }

    #[inline(never)]
    fn poll_unfinished(
        &mut self,
        cx: &mut Context<'_>,
        context: &ConnContext<'_>,
    ) -> Poll<Result<Response<Body>, Error>> {
        match std::mem::replace(&mut self.work, Work::Over) {
            // Only a future that has to wait is worth a task.
            Work::Fresh { future, size } => {
                let route = &self.terms.route;
                let is_on_pool = route.uses_pool && !route.has_async_middleware;
                let task = match &context.service.tasks {
                    Some(tasks) if !is_on_pool => tasks.spawn(future, route),
                    _ => future,
                };
                let reservation = Reservation::for_input(size, &context.worker.memory);
                self.work = Work::Waiting { task, reservation };
                self.poll(cx, context)
            }
            Work::Failed(error) => Poll::Ready(Err(error)),
            waiting => {
                self.work = waiting;
                self.note_close(context.worker);
                Poll::Pending
            }
        }
    }

    /// Lets the pool know if the client has closed.
    pub(super) fn note_close(&self, worker: &WorkerState) {
        if let Some(has_closed) = &self.has_closed {
            has_closed.fetch_or(worker.arrival.has_client_closed(), Ordering::Relaxed);
        }
    }

    /// Drops the handler, and makes `error` its result.
    pub(super) fn fail(&mut self, error: Error) {
        // A future runs the program's code when it is dropped, too.
        let _ = panic::contain(|| self.work = Work::Failed(error));
        self.deadline = Time::NEVER;
    }

    pub(super) fn deadline(&self) -> Time {
        self.deadline
    }

    /// Acts on the deadline if that has passed. The handler has just been polled, and waits.
    pub(super) fn check_deadline(&mut self, worker: &WorkerState) {
        if self.deadline == Time::NEVER || worker.budget.now() < self.deadline {
            return;
        }
        let middleware = self.middleware.as_deref();
        if !middleware.is_some_and(CallState::has_timed_out) {
            worker.counters.timed_out(TimedOut::Handler);
        }
        if middleware.is_some_and(CallState::time_out) {
            self.deadline = worker.budget.now() + MIDDLEWARE_GRACE;
        } else {
            self.fail(Error::timed_out());
        }
    }

    /// Whether the handler has yet to return.
    pub(super) fn is_running(&self) -> bool {
        matches!(self.work, Work::Fresh { .. } | Work::Waiting { .. })
    }

    pub(super) fn held_bytes(&self) -> usize {
        if let Work::Waiting { reservation, .. } = &self.work { reservation.bytes() } else { 0 }
    }
}
