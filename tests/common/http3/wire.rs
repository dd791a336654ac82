//! HTTP/3's numbers, and its frames as bytes.

use quinn_proto::VarInt;
use quinn_proto::coding::Codec;

pub const DATA: u64 = 0x00;
pub const HEADERS: u64 = 0x01;
pub const CANCEL_PUSH: u64 = 0x03;
pub const SETTINGS: u64 = 0x04;
pub const PUSH_PROMISE: u64 = 0x05;
pub const GOAWAY: u64 = 0x07;
pub const MAX_PUSH_ID: u64 = 0x0d;
/// A type of frame, stream or setting that is reserved to mean nothing.
pub const RESERVED: u64 = 0x21;

pub const NO_ERROR: u64 = 0x100;
pub const INTERNAL_ERROR: u64 = 0x102;
pub const STREAM_CREATION_ERROR: u64 = 0x103;
pub const CLOSED_CRITICAL_STREAM: u64 = 0x104;
pub const FRAME_UNEXPECTED: u64 = 0x105;
pub const FRAME_ERROR: u64 = 0x106;
pub const EXCESSIVE_LOAD: u64 = 0x107;
pub const ID_ERROR: u64 = 0x108;
pub const SETTINGS_ERROR: u64 = 0x109;
pub const MISSING_SETTINGS: u64 = 0x10a;
pub const REQUEST_REJECTED: u64 = 0x10b;
pub const REQUEST_CANCELLED: u64 = 0x10c;
pub const REQUEST_INCOMPLETE: u64 = 0x10d;
pub const MESSAGE_ERROR: u64 = 0x10e;
pub const QPACK_DECOMPRESSION_FAILED: u64 = 0x200;
pub const QPACK_ENCODER_STREAM_ERROR: u64 = 0x201;
pub const QPACK_DECODER_STREAM_ERROR: u64 = 0x202;

/// The type of a control stream, and an empty SETTINGS frame.
pub const OPENING: &[u8] = &[0, SETTINGS as u8, 0];

pub fn integer(value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    VarInt::from_u64(value).unwrap().encode(&mut bytes);
    bytes
}

pub fn read_integer(input: &mut &[u8]) -> Option<u64> {
    VarInt::decode(input).ok().map(u64::from)
}

pub fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    [&integer(kind), &integer(payload.len() as u64), payload].concat()
}

/// Takes the first frame's type and payload from `input`, if all of it is there.
pub fn take_frame(input: &mut Vec<u8>) -> Option<(u64, Vec<u8>)> {
    let mut rest = &input[..];
    let (kind, len) = (read_integer(&mut rest)?, read_integer(&mut rest)?);
    let payload = rest.split_off(..len as usize)?.to_vec();
    input.drain(..input.len() - rest.len());
    Some((kind, payload))
}

/// A header block with exactly these fields, all as literals.
pub fn block(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = vec![0, 0];
    for (name, value) in fields {
        write_string(0x20, 0x07, name, &mut block);
        write_string(0, 0x7f, value, &mut block);
    }
    block
}

fn write_string(flags: u8, mask: u8, string: &str, block: &mut Vec<u8>) {
    block.push(flags | string.len().min(mask.into()) as u8);
    if let Some(mut rest) = string.len().checked_sub(mask.into()) {
        while rest >= 0x80 {
            block.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.extend_from_slice(string.as_bytes());
}

pub fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
    frame(HEADERS, &block(fields))
}

/// The HEADERS frame of a request to the host `test`.
pub fn head(method: &str, target: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    let pseudo =
        [(":method", method), (":scheme", "https"), (":authority", "test"), (":path", target)];
    headers(&[&pseudo, fields].concat())
}

pub fn data(bytes: &[u8]) -> Vec<u8> {
    frame(DATA, bytes)
}
