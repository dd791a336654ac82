//! Calling an inline handler, and sending the reply that it has staged.

use bytes::Bytes;
use http::StatusCode;

use super::compress;
use super::context::ConnContext;
use super::responder::Responder;
use super::send_body::{BodyProgress, SendBody};
use super::state::Service;
use crate::buffer::BodyChunk;
use crate::handler::{Error, ErrorHandler, Outcome, Reply, Request, Shortcuts, panic};
use crate::message::{Framing, Refusal};
use crate::router::{Route, Wrapping};

/// A staged body of this size is handed over with its buffer, which the worker should not keep.
const LARGE_BODY: usize = 256 * 1024;

/// Calls the route's middleware and inline handler. The outcome is never `Unfinished`.
#[inline(always)]
pub(super) fn call(
    route: &Route,
    request: &Request<'_>,
    shortcuts: Shortcuts,
    context: &mut ConnContext<'_>,
) -> Outcome {
    let ConnContext { service, out, .. } = context;
    let mark = out.buffer.len();
    service.reply.begin(shortcuts);
    let reply = Reply { state: &mut service.reply, out };
    let error = match panic::catch(|| (route.handler)(request, reply)) {
        Ok(Ok(_)) if service.reply.outcome != Outcome::Unfinished => return service.reply.outcome,
        Ok(Ok(_)) => Error::unfinished(),
        Ok(Err(error)) => error,
        Err(_) => service.panicked(),
    };
    out.buffer.truncate(mark);
    service.reply.stage_error(error, route.on_error.as_ref());
    Outcome::Staged
}

/// Stages the answer to a request that neither a handler nor middleware is to see.
#[cold]
pub(super) fn stage_refusal(
    refusal: &Refusal,
    on_error: Option<&ErrorHandler>,
    service: &mut Service,
) {
    service.counters.count_refusal(refusal);
    service.reply.begin(Shortcuts::default());
    service.reply.stage_error(Error::refused(refusal), on_error);
}

/// Calls the route's middleware with `refusal` in the place of its handler. The outcome is `Staged`,
/// or `Passed` if async middleware has yet to run.
#[cold]
pub(super) fn call_refused(
    refusal: &Refusal,
    route: &Route,
    request: &Request<'_>,
    service: &mut Service,
) -> Outcome {
    service.counters.count_refusal(refusal);
    service.reply.begin(Shortcuts::default());
    let called = match route.wrapping {
        Wrapping::None => Ok(()),
        _ => service.reply.call(&*route.handler, request, Some(refusal)),
    };
    // Async middleware takes memory, and a 503 says that there is none.
    let has_room = refusal.status() != StatusCode::SERVICE_UNAVAILABLE;
    let error = match called {
        Ok(()) if route.wrapping == Wrapping::Async && has_room => return Outcome::Passed,
        Ok(()) => Error::refused(refusal),
        Err(error) => error,
    };
    service.reply.stage_error(error, route.on_error.as_ref());
    Outcome::Staged
}

/// Counts the staged reply, and sends as much of it as the responder takes.
#[inline(always)]
pub(super) fn send_staged(
    head_only: bool,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> BodyProgress {
    if let Some(negotiation) = context.service.reply.head.negotiation
        && let Some(progress) = compress::staged(negotiation, head_only, responder, context)
    {
        return progress;
    }
    let reply = &context.service.reply;
    debug_assert_eq!(reply.outcome, Outcome::Staged);
    let len = reply.chunk.as_ref().map_or(reply.body.len(), BodyChunk::len);
    let framing = Framing::new(reply.head.status, head_only, Some(len as u64));
    context.service.counters.replied(reply.head.status);
    responder.send_head(&reply.head, framing, context.out);
    let is_small = reply.chunk.is_none() && len < LARGE_BODY;
    if framing.has_body && is_small && responder.window(len, context) == len {
        responder.send_data(&reply.body, true, context.out);
        return BodyProgress::Complete(len as u64);
    }
    hand_over_body(framing, responder, context)
}

#[inline(never)]
fn hand_over_body(
    framing: Framing,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> BodyProgress {
    let reply = &mut context.service.reply;
    let mut chunk = reply.chunk.take();
    if chunk.is_none() && reply.body.len() >= LARGE_BODY {
        chunk = Some(BodyChunk::Memory(std::mem::take(&mut reply.body).into()));
    }
    if !framing.has_body {
        return BodyProgress::Complete(0);
    }
    let chunk = chunk.unwrap_or_else(|| BodyChunk::Memory(Bytes::copy_from_slice(&reply.body)));
    send_whole(chunk, responder, context)
}

/// Sends a body that is all at hand, and is not empty.
#[inline]
pub(super) fn send_whole(
    chunk: BodyChunk,
    responder: &mut impl Responder,
    context: &mut ConnContext<'_>,
) -> BodyProgress {
    let len = chunk.len();
    if responder.window(len, context) < len {
        return BodyProgress::Partial(SendBody::whole(chunk, &context.service.memory));
    }
    responder.send_chunk(chunk, true, context);
    BodyProgress::Complete(len as u64)
}
