//! Strings, with their quotes and escapes.

use crate::sys::{SpareCapacity, append, append_with};

/// How many bytes of a long string are checked at once: those of an SSE2 or NEON vector.
const BLOCK: usize = 16;

/// Writes a field's name and its colon. For a constant, the compiler leaves only a few stores.
#[inline(always)]
pub(super) fn write_name(out: &mut Vec<u8>, name: &'static str) {
    if is_plain(name.as_bytes()) {
        append(out, [b"\"", name.as_bytes(), b"\":"]);
    } else {
        write(out, name);
        out.push(b':');
    }
}

/// Writes `text` as a string.
#[inline]
pub(super) fn write(out: &mut Vec<u8>, text: &str) {
    match text.len() {
        0..4 => write_tiny(out, text.as_bytes()),
        4..8 => write_short::<4>(out, text.as_bytes()),
        8..16 => write_short::<8>(out, text.as_bytes()),
        16..=32 => write_short::<16>(out, text.as_bytes()),
        _ => write_long(out, text.as_bytes()),
    }
}

/// Writes at most three bytes.
#[inline(never)]
fn write_tiny(out: &mut Vec<u8>, text: &[u8]) {
    append_with(out, longest_output(3), |spare| {
        spare.put(b"\"");
        for &byte in text.iter().take(3) {
            put_byte(spare, byte);
        }
        spare.put(b"\"");
    });
}

/// Writes from `N` to `2 * N` bytes as two pieces that overlap, which takes no loop and no call.
#[inline(never)]
fn write_short<const N: usize>(out: &mut Vec<u8>, text: &[u8]) {
    debug_assert!((N..=2 * N).contains(&text.len()));
    let overhang = text.len() - N;
    let (first, last) = (&text[..N], &text[overhang..]);
    append_with(out, longest_output(2 * N), |spare| {
        spare.put(b"\"");
        if !is_plain(first) {
            put_escaped(spare, text);
        } else if is_plain(last) {
            spare.put_first(overhang, first);
            spare.put(last);
        } else {
            spare.put_first(overhang, first);
            put_escaped(spare, last);
        }
        spare.put(b"\"");
    });
}

#[inline(never)]
fn write_long(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    // Space for the worst case is reserved a piece at a time, so that a large text does not take six
    // times its size.
    for piece in text.chunks(16 * BLOCK) {
        append_with(out, longest_output(piece.len()), |spare| {
            let (blocks, tail) = piece.as_chunks::<BLOCK>();
            for block in blocks {
                if is_plain(block) {
                    spare.put(block);
                } else {
                    put_escaped(spare, block);
                }
            }
            put_escaped(spare, tail);
        });
    }
    out.push(b'"');
}

/// The space for the quotes and `len` bytes, if each of them takes the longest escape.
#[inline(always)]
fn longest_output(len: usize) -> usize {
    len * br"\u0000".len() + 2
}

#[inline(always)]
fn put_escaped(spare: &mut SpareCapacity<'_>, text: &[u8]) {
    let (quads, tail) = text.as_chunks::<4>();
    for quad in quads {
        if is_plain_quad(*quad) {
            spare.put(quad);
        } else {
            for &byte in quad {
                put_byte(spare, byte);
            }
        }
    }
    for &byte in tail {
        put_byte(spare, byte);
    }
}

/// Like [`is_plain`], within one register.
#[inline(always)]
fn is_plain_quad(quad: [u8; 4]) -> bool {
    let each = |byte: u8| u32::from_ne_bytes([byte; 4]);
    let word = u32::from_ne_bytes(quad);
    // Flipping bit 1 moves the quote next to the control characters, and keeps those together. A
    // subtraction sets the top bit of an ASCII byte only if that or an earlier byte is too small.
    let control_or_quote = (word ^ each(2)).wrapping_sub(each((b'"' ^ 2) + 1));
    let backslash = (word ^ each(b'\\')).wrapping_sub(each(1));
    (control_or_quote | backslash) & !word & each(0x80) == 0
}

#[inline(always)]
fn put_byte(spare: &mut SpareCapacity<'_>, byte: u8) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match ESCAPES[usize::from(byte)] {
        0 => spare.put(&[byte]),
        b'u' => {
            let (high, low) = (HEX[usize::from(byte / 16)], HEX[usize::from(byte % 16)]);
            spare.put(&[b'\\', b'u', b'0', b'0', high, low]);
        }
        letter => spare.put(&[b'\\', letter]),
    }
}

/// Whether no byte needs an escape. Without an early exit, the loop becomes vector instructions.
#[inline(always)]
fn is_plain(bytes: &[u8]) -> bool {
    let mut needs_escape = false;
    for &byte in bytes {
        needs_escape |= (byte < b' ') | (byte == b'"') | (byte == b'\\');
    }
    !needs_escape
}

/// For each byte, the letter that follows the backslash in its escape, or zero if it needs none
/// (RFC 8259, 7).
const ESCAPES: &[u8; 256] = &{
    let mut letters = [0; 256];
    let mut byte = 0;
    while byte < letters.len() {
        letters[byte] = match byte as u8 {
            b'"' => b'"',
            b'\\' => b'\\',
            0x08 => b'b',
            0x0c => b'f',
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            b' '.. => 0,
            _ => b'u',
        };
        byte += 1;
    }
    letters
};
