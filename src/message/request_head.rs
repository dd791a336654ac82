//! A checked request head, as offsets into its bytes.

use std::ops::Range;

use http::{Method, Version};

use super::headers::{Headers, is_named, joined_by, push_record};
use super::request_id::REQUEST_ID;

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

/// The form of a head's headers, which [`Headers`] reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    #[default]
    Lines,
    Records,
}

/// How a request can open a tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tunneling {
    /// With an `Upgrade` header, if the request has one (RFC 9110, 7.8).
    #[default]
    ByUpgrade,
    /// Not at all: HTTP/1.0 has no upgrades.
    Never,
    /// The request is a CONNECT (RFC 9110, 9.3.6). Its authority stands for its path too.
    Connect,
    /// The request came as an extended CONNECT (RFC 8441), and has been rewritten as a GET with
    /// `Upgrade`.
    ExtendedConnect,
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
    /// The length of `http://` or `https://` before the authority, if the target is a whole URL.
    pub(crate) scheme_len: u8,
    /// The headers end where the head does.
    pub(crate) headers: Span,
    pub(crate) layout: Layout,
    pub(crate) version: Version,
    pub(crate) body: BodyLength,
    pub(crate) coding: Coding,
    /// What the client asks for.
    pub(crate) persistence: Persistence,
    pub(crate) expects_continue: bool,
    /// An HTTP/1.1 client has said that it does not discard trailers (RFC 9110, 10.1.4).
    pub(crate) takes_trailers: bool,
    /// The request names no host, although its protocol demands one. Its route judges that.
    pub(crate) lacks_host: bool,
    pub(crate) tunneling: Tunneling,
    /// The request has several `Cookie` headers, which are yet to be joined.
    pub(crate) has_split_cookies: bool,
    /// The server has given the request its [`REQUEST_ID`] header.
    pub(crate) has_id: bool,
}

impl RequestHead {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.headers.end as usize
    }

    #[inline(always)]
    pub(crate) fn headers<'a>(&self, raw: &'a [u8]) -> Headers<'a> {
        let authority = (!self.authority.is_empty()).then(|| self.authority.of(raw));
        let headers = self.headers.of(raw);
        match self.layout {
            Layout::Lines => Headers::Lines { lines: headers, at: 0, authority },
            Layout::Records => Headers::Records { records: headers, authority },
        }
    }

    /// A copy of the head and its bytes, in which `replacements` stand for all headers of their names.
    pub(crate) fn with_headers<'a>(
        &self,
        raw: &'a [u8],
        replacements: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) -> (Self, Vec<u8>) {
        let mut copy = raw[..self.headers.start()].to_vec();
        let is_replaced =
            |name: &[u8]| replacements.clone().any(|(other, _)| other.eq_ignore_ascii_case(name));
        let kept = self.headers(raw).filter(|(name, _)| !is_replaced(name));
        // With an authority, the records get their `Host` from that.
        let kept = kept.filter(|(name, _)| self.authority.is_empty() || !is_named(name, b"host"));
        for (name, value) in kept.chain(replacements.clone()) {
            push_record(&mut copy, name, value);
        }
        let headers = Span::new(self.headers.start()..copy.len());
        (Self { headers, layout: Layout::Records, ..self.clone() }, copy)
    }

    /// A copy of the head and its bytes, with another path.
    pub(crate) fn with_path(&self, raw: &[u8], path: &[u8]) -> (Self, Vec<u8>) {
        let mut copy = raw[..self.headers.start()].to_vec();
        let mut push = |part: &[u8]| {
            copy.extend_from_slice(part);
            Span::new(copy.len() - part.len()..copy.len())
        };
        // The parts of a whole target have to stay next to each other.
        push(&raw[self.whole_target().start..][..self.scheme_len.into()]);
        let head = Self {
            authority: push(self.authority.of(raw)),
            path: push(path),
            query: push(self.query.of(raw)),
            headers: push(self.headers.of(raw)),
            ..self.clone()
        };
        (head, copy)
    }

    /// Writes the head to `copy` with its cookies in one header, as HTTP/2 gives them, and with `id`
    /// in the place of any that the client has sent.
    pub(crate) fn normalized(&self, raw: &[u8], id: Option<&[u8]>, copy: &mut Vec<u8>) -> Self {
        copy.clear();
        copy.extend_from_slice(&raw[..self.headers.start()]);
        if let Some(id) = id {
            push_record(copy, REQUEST_ID.as_bytes(), id);
        }
        for (name, value) in self.headers(raw) {
            let is_replaced = (id.is_some() && name.eq_ignore_ascii_case(REQUEST_ID.as_bytes()))
                || (self.has_split_cookies && is_named(name, b"cookie"))
                || (!self.authority.is_empty() && is_named(name, b"host"));
            if !is_replaced {
                push_record(copy, name, value);
            }
        }
        if self.has_split_cookies {
            let cookies = joined_by(b"; ", self.headers(raw), b"cookie").unwrap_or_default();
            push_record(copy, b"cookie", &cookies);
        }
        Self {
            headers: Span::new(self.headers.start()..copy.len()),
            layout: Layout::Records,
            has_split_cookies: false,
            has_id: id.is_some(),
            ..self.clone()
        }
    }

    /// The request's id, if the server has given it one.
    #[inline]
    pub(crate) fn id<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        if self.has_id { self.find_id(raw) } else { None }
    }

    #[inline(never)]
    fn find_id<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        self.headers(raw).find(|(name, _)| *name == REQUEST_ID.as_bytes()).map(|(_, id)| id)
    }

    /// Where the path and the query lie.
    #[inline]
    pub(crate) fn target(&self) -> Range<usize> {
        self.path.start as usize..self.query.end as usize
    }

    /// Where the target lies with its scheme and its authority, if it was sent with them.
    #[inline]
    pub(crate) fn whole_target(&self) -> Range<usize> {
        match usize::from(self.scheme_len) {
            0 => self.target(),
            scheme_len => self.authority.start() - scheme_len..self.target().end,
        }
    }

    #[inline]
    pub(crate) fn path<'a>(&self, raw: &'a [u8]) -> &'a [u8] {
        if self.path.is_empty() { b"/" } else { self.path.of(raw) }
    }
}
