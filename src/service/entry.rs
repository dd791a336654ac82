//! Where every request enters: it is routed, and answered at once if it can be.

use http::{Method, StatusCode};

use super::context::ConnContext;
use super::exchange::{Exchange, PENDING_SIZE};
use super::inline;
use super::recv_body::RecvBody;
use super::request_log::{Logged, RequestLine};
use super::responder::Responder;
use super::send_body::BodyProgress;
use super::state::Service;
use crate::handler::{AsyncRequest, Outcome, Request, Shortcuts};
use crate::message::{Coding, Refusal, RequestHead, Tunneling};
use crate::router::{Route, RouteKind};

/// Starts on a request. `raw` begins with its head, and `body` is its body if all of that is at hand.
///
/// If the request is not finished, this returns its exchange, which has to be advanced at once.
#[inline(always)]
pub(crate) fn serve(
    head: &RequestHead,
    raw: &[u8],
    body: Option<&[u8]>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let mut params = None;
    let route = context.routes.find(&head.method, head.path(raw), &mut params);
    let mut request = Request::new(raw, head, &[], params.as_ref(), &route.pattern, context.info);
    if (head.lacks_host || head.tunneling != Tunneling::ByUpgrade)
        && let Some(refusal) = refusal_of_head(route, &request)
    {
        return refuse(&refusal, RequestLine::of(head, raw), responder, context);
    }
    let body = match body {
        Some(body) if body.is_empty() => body,
        Some(body) if is_usable_as_sent(body, head, route, context.service) => {
            // What middleware sees of a streaming body must not depend on how the bytes were split.
            if !route.kind.streams() {
                request.body = body;
            }
            body
        }
        _ => return await_body(route, &request, body, responder, context),
    };
    let mut shortcuts = responder.shortcuts(context);
    shortcuts.plain &= !matches!(head.method, Method::HEAD);
    match inline::call(route, &request, shortcuts, context) {
        Outcome::Written(len) => {
            context.service.counters.replied(StatusCode::OK);
            if context.service.observer.is_some() {
                Logged::Head(head, raw).log(StatusCode::OK, len as u64, context);
            }
            None
        }
        Outcome::Passed => pass(route, &request, body, responder, context),
        Outcome::Staged | Outcome::Unfinished => {
            send_staged(Logged::Head(head, raw), responder, context)
        }
    }
}

/// Why the route does not take a request that lacks a host or asks for a tunnel, if it does not.
#[inline(never)]
fn refusal_of_head(route: &Route, request: &Request<'_>) -> Option<Refusal> {
    match request.head.tunneling {
        // A tower service gets what hyper would give it.
        _ if route.kind == RouteKind::Service => None,
        Tunneling::Connect => Some(Refusal::NOT_A_PROXY),
        Tunneling::ExtendedConnect if request.header("upgrade") != Some("websocket") => {
            Some(Refusal::NOT_A_PROXY)
        }
        _ => request.head.lacks_host.then_some(Refusal::NO_HOST),
    }
}

/// Answers a request that has no route. What it returns is as for [`serve`].
#[cold]
pub(crate) fn refuse(
    refusal: &Refusal,
    line: RequestLine<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    responder.abandon_request_body();
    inline::stage_refusal(refusal, context.routes.on_error.as_ref(), context.service);
    send_staged(Logged::Line(line), responder, context)
}

/// Like [`refuse`], for a request whose body is at fault. Its route's middleware still runs.
#[cold]
fn refuse_body(
    refusal: Refusal,
    route: &Route,
    request: &Request<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let line = Logged::Head(request.head, request.raw);
    responder.abandon_request_body();
    if inline::call_refused(&refusal, route, request, context.service) != Outcome::Passed {
        return send_staged(line, responder, context);
    }
    let mut exchange = Exchange::new(line, context);
    exchange.pass_refused(refusal, route, request, context.service);
    Some(exchange.into_pending(request.head.len(), context.service))
}

#[inline]
fn is_usable_as_sent(body: &[u8], head: &RequestHead, route: &Route, service: &Service) -> bool {
    let needs_decoding = head.coding != Coding::Identity && route.kind.decodes();
    !needs_decoding && body.len() as u64 <= service.body_limit(route)
}

#[inline(never)]
fn send_staged(
    line: Logged<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    match inline::send_staged(matches!(*line.line().method, Method::HEAD), responder, context) {
        BodyProgress::Complete(len) => {
            if context.service.observer.is_some() {
                line.log(context.service.reply.head.status, len, context);
            }
            None
        }
        partial => {
            let mut exchange = Exchange::new(line, context);
            exchange.follow_head(partial, context.service);
            Some(exchange.into_pending(0, context.service))
        }
    }
}

/// Lets an async handler answer a request that is whole.
#[inline(never)]
fn pass(
    route: &Route,
    request: &Request<'_>,
    body: &[u8],
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let mut exchange = Exchange::new(Logged::Head(request.head, request.raw), context);
    exchange.pass_whole(route, request, body, responder, context.service);
    if exchange.try_finish(responder, context) {
        return None;
    }
    Some(exchange.into_pending(request.head.len(), context.service))
}

/// Starts on a request whose body is still to come, or cannot be lent as it is.
#[inline(never)]
fn await_body(
    route: &Route,
    request: &Request<'_>,
    whole: Option<&[u8]>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let Request { head, raw, .. } = *request;
    let line = Logged::Head(head, raw);
    if route.kind == RouteKind::Builtin && request.is_grpc() {
        // Its body may not end before it has an answer, as when a tool asks for reflection.
        responder.abandon_request_body();
        return match inline::call(route, request, Shortcuts::default(), context) {
            Outcome::Passed => pass(route, request, &[], responder, context),
            _ => send_staged(line, responder, context),
        };
    }
    if !context.service.memory.admits(responder.other_requests() * PENDING_SIZE, head.len()) {
        return refuse_body(Refusal::NO_MEMORY, route, request, responder, context);
    }
    let (body, reader) = match RecvBody::new(head, raw, route, context.service) {
        Ok(ends) => ends,
        Err(refusal) => return refuse_body(refusal, route, request, responder, context),
    };
    if reader.is_some()
        && inline::call(route, request, Shortcuts::default(), context) != Outcome::Passed
    {
        // Middleware has answered, so nobody reads the body.
        responder.abandon_request_body();
        return send_staged(line, responder, context);
    }
    let mut exchange = Exchange::new(line, context);
    match reader {
        Some(reader) => {
            exchange.receive(body);
            exchange.pass(route, request, AsyncRequest::new(reader), None, context.service);
        }
        None => exchange.collect(body),
    }
    if let Some(whole) = whole {
        exchange.recv_data(whole, 0, context.service);
        exchange.recv_end(None);
    }
    Some(exchange.into_pending(head.len(), context.service))
}
