//! The reply that an inline handler writes.

use std::fmt;
use std::io::Write;
use std::rc::Rc;

use bytes::Bytes;
use http::StatusCode;
use serde::Serialize;

use super::async_handler::AsyncHandler;
use super::draft::Draft;
use super::error::Error;
use super::label::Label;
use super::panic;
use super::tunnel::OpenTunnel;
use crate::buffer::BodyChunk;
use crate::json;
use crate::message::{ContentType, PlainHeads, ResponseCoding, header_fault};

/// Writes the reply for an error: see [`Router::handle_error`](crate::Router::handle_error).
pub(crate) type ErrorHandler = Rc<dyn Fn(&Error, Reply<'_>) -> Result<Sent, Error>>;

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
    draft: &'a mut Draft,
    /// `None` unless the reply is plain so far, and its connection takes a plain one.
    plain: Option<PlainOutput<'a>>,
}

/// Where a plain reply is written, and the heads that it may have.
pub(crate) struct PlainOutput<'a> {
    pub(crate) heads: &'a PlainHeads,
    pub(crate) buffer: &'a mut Vec<u8>,
}

/// Proof that a [`Reply`] was finished. A handler returns it.
#[must_use = "a handler returns this"]
pub struct Sent {
    reply_id: u32,
    outcome: Outcome,
}

/// What a call of a route has come to.
pub(crate) enum Outcome {
    /// The reply was plain, and is in the output, with a body of this length.
    Written(usize),
    /// The reply is in the draft, and has this status.
    Staged(StatusCode),
    /// This handler is to answer.
    Passed(AsyncHandler),
    /// The draft has the head that opens this tunnel.
    Tunnel(Box<OpenTunnel>),
}

impl Sent {
    /// The reply's status, for [middleware](crate::Router::wrap). It is `None` if the request has
    /// gone on to an async handler, which has yet to run.
    pub fn status(&self) -> Option<StatusCode> {
        match self.outcome {
            Outcome::Written(_) => Some(StatusCode::OK),
            Outcome::Staged(status) => Some(status),
            Outcome::Tunnel(_) => Some(StatusCode::SWITCHING_PROTOCOLS),
            Outcome::Passed(_) => None,
        }
    }

    /// Changes the async handler that is to answer, if there is one.
    pub(crate) fn map_passed(self, change: impl FnOnce(AsyncHandler) -> AsyncHandler) -> Self {
        match self.outcome {
            Outcome::Passed(handler) => Self { outcome: Outcome::Passed(change(handler)), ..self },
            _ => self,
        }
    }
}

