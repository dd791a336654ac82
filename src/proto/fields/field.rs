//! What a field of a header block is to the server. It is worked out once, when the field is
//! decoded, and HPACK keeps it in its table.

use crate::message::{is_host, is_token};

/// What a field's name says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::proto) enum Name {
    Method,
    Scheme,
    Path,
    Authority,
    Protocol,
    Host,
    Cookie,
    /// A header that says how the body comes.
    Control,
    Te,
    Other,
    /// RFC 9113, 8.2 and 8.3: no request may have it.
    Forbidden,
}

impl Name {
    pub(in crate::proto) fn of(name: &[u8]) -> Self {
        match Self::of_valid(name) {
            Self::Other if !is_token(name) || name.iter().any(u8::is_ascii_uppercase) => {
                Self::Forbidden
            }
            known => known,
        }
    }

    pub(in crate::proto) fn is_pseudo_header(self) -> bool {
        matches!(self, Self::Method | Self::Scheme | Self::Path | Self::Authority | Self::Protocol)
    }

    /// For a name that is known to be a pseudo-header's, or a token in lower case.
    pub(in crate::proto) const fn of_valid(name: &[u8]) -> Self {
        match name {
            b":method" => Self::Method,
            b":scheme" => Self::Scheme,
            b":path" => Self::Path,
            b":authority" => Self::Authority,
            b":protocol" => Self::Protocol,
            b"host" => Self::Host,
            b"cookie" => Self::Cookie,
            b"content-length" | b"content-encoding" | b"expect" => Self::Control,
            b"te" => Self::Te,
            [b':', ..]
            | b"connection"
            | b"keep-alive"
            | b"proxy-connection"
            | b"transfer-encoding"
            | b"upgrade" => Self::Forbidden,
            _ => Self::Other,
        }
    }
}

/// An entry of HPACK's or QPACK's static table.
pub(in crate::proto) struct StaticEntry {
    pub(in crate::proto) name: &'static [u8],
    pub(in crate::proto) value: &'static [u8],
    pub(in crate::proto) meaning: Name,
}

pub(in crate::proto) const fn entry(name: &'static str, value: &'static str) -> StaticEntry {
    let (name, value) = (name.as_bytes(), value.as_bytes());
    StaticEntry { name, value, meaning: Name::of_valid(name) }
}

/// What a name and a value are together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::proto) enum Field {
    Get,
    Post,
    OtherMethod,
    Scheme,
    /// A `:path` that is only a path.
    Path,
    /// A `:path` with a query or a fragment, with text that is not ASCII, or `*`.
    Target,
    BadTarget,
    Authority,
    BadAuthority,
    Protocol,
    Host,
    Cookie,
    Control,
    Header,
    /// The field makes its request malformed (RFC 9113, 8.1.1).
    Malformed,
}

impl Field {
    /// A header's `value` is without the whitespace around it.
    #[inline(always)]
    pub(in crate::proto) fn of(name: Name, value: &[u8]) -> Self {
        let in_path = |byte: &u8| byte.is_ascii_graphic() & (*byte != b'?') & (*byte != b'#');
        if name == Name::Path && value.starts_with(b"/") && value.iter().all(in_path) {
            return Self::Path;
        }
        Self::of_other(name, value)
    }

    fn of_other(name: Name, value: &[u8]) -> Self {
        // Without a branch for each byte, the compiler checks many at a time.
        let control = |found, &byte: &u8| found | (byte.is_ascii_control() & (byte != b'\t'));
        if value.iter().fold(false, control) {
            return Self::Malformed;
        }
        match (name, value) {
            (Name::Other, _) => Self::Header,
            (Name::Method, b"GET") => Self::Get,
            (Name::Method, b"POST") => Self::Post,
            (Name::Method, _) if is_token(value) => Self::OtherMethod,
            (Name::Scheme, _) if is_token(value) => Self::Scheme,
            (Name::Path, [b'/', ..] | b"*") if is_target(value) => Self::Target,
            (Name::Path, [_, ..]) => Self::BadTarget,
            (Name::Authority, _) if is_host(value) => Self::Authority,
            (Name::Authority, _) => Self::BadAuthority,
            (Name::Protocol, _) if is_token(value) => Self::Protocol,
            (Name::Host, _) => Self::Host,
            (Name::Cookie, _) => Self::Cookie,
            (Name::Control, _) => Self::Control,
            (Name::Te, _) if value.eq_ignore_ascii_case(b"trailers") => Self::Header,
            (Name::Method | Name::Scheme | Name::Path | Name::Protocol, _) => Self::Malformed,
            (Name::Te | Name::Forbidden, _) => Self::Malformed,
        }
    }
}

/// Whether HTTP/1.1's parser would take this target. `value` has no control character but tabs.
fn is_target(value: &[u8]) -> bool {
    let has_space = value.iter().fold(false, |found, &byte| found | (byte <= b' '));
    !has_space && (value.is_ascii() || str::from_utf8(value).is_ok())
}
