//! The frames that carry requests: HEADERS and DATA.

use super::continuation::PartialBlock;
use super::control_frames::{OFFERS_EXTENDED_CONNECT, SELF_DEPENDENCY};
use super::encode::{Encoder, SendHalf};
use super::frame::{
    self, ConnectionError, END_HEADERS, END_STREAM, ErrorCode, FrameHeader, HAS_PRIORITY,
    MAX_PAYLOAD, PADDED, fault, kind, read_u31, window_of,
};
use super::head::{self, HeadBuilder, Trailers, Verdict};
use super::overhead::Waste;
use super::recv_half::RecvHalf;
use super::state::{Http2, Leaving, PartialData, Reading};
use super::stream::Stream;
use crate::message::{BodyLength, RequestHead, Tunneling};
use crate::metrics::Refused;
use crate::service::{self, ConnContext, Exchange, RequestLine, Wakeup};

const BAD_PADDING: ConnectionError = fault!(Protocol, "a frame has more padding than payload");

/// An honest block decodes to its strings and, once, to each entry of the tables.
const HONEST_EXPANSION: usize = 8 * 1024;

/// What the only response on a connection may send at once, without a stream's state.
const LONE_QUANTUM: usize = 4 * MAX_PAYLOAD;

/// When the worker's memory is full, a connection that holds more than this gets no new stream.
const HELD_WHEN_FULL: usize = 64 * 1024;

/// The head of the request at hand, and the buffer that it points into.
pub(super) struct HeadBuffer {
    pub(super) head: RequestHead,
    pub(super) raw: Vec<u8>,
    /// The new streams whose resets are known to follow in the input at hand, in order.
    pub(super) cancelled: Vec<u32>,
}

