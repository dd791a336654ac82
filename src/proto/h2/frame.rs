//! The layout of frames (RFC 9113, 4 and 6), and their error codes.

use crate::sys::append;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// As much of the preface as it takes to tell it from an HTTP/1.1 request.
pub(in crate::proto) const PREFACE_START: &[u8] = b"PRI * HTTP/2.0\r\n";

pub(super) const HEADER_LEN: usize = 9;
/// The largest payload in either direction. Every peer takes it, and more would gain little.
pub(super) const MAX_PAYLOAD: usize = 16_384;
pub(super) const DEFAULT_WINDOW: u32 = 65_535;
pub(super) const MAX_WINDOW: u32 = i32::MAX as u32;
pub(super) const MAX_STREAM_ID: u32 = i32::MAX as u32;

/// The size of one of the server's windows. It is never below the default, which a client may use
/// before it has read the server's settings (RFC 9113, 6.9.2).
pub(super) fn window_of(setting: usize) -> u32 {
    setting.clamp(DEFAULT_WINDOW as usize, MAX_WINDOW as usize) as u32
}

pub(super) mod kind {
    pub(in crate::proto::h2) const DATA: u8 = 0;
    pub(in crate::proto::h2) const HEADERS: u8 = 1;
    pub(in crate::proto::h2) const PRIORITY: u8 = 2;
    pub(in crate::proto::h2) const RST_STREAM: u8 = 3;
    pub(in crate::proto::h2) const SETTINGS: u8 = 4;
    pub(in crate::proto::h2) const PUSH_PROMISE: u8 = 5;
    pub(in crate::proto::h2) const PING: u8 = 6;
    pub(in crate::proto::h2) const GOAWAY: u8 = 7;
    pub(in crate::proto::h2) const WINDOW_UPDATE: u8 = 8;
    pub(in crate::proto::h2) const CONTINUATION: u8 = 9;
}

pub(super) const END_STREAM: u8 = 0x1;
pub(super) const ACK: u8 = 0x1;
pub(super) const END_HEADERS: u8 = 0x4;
pub(super) const PADDED: u8 = 0x8;
pub(super) const HAS_PRIORITY: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorCode {
    NoError = 0,
    Protocol = 1,
    Internal = 2,
    FlowControl = 3,
    StreamClosed = 5,
    FrameSize = 6,
    RefusedStream = 7,
    Cancel = 8,
    Compression = 9,
    EnhanceYourCalm = 11,
}

/// A fault that ends the connection. The client gets the code and the reason in GOAWAY.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) code: ErrorCode,
    pub(super) reason: &'static str,
}

/// A reference to a constant keeps a `Result` within registers.
pub(super) type ConnectionError = &'static Fault;

macro_rules! fault {
    ($code:ident, $reason:literal) => {
        &const {
            $crate::proto::h2::frame::Fault {
                code: $crate::proto::h2::frame::ErrorCode::$code,
                reason: $reason,
            }
        }
    };
}
pub(super) use fault;

pub(super) const BAD_SIZE: ConnectionError =
    fault!(FrameSize, "a frame has the wrong size for its type");
pub(super) const WINDOW_OVERFLOW: ConnectionError =
    fault!(FlowControl, "a window has grown past 2^31 - 1");
pub(super) const SELF_DEPENDENCY: ConnectionError = fault!(Protocol, "a stream depends on itself");
pub(super) const BAD_PADDING: ConnectionError =
    fault!(Protocol, "a frame has more padding than payload");

#[derive(Clone, Copy, Debug)]
pub(super) struct FrameHeader {
    pub(super) len: usize,
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: u32,
}

impl FrameHeader {
    /// Returns the header at the front of `input`, and what follows it.
    #[inline(always)]
    pub(super) fn parse(input: &[u8]) -> Option<(Self, &[u8])> {
        let (&[a, b, c, kind, flags, stream @ ..], rest) =
            input.split_first_chunk::<HEADER_LEN>()?;
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        Some((Self { len, kind, flags, stream: read_u31(stream) }, rest))
    }

