//! A response in HTTP/2's frames, within the client's windows and the stream's turn.

use std::num::NonZeroU16;

use http::{HeaderMap, StatusCode};

use super::frame::{self, DEFAULT_WINDOW, END_STREAM, ErrorCode, MAX_PAYLOAD, MAX_WINDOW, kind};
use super::hpack::HpackEncoder;
use crate::buffer::{BodyChunk, Output};
use crate::message::{Framing, ResponseHead, is_framing_header};
use crate::proto::fields::literal::is_only_for_http1;
use crate::service::{ConnContext, Responder};

/// Control frames and the starts of responses may take the output this far past its room. So they
/// are not held up by a download that keeps it full.
pub(super) const HEADROOM: usize = 16 * 1024;

/// A frame that is cut to fit the room keeps at least this much data.
const LEAST_CUT_FRAME: usize = 1024;

/// What a connection's streams share for sending.
pub(super) struct Sender {
    hpack: HpackEncoder,
    window: i64,
    /// The window that a new stream starts with.
    initial_window: u32,
    /// All the data that has been sent.
    sent: u64,
    /// The credit that the client has returned for that data, to streams and to the connection.
    returned: u64,
    /// The DATA frames that have been sent since this was last taken.
    data_frames: u32,
    /// The highest stream that the server has reset or ignored.
    highest_reset: u32,
    /// The present call has written part of a response, and not only control frames.
    has_written_reply: bool,
}

impl Sender {
    pub(super) fn new() -> Self {
        Self {
            hpack: HpackEncoder::default(),
            window: DEFAULT_WINDOW.into(),
            initial_window: DEFAULT_WINDOW,
            sent: 0,
            returned: 0,
            data_frames: 0,
            highest_reset: 0,
            has_written_reply: false,
        }
    }

    pub(super) fn reset(&mut self, stream: u32, code: ErrorCode, out: &mut Output) {
        frame::write_reset(stream, code, &mut out.buffer);
        self.ignore(stream);
    }

    /// Lets further frames on a stream pass without an error.
    pub(super) fn ignore(&mut self, stream: u32) {
        self.highest_reset = self.highest_reset.max(stream);
    }

    /// RFC 9113, 5.1: frames on a stream that the server has reset may have been on their way.
    pub(super) fn may_have_reset(&self, stream: u32) -> bool {
        stream <= self.highest_reset
    }

    pub(super) fn set_table_size(&mut self, size: u32) {
        self.hpack.set_table_size(size);
    }

    pub(super) fn initial_window(&self) -> u32 {
        self.initial_window
    }

    pub(super) fn set_initial_window(&mut self, size: u32) {
        self.initial_window = size;
    }

    pub(super) fn widen_window(&mut self, increment: u32) -> Result<(), ErrorCode> {
        change_window(&mut self.window, increment.into())
    }

    /// Returns whether a WINDOW_UPDATE only gives back what data has used. That is due twice: to
    /// the stream and to the connection.
    pub(super) fn count_returned_credit(&mut self, increment: u32) -> bool {
        let returned = self.returned + u64::from(increment);
        let is_due = increment > 0 && returned <= 2 * self.sent;
        if is_due {
            self.returned = returned;
        }
        is_due
    }

    #[inline]
    pub(super) fn sent_bytes(&self) -> u64 {
        self.sent
    }

    pub(super) fn take_data_frames(&mut self) -> u32 {
        std::mem::take(&mut self.data_frames)
    }

    #[inline]
    pub(super) fn take_has_written_reply(&mut self) -> bool {
        std::mem::take(&mut self.has_written_reply)
    }
}

/// RFC 9113, 6.9.1: a window may fall below zero, and must not pass 2^31 - 1.
fn change_window(window: &mut i64, change: i64) -> Result<(), ErrorCode> {
    *window += change;
    if *window > MAX_WINDOW.into() { Err(ErrorCode::FlowControl) } else { Ok(()) }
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
    id: u32,
    window: i64,
    state: SendState,
    blocked: Blocked,
    /// What is left of a turn that the room has cut short. The stream is the next to send.
    owed: Option<NonZeroU16>,
    /// The request was a CONNECT, for which any 2xx opens a tunnel.
    is_connect: bool,
}

