//! The shortcut past a protocol's encoder: a head that the protocol has encoded in advance.
//!
//! A reply is *plain* if it is a 200 without headers of the program's. Its head then varies only in
//! its type and its length, so it is copied straight into the output, and its body behind it.

use super::response_head::ContentType;
use crate::buffer::Output;
use crate::sys::append_with;

/// Room for the longest head.
const CAPACITY: usize = 144;

/// Every head is longer than this. Up to 128 bytes, a copy of a constant size needs no call.
const FIRST_PART: usize = 112;

/// The length that a head is encoded with. Two digits are right for a short body, and a long one
/// has to move whatever is guessed.
const PLACEHOLDER: u64 = 99;

/// A protocol's heads for plain replies, one for each [`ContentType`].
pub(crate) struct PlainHeads {
    heads: [PlainHead; 3],
    /// The `Date` that the heads hold.
    pub(crate) date: [u8; 29],
}

#[derive(Clone, Copy)]
pub(crate) struct PlainHead {
    bytes: [u8; CAPACITY],
    len: u8,
    /// How far before the head's end the length's two digits start.
    digits_from_end: u8,
}

impl PlainHeads {
    /// Heads that fit no date, so that the protocol replaces them before their first use.
    pub(crate) const OUTDATED: Self = Self {
        heads: [PlainHead { bytes: [0; CAPACITY], len: 0, digits_from_end: 0 }; 3],
        date: [0; 29],
    };

    /// `encode` appends the head for a type and a length, which is the head's last number. It works
    /// behind the end of `scratch`, so that a new date allocates nothing.
    pub(crate) fn new(
        date: [u8; 29],
        scratch: &mut Output,
        encode: impl Fn(ContentType, u64, &mut Output),
    ) -> Self {
        let start = scratch.buffer.len();
        let heads =
            [ContentType::Json, ContentType::Text, ContentType::Binary].map(|content_type| {
                encode(content_type, PLACEHOLDER, scratch);
                let head = PlainHead::new(&scratch.buffer[start..]);
                scratch.buffer.truncate(start);
                head
            });
        Self { heads, date }
    }

    #[inline]
    pub(crate) fn of(&self, content_type: ContentType) -> &PlainHead {
        &self.heads[content_type as usize]
    }
}

impl PlainHead {
    fn new(encoded: &[u8]) -> Self {
        let behind_digits = encoded.iter().rev().take_while(|byte| !byte.is_ascii_digit()).count();
        let mut bytes = [0; CAPACITY];
        bytes[..encoded.len()].copy_from_slice(encoded);
        Self { bytes, len: encoded.len() as u8, digits_from_end: behind_digits as u8 + 2 }
    }

    /// Appends the head, whose length is yet to be [set](Self::set_length).
    #[inline(always)]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let (first, second) = self.bytes.split_at(FIRST_PART);
        append_with(out, CAPACITY, |spare| {
            spare.put(first);
            spare.put_first(usize::from(self.len) - FIRST_PART, second);
        });
    }

    /// Fills in the length of the head that ends at `head_end`. What follows the head may move.
    #[inline(always)]
    pub(crate) fn set_length(&self, len: usize, head_end: usize, out: &mut Vec<u8>) {
        let at = head_end - usize::from(self.digits_from_end);
        if (10..100).contains(&len) {
            out[at..at + 2].copy_from_slice(&[b'0' + len as u8 / 10, b'0' + len as u8 % 10]);
        } else {
            replace_two_digits(out, at, len);
        }
    }
}

#[inline(never)]
fn replace_two_digits(out: &mut Vec<u8>, at: usize, len: usize) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(len).as_bytes();
    let old_len = out.len();
    out.extend_from_slice(digits);
    out.copy_within(at + 2..old_len, at + digits.len());
    out[at..at + digits.len()].copy_from_slice(digits);
    out.truncate(old_len + digits.len() - 2);
}
