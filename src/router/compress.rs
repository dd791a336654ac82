//! The part of compression that comes before the handler: choosing a coding.

use std::rc::Rc;

use super::middleware::Next;
use crate::compression::{self, OriginalTags};
use crate::handler::{AsyncHandler, AsyncRequest, Error, Reply, Request, Sent};
use crate::message::Negotiation;

#[cfg(any(feature = "brotli", feature = "files", feature = "gzip", feature = "zstd"))]
impl super::Router {
    /// Compresses the responses of the routes added so far, inline, async and tower alike, with the
    /// coding that the client's `Accept-Encoding` prefers. The features `zstd`, `brotli` and `gzip`
    /// each add theirs, and `files` adds gzip too.
    ///
    /// It covers text, JSON and the like from 256 bytes on, and acts after all middleware. A 206,
    /// an event stream, and a response with a `Content-Encoding` or `Cache-Control: no-transform`
    /// stay as they are. An `ETag` gains a suffix, which the handler never sees.
    ///
    /// Do not compress a response that holds both a secret and text that an attacker chooses. Its
    /// length gives the secret away, even over TLS. That attack is known as BREACH.
    ///
    /// ```
    /// use corelane::Router;
    ///
    /// let router = Router::new().get("/numbers", |_req, reply| reply.json(&vec![7; 1000])).compress();
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn compress(mut self) -> Self {
        for entry in self.so_far("compress") {
            entry.route.compresses = true;
        }
        self
    }
}

/// The outermost middleware of a route that compresses. The service compresses what it returns.
pub(super) fn negotiate(
    req: &Request<'_>,
    reply: Reply<'_>,
    next: Next<'_>,
) -> Result<Sent, Error> {
    let Reply { state, out } = reply;
    if state.head.negotiation.is_some() {
        return next.run(req, Reply { state, out });
    }
    let coding = compression::negotiate(req.head.headers(req.raw));
    let original = OriginalTags::of(req.head, req.raw, coding);
    let revalidates = original.as_ref().is_some_and(|original| original.revalidates);
    state.expect_compression(Negotiation { coding, revalidates });
    let Some(original) = original else { return next.run(req, Reply { state, out }) };

    let (head, raw) = original.apply_to_head(req.head, req.raw);
    let sent = next.run(&req.with_head(&head, &raw), Reply { state, out })?;
    // An async handler's request is copied from the head as it was sent.
    if let Some(handler) = state.passed_to.take() {
        state.passed_to = Some(AsyncHandler(Rc::new(move |mut request: AsyncRequest| {
            original.apply_to_map(request.headers_mut());
            (handler.0)(request)
        })));
    }
    Ok(sent)
}