impl SendHalf {
    #[inline(always)]
    pub(super) fn new(id: u32, sender: &Sender) -> Self {
        let window = sender.initial_window.into();
        Self {
            id,
            window,
            state: SendState::AwaitingHead,
            blocked: Blocked::No,
            owed: None,
            is_connect: false,
        }
    }

    #[inline(always)]
    pub(super) fn owed(&self) -> Option<usize> {
        self.owed.map(|owed| owed.get().into())
    }

    /// `bytes` is less than a full frame.
    pub(super) fn set_owed(&mut self, bytes: usize) {
        self.owed = NonZeroU16::new(bytes as u16);
    }

    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    #[inline]
    pub(super) fn state(&self) -> SendState {
        self.state
    }

    /// The stream's own window.
    #[inline]
    pub(super) fn window(&self) -> i64 {
        self.window
    }

    /// How much data the stream's window and the connection's both allow.
    #[inline(always)]
    pub(super) fn flow_window(&self, sender: &Sender) -> usize {
        self.window.min(sender.window).max(0) as usize
    }

    pub(super) fn change_window(&mut self, change: i64) -> Result<(), ErrorCode> {
        change_window(&mut self.window, change)
    }

    #[inline]
    pub(super) fn blocked(&self) -> Blocked {
        self.blocked
    }

    #[inline]
    pub(super) fn set_blocked(&mut self, blocked: Blocked) {
        self.blocked = blocked;
    }

    pub(super) fn is_connect(&self) -> bool {
        self.is_connect
    }

    pub(super) fn mark_as_connect(&mut self) {
        self.is_connect = true;
    }
}

/// Encodes for one stream, during one turn.
pub(super) struct Encoder<'a> {
    sender: &'a mut Sender,
    stream: &'a mut SendHalf,
    /// How much more data the turn allows.
    quantum: usize,
    other_streams: usize,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub(super) fn new(
        sender: &'a mut Sender,
        stream: &'a mut SendHalf,
        quantum: usize,
        other_streams: usize,
    ) -> Self {
        Self { sender, stream, quantum, other_streams }
    }

    pub(super) fn has_written_reply(&self) -> bool {
        self.sender.has_written_reply
    }

    /// Corrects the flag after data that is no part of a reply.
    pub(super) fn set_has_written_reply(&mut self, has_written_reply: bool) {
        self.sender.has_written_reply = has_written_reply;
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
            head.with_alt_svc(|value| hpack.write_header(b"alt-svc", value, block));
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
        // RFC 9113, 8.5: a 2xx would tell the client that its tunnel is open.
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
        let window = self.stream.flow_window(self.sender);
        if window == 0 {
            self.stream.blocked = Blocked::Window;
            return 0;
        }
        if !self.has_room(context) {
            return 0;
        }
        // The last frame of a turn is a full one too.
        let len = len.min(window).min(self.stream.owed().unwrap_or(self.quantum.max(MAX_PAYLOAD)));
        if self.stream.state != SendState::SendingData {
            return len;
        }
        // A download fills the room and little more, so that one write is one packet to the kernel.
        len.min(context.room.saturating_sub(context.out.len()).max(LEAST_CUT_FRAME))
    }

    #[inline(always)]
    fn send_data(&mut self, mut data: &[u8], is_last: bool, out: &mut Output) {
        let len = data.len();
        debug_assert!(len <= self.stream.flow_window(self.sender));
        self.stream.window -= len as i64;
        self.sender.window -= len as i64;
        self.sender.sent += len as u64;
        self.sender.has_written_reply = true;
        self.quantum = self.quantum.saturating_sub(len);
        self.sender.data_frames = self.sender.data_frames.saturating_add(1);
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

/// RFC 9113, 8.2.1: whitespace around a value would make the response malformed.
#[inline]
fn write_header(name: &[u8], value: &[u8], hpack: &mut HpackEncoder, block: &mut Vec<u8>) {
    if !is_only_for_http1(name) {
        hpack.write_header(name, value.trim_ascii(), block);
    }
}
