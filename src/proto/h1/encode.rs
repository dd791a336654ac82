//! A response in HTTP/1.1's form.

use std::io::Write;

use http::{HeaderMap, StatusCode, Version};

use crate::buffer::{BodyChunk, Output};
use crate::message::{
    Framing, Persistence, PlainHeads, RequestHead, ResponseHead, SERVER, is_framing_header,
};
use crate::proto::ending::Ending;
use crate::service::{ConnContext, Responder};
use crate::sys::append;

pub(crate) const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// Writes a 400 for a connection that the transport turns away before any request is parsed.
pub(crate) fn refuse_connection(line: &str, out: &mut Output) {
    let head = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain";
    out.push(format!("{head}\r\nContent-Length: {}\r\n\r\n{line}", line.len()).as_bytes());
}

/// How the client finds the end of a body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delimiter {
    Length,
    Chunks,
    /// For HTTP/1.0.
    Close,
}

/// Encodes one response, and works out what becomes of the connection after it.
#[derive(Clone, Copy)]
pub(super) struct Encoder {
    pub(super) persistence: Persistence,
    /// The server is draining, and no request has come behind this one.
    pub(super) is_last_of_drain: bool,
    /// The reply needs `Alt-Svc`, which a plain head lacks.
    pub(super) advertises_http3: bool,
    /// The client may go on sending, whatever it has said about closing.
    pub(super) has_unread_body: bool,
    takes_chunks: bool,
    takes_trailers: bool,
    delimiter: Delimiter,
}

impl Encoder {
    /// For an HTTP/1.1 request that asks for nothing special.
    pub(super) const PLAIN: Self = Self {
        persistence: Persistence::Implied,
        is_last_of_drain: false,
        advertises_http3: false,
        has_unread_body: false,
        takes_chunks: true,
        takes_trailers: false,
        delimiter: Delimiter::Length,
    };

    pub(super) fn new(head: &RequestHead) -> Self {
        Self {
            persistence: head.persistence,
            takes_chunks: head.version != Version::HTTP_10,
            takes_trailers: head.takes_trailers,
            ..Self::PLAIN
        }
    }

    /// How to end the connection now, so that the client cannot take its reply for complete.
    pub(super) fn ending_if_cut(&self) -> Ending {
        if self.delimiter == Delimiter::Close { Ending::Abort } else { Ending::Linger }
    }

    #[inline(always)]
    fn write_data(
        &self,
        len: usize,
        is_last: bool,
        out: &mut Output,
        push: impl FnOnce(&mut Output),
    ) {
        if self.delimiter != Delimiter::Chunks {
            return push(out);
        }
        // Writing to a vector cannot fail.
        let _ = write!(out.buffer, "{len:x}\r\n");
        push(out);
        out.push(if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" });
    }

    /// The body has ended in good order, so a close no longer cuts it.
    fn note_end(&mut self) {
        self.delimiter = Delimiter::Length;
    }
}

impl Responder for Encoder {
    const HAS_TRAILERS_AFTER_LENGTH: bool = false;

    #[inline(always)]
    fn takes_plain(&self) -> bool {
        self.persistence == Persistence::Implied && !self.is_last_of_drain && !self.advertises_http3
    }

    #[inline]
    fn takes_file(&self, context: &ConnContext<'_>) -> bool {
        context.direct && !context.out.has_splice()
    }

    fn is_asked_for_trailers(&self) -> bool {
        self.takes_trailers
    }

    fn other_requests(&self) -> usize {
        0
    }

    fn abandon_request_body(&mut self) {
        self.has_unread_body = true;
        self.persistence = Persistence::Close;
    }

    fn send_continue(&mut self, out: &mut Output) {
        out.push(CONTINUE);
    }

