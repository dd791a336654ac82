//! A response in HTTP/2's frames, within the client's windows and the stream's turn.

use http::{HeaderMap, StatusCode};

use super::frame::{self, DEFAULT_WINDOW, END_STREAM, ErrorCode, MAX_PAYLOAD, kind};
use super::hpack::HpackEncoder;
use super::overhead::Overhead;
use crate::buffer::{BodyChunk, Output};
use crate::handler::Shortcuts;
use crate::message::{Framing, ResponseHead, is_framing_header, is_named};
use crate::service::{ConnContext, Responder};

/// Control frames and the starts of responses may take the output this far past its room. So they
/// are not held up by a download that keeps it full.
pub(super) const HEADROOM: usize = 16 * 1024;

/// What a connection's streams share for sending.
pub(super) struct Sender {
    pub(super) hpack: HpackEncoder,
    pub(super) window: i64,
    /// The window that a new stream starts with.
    pub(super) initial_window: u32,
    /// All the data that has been sent.
    pub(super) sent: u64,
    /// The credit that the client has returned for it, to streams and to the connection.
    pub(super) returned: u64,
    pub(super) overhead: Overhead,
    /// The highest stream that the server has reset or ignored. Frames for closed streams up to
    /// it may have been on their way, and are no fault.
    pub(super) highest_reset: u32,
    /// The present call has written part of a response, and not only control frames.
    pub(super) has_written_reply: bool,
}

impl Sender {
    pub(super) fn new(overhead: Overhead) -> Self {
        Self {
            hpack: HpackEncoder::default(),
            window: DEFAULT_WINDOW.into(),
            initial_window: DEFAULT_WINDOW,
            sent: 0,
            returned: 0,
            overhead,
            highest_reset: 0,
            has_written_reply: false,
        }
    }

    pub(super) fn reset(&mut self, stream: u32, code: ErrorCode, out: &mut Output) {
        frame::write_reset(stream, code, &mut out.buffer);
        self.highest_reset = self.highest_reset.max(stream);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SendState {
    AwaitingHead,
    /// The head is out, and no data.
    HeadSent,
    SendingData,
    Ended,
    Reset,
}

/// Why a stream that has more to send has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blocked {
    No,
    /// Its turn is over, or the output is full.
    Turn,
    /// Its own window or the connection's is shut.
    Window,
}

/// The sending half of a stream.
pub(super) struct SendHalf {
    pub(super) id: u32,
    pub(super) window: i64,
    pub(super) state: SendState,
    pub(super) blocked: Blocked,
    /// The request was a CONNECT, for which any 2xx opens a tunnel.
    pub(super) is_connect: bool,
}

impl SendHalf {
    #[inline(always)]
    pub(super) fn new(id: u32, sender: &Sender) -> Self {
        let window = sender.initial_window.into();
        Self { id, window, state: SendState::AwaitingHead, blocked: Blocked::No, is_connect: false }
    }
}

/// Encodes for one stream, during one turn.
pub(super) struct Encoder<'a> {
    pub(super) sender: &'a mut Sender,
    pub(super) stream: &'a mut SendHalf,
    /// How much more data the turn allows.
    pub(super) quantum: usize,
    pub(super) other_streams: usize,
}

impl Encoder<'_> {
    #[inline(always)]
    fn flow_window(&self) -> usize {
        self.stream.window.min(self.sender.window).max(0) as usize
    }

    #[inline(always)]
    fn write_head(
        &mut self,
        status: StatusCode,
        head: &ResponseHead,
        framing: Framing,
        out: &mut Output,
    ) {
        debug_assert_eq!(self.stream.state, SendState::AwaitingHead);
        let hpack = &mut self.sender.hpack;
        frame::write_headers(self.stream.id, !framing.has_body, &mut out.buffer, |block| {
            hpack.begin(block);
            HpackEncoder::write_status(status, block);
            hpack.write_own_headers(head, block);
            for (name, value) in head.headers.iter() {
                write_header(name, value, hpack, block);
            }
            if let Some(len) = framing.length {
                HpackEncoder::write_length(len, block);
            }
        });
        self.stream.state = if framing.has_body { SendState::HeadSent } else { SendState::Ended };
        self.sender.has_written_reply = true;
    }
}

