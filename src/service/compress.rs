//! Compressing the response of a route that asks, just before its head is sent.

use super::context::ConnContext;
use super::state::Service;
use crate::buffer::BodyChunk;
use crate::compression::{self, CompressedBody, STEP};
use crate::handler::Body;
use crate::message::{Negotiation, ResponseCoding};

/// Compresses the reply in the worker's draft, in place. A body that is too large for that is taken
/// out, and returned as a stream with its length.
#[inline(never)]
pub(super) fn draft(head_only: bool, context: &mut ConnContext<'_>) -> Option<(Body, Option<u64>)> {
    let Service { draft, compressed, .. } = &mut *context.service;
    let len = draft.body_len();
    let coding = compression::coding_for(&mut draft.head, draft.negotiation?, Some(len as u64))?;
    let plain = match &draft.chunk {
        None => &draft.body[..],
        Some(BodyChunk::Memory(bytes)) => bytes,
        Some(BodyChunk::File(_)) => return None,
    };
    if len > STEP {
        let mut body = Body::from(draft.take_body().into_bytes());
        let length = stream(&mut body, Some(len as u64), coding, head_only, context);
        return Some((body, length));
    }
    compressed.clear();
    compression::compress(coding, plain, compressed).ok()?;
    compression::mark_compressed(&mut draft.head, coding);
    draft.chunk = None;
    draft.body.clear();
    draft.body.extend_from_slice(compressed);
    None
}

/// Compresses the body of an async handler's response, whose head is the worker's. It takes the
/// body's length and returns the new one.
#[inline(never)]
pub(super) fn response(
    negotiation: Negotiation,
    body: &mut Body,
    len: Option<u64>,
    head_only: bool,
    context: &mut ConnContext<'_>,
) -> Option<u64> {
    let head = &mut context.service.draft.head;
    let Some(coding) = compression::coding_for(head, negotiation, len) else { return len };
    match body.whole() {
        Some(bytes) if !head_only && bytes.len() <= STEP => {
            let mut compressed = Vec::new();
            if compression::compress(coding, bytes, &mut compressed).is_err() {
                return len;
            }
            compression::mark_compressed(head, coding);
            let len = compressed.len() as u64;
            *body = compressed.into();
            Some(len)
        }
        _ => stream(body, len, coding, head_only, context),
    }
}

/// Makes `body` a compressed stream, if there is memory for one, and returns its length.
fn stream(
    body: &mut Body,
    len: Option<u64>,
    coding: ResponseCoding,
    head_only: bool,
    context: &mut ConnContext<'_>,
) -> Option<u64> {
    if !head_only {
        let Some(compressed) = CompressedBody::new(body, len, coding, &context.worker.memory)
        else {
            return len;
        };
        *body = Body::compressed(compressed);
    }
    compression::mark_compressed(&mut context.service.draft.head, coding);
    None
}
