//! Handing a finished response to the protocol, with as much of its body as goes at once. The
//! headers that the server adds itself are in `message/response_head.rs`.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Method, Response};
use http_body::Body as _;

use super::call::Terms;
use super::compress;
use super::context::ConnContext;
use super::request_log::Summary;
use super::responder::Responder;
use super::send_body::SendBody;
use super::stage::Stage;
use crate::buffer::{BodyChunk, SMALLEST_SPLICE};
use crate::handler::{
    Body, Error, ErrorHandler, LARGEST_KEPT_BODY, Label, OpenTunnel, Reply, keep_typed_map,
    take_tunnel,
};
use crate::message::{ContentType, Framing, ResponseHead, decimal};

/// Sends the reply that is in the worker's draft.
#[inline(always)]
pub(super) fn send_draft(
    head_only: bool,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    if context.service.draft.negotiation.is_some()
        && let Some((mut body, length)) = compress::draft(head_only, context)
    {
        return send_with_body(&mut body, length, None, head_only, responder, context);
    }
    context.service.draft.add_request_id();
    let draft = &context.service.draft;
    let (status, len) = (draft.head.status, draft.body_len());
    let framing = Framing::new(status, head_only, Some(len as u64));
    context.worker.counters.replied(status);
    responder.send_head(&draft.head, framing, context.out);

    let is_small = draft.chunk.is_none() && len < LARGEST_KEPT_BODY;
    if is_small && !framing.has_body {
        Stage::Sent(Summary { status, body_bytes: 0 })
    } else if is_small && responder.window(len, context) == len {
        responder.send_data(&draft.body, true, context.out);
        Stage::Sent(Summary { status, body_bytes: len as u64 })
    } else {
        hand_over_body(framing, responder, context)
    }
}

#[inline(never)]
fn hand_over_body(
    framing: Framing,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    let chunk = context.service.draft.take_body();
    if !framing.has_body {
        return Stage::Sent(Summary { status: context.service.draft.head.status, body_bytes: 0 });
    }
    send_whole(chunk, responder, context)
}

/// Sends the reply for an error, with the headers that middleware has put into the worker's draft.
#[cold]
pub(super) fn send_error(
    error: Error,
    on_error: Option<&ErrorHandler>,
    request: &Label<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    Reply::stage_error(&mut context.service.draft, error, on_error, request);
    send_draft(request.method == Method::HEAD, responder, context)
}

/// Sends the head in the worker's draft, which opens a tunnel.
#[cold]
pub(super) fn send_upgrade(
    open: OpenTunnel,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    context.service.draft.add_request_id();
    let head = &context.service.draft.head;
    context.worker.counters.replied(head.status);
    responder.send_upgrade(head, context.out);
    Stage::Upgrading(head.status, open)
}

/// Sends an async handler's response. What is not needed of it is left for the caller to drop.
#[inline(always)]
pub(super) fn send_response(
    response: &mut Response<Body>,
    terms: &Terms,
    request: &Label<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    let Terms { route, preset, negotiation, head_only } = terms;
    let draft = &mut context.service.draft;
    draft.resume(preset.as_deref());
    draft.head.status = response.status();
    let headers = response.headers_mut();
    let mut declared = None;
    // Most responses have one header, which names a type that a protocol has encoded already.
    if let Some(content_type) = only_type(headers).filter(|_| !draft.head.has_content_type) {
        draft.head.default_type = Some(content_type);
        keep_typed_map(headers);
    } else {
        declared = add_headers(&mut draft.head, headers);
    }
    draft.apply_defaults();
    context.service.requests.recycle(headers);

    if let Some(open) = take_tunnel(response) {
        return send_upgrade(open, responder, context);
    }
    if let Err(error) = context.service.draft.check() {
        return send_error(error, route.on_error.as_ref(), request, responder, context);
    }
    let body = response.body_mut();
    let mut length = body.length(*head_only, declared);
    if let Some(negotiation) = *negotiation {
        length = compress::response(negotiation, body, length, *head_only, context);
    }
    send_with_body(body, length, declared, *head_only, responder, context)
}

