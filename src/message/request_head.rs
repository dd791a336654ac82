//! A checked request head, as offsets into its bytes.

use std::ops::Range;

use http::Method;

use crate::handler::Persistence;
use crate::sys::scan;

/// A range of the head's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub(crate) fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    #[inline]
    pub(crate) fn start(self) -> usize {
        self.start as usize
    }

    #[inline]
    pub(crate) fn end_at(&mut self, end: usize) {
        self.end = end as u32;
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(crate) fn of(self, raw: &[u8]) -> &[u8] {
        &raw[self.range()]
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.start == self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyLength {
    Exactly(u64),
    Chunked,
}

impl Default for BodyLength {
    fn default() -> Self {
        Self::Exactly(0)
    }
}

/// A request's `Content-Encoding`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Coding {
    #[default]
    Identity,
    Gzip,
    Other,
}

/// Header fields are not listed: most requests are answered without a look at any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequestHead {
    pub(crate) method: Method,
    /// Empty only for a target such as `http://host`, where it stands for `/`.
    pub(crate) path: Span,
    /// With its `?`, or empty.
    pub(crate) query: Span,
    /// The host in an absolute target, or empty.
    pub(crate) authority: Span,
    /// The field lines and the empty line after them. Its end is the head's.
    pub(crate) fields: Span,
    pub(crate) version: http::Version,
    pub(crate) body: BodyLength,
    pub(crate) coding: Coding,
    /// What the client asks for.
    pub(crate) persistence: Persistence,
    pub(crate) expects_continue: bool,
}

impl RequestHead {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.fields.end as usize
    }

    /// RFC 9112, 3.2.2: the host in an absolute target overrides the field.
    #[inline(always)]
    pub(crate) fn effective_value<'a>(
        &self,
        raw: &'a [u8],
        name: &[u8],
        value: &'a [u8],
    ) -> &'a [u8] {
        let overridden = !self.authority.is_empty() && name.eq_ignore_ascii_case(b"host");
        if overridden { self.authority.of(raw) } else { value }
    }

    /// Where the path and the query lie.
    #[inline]
    pub(crate) fn target(&self) -> Range<usize> {
        self.path.start as usize..self.query.end as usize
    }

    #[inline]
    pub(crate) fn path<'a>(&self, raw: &'a [u8]) -> &'a [u8] {
        if self.path.is_empty() { b"/" } else { self.path.of(raw) }
    }
}

/// The names and values in field lines that have been checked before.
#[inline]
pub(crate) fn split_lines(lines: &[u8]) -> Fields<'_> {
    Fields { lines, at: 0 }
}

pub(crate) struct Fields<'a> {
    lines: &'a [u8],
    at: usize,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Self { lines, at } = *self;
        // Only the empty line at the end is this short.
        lines.get(at + 2)?;
        let (colon, end) = (scan::find(lines, at, b':')?, scan::find(lines, at, b'\n')?);
        self.at = end + 1;
        let value = match lines.get(colon + 1..end)? {
            [b' ', value @ .., b'\r'] if matches!(value, [b'!'..=0xff, .., b'!'..=0xff]) => value,
            value => value.trim_ascii(),
        };
        Some((lines.get(at..colon)?, value))
    }
}
