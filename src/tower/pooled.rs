//! Where the futures of a tower service run: on the pool, or on the worker once they have proved brief.
//!
//! A worker polls a future at most once. One that has to wait goes on as a task of the pool, so it
//! needs no worker in order to release what another call blocks on.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};

use super::blocking::notice_blocking;
use super::body::from_service;
use super::costs::{Costs, Kind, Trial};
use super::job::{Job, Starter};
use super::queueing::Queueing;
use crate::handler::pipe::Pipe;
use crate::handler::{Body, BoxError, Error, RequestBody, ResponseFuture};
use crate::state::{Budget, Clock, pool};
use crate::sys::Time;

/// A service's future in a box, from which the next one can have the allocation.
type Boxed<F> = Pin<Box<Option<F>>>;

/// What comes back from the pool.
struct Answer<B> {
    /// `None` if the request had waited too long to be started.
    result: Option<Result<Response<B>, Error>>,
    /// When the first poll began and what it has shown, if that was on the pool.
    first_poll: Option<(Time, Trial)>,
}

/// What the calls of one service on one worker share. `F` is the service's future.
pub(super) struct Pooled<F> {
    costs: Costs,
    /// It serves only as a clock that is cheap to read.
    clock: Budget,
    spare_box: Cell<Option<Boxed<F>>>,
    spare_starter: Cell<Option<Starter>>,
}

impl<F> Pooled<F> {
    pub(super) fn new() -> Rc<Self> {
        Rc::new(Self {
            costs: Costs::default(),
            clock: Budget::new(Clock::Monotonic, Time::now()),
            spare_box: Cell::new(None),
            spare_starter: None.into(),
        })
    }
}

/// What has to be kept of a request, once the service has it, to place its future.
pub(super) struct Placement<F> {
    service: Rc<Pooled<F>>,
    kind: Kind,
    body: Option<Pipe>,
    /// `None` for a request that is sure to start on the worker.
    queueing: Option<Box<Queueing>>,
}

impl<F, B, E> Placement<F>
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError>,
{
    #[inline(always)]
    pub(super) fn new(service: &Rc<Pooled<F>>, request: &Request<RequestBody>) -> Self {
        let kind = service.costs.kind_of(request.method(), request.uri().path());
        let body = request.body().pipe();
        let may_queue = !kind.is_cheap() || body.is_some() || !pool::may_block();
        let queueing = may_queue.then(|| Box::new(Queueing::of(request, service.clock.now())));
        Self { service: Rc::clone(service), kind, body, queueing }
    }

    /// Runs the future that `call` makes.
    #[inline(always)]
    pub(super) fn run(self, call: impl FnOnce() -> F) -> ResponseFuture {
        let mut future = self.service.spare_box.take().unwrap_or_else(|| Box::pin(None));
        pool::enter(|| future.set(Some(call())));
        Box::pin(Running { placement: self, step: Step::Fresh(future) })
    }

    /// A body that is still arriving comes through the worker, so a call that blocked there to read
    /// it would never end.
    #[inline(always)]
    fn starts_on_worker(&self) -> bool {
        self.kind.is_cheap() && self.body.as_ref().is_none_or(Pipe::has_ended) && pool::may_block()
    }

    #[inline(never)]
    fn conclude(&self, answer: Answer<B>) -> Result<Response<Body>, Error> {
        if let (Some(queueing), Some((began, _))) = (&self.queueing, answer.first_poll) {
            queueing.record_end(began);
        }
        let Some(result) = answer.result else {
            return self
                .queueing
                .as_ref()
                .expect("only a request that has queued is overdue")
                .shed();
        };
        if let Some((_, trial)) = answer.first_poll {
            let succeeded = result.as_ref().is_ok_and(|response| response.status().as_u16() < 400);
            self.service.costs.record_trial(&self.kind, trial, succeeded);
        }
        result.map(from_service)
    }
}

struct Running<F, B> {
    placement: Placement<F>,
    step: Step<F, B>,
}

enum Step<F, B> {
    Fresh(Boxed<F>),
    OnPool(Job<Answer<B>>),
    Over,
}

impl<F, B, E> Future for Running<F, B>
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError>,
{
    type Output = Result<Response<Body>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { placement, step } = &mut *self;
        let service = &*placement.service;
        if matches!(step, Step::Fresh(_))
            && let Step::Fresh(mut future) = std::mem::replace(step, Step::Over)
        {
            let spare = service.spare_starter.take();
            let Some(starter) = spare.or_else(|| pool::handle().map(Starter::new)) else {
                // A test's client has no pool, and polls the future itself.
                let polled = poll_boxed(&mut future, cx, from_service);
                *step = Step::Fresh(future);
                return polled;
            };
            let starts_on_worker = placement.starts_on_worker();
            if starts_on_worker {
                let (cx, began) = (&mut Context::from_waker(starter.waker()), service.clock.now());
                let polled = pool::enter(|| poll_boxed(&mut future, cx, from_service));
                service.costs.record(&placement.kind, service.clock.now().since(began));
                if polled.is_ready() {
                    service.spare_box.set(Some(future));
                    service.spare_starter.set(Some(starter));
                    return polled;
                }
            }
            let queueing = placement.queueing.as_deref().filter(|_| !starts_on_worker).cloned();
            *step = Step::OnPool(hand_over(future, starter, starts_on_worker, queueing));
        }
        let Step::OnPool(job) = step else { unreachable!("a future is not polled after its end") };
        let answer = ready!(Pin::new(job).poll(cx));
        Poll::Ready(
            placement.conclude(answer.ok_or_else(|| Error::internal("the runtime has ended"))?),
        )
    }
}

#[inline(never)]
fn hand_over<F, B, E>(
    mut future: Boxed<F>,
    starter: Starter,
    was_polled: bool,
    queueing: Option<Queueing>,
) -> Job<Answer<B>>
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: Send + 'static,
    E: Into<BoxError>,
{
    if !was_polled {
        starter.waker().wake_by_ref();
    }
    let mut first_poll = None;
    starter.into_job(move |cx| {
        let mut poll = || poll_boxed(&mut future, cx, |it| it).map(Some);
        if was_polled || first_poll.is_some() {
            return poll().map(|result| Answer { result, first_poll });
        }
        let began = Time::now();
        let is_overdue = queueing.as_ref().is_some_and(|it| it.is_overdue(began));
        let (polled, has_blocked) =
            if is_overdue { (Poll::Ready(None), false) } else { notice_blocking(poll) };
        let ended = Time::now();
        if let Some(queueing) = &queueing {
            queueing.note_work(began, ended);
        }
        first_poll = Some((began, Trial { took: ended.since(began), has_blocked }));
        polled.map(|result| Answer { result, first_poll })
    })
}

/// Polls the future. Once it is ready, it is dropped and its response goes through `convert`.
#[inline(always)]
fn poll_boxed<F, T, U, E>(
    future: &mut Boxed<F>,
    cx: &mut Context<'_>,
    convert: impl FnOnce(T) -> U,
) -> Poll<Result<U, Error>>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    let running = future.as_mut().as_pin_mut().expect("a future is not polled after its end");
    let result = match ready!(running.poll(cx)) {
        Ok(response) => Ok(convert(response)),
        Err(error) => Err(Error::internal(error)),
    };
    future.set(None);
    Poll::Ready(result)
}
