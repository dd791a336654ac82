//! Frames (RFC 9114, 7), and the integers that they are made of (RFC 9000, 16).

pub(super) mod kind {
    pub(in super::super) const DATA: u64 = 0x00;
    pub(in super::super) const HEADERS: u64 = 0x01;
    pub(in super::super) const CANCEL_PUSH: u64 = 0x03;
    pub(in super::super) const SETTINGS: u64 = 0x04;
    pub(in super::super) const GOAWAY: u64 = 0x07;
    pub(in super::super) const MAX_PUSH_ID: u64 = 0x0d;

    /// Whether the type is HTTP/3's, or one of HTTP/2's that it forbids. Any other is ignored.
    pub(in super::super) fn is_known(kind: u64) -> bool {
        matches!(kind, 0x00..=0x09 | MAX_PUSH_ID)
    }
}

/// A type and a length, of eight bytes each at most.
const LONGEST_HEADER: usize = 16;

/// Takes an integer from the front of `input`, unless that holds only part of one.
#[inline]
pub(super) fn read_integer(input: &mut &[u8]) -> Option<u64> {
    let first = *input.first()?;
    let bytes = input.split_off(..1 << (first >> 6))?;
    Some(
        bytes[1..]
            .iter()
            .fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)),
    )
}

/// `value` is below 2^62.
#[inline]
pub(super) fn write_integer(value: u64, out: &mut Vec<u8>) {
    match value {
        ..0x40 => out.push(value as u8),
        0x40..0x4000 => out.extend_from_slice(&(value as u16 | 0x4000).to_be_bytes()),
        0x4000..0x4000_0000 => out.extend_from_slice(&(value as u32 | 0x8000_0000).to_be_bytes()),
        _ => out.extend_from_slice(&(value | 0xc000_0000_0000_0000).to_be_bytes()),
    }
}

#[inline]
pub(super) fn write_header(kind: u64, len: usize, out: &mut Vec<u8>) {
    write_integer(kind, out);
    write_integer(len as u64, out);
}

/// Writes a HEADERS frame around what `write_block` appends.
#[inline(always)]
pub(super) fn write_headers(out: &mut Vec<u8>, write_block: impl FnOnce(&mut Vec<u8>)) {
    // An integer may be longer than it has to be, so two bytes suit nearly every length.
    out.extend_from_slice(&[kind::HEADERS as u8, 0, 0]);
    let start = out.len();
    write_block(out);
    let len = out.len() - start;
    if len < 0x4000 {
        out[start - 2..start].copy_from_slice(&(len as u16 | 0x4000).to_be_bytes());
    } else {
        let mut wide = Vec::new();
        write_integer(len as u64, &mut wide);
        out.splice(start - 2..start, wide);
    }
}

/// The body that `rest` holds, if it is empty or is one whole DATA frame.
#[inline]
pub(super) fn whole_body(mut rest: &[u8]) -> Option<&[u8]> {
    let is_whole = rest.is_empty()
        || read_integer(&mut rest)? == kind::DATA && read_integer(&mut rest)? == rest.len() as u64;
    is_whole.then_some(rest)
}

/// As much of a frame's payload as has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// The frame's type.
    pub kind: u64,
    /// The frame starts with this piece, which may be empty.
    pub is_first: bool,
    /// The next bytes of the payload.
    pub bytes: &'a [u8],
    /// How much of the payload is still to come.
    pub left: u64,
}

/// Finds the frames in one stream's input, however that is split.
#[derive(Debug, Default)]
pub struct FrameReader {
    /// The start of a frame's header, of which `header_len` bytes have come.
    header: [u8; LONGEST_HEADER],
    header_len: usize,
    kind: u64,
    left: u64,
}

impl FrameReader {
    /// Takes the next piece from the front of `input`. It gives `None` once `input` is used up.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Piece<'a>> {
        if input.is_empty() {
            return None;
        }
        let is_first = self.left == 0;
        if is_first {
            (self.kind, self.left) = self.read_header(input)?;
        }
        let len = usize::try_from(self.left).map_or(input.len(), |left| left.min(input.len()));
        self.left -= len as u64;
        Some(Piece { kind: self.kind, is_first, bytes: input.split_off(..len)?, left: self.left })
    }

    /// Whether the stream may end here.
    pub fn is_between_frames(&self) -> bool {
        self.left == 0 && self.header_len == 0
    }

    #[inline]
    fn read_header(&mut self, input: &mut &[u8]) -> Option<(u64, u64)> {
        let mut rest = *input;
        if self.header_len == 0
            && let Some(header) = parse_header(&mut rest)
        {
            *input = rest;
            return Some(header);
        }
        while let Some(&byte) = input.split_off_first() {
            self.header[self.header_len] = byte;
            self.header_len += 1;
            if let Some(header) = parse_header(&mut &self.header[..self.header_len]) {
                self.header_len = 0;
                return Some(header);
            }
        }
        None
    }
}

#[inline]
fn parse_header(input: &mut &[u8]) -> Option<(u64, u64)> {
    Some((read_integer(input)?, read_integer(input)?))
}
