//! A header block as a request's head or as its trailers (RFC 9113, 8.2, 8.3 and 8.5). HTTP/3
//! has the same rules (RFC 9114, 4.2 to 4.4).

use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::decoder::FieldDecoder;
use super::field::Field;
use crate::config::Limits;
use crate::message::{
    BodyLength, Coding, ControlHeaders, Headers, Layout, RECORD_PREFIX, Refusal, RequestHead, Span,
    Tunneling, push_record, record_prefix,
};
use crate::service::MAX_TRAILERS;

/// Why a header block was not decoded to its end. Each leaves an HPACK table out of step.
#[derive(Clone, Copy)]
pub(in crate::proto) enum BlockError {
    Corrupt,
    /// It is larger than [`largest_block`].
    Oversized,
    /// The worker has no memory for its fragments.
    NoRoom,
}

/// A head's buffer that has grown past this is not kept for the next.
pub(in crate::proto) const LARGEST_SPARE: usize = 64 * 1024;

const BAD_TARGET: Refusal = Refusal::malformed("the request's :path is not a valid path");
const LONG_TARGET: Refusal =
    Refusal::new(StatusCode::URI_TOO_LONG, "the request's :path is longer than the limit");
const BAD_AUTHORITY: Refusal =
    Refusal::malformed("the request's :authority is not a host with an optional port");

/// How much longer a header's record is than its line in HTTP/1.1, to which the limit refers.
const RECORD_EXCESS: usize = RECORD_PREFIX - ": \r\n".len();

/// A block has to be decoded to its end, to keep the table in step. Up to this size that is done
/// for the sake of a 431, and beyond it the connection ends.
pub(in crate::proto) fn largest_block(limits: &Limits) -> usize {
    limits.max_head.saturating_mul(4).clamp(64 * 1024, i32::MAX as usize)
}

/// What a header block has turned out to be.
pub(in crate::proto) enum Verdict {
    Request,
    /// A CONNECT, plain or extended. The stream's data is the tunnel's, and no body.
    Tunnel,
    /// The request gets an error's status.
    Refused(Refusal),
    /// The stream is reset (RFC 9113, 8.1.1).
    Malformed,
}

/// The pseudo-headers, as bits.
const METHOD: u8 = 1;
const SCHEME: u8 = 2;
const PATH: u8 = 4;
const AUTHORITY: u8 = 8;
const PROTOCOL: u8 = 16;

/// Puts a request's head together in a buffer: the records of the pseudo-headers, into which the
/// head's spans point, and then those of the headers.
///
/// Once the request is refused or malformed, records may be dropped. Only the target is sure to be
/// kept, for the access log, so no other span may be read then.
pub(in crate::proto) struct HeadBuilder<'a> {
    head: &'a mut RequestHead,
    raw: &'a mut Vec<u8>,
    limits: &'a Limits,
    /// The pseudo-headers that have come.
    seen: u8,
    /// Where the headers begin, once one has come.
    headers_start: Option<usize>,
    header_count: usize,
    has_host_header: bool,
    needs_full_check: bool,
    /// The value of `:protocol`.
    protocol: Span,
    /// Where the record lies in which the cookies are joined.
    cookies: Option<Range<usize>>,
    /// The bytes that were decoded and not kept.
    dropped: usize,
    verdict: Verdict,
}

impl<'a> HeadBuilder<'a> {
    #[inline(always)]
    pub(in crate::proto) fn new(
        head: &'a mut RequestHead,
        raw: &'a mut Vec<u8>,
        limits: &'a Limits,
    ) -> Self {
        raw.clear();
        head.layout = Layout::Records;
        head.tunneling = Tunneling::ByUpgrade;
        head.path = Span::default();
        head.query = Span::default();
        head.authority = Span::default();
        head.coding = Coding::Identity;
        head.expects_continue = false;
        Self {
            head,
            raw,
            limits,
            seen: 0,
            headers_start: None,
            header_count: 0,
            has_host_header: false,
            needs_full_check: false,
            protocol: Span::default(),
            cookies: None,
            dropped: 0,
            verdict: Verdict::Request,
        }
    }

