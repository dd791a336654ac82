//! The one shortcut past the protocols: a plain 200 on HTTP/1.1 is written as it is made.
//!
//! Plain means no header of the program's, no `HEAD`, and a connection that stays open. The bytes
//! are those that HTTP/1.1's encoder would make.

use std::io::Write;

use crate::message::{ContentType, SERVER};
use crate::sys::append;

const PREAMBLE: usize =
    "HTTP/1.1 200 OK\r\nServer: corelane\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len();
const TYPE_NAME: &[u8] = b"Content-Type: ";
const LENGTH_NAME: &[u8] = b"\r\nContent-Length: ";
const HEAD_END: &[u8] = b"\r\n\r\n";

/// How every plain reply starts, ready to copy.
pub(super) struct Preamble([u8; PREAMBLE]);

impl Preamble {
    pub(super) fn new(date: &[u8]) -> Self {
        const START: &[u8] = b"HTTP/1.1 200 OK\r\nServer: ";
        let mut preamble = [0; PREAMBLE];
        let mut rest = &mut preamble[..];
        for part in [START, SERVER.as_bytes(), b"\r\nDate: ", date, b"\r\n"] {
            rest.write_all(part).expect("a date has a fixed width");
        }
        Self(preamble)
    }

    #[inline(always)]
    pub(super) fn write(&self, content_type: ContentType, body: &[u8], out: &mut Vec<u8>) {
        let value = content_type.as_str().as_bytes();
        if let Some(digits) = two_digits(body.len()) {
            append(out, [&self.0, TYPE_NAME, value, LENGTH_NAME, &digits, HEAD_END, body]);
        } else {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(body.len()).as_bytes();
            append(out, [&self.0, TYPE_NAME, value, LENGTH_NAME, digits, HEAD_END, body]);
        }
    }

    /// Writes a head whose length is yet to be [set](set_length).
    #[inline(always)]
    pub(super) fn write_head(&self, content_type: ContentType, out: &mut Vec<u8>) {
        // Two digits are right for a short body, and a long one has to move whatever is guessed.
        let value = content_type.as_str().as_bytes();
        append(out, [&self.0, TYPE_NAME, value, b"\r\nContent-Length: 00\r\n\r\n"]);
    }
}

/// Fills in the length of the body that starts at `body_start`, and returns it.
#[inline(always)]
pub(super) fn set_length(out: &mut Vec<u8>, body_start: usize) -> usize {
    let len = out.len() - body_start;
    let at = body_start - HEAD_END.len() - 2;
    match two_digits(len) {
        Some(digits) => out[at..at + 2].copy_from_slice(&digits),
        None => replace_two_digits(out, at, len),
    }
    len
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

/// The digits of a short body's length. As an array they are written without a call.
#[inline(always)]
fn two_digits(len: usize) -> Option<[u8; 2]> {
    (10..100).contains(&len).then(|| [b'0' + len as u8 / 10, b'0' + len as u8 % 10])
}