    #[inline(always)]
    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub(super) fn to_bytes(self) -> [u8; HEADER_LEN] {
        debug_assert!(self.len <= MAX_PAYLOAD);
        let [_, a, b, c] = (self.len as u32).to_be_bytes();
        let [d, e, f, g] = self.stream.to_be_bytes();
        [a, b, c, self.kind, self.flags, d, e, f, g]
    }
}

/// Like [`FrameHeader::parse`], and fails for a frame that is too large (RFC 9113, 4.2).
#[inline(always)]
pub(super) fn parse_header<'a>(
    input: &&'a [u8],
) -> Result<Option<(FrameHeader, &'a [u8])>, ConnectionError> {
    match FrameHeader::parse(input) {
        Some((header, _)) if header.len > MAX_PAYLOAD => {
            Err(fault!(FrameSize, "a frame is larger than SETTINGS_MAX_FRAME_SIZE"))
        }
        parsed => Ok(parsed),
    }
}

/// The payload of a HEADERS frame without its padding and its priority (RFC 9113, 6.2).
#[inline(never)]
pub(super) fn fragment_of(
    header: FrameHeader,
    mut payload: &[u8],
) -> Result<&[u8], ConnectionError> {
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
pub(super) fn take_whole_body<'a>(id: u32, input: &mut &'a [u8]) -> Option<&'a [u8]> {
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

/// Reads a stream's id or a window's increment, without the reserved bit.
#[inline(always)]
pub(super) fn read_u31(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & i32::MAX as u32
}

#[inline(always)]
pub(super) fn write(kind: u8, flags: u8, stream: u32, payload: &[u8], out: &mut Vec<u8>) {
    let header = FrameHeader { len: payload.len(), kind, flags, stream };
    append(out, [&header.to_bytes(), payload]);
}

pub(super) fn write_reset(stream: u32, code: ErrorCode, out: &mut Vec<u8>) {
    write(kind::RST_STREAM, 0, stream, &(code as u32).to_be_bytes(), out);
}

pub(super) fn write_window_update(stream: u32, increment: u32, out: &mut Vec<u8>) {
    debug_assert!((1..=MAX_WINDOW).contains(&increment));
    write(kind::WINDOW_UPDATE, 0, stream, &increment.to_be_bytes(), out);
}

pub(super) fn write_goaway(last_stream: u32, code: ErrorCode, reason: &str, out: &mut Vec<u8>) {
    let payload = [&last_stream.to_be_bytes(), &(code as u32).to_be_bytes(), reason.as_bytes()];
    write(kind::GOAWAY, 0, 0, &payload.concat(), out);
}

/// Writes a HEADERS frame around what `encode` appends, with CONTINUATION frames if need be.
#[inline(always)]
pub(super) fn write_headers(
    stream: u32,
    ends_stream: bool,
    out: &mut Vec<u8>,
    encode: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    append(out, [&[0; HEADER_LEN]]);
    encode(out);
    let len = out.len() - start - HEADER_LEN;
    let flags = if ends_stream { END_STREAM } else { 0 };
    if len > MAX_PAYLOAD {
        return split_block(stream, flags, start, out);
    }
    let header = FrameHeader { len, kind: kind::HEADERS, flags: flags | END_HEADERS, stream };
    out[start..start + HEADER_LEN].copy_from_slice(&header.to_bytes());
}

#[cold]
fn split_block(stream: u32, first_flags: u8, start: usize, out: &mut Vec<u8>) {
    let block = out.split_off(start + HEADER_LEN);
    out.truncate(start);
    let mut fragments = block.chunks(MAX_PAYLOAD).peekable();
    write(kind::HEADERS, first_flags, stream, fragments.next().unwrap_or_default(), out);
    while let Some(fragment) = fragments.next() {
        let flags = if fragments.peek().is_none() { END_HEADERS } else { 0 };
        write(kind::CONTINUATION, flags, stream, fragment, out);
    }
}