impl Responder for Encoder<'_> {
    const HAS_TRAILERS_AFTER_LENGTH: bool = true;

    #[inline(always)]
    fn shortcuts(&self, _: &ConnContext<'_>) -> Shortcuts {
        Shortcuts::default()
    }

    fn other_requests(&self) -> usize {
        self.other_streams
    }

    /// The stream discards the rest by itself, and the connection goes on.
    fn abandon_request_body(&mut self) {}

    fn send_continue(&mut self, out: &mut Output) {
        self.sender.has_written_reply = true;
        frame::write_headers(self.stream.id, false, &mut out.buffer, |block| {
            self.sender.hpack.begin(block);
            HpackEncoder::write_status(StatusCode::CONTINUE, block);
        });
    }

    #[inline(always)]
    fn send_head(&mut self, head: &ResponseHead, framing: Framing, out: &mut Output) {
        // A route that has not accepted the WebSocket must not seem to have.
        let would_mislead = self.stream.is_connect && head.status.is_success();
        let status = if would_mislead { StatusCode::BAD_REQUEST } else { head.status };
        self.write_head(status, head, framing, out);
    }

    fn send_upgrade(&mut self, head: &ResponseHead, out: &mut Output) {
        self.write_head(StatusCode::OK, head, Framing { length: None, has_body: true }, out);
    }

    #[inline(always)]
    fn has_room(&mut self, context: &ConnContext<'_>) -> bool {
        let headroom = if self.stream.state == SendState::SendingData { 0 } else { HEADROOM };
        let has_room =
            self.quantum > 0 && context.out.len() < context.room.saturating_add(headroom);
        if !has_room {
            self.stream.blocked = Blocked::Turn;
        }
        has_room
    }

    #[inline(always)]
    fn window(&mut self, len: usize, context: &ConnContext<'_>) -> usize {
        let window = self.flow_window();
        if window == 0 {
            self.stream.blocked = Blocked::Window;
            return 0;
        }
        // The last frame of a turn is a full one too.
        if self.has_room(context) { len.min(window).min(self.quantum.max(MAX_PAYLOAD)) } else { 0 }
    }

    #[inline(always)]
    fn send_data(&mut self, mut data: &[u8], is_last: bool, out: &mut Output) {
        let len = data.len();
        debug_assert!(len <= self.flow_window());
        self.stream.window -= len as i64;
        self.sender.window -= len as i64;
        self.sender.sent += len as u64;
        self.sender.has_written_reply = true;
        self.quantum = self.quantum.saturating_sub(len);
        self.sender.overhead.earn_for_data();
        while data.len() > MAX_PAYLOAD {
            frame::write(kind::DATA, 0, self.stream.id, &data[..MAX_PAYLOAD], &mut out.buffer);
            data = &data[MAX_PAYLOAD..];
        }
        let flags = if is_last { END_STREAM } else { 0 };
        frame::write(kind::DATA, flags, self.stream.id, data, &mut out.buffer);
        self.stream.state = if is_last { SendState::Ended } else { SendState::SendingData };
    }

    #[inline]
    fn send_chunk(&mut self, chunk: BodyChunk, is_last: bool, context: &mut ConnContext<'_>) {
        let BodyChunk::Memory(bytes) = chunk else { unreachable!("no file was asked for") };
        self.send_data(&bytes, is_last, context.out);
    }

    fn end(&mut self, trailers: Option<&HeaderMap>, out: &mut Output) {
        self.stream.state = SendState::Ended;
        self.sender.has_written_reply = true;
        let Some(trailers) = trailers.filter(|trailers| !trailers.is_empty()) else {
            return frame::write(kind::DATA, END_STREAM, self.stream.id, &[], &mut out.buffer);
        };
        let hpack = &mut self.sender.hpack;
        frame::write_headers(self.stream.id, true, &mut out.buffer, |block| {
            hpack.begin(block);
            for (name, value) in trailers {
                if !is_framing_header(name.as_ref()) {
                    write_header(name.as_ref(), value.as_bytes(), hpack, block);
                }
            }
        });
    }

    fn abort(&mut self, out: &mut Output) {
        self.stream.state = SendState::Reset;
        self.sender.reset(self.stream.id, ErrorCode::Internal, out);
    }
}

/// RFC 9113, 8.2: headers about the connection, and whitespace around a value, would make the
/// response malformed.
#[inline]
fn write_header(name: &[u8], value: &[u8], hpack: &mut HpackEncoder, block: &mut Vec<u8>) {
    let is_for_http1 = is_named(name, b"keep-alive")
        || is_named(name, b"proxy-connection")
        || is_named(name, b"te")
        || is_named(name, b"upgrade")
        || is_named(name, b"sec-websocket-accept");
    if !is_for_http1 {
        hpack.write_header(name, value.trim_ascii(), block);
    }
}
