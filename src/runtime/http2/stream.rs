//! One request on an HTTP/2 connection, from its head to the end of its response.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{Method, Response, StatusCode, Version};

use super::convert;
use super::intake::{Delivery, Intake};
use super::outlet::Outlet;
use crate::buffer::{Output, Reservation};
use crate::handler::{
    AsyncRequest, Body, BodyError, Error, Framing, Request, RequestBody, ResponseFuture, copy_head,
    panic, report_broken_body, response,
};
use crate::message::RequestHead;
use crate::metrics::{ABANDONED, Observer, Record, TimedOut};
use crate::proto::h1::{Limits, SMALL_HEAD, Turn, handler_timeout};
use crate::sys::Time;

/// The heads that one connection's streams hold, so that it cannot use up the worker's budget.
const MOST_HEAD_BYTES: usize = 1 << 20;

enum Stage {
    /// The body is collected for an inline handler.
    Collecting(Pin<Box<dyn Future<Output = Result<Bytes, BodyError>>>>),
    /// The route is to be called, with the body that inline handlers see and the one that streams.
    Calling(Bytes, Option<RequestBody>),
    /// The async handler has not been polled yet.
    Fresh(ResponseFuture),
    Waiting(ResponseFuture),
    Failed(Error),
    Sending(Outlet),
    Done,
}

pub(super) struct Stream {
    respond: SendResponse<Bytes>,
    head: RequestHead,
    raw: Vec<u8>,
    intake: Option<Intake>,
    stage: Stage,
    /// The field lines that wrappers have set.
    fields: Bytes,
    handler_deadline: Time,
    /// For `raw` and the handler's copy of it, once the stream has to wait.
    reservation: Option<Reservation>,
    /// Who has yet to hear of the request, with what it is to be told.
    observer: Option<(Observer, Option<SocketAddr>)>,
    started: Time,
    status: StatusCode,
}

impl Stream {
    /// `held` is the sum of [`head_len`](Self::head_len) over the connection's other streams.
    pub(super) fn new(
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
        held: usize,
        turn: &Turn<'_, '_, '_>,
    ) -> Self {
        let (parts, input) = request.into_parts();
        let mut raw = Vec::with_capacity(256);
        let has_body = !input.is_end_stream();
        let mut head = convert::head(&parts, has_body, &mut raw);
        raw.shrink_to(raw.len().max(256));
        let mut delivery = None;
        let stage = convert::check(&parts, &mut head, &raw, &turn.shared.limits).and_then(|()| {
            // HPACK lets a few bytes stand for a large head, on each of many streams.
            let room = match (held, turn.shared.budget.available()) {
                (0, available) => available.max(SMALL_HEAD),
                (_, available) => available.min(MOST_HEAD_BYTES.saturating_sub(held)),
            };
            if raw.len() > room {
                return Err(BodyError::NO_MEMORY);
            }
            if !has_body {
                return Ok(Stage::Calling(Bytes::new(), None));
            }
            let route = turn.routes.find(&head.method, head.path(&raw), &mut None);
            let (arriving, mut body) = Delivery::new(&head, route, turn.shared)?;
            delivery = Some(arriving);
            Ok(match route.streams {
                true => Stage::Calling(Bytes::new(), Some(body)),
                false => Stage::Collecting(Box::pin(async move { body.bytes().await })),
            })
        });
        let intake = has_body.then(|| Intake::new(input, delivery, turn.shared));
        let stage = stage
            .inspect_err(|it| turn.shared.count_refusal(it))
            .unwrap_or_else(|it| Stage::Failed(it.into()));
        Self {
            respond,
            head,
            raw,
            intake,
            stage,
            fields: Bytes::new(),
            handler_deadline: Time::NEVER,
            reservation: None,
            observer: turn.shared.observer.clone().map(|observer| (observer, *turn.link.peer)),
            started: turn.shared.now,
            status: ABANDONED,
        }
    }

    pub(super) fn head_len(&self) -> usize {
        self.raw.len()
    }

    /// Counts its head against the worker's budget, for as long as it lives.
    pub(super) fn reserve(&mut self, turn: &Turn<'_, '_, '_>) {
        self.reservation =
            Some(Reservation::of(self.raw.capacity() + self.raw.len(), &turn.shared.budget));
    }

    pub(super) fn deadline(&self, limits: &Limits) -> Time {
        let reply = match &self.stage {
            Stage::Sending(Outlet { stalled_since: Some(since), .. }) => {
                *since + limits.write_timeout
            }
            _ => self.handler_deadline,
        };
        reply.min(self.intake.as_ref().map_or(Time::NEVER, |intake| intake.deadline(limits)))
    }

    pub(super) fn restart_write_timeout(&mut self, now: Time) {
        if let Stage::Sending(Outlet { stalled_since: Some(since), .. }) = &mut self.stage {
            *since = now;
        }
    }

    /// Ready when the stream is over.
    pub(super) fn advance(&mut self, turn: &mut Turn<'_, '_, '_>) -> Poll<()> {
        let (cx, in_place) = (&mut Context::from_waker(turn.waker), turn.shared.executor.in_place);
        loop {
            self.intake
                .take_if(|it| it.poll(cx, &mut self.respond, turn.shared, turn.expired).is_ready());
            if matches!(self.stage, Stage::Done) {
                return if self.intake.is_some() { Poll::Pending } else { Poll::Ready(()) };
            }
            let mut next = Poll::Pending;
            if panic::catch(|| in_place(&mut || next = self.step(cx, turn))).is_err() {
                let error = turn.shared.panicked();
                next = Poll::Ready(match &mut self.stage {
                    Stage::Sending(outlet) => {
                        outlet.reset(Reason::INTERNAL_ERROR);
                        Stage::Done
                    }
                    _ => Stage::Failed(error),
                });
            }
            let next = ready!(next);
            if matches!(next, Stage::Done) {
                self.observe();
            }
            self.set_stage(next);
        }
    }

