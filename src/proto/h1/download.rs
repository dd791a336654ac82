//! An async handler's response on its way to the connection.

use std::task::{Context, Poll, ready};

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response, Version};

use super::Ending;
use super::fields::decimal;
use super::service::{Link, Shared};
use crate::buffer::{BodyChunk, Output};
use crate::handler::{Body, BoxError, Error, Persistence, is_framing_header};

/// A body that is always ready, even with empty frames, still leaves others their turn.
const FRAMES_PER_TURN: usize = 256;

/// How the client finds the body's end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delimiter {
    /// This many bytes are still owed.
    Length(u64),
    Chunks,
    /// For HTTP/1.0.
    Close,
}

pub(super) struct Download {
    body: Body,
    delimiter: Delimiter,
}

impl Download {
    /// Writes the head of `response`, through the draft that the caller has begun. Returns `None`
    /// if that is all, or if the body was whole and is written too.
    #[inline]
    pub(super) fn start(
        response: &mut Response<Body>,
        version: Version,
        shared: &mut Shared,
        out: &mut Output,
    ) -> Result<Option<Self>, Error> {
        let draft = &mut shared.draft;
        draft.status = response.status();
        draft.check()?;
        let mut declared = None;
        for (name, value) in response.headers() {
            if name == CONTENT_TYPE {
                // Nearly every response has it, and its name needs no look.
                draft.add_content_type(value.as_bytes());
                continue;
            } else if name == CONTENT_LENGTH {
                declared = decimal(value.as_bytes());
            }
            draft.add_header(name.as_str().as_bytes(), value.as_bytes());
        }
        response.headers_mut().clear();
        std::mem::swap(&mut shared.spares.headers, response.headers_mut());
        let body = response.body_mut();

        let length = body.length(draft.status, draft.framing.head_only, declared);
        let has_body = !draft.forbids_body() && !draft.framing.head_only;
        let delimiter = match length {
            Some(len) => Delimiter::Length(len),
            None if version == Version::HTTP_10 => Delimiter::Close,
            None => Delimiter::Chunks,
        };
        if has_body && delimiter == Delimiter::Close {
            draft.framing.persistence = Persistence::Close;
        }

        draft.write_head(out);
        match delimiter {
            _ if draft.forbids_body() || !has_body && length.is_none() => out.push(b"\r\n"),
            Delimiter::Length(len) => out.push_length(len),
            Delimiter::Chunks => out.push(b"Transfer-Encoding: chunked\r\n\r\n"),
            Delimiter::Close => out.push(b"\r\n"),
        }
        if !has_body || length == Some(0) {
            return Ok(None);
        }
        let Some(whole) = body.whole() else {
            return Ok(Some(Self { body: std::mem::take(body), delimiter }));
        };
        draft.finished = length;
        out.push_shared(std::mem::take(whole));
        Ok(None)
    }

    /// Writes the head of a 101, after which the connection is no longer HTTP's.
    pub(super) fn switch(response: &Response<Body>, shared: &mut Shared, out: &mut Output) {
        let draft = &mut shared.draft;
        for (name, value) in response.headers() {
            draft.add_header(name.as_ref(), value.as_bytes());
        }
        (draft.status, draft.framing.persistence) = (response.status(), Persistence::Implied);
        draft.write_head(out);
        out.push(b"Connection: upgrade\r\n\r\n");
    }

    /// Writes body while there is room, and adds its length to `sent`. It is also pending,
    /// without a wake-up to come, when `link` is full.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link<'_>,
        sent: &mut u64,
    ) -> Poll<Result<(), BoxError>> {
        for _ in 0..FRAMES_PER_TURN {
            if self.delimiter == Delimiter::Length(0) {
                return Poll::Ready(Ok(()));
            }
            if link.is_full() {
                return Poll::Pending;
            }
            let frame =
                ready!(self.body.poll_chunk(cx, link.out.takes_file(link.direct))).transpose()?;
            match frame.map(http_body::Frame::into_data) {
                Some(Ok(data)) => {
                    *sent += data.len() as u64;
                    self.write(data, link.out)?;
                }
                Some(Err(frame)) => return Poll::Ready(self.end(frame.trailers_ref(), link.out)),
                None => return Poll::Ready(self.end(None, link.out)),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// How to end the connection so that a body that broke off cannot pass for complete.
    pub(super) fn broken(&self) -> Ending {
        if self.delimiter == Delimiter::Close { Ending::Abort } else { Ending::Linger }
    }

    fn write(&mut self, data: BodyChunk, out: &mut Output) -> Result<(), BoxError> {
        match &mut self.delimiter {
            Delimiter::Length(owed) => {
                *owed = owed.checked_sub(data.len() as u64).ok_or("it is longer than it said")?;
                out.push_chunk(data);
            }
            Delimiter::Chunks if data.len() == 0 => {}
            Delimiter::Chunks => {
                use std::io::Write;
                write!(out.buffer, "{:x}\r\n", data.len())?;
                out.push_chunk(data);
                out.push(b"\r\n");
            }
            Delimiter::Close => out.push_chunk(data),
        }
        Ok(())
    }

    fn end(&self, trailers: Option<&HeaderMap>, out: &mut Output) -> Result<(), BoxError> {
        match self.delimiter {
            Delimiter::Length(_) => return Err("it is shorter than it said".into()),
            Delimiter::Chunks => {
                out.push(b"0\r\n");
                for (name, value) in trailers.into_iter().flatten() {
                    let name = name.as_str().as_bytes();
                    if !is_framing_header(name) {
                        [name, b": ", value.as_bytes(), b"\r\n"]
                            .iter()
                            .for_each(|part| out.push(part));
                    }
                }
                out.push(b"\r\n");
            }
            Delimiter::Close => {}
        }
        Ok(())
    }
}
