//! The reply that an inline handler writes.

use std::fmt;
use std::io::Write;

use bytes::Bytes;
use http::StatusCode;
use serde::Serialize;

use super::{Draft, Error};
use crate::buffer::{BodyChunk, HEAD_END, LENGTH, LENGTH_NAME, Output, set_length, two_digits};
use crate::sys::append;

const JSON: &[u8] = b"Content-Type: application/json\r\n";
const TEXT: &[u8] = b"Content-Type: text/plain; charset=utf-8\r\n";
const BINARY: &[u8] = b"Content-Type: application/octet-stream\r\n";

/// The answer to one request, written straight into the connection's output.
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
    pub(crate) draft: &'a mut Draft,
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
        self.draft.status = status;
        self
    }

    /// Adds a header field.
    ///
    /// A name that is not a token, or a value with a control character, makes finishing the reply
    /// fail. The server writes `Content-Length`, `Transfer-Encoding`, `Connection` and `Date`
    /// itself and ignores them here, except that it obeys `Connection: close`.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        let in_token =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"-!#$%&'*+.^_`|~".contains(byte);
        let control = |found, &byte: &u8| found | (byte.is_ascii_control() & (byte != b'\t'));
        if name.is_empty() || !name.iter().all(in_token) {
            self.draft.fault = Some("a reply's header name is not a token");
        } else if value.iter().fold(false, control) {
            self.draft.fault = Some("a reply's header value holds a control character");
        } else {
            self.draft.add_header(name, value);
        }
        self
    }

    /// Finishes with `value` as `application/json`.
    ///
    /// # Errors
    ///
    /// A 500 if `value` does not serialise. Like every way to finish, also a 500 after a bad
    /// header or a 1xx status.
    #[inline]
    pub fn json<T: Serialize + ?Sized>(self, value: &T) -> Result<Sent, Error> {
        self.finish(JSON, |out| Ok(serde_json::to_writer(out, value)?))
    }

    /// Finishes with `text` as `text/plain; charset=utf-8`.
    #[inline]
    pub fn text(self, text: impl AsRef<str>) -> Result<Sent, Error> {
        self.finish_with(TEXT, text.as_ref().as_bytes())
    }

    /// Like [`text`](Self::text), for whatever can be displayed, without a `String` in between.
    pub fn display(self, value: impl fmt::Display) -> Result<Sent, Error> {
        self.finish(TEXT, |out| Ok(write!(out, "{value}")?))
    }

    /// Finishes with a copy of `bytes` as `application/octet-stream`.
    #[inline]
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Result<Sent, Error> {
        self.finish_with(BINARY, bytes.as_ref())
    }

    /// Like [`bytes`](Self::bytes), but a large body is sent from where it is, without a copy.
    pub fn shared(self, bytes: Bytes) -> Result<Sent, Error> {
        self.piece(BodyChunk::Memory(bytes))
    }

    /// Whether [`piece`](Self::piece) may be given a file.
    #[cfg(feature = "files")]
    pub(crate) fn takes_file(&self) -> bool {
        self.out.takes_file(self.draft.framing.direct)
    }

    pub(crate) fn piece(mut self, piece: BodyChunk) -> Result<Sent, Error> {
        if self.open_sized(BINARY, piece.len())? {
            self.out.push_chunk(piece);
        }
        Ok(Sent(()))
    }

    /// Finishes without a body.
    pub fn empty(self) -> Result<Sent, Error> {
        self.finish_with(b"", b"")
    }

    /// Hands the request to an async handler, which answers in this one's place.
    ///
    /// Header fields that were set so far are added to its answer. A status is not.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn pass(self, handler: &super::AsyncHandler) -> Result<Sent, Error> {
        self.draft.check()?;
        self.draft.passed = Some(handler.clone());
        Ok(Sent(()))
    }

    /// Answers with an error's status and its line of text.
    pub(crate) fn error(self, status: StatusCode, line: &str) -> Result<Sent, Error> {
        self.status(status).text(line)
    }

    /// Writes the head up to its length, and returns whether there is to be a length.
    #[inline(never)]
    fn open(&mut self, content_type: &[u8]) -> Result<bool, Error> {
        self.draft.check()?;
        self.draft.write_head(self.out);
        if self.draft.forbids_body() {
            self.out.push(b"\r\n");
        } else if self.draft.status == StatusCode::RESET_CONTENT {
            self.out.push(b"Content-Length: 0\r\n\r\n");
        } else {
            if !self.draft.has_content_type {
                self.out.push(content_type);
            }
            return Ok(true);
        }
        self.draft.finished = Some(0);
        Ok(false)
    }

    /// Writes the whole head, and returns whether the body is to follow.
    #[inline(never)]
    fn open_sized(&mut self, content_type: &[u8], len: usize) -> Result<bool, Error> {
        if !self.open(content_type)? {
            return Ok(false);
        }
        self.out.push_length(len as u64);
        let has_body = !self.draft.framing.head_only;
        self.draft.finished = Some(if has_body { len as u64 } else { 0 });
        Ok(has_body)
    }

    #[inline(always)]
    fn finish_with(self, content_type: &[u8], body: &[u8]) -> Result<Sent, Error> {
        if !self.draft.is_plain() {
            return self.finish_with_any(content_type, body);
        }
        let (buffer, preamble) = (&mut self.out.buffer, self.draft.preamble());
        if let Some(digits) = two_digits(body.len() as u64) {
            append(buffer, [preamble, content_type, LENGTH_NAME, &digits, HEAD_END, body]);
        } else {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(body.len()).as_bytes();
            append(buffer, [preamble, content_type, LENGTH_NAME, digits, HEAD_END, body]);
        }
        self.draft.finished = Some(body.len() as u64);
        Ok(Sent(()))
    }

    #[inline(never)]
    fn finish_with_any(mut self, content_type: &[u8], body: &[u8]) -> Result<Sent, Error> {
        if self.open_sized(content_type, body.len())? {
            self.out.push(body);
        }
        Ok(Sent(()))
    }

    /// Finishes with a body whose length is known only once it is written.
    #[inline(always)]
    fn finish(
        mut self,
        content_type: &[u8],
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<Sent, Error> {
        if self.draft.is_plain() {
            append(&mut self.out.buffer, [self.draft.preamble(), content_type, LENGTH]);
        } else if self.open(content_type)? {
            self.out.push(LENGTH);
        } else {
            return Ok(Sent(()));
        }
        let buffer = &mut self.out.buffer;
        let end = buffer.len();
        write(buffer)?;
        let len = (buffer.len() - end) as u64;
        self.draft.finished = Some(len);
        if self.draft.framing.head_only {
            buffer.truncate(end);
            self.draft.finished = Some(0);
        }
        set_length(buffer, end, len);
        Ok(Sent(()))
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.draft.status).finish_non_exhaustive()
    }
}
