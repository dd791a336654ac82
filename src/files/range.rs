//! The `Range` header (RFC 9110, 14).

use std::ops::Range;

/// The most ranges that a header may list. A longer list gets the whole file.
const MAX_RANGES: usize = 200;

/// What a `Range` header asks of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// The header is to be ignored.
    Whole,
    /// At least one byte, and all within the file.
    Part(Range<u64>),
    /// Two or more such ranges, in the order of the request. No two of them overlap or touch.
    Parts(Vec<Range<u64>>),
    /// None of the bytes that the header asks for exists.
    Unsatisfiable,
}

/// Applies `header` to a file of `len` bytes.
///
/// Ranges that overlap or touch are merged, so no request makes the server send a byte twice.
pub fn select(header: &[u8], len: u64) -> Selection {
    try_select(header, len).unwrap_or(Selection::Whole)
}

fn try_select(header: &[u8], len: u64) -> Option<Selection> {
    let (_, list) = header.split_at_checked(6).filter(|it| it.0.eq_ignore_ascii_case(b"bytes="))?;
    let specs = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let mut parts = Vec::new();
    let mut count = 0;
    for spec in specs.filter(|spec| !spec.is_empty()) {
        count += 1;
        if count > MAX_RANGES {
            return None;
        }
        let range = parse(spec, len)?;
        if !range.is_empty() {
            merge(&mut parts, range);
        }
    }
    match parts.len() {
        _ if count == 0 => None,
        0 => Some(Selection::Unsatisfiable),
        1 => parts.pop().map(Selection::Part),
        _ => Some(Selection::Parts(parts)),
    }
}

/// Adds `new` to `parts`. If it overlaps or touches some, their union takes the place of the first.
fn merge(parts: &mut Vec<Range<u64>>, new: Range<u64>) {
    let touches = |part: &Range<u64>| new.start <= part.end && part.start <= new.end;
    let place = parts.iter().position(touches).unwrap_or(parts.len());
    let mut union = new.clone();
    for part in parts.extract_if(.., |part| touches(part)) {
        union = union.start.min(part.start)..union.end.max(part.end);
    }
    parts.insert(place, union);
}

/// The value of `Content-Range` for a range that is not empty, of a file of `len` bytes.
pub(super) fn content_range(range: &Range<u64>, len: u64) -> String {
    format!("bytes {}-{}/{len}", range.start, range.end - 1)
}

/// The bytes of the file that one range covers, which may be none. `None` means that the header is
/// to be ignored.
fn parse(spec: &[u8], len: u64) -> Option<Range<u64>> {
    let dash = spec.iter().position(|&byte| byte == b'-')?;
    let (first, last) = (&spec[..dash], &spec[dash + 1..]);
    if first.is_empty() {
        let suffix = number(last)?;
        // The end of an empty file is satisfiable, but no `Content-Range` can state it.
        return (len > 0 || suffix == 0).then(|| len.saturating_sub(suffix)..len);
    }
    let first = number(first)?;
    let last = if last.is_empty() { u64::MAX } else { number(last)? };
    // Some clients always ask from byte 0, and they should get an empty file too.
    if first > last || (first == 0 && len == 0) {
        return None;
    }
    Some(first..last.saturating_add(1).min(len))
}

/// A number too large for 64 bits is past the end of any file, so it saturates.
fn number(digits: &[u8]) -> Option<u64> {
    let push = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, push))
}

#[cfg(test)]
mod tests {
    use super::Selection::{Part, Parts, Unsatisfiable, Whole};
    use super::*;

    #[test]
    fn every_form_of_range_is_understood() {
        for (header, len, expected) in [
            ("bytes=0-0", 10, Part(0..1)),
            ("Bytes=2-", 10, Part(2..10)),
            ("bytes=-3", 10, Part(7..10)),
            ("bytes=-30", 10, Part(0..10)),
            ("bytes=9-99999999999999999999999", 10, Part(9..10)),
            ("bytes=0-1, ,2-4,1-2", 10, Part(0..5)),
            ("bytes=20-,1-2,30-", 10, Part(1..3)),
            ("bytes=10-", 10, Unsatisfiable),
            ("bytes=-0,99999999999999999999999-", 10, Unsatisfiable),
            ("bytes=0-", 0, Whole),
            ("bytes=0-99", 0, Whole),
            ("bytes=1-", 0, Unsatisfiable),
            ("bytes=-1", 0, Whole),
            ("bytes=5-6,0-1", 10, Parts(vec![5..7, 0..2])),
            ("bytes=0-0,9-,4-4,1-3", 10, Parts(vec![0..5, 9..10])),
            (&format!("bytes={}", "0-0,".repeat(200)), 10, Part(0..1)),
            (&format!("bytes={}", "0-0,".repeat(201)), 10, Whole),
            ("bytes=3-2", 10, Whole),
            ("bytes=+1-2", 10, Whole),
            ("bytes=-", 10, Whole),
            ("bytes=", 10, Whole),
            ("lines=1-2", 10, Whole),
        ] {
            assert_eq!(select(header.as_bytes(), len), expected, "{header} of {len}");
        }
    }

    proptest::proptest! {
        #[test]
        fn parts_lie_apart_and_within_the_file(header in "bytes=([0-9]{0,2}-[0-9]{0,22},?){1,6}", len in 0..120u64) {
            let mut parts = match select(header.as_bytes(), len) {
                Part(part) => vec![part],
                Parts(parts) => parts,
                Whole | Unsatisfiable => Vec::new(),
            };
            parts.sort_by_key(|part| part.start);
            assert!(parts.iter().all(|part| part.start < part.end && part.end <= len));
            assert!(parts.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
