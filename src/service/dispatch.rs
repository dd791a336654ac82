//! Calling a request's route, and acting on the outcome. Every routed request comes here once.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};

use super::call::Call;
use super::context::ConnContext;
use super::request_log::Summary;
use super::respond;
use super::responder::Responder;
use super::stage::Stage;
use super::state::Service;
use super::timing;
use crate::compression::{self, OriginalTags};
use crate::handler::{
    AsyncHandler, Error, ErrorHandler, Outcome, ParsedRequest, PlainOutput, Request, RequestBody,
};
use crate::message::{Negotiation, Refusal, RequestHead};
use crate::metrics::Refused;
use crate::router::{Route, file_form, has_one_form};
use crate::state::WorkerState;

/// About what a pending request holds besides its head and its bodies.
pub(super) const PENDING_SIZE: usize = 1024;

/// What the route gets of the request's body.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    /// All of it, with its trailers.
    Whole(&'a [u8], Option<&'a HeaderMap>),
    /// The end from which an async handler reads it.
    Streaming(&'a Cell<RequestBody>),
    /// None: the refusal takes the handler's place, and only middleware runs.
    Refused(&'a Refusal),
}

/// Calls the route, unless the request has waited too long, and sends as much of its answer as there is.
#[inline(never)]
pub(super) fn dispatch(
    route: &Rc<Route>,
    request: &ParsedRequest<'_>,
    payload: Payload<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    let (mut negotiation, mut rewritten) = (None, None);
    if route.compresses {
        let coding = compression::negotiate(request.headers());
        let tags = OriginalTags::of(request.head, request.raw, coding);
        let revalidates = tags.as_ref().is_some_and(|tags| tags.revalidates);
        negotiation = Some(Negotiation { coding, revalidates });
        rewritten = tags.map(|tags| tags.apply_to_head(request.head, request.raw));
    }
    if route.serves_files {
        let (head, raw) =
            rewritten.as_ref().map_or((request.head, request.raw), |(head, raw)| (head, raw));
        rewritten = with_file_form(head, raw).or(rewritten);
    }
    let request = match &rewritten {
        Some((head, raw)) => ParsedRequest { head, raw, ..*request },
        None => *request,
    };
    let needs_draft = negotiation.is_some() || request.head.has_id;

    let WorkerState { budget, arrival, limits, .. } = context.worker;
    let (began, limit) = (budget.now(), route.max_queue_delay.unwrap_or(limits.max_queue_delay));
    if limit != Duration::MAX {
        arrival.set_needed();
    }
    if limit != Duration::MAX || route.compresses || route.serves_files {
        // A route's first calls are timed, and only timed calls are sure to come here.
        route.cost.time_all();
    }
    if arrival.is_overdue(began, limit) && !matches!(payload, Payload::Refused(_)) {
        return shed(route, &request, payload, responder, context);
    }
    let stage = call(route, &request, payload, negotiation, needs_draft, responder, context);
    timing::end_call(route, began, budget);
    stage
}

/// Answers a request that has waited too long. Only inline middleware runs.
#[cold]
fn shed(
    route: &Route,
    request: &ParsedRequest<'_>,
    payload: Payload<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    context.worker.counters.refused(Refused::Overload);
    if !matches!(payload, Payload::Whole(..)) {
        responder.abandon_request_body();
    }
    let (view, draft) = (Request::of_parsed(request, &[]), &mut context.service.draft);
    draft.begin();
    let outcome = route.handler.call(&view, draft, None, Some(&Refusal::OVERLOADED));
    let error = outcome.err().unwrap_or_else(|| Error::refused(&Refusal::OVERLOADED));
    if !view.is_grpc() {
        return fail(error, route, request, responder, context);
    }
    // A gRPC client reports a 503 as UNAVAILABLE, unless it takes the text for a broken message.
    let without_text: ErrorHandler = Rc::new(|_, reply| reply.empty());
    respond::send_error(error, Some(&without_text), &request.label(), responder, context)
}

/// [`dispatch`] for a request without an id whose body is whole. Nearly every request comes here, so
/// it is inlined.
#[inline(always)]
pub(super) fn dispatch_whole(
    route: &Rc<Route>,
    request: &ParsedRequest<'_>,
    body: &[u8],
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    if timing::is_timed(route, &context.worker.budget) {
        return dispatch(route, request, Payload::Whole(body, None), responder, context);
    }
    call(route, request, Payload::Whole(body, None), None, false, responder, context)
}

/// With `needs_draft`, the server has to add to the reply's head.
#[inline(always)]
fn call(
    route: &Rc<Route>,
    request: &ParsedRequest<'_>,
    payload: Payload<'_>,
    negotiation: Option<Negotiation>,
    needs_draft: bool,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    let head_only = matches!(request.head.method, Method::HEAD);
    let (body, refusal) = match payload {
        // What middleware sees of a streaming body must not depend on how the bytes were split.
        Payload::Whole(body, _) if body.is_empty() || !route.kind.streams() => (body, None),
        Payload::Whole(..) | Payload::Streaming(_) => (&[][..], None),
        Payload::Refused(refusal) => {
            context.worker.counters.count_refusal(refusal);
            responder.abandon_request_body();
            (&[][..], Some(refusal))
        }
    };
    let is_whole = matches!(payload, Payload::Whole(..));
    let may_be_plain = is_whole && !head_only && !needs_draft && responder.takes_plain();
    let takes_file = responder.takes_file(context);

    let Service { draft, plain_heads, .. } = &mut *context.service;
    draft.begin();
    draft.negotiation = negotiation;
    draft.takes_file = takes_file;
    let plain = PlainOutput { heads: plain_heads, buffer: &mut context.out.buffer };
    let plain = may_be_plain.then_some(plain);
    let outcome = route.handler.call(&Request::of_parsed(request, body), draft, plain, refusal);

    if !is_whole && !matches!(outcome, Ok(Outcome::Passed(_))) {
        // Middleware has answered, so nobody reads the body.
        responder.abandon_request_body();
    }
    match outcome {
        Ok(Outcome::Written(len)) => {
            context.worker.counters.replied(StatusCode::OK);
            Stage::Sent(Summary { status: StatusCode::OK, body_bytes: len as u64 })
        }
        Ok(Outcome::Staged(_)) => respond::send_draft(head_only, responder, context),
        Ok(Outcome::Passed(handler)) => match admit(payload, request, responder, context.worker) {
            Some(body) => pass(&handler, route, request, body, refusal, context),
            None => fail(Error::refused(&Refusal::NO_MEMORY), route, request, responder, context),
        },
        Ok(Outcome::Tunnel(open)) => respond::send_upgrade(*open, responder, context),
        Err(error) => fail(error, route, request, responder, context),
    }
}

#[cold]
fn fail(
    error: Error,
    route: &Route,
    request: &ParsedRequest<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    respond::send_error(error, route.on_error.as_ref(), &request.label(), responder, context)
}

/// The request with its path in the one spelling that middleware has to test, unless it has that.
fn with_file_form(head: &RequestHead, raw: &[u8]) -> Option<(RequestHead, Vec<u8>)> {
    let path = Some(head.path(raw)).filter(|path| !has_one_form(path))?;
    let respelled = file_form(str::from_utf8(path).ok()?);
    (respelled.as_bytes() != path).then(|| head.with_path(raw, respelled.as_bytes()))
}

/// The body for an async handler, if there is memory for its call.
#[inline(always)]
fn admit(
    payload: Payload<'_>,
    request: &ParsedRequest<'_>,
    responder: &mut impl Responder,
    worker: &WorkerState,
) -> Option<RequestBody> {
    let (memory, mut body) = (&worker.memory, RequestBody::default());
    match payload {
        Payload::Whole(..) if !has_memory_for(request, responder, worker) => {
            worker.counters.count_refusal(&Refusal::NO_MEMORY);
            responder.abandon_request_body();
            return None;
        }
        Payload::Whole([], None) => {}
        Payload::Whole(bytes, trailers) => {
            body = RequestBody::whole(Bytes::copy_from_slice(bytes), memory);
            if let Some(trailers) = trailers {
                body.end_with(Ok(trailers.clone()), memory);
            }
        }
        Payload::Streaming(reader) => body = reader.take(),
        Payload::Refused(why) if why.status() == Refusal::NO_MEMORY.status() => return None,
        Payload::Refused(why) => body.end_with(Err(why.clone()), memory),
    }
    Some(body)
}

/// Calls the async handler that is to answer.
#[inline(never)]
fn pass(
    handler: &AsyncHandler,
    route: &Rc<Route>,
    request: &ParsedRequest<'_>,
    body: RequestBody,
    refusal: Option<&Refusal>,
    context: &mut ConnContext<'_>,
) -> Stage {
    Stage::Calling(Call::start(handler, route, request, body, refusal.cloned(), context))
}

/// Whether the worker has room for one more request that waits on this connection.
#[inline]
pub(super) fn has_memory_for(
    request: &ParsedRequest<'_>,
    responder: &impl Responder,
    worker: &WorkerState,
) -> bool {
    worker.memory.admits(responder.other_requests() * PENDING_SIZE, request.head.len())
}
