//! A response in HTTP/3's frames, within the stream's turn.

use http::{HeaderMap, StatusCode};

use super::frame::{self, kind};
use super::qpack::encoder as qpack;
use super::send_half::{SendHalf, SendState};
use super::sender::Sender;
use crate::buffer::{BodyChunk, Output, SMALLEST_SPLICE};
use crate::message::{Framing, ResponseHead, is_framing_header};
use crate::proto::fields::literal::is_only_for_http1;
use crate::service::{ConnContext, Responder};
use crate::sys::append;

/// A response may always start with this much data, so that a short one waits for no download.
const FIRST_DATA: usize = 4096;

/// Encodes for one stream, during one turn. The frames go to the output, from which
/// [`SendHalf::flush`] takes them.
pub(super) struct Encoder<'a> {
    sender: &'a mut Sender,
    stream: &'a mut SendHalf,
    /// How much more data the turn allows.
    allowance: usize,
    other_streams: usize,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub(super) fn new(
        sender: &'a mut Sender,
        stream: &'a mut SendHalf,
        other_streams: usize,
    ) -> Self {
        let allowance = match stream.state {
            _ if stream.has_unsent() => 0,
            SendState::AwaitingHead | SendState::HeadSent => sender.allowance().max(FIRST_DATA),
            SendState::SendingData => sender.allowance(),
            SendState::Ended | SendState::Aborted | SendState::Closed => 0,
        };
        Self { sender, stream, allowance, other_streams }
    }

    /// A handler may still answer after its connection has gone.
    #[inline(always)]
    fn enter(&mut self, state: SendState) {
        if self.stream.state != SendState::Closed {
            self.stream.state = state;
        }
    }

    #[inline(always)]
    fn begin_data(&mut self, len: usize, is_last: bool, out: &mut Output) {
        frame::write_header(kind::DATA, len, &mut out.buffer);
        self.allowance = self.allowance.saturating_sub(len);
        self.enter(if is_last { SendState::Ended } else { SendState::SendingData });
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
        frame::write_headers(&mut out.buffer, |block| {
            qpack::begin(block);
            qpack::write_status(StatusCode::CONTINUE, block);
        });
    }

    #[inline(always)]
    fn send_head(&mut self, head: &ResponseHead, framing: Framing, out: &mut Output) {
        frame::write_headers(&mut out.buffer, |block| {
            qpack::begin(block);
            qpack::write_status(head.status, block);
            qpack::write_own_headers(head, block);
            for (name, value) in head.headers.iter() {
                write_header(name, value, block);
            }
            if let Some(len) = framing.length {
                qpack::write_length(len, block);
            }
        });
        self.enter(if framing.has_body { SendState::HeadSent } else { SendState::Ended });
    }

    /// No request over HTTP/3 can ask for a tunnel.
    fn send_upgrade(&mut self, _: &ResponseHead, out: &mut Output) {
        self.abort(out);
    }

    #[inline(always)]
    fn has_room(&mut self, _: &ConnContext<'_>) -> bool {
        self.stream.wants_room |= self.allowance == 0;
        self.allowance > 0
    }

    #[inline(always)]
    fn window(&mut self, len: usize, context: &ConnContext<'_>) -> usize {
        if self.has_room(context) { len.min(self.allowance) } else { 0 }
    }

    #[inline(always)]
    fn send_data(&mut self, data: &[u8], is_last: bool, out: &mut Output) {
        self.begin_data(data.len(), is_last, out);
        append(&mut out.buffer, [data]);
    }

    fn send_chunk(&mut self, chunk: BodyChunk, is_last: bool, context: &mut ConnContext<'_>) {
        let bytes = chunk.into_bytes();
        if bytes.len() < SMALLEST_SPLICE {
            return self.send_data(&bytes, is_last, context.out);
        }
        self.begin_data(bytes.len(), is_last, context.out);
        let memory = &context.worker.memory;
        self.stream.queue_buffer(&mut context.out.buffer, self.sender, memory);
        self.stream.queue(bytes, self.sender, memory);
    }

    fn end(&mut self, trailers: Option<&HeaderMap>, out: &mut Output) {
        self.enter(SendState::Ended);
        let Some(trailers) = trailers.filter(|trailers| !trailers.is_empty()) else { return };
        frame::write_headers(&mut out.buffer, |block| {
            qpack::begin(block);
            for (name, value) in trailers {
                if !is_framing_header(name.as_ref()) {
                    write_header(name.as_ref(), value.as_bytes(), block);
                }
            }
        });
    }

    fn abort(&mut self, _: &mut Output) {
        self.enter(SendState::Aborted);
    }
}

/// RFC 9114, 10.3: whitespace around a value would make the response malformed.
#[inline]
fn write_header(name: &[u8], value: &[u8], block: &mut Vec<u8>) {
    if !is_only_for_http1(name) {
        qpack::write_header(name, value.trim_ascii(), block);
    }
}
