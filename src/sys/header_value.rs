//! Header values, checked sixteen bytes at a time.

use bytes::Bytes;
use http::HeaderValue;

use super::scan::{Class, Scanner};

/// Most of what `HeaderValue` accepts.
const ALLOWED: Class<1> = [(b' ', b'~')];

/// Like `HeaderValue::from_maybe_shared`, whose own check goes byte by byte.
#[inline(always)]
pub(crate) fn header_value(bytes: Bytes) -> Option<HeaderValue> {
    let is_allowed = Scanner::new(&bytes, 0).is_some_and(|mut scanner| {
        scanner.skip(ALLOWED);
        scanner.at() == bytes.len()
    });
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
            assert_eq!(header_value(bytes.clone().into()), HeaderValue::from_bytes(&bytes).ok());
        }
    }
}
