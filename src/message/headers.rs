//! Headers that have been checked, in the two layouts in which they are kept.
//!
//! HTTP/1.1's stay in the *lines* that they arrived in. All others are *records*: the lengths of
//! the name and of the value, then the name and the value.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue};

use crate::sys::{append, scan};

/// The bytes of a record before its name.
pub(crate) const RECORD_PREFIX: usize = 8;

#[inline(always)]
pub(crate) fn record_prefix(name_len: usize, value_len: usize) -> [u8; RECORD_PREFIX] {
    (name_len as u64 | (value_len as u64) << 32).to_le_bytes()
}

#[inline(always)]
pub(crate) fn push_record(records: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    append(records, [&record_prefix(name.len(), value.len()), name, value]);
}

/// Takes the name and the value of the record at the front of `records`.
#[inline(always)]
pub(crate) fn split_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (prefix, rest) = records.split_first_chunk::<RECORD_PREFIX>()?;
    let lengths = u64::from_le_bytes(*prefix);
    let (name, rest) = rest.split_at_checked(lengths as u32 as usize)?;
    let (value, rest) = rest.split_at_checked((lengths >> 32) as usize)?;
    *records = rest;
    Some((name, value))
}

/// An iterator over names and values.
#[derive(Clone)]
pub(crate) enum Headers<'a> {
    Lines {
        lines: &'a [u8],
        at: usize,
        /// RFC 9112, 3.2.2: the host in an absolute target replaces the value of `Host`.
        authority: Option<&'a [u8]>,
    },
    Records {
        records: &'a [u8],
        /// RFC 9113, 8.3.1: `:authority` stands for `Host`, and comes first.
        authority: Option<&'a [u8]>,
    },
}

impl<'a> Headers<'a> {
    /// The headers in `lines`, which end with an empty line.
    #[inline]
    pub(crate) fn in_lines(lines: &'a [u8]) -> Self {
        Self::Lines { lines, at: 0, authority: None }
    }

    /// Moves past the next header, if that is exactly `line` and means what it says.
    #[inline(always)]
    pub(crate) fn skip_line(&mut self, line: &[u8]) -> bool {
        match self {
            Self::Lines { lines, at, authority: None } if lines[*at..].starts_with(line) => {
                *at += line.len();
                true
            }
            _ => false,
        }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Lines { lines, at, authority } => {
                let (name, value) = next_line(lines, at)?;
                match authority {
                    Some(host) if is_named(name, b"host") => Some((name, host)),
                    _ => Some((name, value)),
                }
            }
            Self::Records { records, authority } => match authority.take() {
                Some(host) => Some((b"host", host)),
                None => split_record(records),
            },
        }
    }
}

#[inline(always)]
fn next_line<'a>(lines: &'a [u8], at: &mut usize) -> Option<(&'a [u8], &'a [u8])> {
    let start = *at;
    // Only the empty line at the end is this short.
    lines.get(start + 2)?;
    let colon = scan::find(lines, start, b':')?;
    let end = scan::find(lines, start, b'\n')?;
    *at = end + 1;
    let value = match lines.get(colon + 1..end)? {
        [b' ', value @ .., b'\r'] if matches!(value, [b'!'..=0xff, .., b'!'..=0xff]) => value,
        value => value.trim_ascii(),
    };
    Some((lines.get(start..colon)?, value))
}

/// Headers in one buffer of records, which can be used again without allocating.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderList(Vec<u8>);

impl HeaderList {
    #[inline(always)]
    pub(crate) fn push(&mut self, name: &[u8], value: &[u8]) {
        push_record(&mut self.0, name, value);
    }

    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut records = &self.0[..];
        std::iter::from_fn(move || split_record(&mut records))
    }

    /// The headers as those of the `http` crate. Only a name of more than 64 KiB would be left out.
    pub(crate) fn owned<'a>(
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        headers.filter_map(|(name, value)| {
            HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok())
        })
    }

    pub(crate) fn has(&self, name: &[u8]) -> bool {
        self.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    /// The headers that no later one shares its name with.
    pub(crate) fn last_of_each_name(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let is_repeated = |index: usize, name: &[u8]| {
            self.iter().skip(index + 1).any(|(other, _)| other.eq_ignore_ascii_case(name))
        };
        let numbered = self.iter().enumerate();
        numbered.filter(move |(index, (name, _))| !is_repeated(*index, name)).map(|(_, it)| it)
    }

    /// The size of the records, which [`truncate`](Self::truncate) can go back to.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn truncate(&mut self, size: usize) {
        self.0.truncate(size);
    }
}

/// Compares a header's name without regard to case. `name` has to be a token.
#[inline(always)]
pub(crate) fn is_named<const N: usize>(name: &[u8], lower_case: &[u8; N]) -> bool {
    // In a token, only a capital letter becomes a small one by gaining this bit.
    <[u8; N]>::try_from(name).is_ok_and(|name| name.map(|byte| byte | 0x20) == *lower_case)
}

/// The values of all headers of one name, as one list.
pub(crate) fn joined<'a, const N: usize>(
    headers: Headers<'a>,
    lower_case: &[u8; N],
) -> Option<Cow<'a, [u8]>> {
    joined_by(b",", headers, lower_case)
}

pub(super) fn joined_by<'a, const N: usize>(
    separator: &[u8],
    headers: Headers<'a>,
    lower_case: &[u8; N],
) -> Option<Cow<'a, [u8]>> {
    let mut values = headers.filter(|(name, _)| is_named(name, lower_case)).map(|(_, value)| value);
    let mut list = Cow::Borrowed(values.next()?);
    for value in values {
        list.to_mut().extend(separator.iter().chain(value));
    }
    Some(list)
}

/// Why a header that the program has made cannot be sent, if it cannot.
#[inline]
pub(crate) fn header_fault(name: &[u8], value: &[u8]) -> Option<&'static str> {
    let control = |found, &byte: &u8| found | (byte.is_ascii_control() & (byte != b'\t'));
    if !is_token(name) {
        Some("a reply's header name is not a token")
    } else if value.iter().fold(false, control) {
        Some("a reply's header value holds a control character")
    } else {
        None
    }
}

/// RFC 9110, 5.6.2.
pub(crate) fn is_token(text: &[u8]) -> bool {
    let in_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"-!#$%&'*+.^_`|~".contains(byte);
    !text.is_empty() && text.iter().all(in_token)
}

/// Whether a comma-separated list has this token, in any case.
pub(crate) fn has_token(list: &[u8], token: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|item| item.trim_ascii().eq_ignore_ascii_case(token))
}

/// Parses a number. Unlike `str::parse`, it takes no sign.
pub(crate) fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |value, digit| {
        value.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    })
}

/// About what `map` takes besides the bytes of its values. Even an empty header has a large entry.
#[inline]
pub(crate) fn map_overhead(map: &http::HeaderMap) -> usize {
    const ENTRY_SIZE: usize = 160;
    map.capacity().max(map.len()) * ENTRY_SIZE
}
