//! A response's status and headers, before a protocol encodes them.

use std::io::Write;
use std::time::SystemTime;

use http::{HeaderValue, StatusCode};

use super::headers::{HeaderList, has_token, is_named};

/// The value of `Server`, unless a handler sets its own.
pub(crate) const SERVER: &str = "corelane";

/// The `Content-Type` that a reply gets from the kind of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContentType {
    Json,
    Text,
    Binary,
}

impl ContentType {
    #[inline(always)]
    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Text => "text/plain; charset=utf-8",
            Self::Binary => "application/octet-stream",
        }
    }

    #[inline]
    pub(crate) fn of_value(value: &[u8]) -> Option<Self> {
        [Self::Json, Self::Text, Self::Binary]
            .into_iter()
            .find(|known| known.as_str().as_bytes() == value)
    }

    #[inline]
    pub(crate) fn header_value(self) -> HeaderValue {
        match self {
            Self::Json => const { HeaderValue::from_static(Self::Json.as_str()) },
            Self::Text => const { HeaderValue::from_static(Self::Text.as_str()) },
            Self::Binary => const { HeaderValue::from_static(Self::Binary.as_str()) },
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct ResponseHead {
    pub(crate) status: StatusCode,
    /// The headers that the program has set.
    pub(crate) headers: HeaderList,
    /// The type to add behind `headers`.
    pub(crate) default_type: Option<ContentType>,
    /// `headers` has a `Server`, which replaces the server's own.
    pub(crate) has_server: bool,
    pub(crate) has_content_type: bool,
    /// The program has set `Connection: close`.
    pub(crate) asks_to_close: bool,
    /// The value of `Date`.
    pub(crate) date: [u8; 29],
    /// The port that `Alt-Svc` names. The worker sets it for a connection, and `reset` leaves it.
    pub(crate) http3_port: Option<u16>,
}

impl ResponseHead {
    pub(crate) fn set_date(&mut self, now: SystemTime) {
        let date = httpdate::HttpDate::from(now.max(SystemTime::UNIX_EPOCH));
        let written = write!(&mut self.date[..], "{date}");
        debug_assert!(written.is_ok(), "a date has a fixed width");
    }

    #[inline(always)]
    pub(crate) fn advertises_http3(&self) -> bool {
        cfg!(feature = "http3") && self.http3_port.is_some()
    }

    /// Calls `write` with the value of `Alt-Svc` (RFC 7838), unless the program has set its own.
    #[inline(always)]
    pub(crate) fn with_alt_svc(&self, write: impl FnOnce(&[u8])) {
        if let Some(port) = self.http3_port.filter(|_| cfg!(feature = "http3"))
            && !self.headers.has(b"alt-svc")
        {
            let (mut digits, mut value) = (itoa::Buffer::new(), *b"h3=\":00000\"");
            let digits = digits.format(port).as_bytes();
            let quote = b"h3=\":".len() + digits.len();
            value[quote - digits.len()..quote].copy_from_slice(digits);
            value[quote] = b'"';
            write(&value[..=quote]);
        }
    }

    /// Makes it a 200 without headers.
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        self.status = StatusCode::OK;
        self.headers.truncate(0);
        self.default_type = None;
        self.has_server = false;
        self.has_content_type = false;
        self.asks_to_close = false;
    }

    /// Adds a header whose name and value are known to be valid.
    #[inline]
    pub(crate) fn add_header(&mut self, name: &[u8], value: &[u8]) {
        if !is_framing_header(name) {
            self.has_server |= is_named(name, b"server");
            self.has_content_type |= is_named(name, b"content-type");
            self.headers.push(name, value);
        } else if is_named(name, b"connection") && has_token(value, b"close") {
            self.asks_to_close = true;
        }
    }

    pub(crate) fn add_headers(&mut self, headers: &HeaderList) {
        for (name, value) in headers.iter() {
            self.add_header(name, value);
        }
    }

    /// Adds those of `defaults` whose names it does not have.
    #[inline(never)]
    pub(crate) fn add_missing_headers(&mut self, defaults: &HeaderList) {
        for (name, value) in defaults.last_of_each_name() {
            let is_typed = self.default_type.is_some() && is_named(name, b"content-type");
            if !is_typed && !self.headers.has(name) {
                self.add_header(name, value);
            }
        }
    }

    pub(crate) fn is_event_stream(&self) -> bool {
        self.headers.iter().any(|(name, value)| {
            let media_type = value.split(|&byte| byte == b';').next().unwrap_or_default();
            is_named(name, b"content-type")
                && media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
        })
    }

    /// RFC 9110, 15.3.5, 15.3.6 and 15.4.5.
    #[inline]
    pub(crate) fn forbids_body(&self) -> bool {
        matches!(self.status.as_u16(), 204 | 205 | 304)
    }
}

/// What a head says about the body behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Framing {
    /// The `Content-Length` to state.
    pub(crate) length: Option<u64>,
    pub(crate) has_body: bool,
}

impl Framing {
    /// `head_only` says that the request was a `HEAD`.
    #[inline(always)]
    pub(crate) fn new(status: StatusCode, head_only: bool, length: Option<u64>) -> Self {
        match status.as_u16() {
            204 | 304 => Self { length: None, has_body: false },
            205 => Self { length: Some(0), has_body: false },
            _ => Self { length, has_body: !head_only && length != Some(0) },
        }
    }
}

/// Whether the server writes this header itself.
#[inline]
pub(crate) fn is_framing_header(name: &[u8]) -> bool {
    is_named(name, b"content-length")
        || is_named(name, b"transfer-encoding")
        || is_named(name, b"connection")
        || is_named(name, b"date")
}
