//! Frames as bytes (RFC 6455, 5.2).

use std::sync::Arc;

use bytes::Bytes;

use super::fault::Fault;
use crate::buffer::{BodyChunk, MemoryAccount, Output};
use crate::sys::append;

/// The longest payload of a ping, a pong or a close. It is also the longest whose length fits in
/// the header's second byte.
pub(super) const LARGEST_CONTROL: usize = 125;

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const LENGTH_16: u8 = 126;
const LENGTH_64: u8 = 127;

/// A shorter payload is cheaper to copy, so that it can leave with its neighbours in one send.
const WORTH_SHARING: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    #[inline(always)]
    pub(super) fn is_control(self) -> bool {
        matches!(self, Self::Close | Self::Ping | Self::Pong)
    }
}

/// The header of a client's frame.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) opcode: Opcode,
    pub(super) is_final: bool,
    pub(super) mask: [u8; 4],
    pub(super) payload_len: usize,
    /// The length of the header itself.
    pub(super) len: usize,
}

impl Header {
    /// Returns `None` while the header is not whole.
    #[inline(always)]
    pub(super) fn parse(input: &[u8]) -> Result<Option<Self>, Fault> {
        let &[first, second, ref rest @ ..] = input else { return Ok(None) };
        // No extension is agreed, so the reserved bits are zero.
        let opcode = match first & !FINAL {
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err(Fault::BadFrame),
        };
        let is_final = first & FINAL != 0;
        let short_len = second & !MASKED;
        // RFC 6455, 5.1 and 5.5: a client masks each frame, and a control frame is short and whole.
        if second & MASKED == 0 || opcode.is_control() && (!is_final || short_len >= LENGTH_16) {
            return Err(Fault::BadFrame);
        }
        let length = match short_len {
            LENGTH_16 => {
                rest.split_first_chunk().map(|(&len, rest)| (u16::from_be_bytes(len).into(), rest))
            }
            LENGTH_64 => {
                rest.split_first_chunk().map(|(&len, rest)| (usize::from_be_bytes(len), rest))
            }
            len => Some((len.into(), rest)),
        };
        let Some((payload_len, rest)) = length else { return Ok(None) };
        let Some((&mask, rest)) = rest.split_first_chunk() else { return Ok(None) };
        Ok(Some(Self { opcode, is_final, mask, payload_len, len: input.len() - rest.len() }))
    }
}

/// Writes a whole message, or a control frame.
#[inline(always)]
pub(crate) fn write_frame(opcode: Opcode, payload: &[u8], out: &mut Vec<u8>) {
    if payload.len() <= LARGEST_CONTROL {
        append(out, [&[FINAL | opcode as u8, payload.len() as u8], payload]);
    } else {
        write_with_long_header(opcode, payload.len(), payload, out);
    }
}

/// Like [`write_frame`], but a large payload is sent from where it is.
#[inline]
pub(crate) fn write_shared(
    opcode: Opcode,
    payload: Bytes,
    out: &mut Output,
    memory: &Arc<MemoryAccount>,
) {
    if payload.len() < WORTH_SHARING {
        return write_frame(opcode, &payload, &mut out.buffer);
    }
    write_spliced(opcode, payload, out, memory);
}

/// Writes a message that is too long for a short header, and is to be sent from where it is.
pub(crate) fn write_spliced(
    opcode: Opcode,
    payload: Bytes,
    out: &mut Output,
    memory: &Arc<MemoryAccount>,
) {
    write_with_long_header(opcode, payload.len(), &[], &mut out.buffer);
    out.push_chunk(BodyChunk::Memory(payload), memory);
}

fn write_with_long_header(opcode: Opcode, len: usize, payload_start: &[u8], out: &mut Vec<u8>) {
    let first = FINAL | opcode as u8;
    match u16::try_from(len) {
        Ok(len) => append(out, [&[first, LENGTH_16], &len.to_be_bytes(), payload_start]),
        Err(_) => append(out, [&[first, LENGTH_64], &len.to_be_bytes(), payload_start]),
    }
}