impl Http2 {
    /// `rest` is the input behind the frame, from which a whole body may be taken.
    #[inline(always)]
    pub(super) fn handle_headers(
        &mut self,
        header: FrameHeader,
        mut payload: &[u8],
        rest: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.has(PADDED | HAS_PRIORITY) {
            payload = fragment_of(header, payload)?;
        }
        if self.is_table_lost {
            return self.skip_block(header.stream, ErrorCode::Internal, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(header, payload, rest, buffer, context);
        }
        self.reading = Reading::Block(PartialBlock::new(header, payload, context.service));
        Ok(())
    }

    /// Takes a header block that is whole. A request is served from here, and is kept as a stream
    /// only if it cannot be finished.
    #[inline(always)]
    pub(super) fn handle_block(
        &mut self,
        header: FrameHeader,
        block: &[u8],
        rest: &mut &[u8],
        HeadBuffer { head, raw, cancelled }: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let id = header.stream;
        if !self.is_new(id) {
            return self.handle_trailers(header, block, raw, context);
        }
        let mut ends_stream = header.has(END_STREAM);
        let builder = HeadBuilder::new(head, raw, &context.service.limits);
        let (verdict, size) = match builder.build(block, ends_stream, &mut self.decoder) {
            Ok(built) => built,
            Err(error) => return self.give_up_block(id, error, context),
        };
        if size > HONEST_EXPANSION {
            self.charge_expansion(block.len(), size, context);
        }
        if !self.admit(id, cancelled, context) {
            return Ok(());
        }

        let other_streams = self.open_streams();
        let quantum = if other_streams == 0 { LONE_QUANTUM } else { MAX_PAYLOAD };
        let mut send = SendHalf::new(id, &self.sender);
        let mut length = head.body;
        let body = match verdict {
            Verdict::Request if ends_stream => Some(&[][..]),
            Verdict::Request => {
                let body = take_whole_body(id, rest);
                if let Some(body) = body {
                    ends_stream = true;
                    self.credit_connection(body.len(), context);
                    if matches!(length, BodyLength::Exactly(len) if len != body.len() as u64) {
                        self.provoked_reset(id, ErrorCode::Protocol, Waste::Request, context);
                        return Ok(());
                    }
                }
                body
            }
            // RFC 8441, 3: a client may use `:protocol` only after the server has offered it.
            Verdict::Tunnel if OFFERS_EXTENDED_CONNECT || head.tunneling == Tunneling::Connect => {
                send.is_connect = true;
                length = BodyLength::Unknown;
                Some(&[][..])
            }
            Verdict::Refused(_) => None,
            Verdict::Tunnel | Verdict::Malformed => {
                self.provoked_reset(id, ErrorCode::Protocol, Waste::Request, context);
                return Ok(());
            }
        };
        let mut encoder =
            Encoder { sender: &mut self.sender, stream: &mut send, quantum, other_streams };
        let exchange = match &verdict {
            Verdict::Refused(refusal) => {
                service::refuse(refusal, RequestLine::of(head, raw), &mut encoder, context)
            }
            _ => service::serve(head, raw, body, &mut encoder, context),
        };
        if exchange.is_some() || !ends_stream {
            let recv = (!ends_stream).then(|| RecvHalf::new(length, context.service));
            self.keep_stream(send, recv, exchange, context);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn is_new(&self, id: u32) -> bool {
        id > self.highest_stream && !id.is_multiple_of(2)
    }

    /// Takes note of a new stream, and returns whether it is served.
    #[inline(always)]
    fn admit(&mut self, id: u32, cancelled: &[u32], context: &mut ConnContext<'_>) -> bool {
        if id > self.highest_stream + 2 {
            self.skipped = self.highest_stream + 1..id;
        }
        self.highest_stream = id;
        self.idle_deadline = context.service.idle_deadline;
        let may_be_turned_away =
            !self.streams.is_empty() || self.leaving != Leaving::No || !cancelled.is_empty();
        if may_be_turned_away {
            return self.admit_after_checks(id, cancelled, context);
        }
        self.sender.overhead.earn_for_request();
        true
    }

    /// The client of a stream that is not served knows that it may try again.
    #[inline(never)]
    fn admit_after_checks(
        &mut self,
        id: u32,
        cancelled: &[u32],
        context: &mut ConnContext<'_>,
    ) -> bool {
        let service = &*context.service;
        let is_after_goaway = matches!(self.leaving, Leaving::Final { .. });
        if !is_after_goaway && self.open_streams() >= service.limits.http2_max_streams {
            // RFC 9113, 5.1.2: the client has to keep to the limit, so no request is to blame.
            service.counters.refused(Refused::StreamLimit);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
            self.charge_frame(service);
            return false;
        }
        self.sender.overhead.earn_for_request();
        if is_after_goaway {
            self.sender.highest_reset = id;
        } else if cancelled.binary_search(&id).is_ok() {
            service.counters.refused(Refused::Flood);
            self.sender.highest_reset = id;
        } else if service.memory.is_full() && self.held_bytes() > HELD_WHEN_FULL {
            service.counters.refused(Refused::NoMemory);
            self.sender.reset(id, ErrorCode::RefusedStream, context.out);
        } else {
            return true;
        }
        self.charge_waste(Waste::Request, service);
        false
    }

    /// The new streams that `input` resets, in order. Skipping their handlers lets the server catch
    /// up with a flood of cancellations, behind which other requests would wait ever longer.
    #[cold]
    pub(super) fn cancelled_streams(&self, input: &[u8]) -> Vec<u32> {
        let rest_of_frame = match &self.reading {
            Reading::Data(frame) => frame.data_left + frame.padding_left,
            _ => 0,
        };
        let mut rest = input.get(rest_of_frame..).unwrap_or_default();
        let mut cancelled = Vec::new();
        while let Some((header, after)) = FrameHeader::parse(rest) {
            if header.kind == kind::RST_STREAM && self.is_new(header.stream) {
                cancelled.push(header.stream);
            }
            rest = after.get(header.len..).unwrap_or_default();
        }
        cancelled.sort_unstable();
        cancelled
    }

    #[cold]
    fn charge_expansion(&mut self, block_len: usize, size: usize, context: &ConnContext<'_>) {
        // Huffman's code and the records' prefixes make less than twice as much of a string.
        let excess = size.saturating_sub(2 * block_len + HONEST_EXPANSION);
        self.charge_waste(Waste::Expansion(excess), context.service);
    }

    pub(in crate::proto) fn held_bytes(&self) -> usize {
        let block = if let Reading::Block(block) = &self.reading { block.held_bytes() } else { 0 };
        block + self.streams.iter().map(Stream::held_bytes).sum::<usize>()
    }

    #[inline(never)]
    pub(super) fn keep_stream(
        &mut self,
        send: SendHalf,
        recv: Option<RecvHalf>,
        exchange: Option<Box<Exchange>>,
        context: &ConnContext<'_>,
    ) {
        let service = &*context.service;
        let wakeup = self.wakeup.get_or_insert_with(|| Wakeup::new(&service.wakes, context.token));
        let stream = Stream::new(send, recv, exchange, &self.sender, wakeup.waker(), service);
        self.closed_streams += usize::from(stream.is_closed());
        self.streams.push(stream);
    }

    /// Takes a header block for a stream that is not new.
    #[inline(never)]
    fn handle_trailers(
        &mut self,
        header: FrameHeader,
        block: &[u8],
        scratch: &mut Vec<u8>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let limits = &context.service.limits;
        let (trailers, size) =
            match head::decode_trailers(block, &mut self.decoder, scratch, limits) {
                Ok(decoded) => decoded,
                Err(error) => return self.give_up_block(header.stream, error, context),
            };
        self.charge_expansion(block.len(), size, context);
        let id = header.stream;
        let Some(at) = self.find(id)? else {
            return match id {
                _ if self.skipped.contains(&id) => {
                    Err(fault!(Protocol, "a new stream has a lower id than one before it"))
                }
                _ if id <= self.sender.highest_reset => {
                    self.charge_frame(context.service);
                    Ok(())
                }
                _ => Err(fault!(StreamClosed, "a HEADERS frame names a stream that is closed")),
            };
        };
        self.with_stream(at, context, |stream, service| match trailers {
            _ if !stream.is_receiving() => Err(ErrorCode::StreamClosed),
            _ if !header.has(END_STREAM) => Err(ErrorCode::Protocol),
            Trailers::Valid(map) => stream.recv_end(Ok((!map.is_empty()).then_some(map)), service),
            Trailers::Refused(refusal) => stream.recv_end(Err(refusal), service),
            Trailers::Malformed => Err(ErrorCode::Protocol),
        });
        Ok(())
    }

    /// Starts on a DATA frame. `padding` is the length that it states for that, if it has any.
    pub(super) fn begin_data(
        &mut self,
        header: FrameHeader,
        padding: Option<u8>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let id = header.stream;
        let padding_left = padding.map_or(0, usize::from);
        let data_left = header.len.checked_sub(padding_left + usize::from(padding.is_some()));
        let data_left = data_left.ok_or(BAD_PADDING)?;
        let ends_stream = header.has(END_STREAM);
        let open = self.find(id)?;
        self.credit_connection(header.len, context);
        match open {
            Some(at) => {
                self.with_stream(at, context, |stream, _| stream.begin_data(header.len, data_left))
            }
            None if id <= self.sender.highest_reset => {}
            None => self.provoked_reset(id, ErrorCode::StreamClosed, Waste::Frame, context),
        }
        if data_left > 0 && open.is_some() {
            self.sender.overhead.earn_for_data();
        } else if data_left == 0 && (!ends_stream || open.is_none()) {
            self.charge_frame(context.service);
        }
        self.reading =
            Reading::Data(PartialData { stream: id, data_left, padding_left, ends_stream });
        Ok(())
    }

    /// Passes on as much of a DATA frame as has come.
    pub(super) fn continue_data(
        &mut self,
        mut frame: PartialData,
        input: &mut &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let mut take = |left: &mut usize| {
            let taken = input.split_off(..input.len().min(*left)).unwrap_or_default();
            *left -= taken.len();
            taken
        };
        let data = take(&mut frame.data_left);
        take(&mut frame.padding_left);
        let is_whole = frame.data_left + frame.padding_left == 0;
        if let Some(at) = self.find(frame.stream)? {
            self.with_stream(at, context, |stream, service| {
                if !data.is_empty() {
                    stream.recv_data(data, service);
                }
                if is_whole && frame.ends_stream {
                    stream.recv_end(Ok(None), service)
                } else {
                    Ok(())
                }
            });
        }
        if !is_whole {
            self.reading = Reading::Data(frame);
        }
        Ok(())
    }

    /// The connection's window opens as data arrives, so that a handler that does not read holds
    /// up no other stream. The streams' windows and the memory account bound what waits.
    fn credit_connection(&mut self, len: usize, context: &mut ConnContext<'_>) {
        self.uncredited += len as u32;
        if self.uncredited >= window_of(context.service.limits.http2_connection_window) / 2 {
            let credit = std::mem::take(&mut self.uncredited);
            frame::write_window_update(0, credit, &mut context.out.buffer);
        }
    }
}

/// The payload of a HEADERS frame without its padding and its priority.
#[inline(never)]
fn fragment_of(header: FrameHeader, mut payload: &[u8]) -> Result<&[u8], ConnectionError> {
    const TOO_SHORT: ConnectionError =
        fault!(FrameSize, "a HEADERS frame is too short for its flags");
    let mut padding = 0;
    if header.has(PADDED) {
        padding = usize::from(*payload.split_off_first().ok_or(TOO_SHORT)?);
    }
    if header.has(HAS_PRIORITY) {
        let (&[dependency @ .., _weight], rest) =
            payload.split_first_chunk::<5>().ok_or(TOO_SHORT)?;
        if read_u31(dependency) == header.stream {
            return Err(SELF_DEPENDENCY);
        }
        payload = rest;
    }
    Ok(&payload[..payload.len().checked_sub(padding).ok_or(BAD_PADDING)?])
}

/// Takes the stream's body from the front of `input`, if all of it is there in one frame. The end
/// of the stream may come in an empty frame behind that.
fn take_whole_body<'a>(id: u32, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *input;
    let mut next_frame = || {
        let (header, after) = FrameHeader::parse(rest)?;
        let is_plain_data = header.kind == kind::DATA && !header.has(PADDED);
        if !is_plain_data || header.stream != id || header.len > MAX_PAYLOAD {
            return None;
        }
        let payload;
        (payload, rest) = after.split_at_checked(header.len)?;
        Some((payload, header.has(END_STREAM)))
    };
    let (body, ends_stream) = next_frame()?;
    if !ends_stream && next_frame()? != (&[], true) {
        return None;
    }
    *input = rest;
    Some(body)
}
