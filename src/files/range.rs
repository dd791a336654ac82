//! The `Range` header (RFC 9110, 14).

use std::ops::Range;

/// What a `Range` header asks of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// The header is to be ignored.
    Whole,
    /// At least one byte, and all within the file.
    Part(Range<u64>),
    /// Nothing that it asks for exists.
    Unsatisfiable,
}

/// Applies `header` to a file of `len` bytes.
///
/// Several ranges become one if each touches those before it. Otherwise they get the whole file,
/// which the RFC allows, and so no request makes the server send a byte twice.
pub fn select(header: &[u8], len: u64) -> Selection {
    try_select(header, len).unwrap_or(Selection::Whole)
}

fn try_select(header: &[u8], len: u64) -> Option<Selection> {
    let (_, list) = header.split_at_checked(6).filter(|it| it.0.eq_ignore_ascii_case(b"bytes="))?;
    let specs = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let mut selection = None;
    for spec in specs.filter(|spec| !spec.is_empty()) {
        let next = parse(spec, len)?;
        selection = Some(match selection {
            None | Some(Selection::Unsatisfiable) if next.is_empty() => Selection::Unsatisfiable,
            None | Some(Selection::Unsatisfiable) => Selection::Part(next),
            Some(earlier) if next.is_empty() => earlier,
            Some(Selection::Part(part)) if next.start <= part.end && part.start <= next.end => {
                Selection::Part(part.start.min(next.start)..part.end.max(next.end))
            }
            Some(_) => return None,
        });
    }
    selection
}

/// The bytes of the file that one range covers, which may be none.
fn parse(spec: &[u8], len: u64) -> Option<Range<u64>> {
    let dash = spec.iter().position(|&byte| byte == b'-')?;
    match (&spec[..dash], &spec[dash + 1..]) {
        // The end of an empty file is satisfiable, but no `Content-Range` can state it.
        ([], suffix) => number(suffix)
            .filter(|&suffix| len > 0 || suffix == 0)
            .map(|suffix| len.saturating_sub(suffix)..len),
        (first, []) => Some(number(first)?..len),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(len))
        }
    }
}

/// A number too large for 64 bits is past the end of any file, so it saturates.
fn number(digits: &[u8]) -> Option<u64> {
    let push = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, push))
}

#[cfg(test)]
mod tests {
    use super::Selection::{Part, Unsatisfiable, Whole};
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
            ("bytes=0-", 0, Unsatisfiable),
            ("bytes=-1", 0, Whole),
            ("bytes=0-1,5-6", 10, Whole),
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
        fn part_lies_within_the_file(header in "bytes=([0-9]{0,2}-[0-9]{0,22},?){1,3}", len in 0..120u64) {
            if let Part(part) = select(header.as_bytes(), len) {
                assert!(part.start < part.end && part.end <= len);
            }
        }
    }
}
