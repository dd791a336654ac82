//! Compressing the response of a route that asks, just before its head is sent.

use bytes::Bytes;

use super::context::ConnContext;
use super::responder::Responder;
use super::send_body::{BodyProgress, SendBody};
use super::state::Service;
use crate::buffer::BodyChunk;
use crate::compression::{self, CompressedBody, STEP};
use crate::handler::{Body, ReplyState};
use crate::message::{Framing, Negotiation, ResponseCoding};

/// Compresses a staged reply in place, and returns `None`: the caller still sends it. A reply that
/// is too large for that is begun here as a stream, and its progress is returned.
#[inline(never)]
pub(super) fn staged(
    negotiation: Negotiation,
    head_only: bool,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> Option<BodyProgress> {
    let Service { reply, spares, .. } = &mut *context.service;
    let len = reply.chunk.as_ref().map_or(reply.body.len(), BodyChunk::len);
    let coding = compression::coding_for(&mut reply.head, negotiation, Some(len as u64))?;
    let plain = match &reply.chunk {
        None => &reply.body[..],
        Some(BodyChunk::Memory(bytes)) => bytes,
        Some(BodyChunk::File(_)) => return None,
    };
    if len <= STEP {
        spares.compressed.clear();
        compression::compress(coding, plain, &mut spares.compressed).ok()?;
        compression::mark_compressed(&mut reply.head, coding);
        reply.chunk = None;
        reply.body.clear();
        reply.body.extend_from_slice(&spares.compressed);
        return None;
    }
    let mut body = Body::from(take_body(reply));
    let length = stream(&mut body, Some(len as u64), coding, head_only, context.service);
    let head = &context.service.reply.head;
    let framing = Framing::new(head.status, head_only, length);
    context.service.counters.replied(head.status);
    responder.send_head(head, framing, context.out);
    if !framing.has_body {
        return Some(BodyProgress::Complete(0));
    }
    Some(BodyProgress::Partial(SendBody::streaming(body, length, false)))
}

fn take_body(reply: &mut ReplyState) -> Bytes {
    match reply.chunk.take() {
        Some(BodyChunk::Memory(bytes)) => bytes,
        _ => std::mem::take(&mut reply.body).into(),
    }
}

/// Compresses the body of an async handler's response, whose head is the worker's. It takes the
/// body's length and returns the new one.
#[inline(never)]
pub(super) fn response(
    negotiation: Negotiation,
    body: &mut Body,
    len: Option<u64>,
    head_only: bool,
    service: &mut Service,
) -> Option<u64> {
    let head = &mut service.reply.head;
    let Some(coding) = compression::coding_for(head, negotiation, len) else { return len };
    match body.whole() {
        Some(bytes) if !head_only && bytes.len() <= STEP => {
            let mut compressed = Vec::new();
            if compression::compress(coding, bytes, &mut compressed).is_ok() {
                compression::mark_compressed(head, coding);
                *bytes = compressed.into();
            }
            Some(bytes.len() as u64)
        }
        _ => stream(body, len, coding, head_only, service),
    }
}

/// Makes `body` a compressed stream, if there is memory for one, and returns its length.
fn stream(
    body: &mut Body,
    len: Option<u64>,
    coding: ResponseCoding,
    head_only: bool,
    service: &mut Service,
) -> Option<u64> {
    if !head_only {
        let Some(compressed) = CompressedBody::new(body, len, coding, &service.memory) else {
            return len;
        };
        *body = Body::compressed(compressed);
    }
    compression::mark_compressed(&mut service.reply.head, coding);
    None
}