    /// Returns the verdict, and the size that the block has decoded to.
    #[inline(always)]
    pub(in crate::proto) fn build<D: FieldDecoder>(
        mut self,
        mut block: &[u8],
        ends_stream: bool,
        decoder: &mut D,
    ) -> Result<(Verdict, usize), BlockError> {
        self.head.version = D::VERSION;
        decoder.begin(&mut block).ok_or(BlockError::Corrupt)?;
        while !block.is_empty() {
            let start = self.raw.len();
            let field = decoder.next(&mut block, self.raw).ok_or(BlockError::Corrupt)?;
            self.add(field, start);
            if self.raw.len() > self.limits.max_head || self.dropped > 0 {
                self.check_size(start)?;
            }
        }
        let size = self.raw.len() + self.dropped;
        self.head.body = if ends_stream { BodyLength::Exactly(0) } else { BodyLength::Unknown };
        self.head.headers = Span::new(self.headers_start.unwrap_or(self.raw.len())..self.raw.len());
        // RFC 9113, 8.3.1: a request has an authority or a `Host`.
        self.head.lacks_host = self.head.authority.is_empty() && !self.has_host_header;
        let is_usual = self.seen | AUTHORITY == METHOD | SCHEME | PATH | AUTHORITY
            && matches!(self.head.method, Method::GET | Method::POST)
            && self.header_count < self.limits.max_headers
            && !self.needs_full_check;
        if !is_usual {
            self.check_whole_head(ends_stream);
        }
        Ok((self.verdict, size))
    }

    /// Takes note of the field whose record, if it has one, is at `start`.
    #[inline(always)]
    fn add(&mut self, field: Field, start: usize) {
        let end = self.raw.len();
        let value = |name: &str| start + RECORD_PREFIX + name.len()..end;
        match field {
            Field::Header => self.add_header(start),
            Field::Get => self.set_method(Method::GET),
            Field::Post => self.set_method(Method::POST),
            Field::Scheme => self.add_pseudo_header(SCHEME),
            Field::Authority => {
                self.add_pseudo_header(AUTHORITY);
                self.head.authority = Span::new(value(":authority"));
            }
            Field::Path => {
                self.add_pseudo_header(PATH);
                self.head.path = Span::new(value(":path"));
                self.head.query = Span::new(end..end);
                if value(":path").len() > self.limits.max_request_line {
                    self.refuse(LONG_TARGET);
                }
            }
            _ => self.add_unusual(field, start),
        }
    }

    #[inline(never)]
    fn add_unusual(&mut self, field: Field, start: usize) {
        let end = self.raw.len();
        let value = |name: &str| start + RECORD_PREFIX + name.len()..end;
        match field {
            Field::OtherMethod => match Method::from_bytes(&self.raw[value(":method")]) {
                Ok(method) => self.set_method(method),
                Err(_) => self.verdict = Verdict::Malformed,
            },
            Field::Target => self.set_target(value(":path").start),
            Field::BadTarget => {
                self.set_target(value(":path").start);
                self.refuse(BAD_TARGET);
            }
            Field::BadAuthority => {
                self.add_pseudo_header(AUTHORITY);
                self.refuse(BAD_AUTHORITY);
            }
            Field::Protocol => {
                self.add_pseudo_header(PROTOCOL);
                self.protocol = Span::new(value(":protocol"));
            }
            // RFC 9113, 8.3.1: the authority overrides `Host`.
            Field::Host if !self.head.authority.is_empty() => {
                self.headers_start.get_or_insert(start);
                self.discard(start);
            }
            Field::Host | Field::Control => {
                self.has_host_header |= field == Field::Host;
                self.needs_full_check = true;
                self.add_header(start);
            }
            Field::Cookie => self.add_cookie(start),
            _ => self.verdict = Verdict::Malformed,
        }
    }