    fn send_head(&mut self, head: &ResponseHead, framing: Framing, out: &mut Output) {
        if framing.has_body && framing.length.is_none() {
            self.delimiter = if self.takes_chunks { Delimiter::Chunks } else { Delimiter::Close };
        }
        if head.asks_to_close || self.is_last_of_drain || self.delimiter == Delimiter::Close {
            self.persistence = Persistence::Close;
        }
        let out = &mut out.buffer;
        write_status_and_headers(head, out);
        match self.persistence {
            Persistence::Implied => {}
            Persistence::KeepAlive => append(out, [b"Connection: keep-alive\r\n"]),
            Persistence::Close => append(out, [b"Connection: close\r\n"]),
        }
        if let Some(content_type) = head.default_type {
            append(out, [b"Content-Type: ", content_type.as_str().as_bytes(), b"\r\n"]);
        }
        match (framing.length, self.delimiter) {
            (Some(len), _) => {
                let mut digits = itoa::Buffer::new();
                append(out, [b"Content-Length: ", digits.format(len).as_bytes(), b"\r\n\r\n"]);
            }
            (None, Delimiter::Chunks) => append(out, [b"Transfer-Encoding: chunked\r\n\r\n"]),
            (None, _) => append(out, [b"\r\n"]),
        }
    }

    fn send_upgrade(&mut self, head: &ResponseHead, out: &mut Output) {
        write_status_and_headers(head, &mut out.buffer);
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            out.push(b"Connection: upgrade\r\n");
        }
        out.push(b"\r\n");
    }

    #[inline]
    fn has_room(&mut self, context: &ConnContext<'_>) -> bool {
        context.has_room()
    }

    #[inline]
    fn window(&mut self, len: usize, context: &ConnContext<'_>) -> usize {
        // A chunk of any size can be spliced in, but only one.
        if context.out.has_splice() { 0 } else { len }
    }

    #[inline]
    fn send_data(&mut self, data: &[u8], is_last: bool, out: &mut Output) {
        self.write_data(data.len(), is_last, out, |out| out.push(data));
        if is_last {
            self.note_end();
        }
    }

    #[inline]
    fn send_chunk(&mut self, chunk: BodyChunk, is_last: bool, context: &mut ConnContext<'_>) {
        let memory = &context.worker.memory;
        self.write_data(chunk.len(), is_last, context.out, |out| out.push_chunk(chunk, memory));
        if is_last {
            self.note_end();
        }
    }

    fn end(&mut self, trailers: Option<&HeaderMap>, out: &mut Output) {
        if self.delimiter == Delimiter::Chunks {
            out.push(b"0\r\n");
            for (name, value) in trailers.into_iter().flatten() {
                let name = name.as_str().as_bytes();
                if !is_framing_header(name) {
                    append(&mut out.buffer, [name, b": ", value.as_bytes(), b"\r\n"]);
                }
            }
            out.push(b"\r\n");
        }
        self.note_end();
    }

    fn abort(&mut self, _: &mut Output) {
        self.abandon_request_body();
    }
}

/// The heads of plain replies, for a `Date`.
#[cold]
pub(crate) fn plain_heads(date: [u8; 29], scratch: &mut Output) -> PlainHeads {
    PlainHeads::new(date, scratch, |content_type, len, out| {
        let head = ResponseHead { default_type: Some(content_type), date, ..Default::default() };
        let framing = Framing { length: Some(len), has_body: true };
        Encoder::new(&RequestHead::default()).send_head(&head, framing, out);
    })
}

#[inline(always)]
fn write_status_and_headers(head: &ResponseHead, out: &mut Vec<u8>) {
    if head.status == StatusCode::OK {
        append(out, [b"HTTP/1.1 200 OK\r\n"]);
    } else {
        let reason = head.status.canonical_reason().unwrap_or("").as_bytes();
        append(out, [b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason, b"\r\n"]);
    }
    if !head.has_server {
        append(out, [b"Server: ", SERVER.as_bytes(), b"\r\n"]);
    }
    append(out, [b"Date: ", &head.date, b"\r\n"]);
    head.with_alt_svc(|value| append(out, [b"Alt-Svc: ", value, b"\r\n"]));
    for (name, value) in head.headers.iter() {
        append(out, [name, b": ", value, b"\r\n"]);
    }
}