    /// Returns the next stage.
    fn step(&mut self, cx: &mut Context<'_>, turn: &mut Turn<'_, '_, '_>) -> Poll<Stage> {
        let shared = &*turn.shared;
        if matches!(self.stage, Stage::Collecting(_) | Stage::Waiting(_))
            && self.respond.poll_reset(cx).is_ready()
        {
            (self.intake, self.handler_deadline) = (None, Time::NEVER);
            return Poll::Ready(Stage::Done);
        }
        let result = match &mut self.stage {
            Stage::Collecting(body) => match ready!(body.as_mut().poll(cx)) {
                Ok(body) => return Poll::Ready(Stage::Calling(body, None)),
                Err(error) => Err(error.into()),
            },
            Stage::Waiting(_) if self.handler_deadline <= shared.now => {
                Err(handler_timeout(shared))
            }
            Stage::Waiting(answer) => ready!(answer.as_mut().poll(cx)),
            Stage::Sending(outlet) => {
                match outlet.poll(cx, shared.now) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(cause)) => {
                        report_broken_body(cause);
                        outlet.reset(Reason::INTERNAL_ERROR);
                    }
                    Poll::Pending => {
                        let stalled = outlet.stalled_since.unwrap_or(Time::NEVER);
                        if stalled + shared.limits.write_timeout > turn.expired {
                            return Poll::Pending;
                        }
                        shared.counters.timed_out(TimedOut::Write);
                        outlet.reset(Reason::CANCEL);
                    }
                }
                return Poll::Ready(Stage::Done);
            }
            _ => match std::mem::replace(&mut self.stage, Stage::Done) {
                Stage::Calling(whole, streaming) => {
                    return Poll::Ready(self.call(whole, streaming, turn));
                }
                Stage::Fresh(mut answer) => match answer.as_mut().poll(cx) {
                    Poll::Ready(result) => result,
                    Poll::Pending => {
                        return Poll::Ready(Stage::Waiting((shared.executor.detach)(answer)));
                    }
                },
                Stage::Failed(error) => Err(error),
                done => return Poll::Ready(done),
            },
        };
        let is_final = |response: &Response<Body>| !response.status().is_informational();
        let too_early = || Error::internal("a 1xx status cannot be the answer to a request");
        let result = result.and_then(|it| if is_final(&it) { Ok(it) } else { Err(too_early()) });
        let mut response = result.unwrap_or_else(|error| {
            let (status, text) = error.reply();
            let mut response = response::text(text);
            *response.status_mut() = status;
            response
        });
        convert::add_fields(response.headers_mut(), &self.fields);
        shared.counters.replied(response.status());
        (self.status, self.handler_deadline) = (response.status(), Time::NEVER);
        Poll::Ready(self.send(response, turn))
    }

    /// Calls the route, which answers inline or passes the request on.
    fn call(
        &mut self,
        whole: Bytes,
        streaming: Option<RequestBody>,
        turn: &mut Turn<'_, '_, '_>,
    ) -> Stage {
        let (head, raw, mut params) = (&self.head, &self.raw[..], None);
        let route = turn.routes.find(&head.method, head.path(raw), &mut params);
        let request = Request::new(raw, head, &whole, params.as_ref(), turn.link.peer);
        let (shared, mut written) = (&mut *turn.shared, Output::default());
        written.buffer.reserve(256);
        let Some(handler) = shared.call(route, &request, Framing::of(head), &mut written) else {
            let response = convert::response(shared.draft.status, written);
            drop(params);
            // The call has told it.
            self.observer = None;
            return self.send(response, turn);
        };
        self.fields = Bytes::copy_from_slice(&shared.draft.fields);
        self.handler_deadline = shared.now + route.timeout.unwrap_or(shared.limits.handler_timeout);
        let mut passed = AsyncRequest::new(
            streaming.unwrap_or_else(|| RequestBody::whole(whole.clone(), &shared.budget)),
        );
        let copied = copy_head(&request, &mut passed, &mut shared.spares, route.decodes);
        copied.map_or_else(Stage::Failed, |()| Stage::Fresh((handler.0)(passed)))
    }

    fn send(&mut self, response: Response<Body>, turn: &Turn<'_, '_, '_>) -> Stage {
        let head_only = self.head.method == Method::HEAD;
        Outlet::start(response, head_only, &mut self.respond, turn.shared)
            .map_or(Stage::Done, Stage::Sending)
    }

    fn observe(&mut self) {
        if let Some((observer, peer)) = self.observer.take() {
            observer(&Record {
                method: &self.head.method,
                target: &self.raw[self.head.target()],
                version: Version::HTTP_2,
                peer,
                status: self.status,
                body_bytes: if let Stage::Sending(outlet) = &self.stage { outlet.sent } else { 0 },
                started: self.started,
            });
        }
    }

    /// A future or a body runs its user's code when it is dropped, too.
    fn set_stage(&mut self, stage: Stage) {
        let _ = panic::contain(|| self.stage = stage);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.observe();
        self.set_stage(Stage::Done);
    }
}
