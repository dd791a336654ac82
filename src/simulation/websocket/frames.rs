//! Writes a client's frames and reads the server's, with none of the server's own code.

use std::ops::Range;

pub(super) const FINAL: u8 = 0x80;

pub(super) const CONTINUATION: u8 = 0;
pub(super) const TEXT: u8 = 1;
pub(super) const BINARY: u8 = 2;
pub(super) const CLOSE: u8 = 8;
pub(super) const PING: u8 = 9;
pub(super) const PONG: u8 = 10;

/// The longest payload whose length fits in the header's second byte.
const SHORT: usize = 125;

/// What a client puts in front of a payload.
pub(super) fn header(first_byte: u8, len: usize, mask: [u8; 4]) -> Vec<u8> {
    let mut header = vec![first_byte];
    match u16::try_from(len) {
        _ if len <= SHORT => header.push(0x80 | len as u8),
        Ok(len) => header.extend([0x80 | 126].into_iter().chain(len.to_be_bytes())),
        Err(_) => header.extend([0x80 | 127].into_iter().chain(len.to_be_bytes())),
    }
    header.extend(mask);
    header
}

/// A frame of the server's.
#[derive(Debug)]
pub(super) struct Frame {
    pub(super) opcode: u8,
    pub(super) payload: Vec<u8>,
    /// Where it lies in the output.
    pub(super) span: Range<usize>,
}

/// Where the reply to the upgrade ends, if it is a whole 101.
pub(super) fn end_of_upgrade(output: &[u8]) -> Option<usize> {
    let end = memchr::memmem::find(output, b"\r\n\r\n")? + 4;
    output.starts_with(b"HTTP/1.1 101 ").then_some(end)
}

/// The frame at `start`, if all of it is there.
pub(super) fn parse(output: &[u8], start: usize) -> Option<Frame> {
    let mut rest = &output[start..];
    let &[first, second] = rest.split_off(..2)? else { unreachable!() };
    assert!(first & 0xf0 == FINAL && second < 0x80, "a frame starts with {first:#x} {second:#x}");
    let (length, least) = match second {
        126 => (rest.split_off(..2)?, SHORT + 1),
        127 => (rest.split_off(..8)?, 1 << 16),
        _ => (&[second][..], 0),
    };
    let len = length.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
    assert!(len >= least, "a length is not in its shortest form");
    let payload = rest.split_off(..len)?.to_vec();
    Some(Frame { opcode: first & !FINAL, payload, span: start..output.len() - rest.len() })
}
