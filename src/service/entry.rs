//! Where every request enters: it is routed, and answered at once if it can be.

use std::cell::Cell;
use std::rc::Rc;

use super::context::ConnContext;
use super::dispatch::{Payload, dispatch, dispatch_whole, has_memory_for};
use super::exchange::{Exchange, Inbound};
use super::recv_body::RecvBody;
use super::request_log::{Logged, RequestLine, Unrouted};
use super::respond;
use super::responder::Responder;
use super::stage::Stage;
use crate::handler::{Error, Params, ParsedRequest, Request};
use crate::message::{Coding, Refusal, RequestHead, Tunneling};
use crate::router::{Route, RouteKind};
use crate::state::WorkerState;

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
    let needs_rewriting = head.has_split_cookies | context.worker.request_ids.is_some();
    if needs_rewriting | head.lacks_host | (head.tunneling != Tunneling::ByUpgrade) {
        return serve_unusual(head, raw, body, responder, context);
    }
    route_and_start::<true>(head, raw, body, responder, context)
}

/// [`serve`] for a request whose head may have to be rewritten, or refused.
#[inline(never)]
fn serve_unusual(
    head: &RequestHead,
    raw: &[u8],
    body: Option<&[u8]>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let made;
    let mut id = None;
    if let Some(ids) = &context.worker.request_ids {
        made = ids.make();
        id = ids.reported(head.headers(raw), context.info).or(Some(&made));
    }
    context.service.draft.set_request_id(id);

    let mut copy = std::mem::take(&mut context.service.normalized_head);
    let normalized =
        (id.is_some() || head.has_split_cookies).then(|| head.normalized(raw, id, &mut copy));
    let (head, raw) = normalized.as_ref().map_or((head, raw), |head| (head, &copy));
    let exchange = route_and_start::<false>(head, raw, body, responder, context);
    context.service.normalized_head = copy;
    exchange
}

/// A request that `IS_USUAL` has no id, and a head that no route refuses.
#[inline(always)]
fn route_and_start<const IS_USUAL: bool>(
    head: &RequestHead,
    raw: &[u8],
    body: Option<&[u8]>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let mut matched = None;
    let route = context.routes.find(head, raw, context.info, &mut matched);
    let params = matched.as_ref().map_or(Params::None, Params::Matched);
    let (info, received_at) = (context.info, context.worker.arrival.at());
    let request = ParsedRequest { head, raw, info, pattern: &route.pattern, params, received_at };
    if !IS_USUAL && let Some(refusal) = refusal_of_head(route, &request) {
        return send_refusal(&refusal, Logged::Head(&request), responder, context);
    }
    match body {
        Some(body) if body.is_empty() || is_usable_as_sent(body, head, route, context.worker) => {
            let stage = if IS_USUAL {
                dispatch_whole(route, &request, body, responder, context)
            } else {
                dispatch(route, &request, Payload::Whole(body, None), responder, context)
            };
            conclude(stage, Inbound::Complete, Logged::Head(&request), responder, context)
        }
        _ => await_body(route, &request, body, responder, context),
    }
}

/// Answers a request that no route is to see. What it returns is as for [`serve`].
#[cold]
pub(crate) fn refuse(
    refusal: &Refusal,
    line: RequestLine<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let made = context.worker.request_ids.as_ref().map(|ids| ids.make());
    let id = made.as_ref().map(<[u8; _]>::as_slice);
    context.service.draft.set_request_id(id);
    send_refusal(refusal, Logged::Line(&Unrouted { line, id }), responder, context)
}

#[cold]
fn send_refusal(
    refusal: &Refusal,
    request: Logged<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    responder.abandon_request_body();
    context.worker.counters.count_refusal(refusal);
    context.service.draft.begin();
    let (error, on_error) = (Error::refused(refusal), context.routes.on_error(context.info));
    let stage = respond::send_error(error, on_error, &request.label(), responder, context);
    conclude(stage, Inbound::Abandoned, request, responder, context)
}

/// Why the route does not take a request that lacks a host or asks for a tunnel, if it does not.
fn refusal_of_head(route: &Route, request: &ParsedRequest<'_>) -> Option<Refusal> {
    match request.head.tunneling {
        _ if route.kind.is_tower() => None,
        Tunneling::Connect => Some(Refusal::NOT_A_PROXY),
        Tunneling::ExtendedConnect if request.header(b"upgrade") != Some(b"websocket") => {
            Some(Refusal::NOT_A_PROXY)
        }
        _ => request.head.lacks_host.then_some(Refusal::NO_HOST),
    }
}

#[inline]
fn is_usable_as_sent(body: &[u8], head: &RequestHead, route: &Route, worker: &WorkerState) -> bool {
    let needs_decoding = head.coding != Coding::Identity && route.kind.decodes();
    !needs_decoding && body.len() as u64 <= route.max_body(&worker.limits)
}

/// Starts on a request whose body is still to come, or is `whole` and cannot be lent as it is.
#[inline(never)]
fn await_body(
    route: &Rc<Route>,
    request: &ParsedRequest<'_>,
    whole: Option<&[u8]>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let receiver = if has_memory_for(request, responder, context.worker) {
        RecvBody::new(route, request, context.worker)
    } else {
        Err(Refusal::NO_MEMORY)
    };
    let (stage, mut inbound) = match receiver {
        // The body may not end before it has an answer, as when a tool asks for reflection.
        _ if route.kind == RouteKind::Builtin && Request::of_parsed(request, &[]).is_grpc() => {
            responder.abandon_request_body();
            (
                dispatch(route, request, Payload::Whole(&[], None), responder, context),
                Inbound::Abandoned,
            )
        }
        Ok((body, None)) => (Stage::Collecting, Inbound::Receiving(body)),
        Ok((body, Some(reader))) => (
            dispatch(route, request, Payload::Streaming(&Cell::new(reader)), responder, context),
            Inbound::Receiving(body),
        ),
        Err(refusal) => (
            dispatch(route, request, Payload::Refused(&refusal), responder, context),
            Inbound::Abandoned,
        ),
    };
    if !matches!(stage, Stage::Collecting | Stage::Calling(_)) {
        inbound = Inbound::Abandoned;
    }
    let logged = Logged::Head(request);
    let mut exchange = conclude(stage, inbound, logged, responder, context)?;
    if let Some(whole) = whole {
        exchange.recv_data(whole, 0, context.worker);
        exchange.recv_end(None);
    }
    Some(exchange)
}

/// Logs a request that is over, or else makes its exchange.
#[inline(always)]
fn conclude(
    stage: Stage,
    inbound: Inbound,
    request: Logged<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let Stage::Sent(summary) = stage else {
        return keep(stage, inbound, request, responder, context);
    };
    // This stage owns nothing, but its drop would be a call for every request.
    std::mem::forget(stage);
    if context.worker.observer.is_some() {
        request.log(summary, context);
    }
    None
}

#[inline(never)]
fn keep(
    stage: Stage,
    inbound: Inbound,
    request: Logged<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<Box<Exchange>> {
    let head_len = match (&stage, request) {
        (Stage::Collecting | Stage::Calling(_), Logged::Head(request)) => request.head.len(),
        _ => 0,
    };
    let mut exchange = Exchange::new(stage, inbound, request, context);
    let label = request.label();
    if exchange.try_finish(&label, responder, context) {
        return None;
    }
    Some(exchange.into_pending(head_len, &label, context.worker))
}
