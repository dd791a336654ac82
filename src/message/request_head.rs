//! A checked request head, as offsets into its bytes.

use std::ops::Range;

use http::{Method, Version};

use super::headers::{Headers, push_record};
use crate::sys::append;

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
    /// The protocol finds the end: by chunks, or by the end of a stream.
    Unknown,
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

/// What becomes of an HTTP/1 connection after a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Persistence {
    /// The connection stays open, as HTTP/1.1 assumes.
    #[default]
    Implied,
    /// The connection stays open, which an HTTP/1.0 client has to be told.
    KeepAlive,
    Close,
}

/// Headers are not listed: most requests are answered without a look at any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequestHead {
    pub(crate) method: Method,
    /// Empty only for a target such as `http://host`, where it stands for `/`.
    pub(crate) path: Span,
    /// With its `?`, or empty.
    pub(crate) query: Span,
    /// The host in an absolute target or in `:authority`, or empty.
    pub(crate) authority: Span,
    /// The headers, in a layout that [`Headers`] reads. They end where the head does.
    pub(crate) headers: Span,
    pub(crate) version: Version,
    pub(crate) body: BodyLength,
    pub(crate) coding: Coding,
    /// What the client asks for.
    pub(crate) persistence: Persistence,
    pub(crate) expects_continue: bool,
}

impl RequestHead {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.headers.end as usize
    }

    #[inline(always)]
    pub(crate) fn headers<'a>(&self, raw: &'a [u8]) -> Headers<'a> {
        let authority = (!self.authority.is_empty()).then(|| self.authority.of(raw));
        match self.version {
            Version::HTTP_2 => Headers::Records { records: self.headers.of(raw), authority },
            _ => Headers::Lines { lines: self.headers.of(raw), at: 0, authority },
        }
    }

    /// A copy of the head and its bytes, in which `replacements` stand for all headers of their names.
    pub(crate) fn with_headers<'a>(
        &self,
        raw: &'a [u8],
        replacements: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) -> (Self, Vec<u8>) {
        let mut head = Self { authority: Span::default(), ..self.clone() };
        let mut copy = raw[..self.headers.start()].to_vec();
        let is_replaced =
            |name: &[u8]| replacements.clone().any(|(other, _)| other.eq_ignore_ascii_case(name));
        let kept = head.headers(raw).filter(|(name, _)| !is_replaced(name));
        write_headers(&mut copy, self.version, kept.chain(replacements.clone()));
        head.authority = self.authority;
        head.headers.end_at(copy.len());
        (head, copy)
    }

    /// A head and its bytes, for a request that async middleware may have changed.
    #[cfg(feature = "tokio")]
    pub(crate) fn of_owned<B>(request: &http::Request<B>) -> (Self, Vec<u8>) {
        let (uri, version) = (request.uri(), request.version());
        let mut raw = uri.path().as_bytes().to_vec();
        let path = Span::new(0..raw.len());
        if let Some(query) = uri.query() {
            raw.push(b'?');
            raw.extend_from_slice(query.as_bytes());
        }
        let (query, start) = (Span::new(uri.path().len()..raw.len()), raw.len());
        let headers =
            request.headers().iter().map(|(name, value)| (name.as_ref(), value.as_bytes()));
        write_headers(&mut raw, version, headers);
        let (method, headers) = (request.method().clone(), Span::new(start..raw.len()));
        (Self { method, path, query, headers, version, ..Self::default() }, raw)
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

/// Appends `headers` in the layout that a head of this version has.
fn write_headers<'a>(
    raw: &mut Vec<u8>,
    version: Version,
    headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) {
    for (name, value) in headers {
        match version {
            Version::HTTP_2 => push_record(raw, name, value),
            _ => append(raw, [name, b": ", value, b"\r\n"]),
        }
    }
    if version != Version::HTTP_2 {
        raw.extend_from_slice(b"\r\n");
    }
}