    #[inline(always)]
    fn add_pseudo_header(&mut self, bit: u8) {
        if self.seen & bit != 0 || self.headers_start.is_some() {
            self.verdict = Verdict::Malformed;
        }
        self.seen |= bit;
    }

    #[inline(always)]
    fn set_method(&mut self, method: Method) {
        self.add_pseudo_header(METHOD);
        self.head.method = method;
    }

    fn set_target(&mut self, start: usize) {
        self.add_pseudo_header(PATH);
        let target = &self.raw[start..];
        // RFC 9110, 7.1: a fragment is no part of the target.
        let end = memchr::memchr(b'#', target).unwrap_or(target.len());
        let query = memchr::memchr(b'?', &target[..end]).unwrap_or(end);
        self.head.path = Span::new(start..start + query);
        self.head.query = Span::new(start + query..start + end);
        // `*` is for one method only, which is checked at the end.
        self.needs_full_check |= target == b"*";
        if target.len() > self.limits.max_request_line {
            self.refuse(LONG_TARGET);
        }
    }

    #[inline(always)]
    fn add_header(&mut self, start: usize) {
        self.headers_start.get_or_insert(start);
        self.header_count += 1;
    }

    /// RFC 9113, 8.2.3: cookies come in crumbs, which a handler has to see as one header.
    fn add_cookie(&mut self, start: usize) {
        const BEFORE_VALUE: usize = RECORD_PREFIX + "cookie".len();
        let Some(earlier) = self.cookies.clone() else {
            self.cookies = Some(start..self.raw.len());
            return self.add_header(start);
        };
        let has_too_many = self.header_count > self.limits.max_headers;
        if has_too_many || !matches!(self.verdict, Verdict::Request) {
            // Joining moves bytes, and no handler will see them.
            return;
        }
        // Other headers may have come in between. They go first, so that the crumbs meet.
        self.raw[earlier.start..start].rotate_left(earlier.len());
        self.raw.splice(start..start + BEFORE_VALUE, *b"; ");
        let (start, end) = (start - earlier.len(), self.raw.len());
        let prefix = record_prefix("cookie".len(), end - start - BEFORE_VALUE);
        self.raw[start..start + RECORD_PREFIX].copy_from_slice(&prefix);
        self.cookies = Some(start..end);
    }

    /// Refuses a head that has grown too large, and drops the record at `start` if it is of no use.
    #[cold]
    fn check_size(&mut self, start: usize) -> Result<(), BlockError> {
        let size = self.raw.len() + self.dropped;
        if size - self.header_count * RECORD_EXCESS > self.limits.max_head {
            self.refuse(Refusal::HEAD_TOO_LARGE);
        }
        let is_target = self.head.target().end > start;
        if !matches!(self.verdict, Verdict::Request) && !is_target {
            self.discard(start);
        }
        if size > largest_block(self.limits) {
            return Err(BlockError::Oversized);
        }
        Ok(())
    }

    fn discard(&mut self, start: usize) {
        self.dropped += self.raw.len() - start;
        self.raw.truncate(start);
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal) {
        if matches!(self.verdict, Verdict::Request) {
            self.verdict = Verdict::Refused(refusal);
        }
    }

