//! The headers that the server itself acts on: host, length, codings and persistence.

use http::{StatusCode, Version};

use super::headers::{Headers, decimal, has_token, is_named};
use super::refusal::Refusal;
use super::request_head::{BodyLength, Coding, Persistence, RequestHead};

/// What the headers that have been seen so far say.
#[derive(Default)]
pub(crate) struct ControlHeaders {
    host: bool,
    cookies: usize,
    length: Option<u64>,
    transfer_encoding: bool,
    chunked: bool,
    other_transfer_coding: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
    expects_other: bool,
    takes_trailers: bool,
    coding: Coding,
}

impl ControlHeaders {
    pub(crate) fn of(headers: Headers<'_>) -> Result<Self, Refusal> {
        let mut control = Self::default();
        for (name, value) in headers {
            let may_matter = name.first().is_some_and(|&first| Self::may_matter(name.len(), first));
            if may_matter || is_named(name, b"cookie") {
                control.note(name, value)?;
            }
        }
        Ok(control)
    }

    /// `value` is without the whitespace around it.
    pub(crate) fn note(&mut self, name: &[u8], value: &[u8]) -> Result<(), Refusal> {
        let is = |known: &[u8]| name.eq_ignore_ascii_case(known);
        if is(b"host") {
            if std::mem::replace(&mut self.host, true) {
                return Err(Refusal::malformed("the request has more than one Host field"));
            }
            if !is_host(value) {
                return Err(Refusal::malformed(
                    "the Host field is not a host with an optional port",
                ));
            }
        } else if is(b"connection") {
            self.close |= has_token(value, b"close");
            self.keep_alive |= has_token(value, b"keep-alive");
        } else if is(b"content-length") {
            // RFC 9110, 8.6: a list of equal values is one value that a proxy has repeated.
            for item in value.split(|&byte| byte == b',') {
                let length = decimal(item.trim_ascii())
                    .ok_or(Refusal::malformed("Content-Length is not a decimal number in range"))?;
                if *self.length.get_or_insert(length) != length {
                    return Err(Refusal::malformed(
                        "the request has two different Content-Length values",
                    ));
                }
            }
        } else if is(b"transfer-encoding") {
            self.transfer_encoding = true;
            for coding in items(value) {
                if self.chunked {
                    return Err(NOT_CHUNKED);
                }
                self.chunked = coding.eq_ignore_ascii_case(b"chunked");
                self.other_transfer_coding |= !self.chunked;
            }
        } else if is(b"content-encoding") {
            for coding in items(value).filter(|coding| !is_no_coding(coding)) {
                let gzip =
                    coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip");
                let only = gzip && self.coding == Coding::Identity;
                self.coding = if only { Coding::Gzip } else { Coding::Other };
            }
        } else if is(b"cookie") {
            self.cookies += 1;
        } else if is(b"te") {
            self.takes_trailers |= has_token(value, b"trailers");
        } else if is(b"expect") {
            for expectation in items(value) {
                let known = expectation.eq_ignore_ascii_case(b"100-continue");
                self.expects_continue |= known;
                self.expects_other |= !known;
            }
        }
        Ok(())
    }

    /// Whether [`note`](Self::note) may care for a name of this length and first letter. It also
    /// cares for `Cookie`, but only if there are several.
    #[inline(always)]
    pub(crate) fn may_matter(len: usize, first: u8) -> bool {
        // TE, Host, Expect, Connection, Content-Length, Content-Encoding and Transfer-Encoding.
        // This has the first letter of each at the index of its length.
        b"  t h e   c   c ct".get(len) == Some(&(first | 0x20))
    }

    /// Like [`conclude`](Self::conclude), for a protocol that frames the body itself. There a
    /// length is only a promise of how much is to come.
    #[cfg(feature = "http2")]
    pub(crate) fn conclude_framed(self, head: &mut RequestHead) -> Result<(), Refusal> {
        if self.expects_other {
            return Err(UNKNOWN_EXPECTATION);
        }
        head.body = self.length.map_or(head.body, BodyLength::Exactly);
        if head.body != BodyLength::Exactly(0) {
            head.coding = self.coding;
            head.expects_continue = self.expects_continue;
        }
        Ok(())
    }

    /// Checks the headers of an HTTP/1 request as a whole, and enters what they say in `head`.
    pub(crate) fn conclude(self, head: &mut RequestHead) -> Result<(), Refusal> {
        let modern = head.version == Version::HTTP_11;
        head.lacks_host = modern && !self.host;
        head.has_split_cookies = self.cookies > 1;
        // RFC 9112, 6.1 and 6.3: each of these could end the body elsewhere for a proxy.
        head.body = match self {
            Self { transfer_encoding: false, length, .. } => {
                BodyLength::Exactly(length.unwrap_or(0))
            }
            Self { length: Some(_), .. } => {
                return Err(Refusal::malformed(
                    "the request has both Content-Length and Transfer-Encoding",
                ));
            }
            _ if !modern => return Err(Refusal::malformed("HTTP/1.0 has no Transfer-Encoding")),
            Self { chunked: false, .. } => return Err(NOT_CHUNKED),
            Self { other_transfer_coding: true, .. } => {
                let message = "the only Transfer-Encoding that is supported is chunked";
                return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, message));
            }
            _ => BodyLength::Unknown,
        };
        if modern && self.expects_other {
            return Err(UNKNOWN_EXPECTATION);
        }
        head.takes_trailers = modern && self.takes_trailers;
        head.expects_continue = modern && self.expects_continue;
        head.persistence = match self {
            Self { close: false, .. } if modern => Persistence::Implied,
            Self { close: false, keep_alive: true, .. } => Persistence::KeepAlive,
            _ => Persistence::Close,
        };
        head.coding =
            if head.body == BodyLength::Exactly(0) { Coding::Identity } else { self.coding };
        Ok(())
    }
}

const UNKNOWN_EXPECTATION: Refusal = Refusal::new(
    StatusCode::EXPECTATION_FAILED,
    "the only expectation that is supported is 100-continue",
);
const NOT_CHUNKED: Refusal =
    Refusal::malformed("Transfer-Encoding must end with chunked, and have it once");

/// Whether an item of `Content-Encoding` leaves the body as it is. Some senders of webhooks put the
/// charset there. No registered coding starts like one of these.
fn is_no_coding(item: &[u8]) -> bool {
    const CHARSETS: &str = "charset= utf ascii us-ascii iso- iso_ iso8859 latin windows- cp125 \
        shift_jis euc- gb2312 gbk gb18030 big5 koi8";
    let starts_with = |start: &str| {
        item.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
    };
    item.eq_ignore_ascii_case(b"identity") || CHARSETS.split(' ').any(starts_with)
}

/// The items of a list, without the empty ones that RFC 9110, 5.6.1.2 tells us to skip.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// RFC 9110, 7.2: `uri-host [ ":" port ]`, which may be empty.
pub(crate) fn is_host(value: &[u8]) -> bool {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_~%!$&'()*+,;=".contains(byte);
    let rest = if let [b'[', literal @ ..] = value {
        let len = literal.iter().take_while(|&byte| in_name(byte) || *byte == b':').count();
        match &literal[len..] {
            [b']', rest @ ..] if len > 0 => rest,
            _ => return false,
        }
    } else {
        &value[value.iter().take_while(|byte| in_name(byte)).count()..]
    };
    match rest {
        [] => true,
        [b':', port @ ..] => port.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}