impl Reply<'_> {
    /// Sets the status, which is 200 until then. With 204, 205 and 304 no body is sent.
    #[inline]
    pub fn status(mut self, status: StatusCode) -> Self {
        self.draft.head.status = status;
        self.plain = self.plain.filter(|_| status == StatusCode::OK);
        self
    }

    /// Adds a header.
    ///
    /// A name that is not a token, or a value with a control character, makes finishing the reply
    /// fail. The server writes `Content-Length`, `Transfer-Encoding`, `Connection` and `Date`
    /// itself and ignores them here, except that it obeys `Connection: close`.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        self.plain = None;
        match header_fault(name, value) {
            None => self.draft.head.add_header(name, value),
            fault => self.draft.misuse = fault,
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
    pub fn default_header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        self.plain = None;
        match header_fault(name, value) {
            None => self.draft.defaults.push(name, value),
            fault => self.draft.misuse = fault,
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

    /// Finishes without a body.
    pub fn empty(self) -> Result<Sent, Error> {
        self.stage(None, b"")
    }

    /// Hands the request to an async handler, which answers in this one's place.
    ///
    /// Headers that were set so far are added to its answer. A status is not.
    #[inline]
    pub fn pass(self, handler: &AsyncHandler) -> Result<Sent, Error> {
        self.draft.check()?;
        Ok(self.sent(Outcome::Passed(handler.clone())))
    }

    /// Like [`pass`](Self::pass), and the handler finds `value` in the request's extensions. So a body
    /// that has been parsed need not be parsed again.
    pub fn pass_with<T>(self, handler: &AsyncHandler, value: T) -> Result<Sent, Error>
    where
        T: Clone + Send + Sync + 'static,
    {
        Ok(self.pass(handler)?.map_passed(|handler| handler.with_extension(value)))
    }

    #[inline(always)]
    fn finish_with(mut self, content_type: ContentType, body: &[u8]) -> Result<Sent, Error> {
        let Some(PlainOutput { heads, buffer }) = &mut self.plain else {
            return self.stage(Some(content_type), body);
        };
        let head = heads.of(content_type);
        head.write(buffer);
        head.set_length(body.len(), buffer.len(), buffer);
        buffer.extend_from_slice(body);
        Ok(self.sent(Outcome::Written(body.len())))
    }

    #[inline(never)]
    fn stage(self, content_type: Option<ContentType>, body: &[u8]) -> Result<Sent, Error> {
        self.draft.check()?;
        self.draft.body.clear();
        self.draft.body.extend_from_slice(body);
        self.draft.complete_head(content_type);
        Ok(self.sent(Outcome::Staged(self.draft.head.status)))
    }

    /// Finishes with a body whose length is known only once it is written.
    #[inline(always)]
    fn finish(
        self,
        content_type: ContentType,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<Sent, Error> {
        let Self { draft, plain } = self;
        let (head, buffer) = match plain {
            Some(PlainOutput { heads, buffer }) => {
                heads.of(content_type).write(buffer);
                (Some(heads.of(content_type)), buffer)
            }
            None if draft.head.forbids_body() => return Self { draft, plain: None }.empty(),
            None => {
                draft.check()?;
                draft.body.clear();
                (None, &mut draft.body)
            }
        };
        let body_start = buffer.len();
        write(buffer)?;
        let outcome = if let Some(head) = head {
            let len = buffer.len() - body_start;
            head.set_length(len, body_start, buffer);
            Outcome::Written(len)
        } else {
            draft.complete_head(Some(content_type));
            Outcome::Staged(draft.head.status)
        };
        Ok(Sent { reply_id: draft.id, outcome })
    }

    #[inline(always)]
    fn sent(&self, outcome: Outcome) -> Sent {
        Sent { reply_id: self.draft.id, outcome }
    }
}

/// The server's side of a reply.
impl Reply<'_> {
    /// Lets `code`, which does not panic, finish the reply that has been begun in `draft`. If it
    /// fails, what it has written to the output is taken back.
    #[inline(always)]
    pub(crate) fn lend(
        draft: &mut Draft,
        mut plain: Option<PlainOutput<'_>>,
        code: impl FnOnce(Reply<'_>) -> Result<Sent, Error>,
    ) -> Result<Outcome, Error> {
        let (id, start) = (draft.id, plain.as_ref().map_or(0, |plain| plain.buffer.len()));
        let lent =
            plain.as_mut().map(|PlainOutput { heads, buffer }| PlainOutput { heads, buffer });
        let error = match code(Reply { draft, plain: lent }) {
            Ok(sent) if sent.reply_id == id => return Ok(sent.outcome),
            Ok(stale) => {
                let _ = panic::contain(|| drop(stale));
                Error::internal("it returned the token of another reply")
            }
            Err(error) => error,
        };
        if let Some(plain) = plain {
            plain.buffer.truncate(start);
        }
        Err(error)
    }

    /// Logs `error`, and replaces what a handler has put into `draft` with the reply for it. Without
    /// `on_error`, or if that fails too, the body is a line of text. Returns the error that was answered.
    #[cold]
    pub(crate) fn stage_error(
        draft: &mut Draft,
        error: Error,
        on_error: Option<&ErrorHandler>,
        request: &Label<'_>,
    ) -> Error {
        let error = error.logged(request);
        if let Some(on_error) = on_error {
            draft.begin_error(&error);
            let write = |reply: Reply<'_>| Error::catch(|| on_error(&error, reply));
            let second = match Self::lend(draft, None, write) {
                Ok(Outcome::Staged(_)) => return error,
                Ok(_) => Error::internal("an error's reply cannot be passed on"),
                Err(second) => second,
            };
            second.logged(request);
        }
        draft.begin_error(&error);
        draft.body.clear();
        draft.body.extend_from_slice(error.line().as_bytes());
        draft.complete_head(Some(ContentType::Text));
        error
    }

    /// Middleware hands the reply on: its headers are to survive an error further in.
    #[inline]
    pub(crate) fn keep_headers(&mut self) -> Result<(), Error> {
        self.draft.check()?;
        self.draft.keep_headers();
        Ok(())
    }

    /// Whether [`chunk`](Self::chunk) may be given a file.
    pub(crate) fn takes_file(&self) -> bool {
        self.draft.takes_file
    }

    /// The coding that the client prefers, if the route compresses.
    pub(crate) fn coding(&self) -> Option<ResponseCoding> {
        self.draft.negotiation?.coding
    }

    pub(crate) fn chunk(self, chunk: BodyChunk) -> Result<Sent, Error> {
        self.draft.check()?;
        self.draft.chunk = Some(chunk);
        self.draft.complete_head(Some(ContentType::Binary));
        Ok(self.sent(Outcome::Staged(self.draft.head.status)))
    }

    /// Finishes with a 101, behind which the connection carries a tunnel.
    pub(crate) fn switch_protocols(self, open: OpenTunnel) -> Result<Sent, Error> {
        self.draft.check()?;
        self.draft.head.status = StatusCode::SWITCHING_PROTOCOLS;
        self.draft.body.clear();
        self.draft.complete_head(None);
        Ok(self.sent(Outcome::Tunnel(Box::new(open))))
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent").finish_non_exhaustive()
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.draft.head.status).finish_non_exhaustive()
    }
}
