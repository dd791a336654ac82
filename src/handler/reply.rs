//! The reply that an inline handler writes.

use std::fmt;
use std::io::Write;

use bytes::Bytes;
use http::StatusCode;
use serde::Serialize;

use super::draft::{Outcome, ReplyState};
use super::error::Error;
use super::plain_reply;
use crate::buffer::{BodyChunk, Output};
use crate::json;
use crate::message::{ContentType, header_fault};

/// The answer to one request, which an inline handler makes without allocating.
///
/// Set the status and the headers, then finish it with a body. Each body has a default
/// `Content-Type`, which a header of that name replaces.
///
/// ```
/// use corelane::{Router, StatusCode};
///
/// let router = Router::new().post("/notes", |_req, reply| {
///     reply.status(StatusCode::CREATED).header("Location", "/notes/7").text("saved")
/// });
/// ```
#[must_use = "a handler has to finish its reply"]
pub struct Reply<'a> {
    pub(crate) state: &'a mut ReplyState,
    pub(crate) out: &'a mut Output,
}

/// Proof that a [`Reply`] was finished. A handler returns it.
#[derive(Debug)]
#[must_use = "a handler returns this"]
pub struct Sent(());

impl Reply<'_> {
    /// Sets the status, which is 200 until then. With 204, 205 and 304 no body is sent.
    #[inline]
    pub fn status(self, status: StatusCode) -> Self {
        self.state.head.status = status;
        self.state.shortcuts.plain &= status == StatusCode::OK;
        self
    }

    /// Adds a header.
    ///
    /// A name that is not a token, or a value with a control character, makes finishing the reply
    /// fail. The server writes `Content-Length`, `Transfer-Encoding`, `Connection` and `Date`
    /// itself and ignores them here, except that it obeys `Connection: close`.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        self.state.shortcuts.plain = false;
        match header_fault(name, value) {
            None => self.state.head.add_header(name, value),
            fault => self.state.misuse = fault,
        }
        self
    }

    /// Like [`header`](Self::header), but it is sent only if the response has none of this name.
    ///
    /// With it, middleware sets what a handler, inline or async, may replace. Of two defaults, the
    /// later one wins. The `Content-Type` that a body brings counts as the handler's own.
    ///
    /// ```
    /// use corelane::Router;
    ///
    /// let router = Router::new()
    ///     .get("/now", |_req, reply| reply.text("not to be kept"))
    ///     .get("/about", |_req, reply| reply.header("Cache-Control", "max-age=60").text("about"))
    ///     .wrap(|req, reply, next| next.run(req, reply.default_header("Cache-Control", "no-store")));
    /// ```
    pub fn default_header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        self.state.shortcuts.plain = false;
        match header_fault(name, value) {
            None => self.state.defaults.push(name, value),
            fault => self.state.misuse = fault,
        }
        self
    }

    /// Finishes with `value` as `application/json`, in the bytes that serde_json gives.
    ///
    /// # Errors
    ///
    /// A 500 if `value` does not serialise. Like every way to finish, also a 500 after a bad
    /// header or a 1xx status.
    #[inline]
    pub fn json<T: Serialize + ?Sized>(self, value: &T) -> Result<Sent, Error> {
        self.finish(ContentType::Json, |out| Ok(json::write(out, value)?))
    }

    /// Finishes with `text` as `text/plain; charset=utf-8`.
    #[inline]
    pub fn text(self, text: impl AsRef<str>) -> Result<Sent, Error> {
        self.finish_with(ContentType::Text, text.as_ref().as_bytes())
    }

    /// Like [`text`](Self::text), for whatever can be displayed, without a `String` in between.
    pub fn display(self, value: impl fmt::Display) -> Result<Sent, Error> {
        self.finish(ContentType::Text, |out| Ok(write!(out, "{value}")?))
    }

    /// Finishes with a copy of `bytes` as `application/octet-stream`.
    #[inline]
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Result<Sent, Error> {
        self.finish_with(ContentType::Binary, bytes.as_ref())
    }

    /// Like [`bytes`](Self::bytes), but a large body is sent from where it is, without a copy.
    pub fn shared(self, bytes: Bytes) -> Result<Sent, Error> {
        self.chunk(BodyChunk::Memory(bytes))
    }

    /// Whether [`piece`](Self::piece) may be given a file.
    #[cfg(feature = "files")]
    pub(crate) fn takes_file(&self) -> bool {
        self.state.shortcuts.file
    }

    /// Whether the route compresses, and the client accepts that.
    #[cfg(feature = "files")]
    pub(crate) fn may_be_compressed(&self) -> bool {
        self.state.head.negotiation.is_some_and(|negotiation| negotiation.coding.is_some())
    }

    pub(crate) fn chunk(self, chunk: BodyChunk) -> Result<Sent, Error> {
        self.state.check()?;
        self.state.chunk = Some(chunk);
        self.state.stage(Some(ContentType::Binary));
        Ok(Sent(()))
    }

    /// Finishes without a body.
    pub fn empty(self) -> Result<Sent, Error> {
        self.stage(None, b"")
    }

    /// Hands the request to an async handler, which answers in this one's place.
    ///
    /// Headers that were set so far are added to its answer. A status is not.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn pass(self, handler: &super::async_handler::AsyncHandler) -> Result<Sent, Error> {
        self.state.check()?;
        self.state.passed_to = Some(handler.clone());
        self.state.outcome = Outcome::Passed;
        Ok(Sent(()))
    }

    #[inline(always)]
    fn finish_with(self, content_type: ContentType, body: &[u8]) -> Result<Sent, Error> {
        if !self.state.shortcuts.plain {
            return self.stage(Some(content_type), body);
        }
        self.state.preamble.write(content_type, body, &mut self.out.buffer);
        self.state.outcome = Outcome::Written(body.len());
        Ok(Sent(()))
    }

    #[inline(never)]
    fn stage(self, content_type: Option<ContentType>, body: &[u8]) -> Result<Sent, Error> {
        self.state.check()?;
        self.state.body.clear();
        self.state.body.extend_from_slice(body);
        self.state.stage(content_type);
        Ok(Sent(()))
    }

    /// Finishes with a body whose length is known only once it is written.
    #[inline(always)]
    fn finish(
        self,
        content_type: ContentType,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<Sent, Error> {
        let Self { state, out } = self;
        let is_plain = state.shortcuts.plain;
        let buffer = if is_plain {
            state.preamble.write_head(content_type, &mut out.buffer);
            &mut out.buffer
        } else if state.head.forbids_body() {
            return Self { state, out }.empty();
        } else {
            state.check()?;
            state.body.clear();
            &mut state.body
        };
        let body_start = buffer.len();
        write(buffer)?;
        if is_plain {
            state.outcome = Outcome::Written(plain_reply::set_length(buffer, body_start));
        } else {
            state.stage(Some(content_type));
        }
        Ok(Sent(()))
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.state.head.status).finish_non_exhaustive()
    }
}
