//! How an exchange polls its handler and sends the response.

use std::task::{Context, Poll, Waker};

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, StatusCode};

use super::{Exchange, Inbound, Progress, Stage};
use crate::buffer::{BodyChunk, Reservation};
use crate::handler::{Body, Error, Outcome, Request, Shortcuts, panic, report_broken_body};
use crate::message::{Framing, Refusal, decimal};
use crate::service::collector::Collector;
use crate::service::compress;
use crate::service::context::ConnContext;
use crate::service::inline;
use crate::service::responder::Responder;
use crate::service::send_body::{BodyProgress, SendBody};
use crate::service::state::Service;
use crate::sys::Time;

impl Exchange {
    /// Does all that can be done now.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> Progress {
        self.respond_safely(waker, responder, context);
        if self.is_event_stream && matches!(self.stage, Stage::Sending(_)) {
            self.handler_deadline = context.service.endless_deadline;
            if self.handler_deadline <= context.service.now {
                context.service.counters.timed_out(crate::metrics::TimedOut::Shutdown);
                self.abort(responder, context);
            }
        }
        match (&self.stage, &mut self.inbound) {
            (Stage::Aborted, _)
            | (Stage::Sent, Inbound::Complete | Inbound::Abandoned)
            | (Stage::Upgrading(_), Inbound::Abandoned) => Progress::Done,
            // The tunnel's input begins behind the request's body.
            (Stage::Upgrading(_), Inbound::Complete) => {
                match std::mem::replace(&mut self.stage, Stage::Sent) {
                    Stage::Upgrading(open) => Progress::Upgrade(open),
                    _ => unreachable!("the stage has just been matched"),
                }
            }
            (_, Inbound::Receiving(body)) => {
                body.follow_reader(waker, context.service.now, responder, context.out);
                Progress::Pending
            }
            _ => Progress::Pending,
        }
    }

    /// Tries to finish a request that is whole, which most do without ever needing a waker.
    /// Returns whether that has worked.
    #[inline]
    pub(in crate::service) fn try_finish(
        &mut self,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> bool {
        debug_assert!(!self.is_receiving());
        self.respond_safely(Waker::noop(), responder, context);
        matches!(self.stage, Stage::Sent | Stage::Aborted)
    }

    /// [`respond`](Self::respond), safe from panics in the handler and in its body.
    fn respond_safely(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let in_place = context.service.executor.in_place;
        if panic::catch(|| in_place(&mut || self.respond(waker, responder, context))).is_ok() {
            return;
        }
        let error = context.service.panicked();
        match self.stage {
            Stage::Sending(_) => self.abort(responder, context),
            Stage::Upgrading(_) | Stage::Sent | Stage::Aborted => {}
            _ => {
                self.set_stage(Stage::Failed(error));
                self.respond(waker, responder, context);
            }
        }
    }

    fn respond(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let cx = &mut Context::from_waker(waker);
        loop {
            match &mut self.stage {
                Stage::Called { future, .. } | Stage::Waiting { future, .. } => {
                    if let Poll::Ready(result) = future.as_mut().poll(cx) {
                        self.stage = Stage::Answering;
                        self.send_head(result, waker, responder, context);
                        continue;
                    } else if matches!(self.stage, Stage::Waiting { .. }) {
                        return;
                    }
                }
                Stage::Sending(body) => {
                    return match body.poll(cx, responder, context) {
                        Poll::Pending => {}
                        Poll::Ready(Ok(())) => self.finish(Stage::Sent),
                        Poll::Ready(Err(cause)) => {
                            self.abort(responder, context);
                            report_broken_body(cause);
                        }
                    };
                }
                Stage::Collecting | Stage::Upgrading(_) | Stage::Sent | Stage::Aborted => return,
                Stage::Collected(_) | Stage::Refused(..) | Stage::Failed(_) | Stage::Answering => {}
            }
            self.leave_stage(waker, responder, context);
        }
    }

    /// Moves on from a stage that waits for nothing.
    #[inline(never)]
    fn leave_stage(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        match std::mem::replace(&mut self.stage, Stage::Answering) {
            // Only a future that has to wait is worth a task.
            Stage::Called { future, size } => {
                let future = (context.service.executor.detach)(future);
                let reservation = Reservation::for_input(size, &context.service.memory);
                self.stage = Stage::Waiting { future, reservation };
            }
            Stage::Collected(collector) => self.call_inline(&collector, None, responder, context),
            Stage::Failed(error) => self.send_head(Err(error), waker, responder, context),
            Stage::Refused(refusal, Some(collector)) => {
                responder.abandon_request_body();
                self.call_inline(&collector, Some(refusal), responder, context);
            }
            Stage::Refused(refusal, None) => {
                responder.abandon_request_body();
                inline::stage_refusal(&refusal, self.on_error.as_ref(), context.service);
                self.send_staged(responder, context);
            }
            _ => unreachable!("every other stage waits for something"),
        }
    }

    fn call_inline(
        &mut self,
        collector: &Collector,
        refusal: Option<Refusal>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let head = &collector.head;
        let (raw, body) = collector.bytes.split_at(head.len());
        let mut params = None;
        let route = context.routes.find(&head.method, head.path(raw), &mut params);
        let mut request =
            Request::new(raw, head, &[], params.as_ref(), &route.pattern, context.info);
        if let Some(refusal) = refusal {
            return match inline::call_refused(&refusal, route, &request, context.service) {
                Outcome::Passed => self.pass_refused(refusal, route, &request, context.service),
                _ => self.send_staged(responder, context),
            };
        }
        request.body = body;
        let mut shortcuts = responder.shortcuts(context);
        shortcuts.plain &= !self.head_only;
        match inline::call(route, &request, shortcuts, context) {
            Outcome::Written(len) => {
                context.service.counters.replied(StatusCode::OK);
                self.follow_head(BodyProgress::Complete(len as u64), context.service);
            }
            Outcome::Passed => self.pass_whole(route, &request, body, responder, context.service),
            Outcome::Staged | Outcome::Unfinished => self.send_staged(responder, context),
        }
    }

    fn send_staged(&mut self, responder: &mut impl Responder, context: &mut ConnContext<'_>) {
        let progress = inline::send_staged(self.head_only, responder, context);
        self.follow_head(progress, context.service);
    }

    /// Starts on what the async handler has returned.
    #[inline(always)]
    fn send_head(
        &mut self,
        mut result: Result<Response<Body>, Error>,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        self.handler_deadline = Time::NEVER;
        if let Inbound::Receiving(body) = &mut self.inbound
            && !body.outlasts_head(waker, responder, context.out)
        {
            self.inbound = Inbound::Abandoned;
        }
        if matches!(self.inbound, Inbound::Abandoned) {
            responder.abandon_request_body();
        }
        let reply = &mut context.service.reply;
        reply.begin(Shortcuts::default());
        reply.head.add_headers(&self.headers);
        if self.defaults.size() > 0 {
            reply.defaults.clone_from(&self.defaults);
        }
        reply.head.asks_to_close = self.asks_to_close;
        reply.keep_headers();
        let error = match result {
            Ok(ref mut response) => match self.send_response(response, responder, context) {
                Ok(()) => return,
                Err(error) => error,
            },
            Err(error) => error,
        };
        context.service.reply.stage_error(error, self.on_error.as_ref());
        self.send_staged(responder, context);
    }

    #[inline(always)]
    fn send_response<R: Responder>(
        &mut self,
        response: &mut Response<Body>,
        responder: &mut R,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Error> {
        let declared = take_head(response, context.service);
        let Service { reply, counters, .. } = &*context.service;
        let (status, body) = (response.status(), response.body_mut());
        // The answer to a CONNECT opens its tunnel with a 2xx.
        if body.is_switching()
            && (status == StatusCode::SWITCHING_PROTOCOLS || status.is_success())
            && let Some(open) = body.take_protocol()
        {
            counters.replied(status);
            responder.send_upgrade(&reply.head, context.out);
            self.status = status;
            self.finish(Stage::Upgrading(open));
            return Ok(());
        }
        reply.check()?;
        let mut length = body.length(self.head_only, declared);
        if let Some(negotiation) = self.negotiation {
            length = compress::response(negotiation, body, length, self.head_only, context.service);
        }
        let Service { reply, counters, .. } = &*context.service;
        let mut framing = Framing::new(status, self.head_only, length);
        let is_stream = body.whole().is_none() && !http_body::Body::is_end_stream(body);
        if is_stream && !self.head_only && !reply.head.forbids_body() {
            let expects_trailers =
                reply.head.headers.has(b"trailer") || length == Some(0) && declared.is_none();
            if R::HAS_TRAILERS_AFTER_LENGTH {
                framing.has_body = true;
            } else if expects_trailers {
                framing = Framing { length: None, has_body: true };
            }
            self.is_event_stream = length.is_none() && reply.head.is_event_stream();
        }
        counters.replied(status);
        responder.send_head(&reply.head, framing, context.out);
        let progress = match body.whole() {
            _ if !framing.has_body => BodyProgress::Complete(0),
            Some(bytes) => {
                inline::send_whole(BodyChunk::Memory(std::mem::take(bytes)), responder, context)
            }
            None => {
                body.count_against(&context.service.memory);
                let takes_trailers = R::HAS_TRAILERS_AFTER_LENGTH || framing.length.is_none();
                BodyProgress::Partial(SendBody::streaming(
                    std::mem::take(body),
                    length,
                    takes_trailers,
                ))
            }
        };
        self.follow_head(progress, context.service);
        Ok(())
    }

    fn abort(&mut self, responder: &mut impl Responder, context: &mut ConnContext<'_>) {
        responder.abort(context.out);
        self.finish(Stage::Aborted);
    }
}

/// Moves the status and the headers to the worker's head, and returns the handler's own
/// `Content-Length`.
#[inline(always)]
fn take_head(response: &mut Response<Body>, service: &mut Service) -> Option<u64> {
    let head = &mut service.reply.head;
    head.status = response.status();
    let mut declared = None;
    for (name, value) in response.headers() {
        if name == CONTENT_TYPE {
            // Nearly every response has it, and its name needs no look.
            head.has_content_type = true;
            head.headers.push(b"content-type", value.as_bytes());
        } else if name == CONTENT_LENGTH {
            declared = decimal(value.as_bytes());
        } else {
            head.add_header(name.as_str().as_bytes(), value.as_bytes());
        }
    }
    service.reply.apply_defaults();
    response.headers_mut().clear();
    std::mem::swap(&mut service.spares.headers, response.headers_mut());
    declared
}