/// Sends the reply for an async handler's error.
#[cold]
pub(super) fn send_failure(
    error: Error,
    terms: &Terms,
    request: &Label<'_>,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    context.service.draft.resume(terms.preset.as_deref());
    send_error(error, terms.route.on_error.as_ref(), request, responder, context)
}

/// Sends the head in the worker's draft, and begins `body`. `length` is the body's, if it is known,
/// and `declared` is the handler's own `Content-Length`.
#[inline(always)]
fn send_with_body<R: Responder>(
    body: &mut Body,
    length: Option<u64>,
    declared: Option<u64>,
    head_only: bool,
    responder: &mut R,
    context: &mut ConnContext<'_>,
) -> Stage {
    context.service.draft.add_request_id();
    let head = &context.service.draft.head;
    let status = head.status;
    let mut framing = Framing::new(status, head_only, length);
    let is_stream = body.whole().is_none() && !body.is_end_stream();
    if is_stream && !head_only && !head.forbids_body() {
        // Only a body that is polled can show its trailers, even an empty one.
        framing.has_body |= R::HAS_TRAILERS_AFTER_LENGTH;
        // RFC 9110, 6.6.2: `Trailer` announces trailers.
        let is_empty = length == Some(0) && declared.is_none();
        let is_expected = || responder.is_asked_for_trailers() || head.headers.has(b"trailer");
        if !R::HAS_TRAILERS_AFTER_LENGTH && (is_empty || is_expected()) {
            framing = Framing { length: None, has_body: true };
        }
    }
    context.worker.counters.replied(status);
    responder.send_head(head, framing, context.out);

    if !framing.has_body {
        return Stage::Sent(Summary { status, body_bytes: 0 });
    }
    if let Some(bytes) = body.whole().filter(|bytes| bytes.len() < SMALLEST_SPLICE)
        && responder.window(bytes.len(), context) == bytes.len()
    {
        responder.send_data(bytes, true, context.out);
        return Stage::Sent(Summary { status, body_bytes: bytes.len() as u64 });
    }
    if let Some(bytes) = body.take_whole() {
        return send_whole(BodyChunk::Memory(bytes), responder, context);
    }
    body.count_against(&context.worker.memory);
    let takes_trailers = R::HAS_TRAILERS_AFTER_LENGTH || framing.length.is_none();
    Stage::Sending(SendBody::streaming(head, std::mem::take(body), length, takes_trailers))
}

/// Sends a body that is all at hand, and is not empty, behind the head in the worker's draft.
#[inline]
fn send_whole(
    chunk: BodyChunk,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Stage {
    let (head, len) = (&context.service.draft.head, chunk.len());
    if responder.window(len, context) < len {
        return Stage::Sending(SendBody::whole(head, chunk, &context.worker.memory));
    }
    let summary = Summary { status: head.status, body_bytes: len as u64 };
    responder.send_chunk(chunk, true, context);
    Stage::Sent(summary)
}

/// The type that `headers` name, if they hold nothing else.
#[inline(always)]
fn only_type(headers: &HeaderMap) -> Option<ContentType> {
    let (name, value) = headers.iter().next().filter(|_| headers.len() == 1)?;
    if name == CONTENT_TYPE { ContentType::of_value(value.as_bytes()) } else { None }
}

/// Adds an async handler's headers to `head`, and returns the handler's own `Content-Length`.
#[inline(always)]
fn add_headers(head: &mut ResponseHead, headers: &HeaderMap) -> Option<u64> {
    let mut declared = None;
    for (name, value) in headers {
        if name == CONTENT_TYPE {
            // Nearly every response has this header, and its name needs no check.
            head.has_content_type = true;
            head.headers.push(b"content-type", value.as_bytes());
        } else if name == CONTENT_LENGTH {
            declared = decimal(value.as_bytes());
        } else {
            head.add_header(name.as_str().as_bytes(), value.as_bytes());
        }
    }
    declared
}
