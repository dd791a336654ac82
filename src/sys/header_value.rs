//! Header values, checked sixteen bytes at a time.

use std::ops::Range;

use bytes::Bytes;
use http::HeaderValue;

use super::scan::{Class, LEAST, Scanner};

/// Most of what `HeaderValue` accepts.
const ALLOWED: Class<1> = [(b' ', b'~')];

/// The value that lies in `range` of `head`, and shares it. `HeaderValue::from_maybe_shared` gives
/// the same, but its check goes byte by byte.
#[inline(always)]
pub(crate) fn header_value(head: &Bytes, range: Range<usize>) -> Option<HeaderValue> {
    // Even a short value takes a vector, which ends behind it.
    let reach = head.len().min(range.end + LEAST);
    let is_allowed = Scanner::new(&head[..reach], range.start).is_some_and(|mut scanner| {
        scanner.skip(ALLOWED);
        scanner.at() >= range.end
    });
    let bytes = head.slice(range);
    if is_allowed {
        // SAFETY: every byte is one that a value may hold.
        return Some(unsafe { HeaderValue::from_maybe_shared_unchecked(bytes) });
    }
    HeaderValue::from_maybe_shared(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_exactly_what_header_value_does() {
        for (at, byte) in [0, 15, 39].into_iter().flat_map(|at| (0..=255).map(move |it| (at, it))) {
            let mut bytes = vec![b'a'; 40];
            bytes[at] = byte;
            for range in [0..40, 0..1, 1..15, 14..16, 16..39, 39..40, 40..40] {
                let expected = HeaderValue::from_bytes(&bytes[range.clone()]).ok();
                assert_eq!(header_value(&bytes.clone().into(), range), expected);
            }
        }
    }
}