    #[inline(never)]
    fn check_whole_head(&mut self, ends_stream: bool) {
        let is_connect = self.seen & METHOD != 0 && self.head.method == Method::CONNECT;
        let is_complete = self.seen & (METHOD | SCHEME | PATH) == METHOD | SCHEME | PATH;
        let has_protocol = self.seen & PROTOCOL != 0;
        let is_plain_connect =
            is_connect && self.seen == METHOD | AUTHORITY && !self.head.authority.is_empty();
        if is_connect && !is_plain_connect && !has_protocol {
            return self.refuse(Refusal::NOT_A_PROXY);
        }
        if !is_complete && !is_plain_connect || has_protocol && !is_connect {
            self.verdict = Verdict::Malformed;
        }
        // The authority counts, as `Host` does.
        let header_count = self.header_count + usize::from(!self.head.authority.is_empty());
        if header_count > self.limits.max_headers {
            self.refuse(Refusal::TOO_MANY_HEADERS);
        }
        if !matches!(self.verdict, Verdict::Request) {
            return;
        }
        if self.head.path(self.raw) == b"*" && self.head.method != Method::OPTIONS {
            return self.refuse(BAD_TARGET);
        }
        let headers = Headers::Records { records: self.head.headers.of(self.raw), authority: None };
        if let Err(refusal) =
            ControlHeaders::of(headers).and_then(|control| control.conclude_framed(self.head))
        {
            self.refuse(refusal);
        } else if ends_stream && self.head.body != BodyLength::Exactly(0) {
            self.verdict = Verdict::Malformed;
        } else if is_plain_connect {
            let end = self.head.authority.start() + self.head.authority.of(self.raw).len();
            self.head.path = self.head.authority;
            self.head.query = Span::new(end..end);
            self.ask_for_tunnel(Tunneling::Connect);
        } else if is_connect {
            self.rewrite_as_upgrade();
        }
    }

    fn ask_for_tunnel(&mut self, tunneling: Tunneling) {
        self.head.body = BodyLength::Exactly(0);
        self.head.coding = Coding::Identity;
        self.head.tunneling = tunneling;
        self.verdict = Verdict::Tunnel;
    }

    /// Makes an extended CONNECT (RFC 8441, 4) the GET with `Upgrade` that routes know from HTTP/1.1.
    fn rewrite_as_upgrade(&mut self) {
        push_record(self.raw, b"connection", b"upgrade");
        let protocol = self.protocol.of(self.raw).to_vec();
        push_record(self.raw, b"upgrade", &protocol);
        if protocol == b"websocket" {
            // RFC 8441, 5: the stream needs no key, so any will do.
            push_record(self.raw, b"sec-websocket-key", b"AAAAAAAAAAAAAAAAAAAAAA==");
        }
        self.head.headers.end_at(self.raw.len());
        self.head.method = Method::GET;
        self.ask_for_tunnel(Tunneling::ExtendedConnect);
    }
}

pub(in crate::proto) enum Trailers {
    Valid(HeaderMap),
    Refused(Refusal),
    Malformed,
}

/// Returns the trailers, and the size that the block has decoded to. `record` is a buffer to work in.
pub(in crate::proto) fn decode_trailers(
    mut block: &[u8],
    decoder: &mut impl FieldDecoder,
    record: &mut Vec<u8>,
    limits: &Limits,
) -> Result<(Trailers, usize), BlockError> {
    decoder.begin(&mut block).ok_or(BlockError::Corrupt)?;
    let mut trailers = Trailers::Valid(HeaderMap::new());
    let mut size = 0;
    while !block.is_empty() {
        record.clear();
        let field = decoder.next(&mut block, record).ok_or(BlockError::Corrupt)?;
        size += record.len().saturating_sub(RECORD_EXCESS);
        if size > largest_block(limits) {
            return Err(BlockError::Oversized);
        }
        let Trailers::Valid(map) = &mut trailers else { continue };
        let is_header =
            matches!(field, Field::Header | Field::Host | Field::Cookie | Field::Control);
        trailers = match owned_header(record).filter(|_| is_header) {
            _ if size > limits.max_head.min(MAX_TRAILERS) => {
                Trailers::Refused(Refusal::TRAILERS_TOO_LARGE)
            }
            None => Trailers::Malformed,
            Some((name, value)) => {
                if map.len() < limits.max_headers && map.try_append(name, value).is_ok() {
                    continue;
                }
                Trailers::Refused(Refusal::TOO_MANY_TRAILERS)
            }
        };
    }
    Ok((trailers, size))
}

fn owned_header(mut record: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = crate::message::split_record(&mut record)?;
    Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
}
