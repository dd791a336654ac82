//! The head of the reply in progress, and its form on the wire.

use std::time::SystemTime;

use http::{Method, StatusCode};

use super::{AsyncHandler, Error};
use crate::buffer::Output;
use crate::message::{RequestHead, split_lines};
use crate::sys::append;

const STATUS_OK: &[u8] = b"HTTP/1.1 200 OK\r\n";
const SERVER: &[u8] = b"Server: corelane\r\n";
const DATE_AT: usize = STATUS_OK.len() + SERVER.len();
const PREAMBLE: usize = DATE_AT + "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len();

/// What becomes of the connection after a reply, and what the reply says about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Persistence {
    /// It stays open, as HTTP/1.1 assumes.
    #[default]
    Implied,
    /// It stays open, which an HTTP/1.0 client has to be told.
    KeepAlive,
    Close,
}

/// What the request and its connection decide about the form of its reply.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Framing {
    pub(crate) head_only: bool,
    pub(crate) persistence: Persistence,
    /// The reply goes to the socket as it is written: without TLS, and not into HTTP/2's frames.
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    pub(crate) direct: bool,
}

impl Framing {
    #[inline]
    pub(crate) fn of(head: &RequestHead) -> Self {
        let head_only = matches!(head.method, Method::HEAD);
        Self { head_only, persistence: head.persistence, direct: false }
    }
}

/// One per worker, used for one reply at a time.
pub(crate) struct Draft {
    /// How most replies start, ready to copy: the status line of a 200, `Server` and `Date`.
    preamble: [u8; PREAMBLE],
    pub(crate) status: StatusCode,
    pub(crate) framing: Framing,
    /// The handler's field lines.
    pub(crate) fields: Vec<u8>,
    /// How much of `fields` came from wrappers, and so survives an error.
    pub(crate) kept: usize,
    /// Whether `fields` has one that replaces the server's own.
    has_server: bool,
    pub(super) has_content_type: bool,
    /// A handler has set `Connection: close`.
    pub(crate) asked_to_close: bool,
    /// The first misuse by the handler, which finishing the reply reports.
    pub(super) fault: Option<&'static str>,
    /// The length of the body, once the reply is finished.
    pub(crate) finished: Option<u64>,
    /// Who is to answer in the inline handler's place.
    pub(crate) passed: Option<AsyncHandler>,
}

impl Draft {
    pub(crate) fn new() -> Self {
        let mut draft = Self {
            preamble: [0; PREAMBLE],
            status: StatusCode::OK,
            framing: Framing::default(),
            fields: Vec::with_capacity(256),
            kept: 0,
            has_server: false,
            has_content_type: false,
            asked_to_close: false,
            fault: None,
            finished: None,
            passed: None,
        };
        draft.set_date(SystemTime::now());
        draft
    }

    pub(crate) fn set_date(&mut self, now: SystemTime) {
        use std::io::Write;
        let date = httpdate::HttpDate::from(now.max(SystemTime::UNIX_EPOCH));
        let mut rest = &mut self.preamble[..];
        // A date has a fixed width, so all of this fits.
        let _ = rest.write_all(STATUS_OK).and(rest.write_all(SERVER));
        let _ = write!(rest, "Date: {date}\r\n");
    }

    /// The value of the `Date` field.
    #[cfg(feature = "http2")]
    pub(crate) fn date(&self) -> &[u8] {
        &self.preamble[DATE_AT + "Date: ".len()..PREAMBLE - 2]
    }

    #[inline]
    pub(crate) fn begin(&mut self, framing: Framing) {
        self.status = StatusCode::OK;
        self.framing = framing;
        self.fields.clear();
        self.kept = 0;
        (self.has_server, self.has_content_type) = (false, false);
        self.asked_to_close = false;
        self.fault = None;
        self.finished = None;
    }

    /// Forgets what a handler did before it failed.
    pub(crate) fn roll_back(&mut self) {
        let kept = self.fields[..self.kept].to_vec();
        self.fields.clear();
        (self.has_server, self.has_content_type) = (false, false);
        self.restore(&kept);
        self.fault = None;
        self.passed = None;
    }

    /// Starts with the field lines that wrappers have set before.
    #[inline]
    pub(crate) fn restore(&mut self, lines: &[u8]) {
        if !lines.is_empty() {
            split_lines(lines).for_each(|(name, value)| self.add_header(name, value));
            self.kept = self.fields.len();
        }
    }

    /// Adds a field whose name and value are known to be valid.
    #[inline]
    pub(crate) fn add_header(&mut self, name: &[u8], value: &[u8]) {
        if !is_framing_header(name) {
            self.has_server |= is_named(name, b"server");
            self.has_content_type |= is_named(name, b"content-type");
            append(&mut self.fields, [name, b": ", value, b"\r\n"]);
        } else if is_named(name, b"connection") && has_token(value, b"close") {
            (self.framing.persistence, self.asked_to_close) = (Persistence::Close, true);
        }
    }

    #[inline(always)]
    pub(crate) fn add_content_type(&mut self, value: &[u8]) {
        self.has_content_type = true;
        append(&mut self.fields, [b"content-type: ", value, b"\r\n"]);
    }

    /// Whether the reply is the [`preamble`](Self::preamble), the body's type and length, and the body.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.status == StatusCode::OK
            && self.fields.is_empty()
            && self.framing.persistence == Persistence::Implied
            && !self.framing.head_only
            && self.fault.is_none()
    }

    #[inline(always)]
    pub(super) fn preamble(&self) -> &[u8; PREAMBLE] {
        &self.preamble
    }

    /// Refuses a reply that the handler got wrong.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.fault {
            Some(fault) => Err(Error::internal(fault)),
            None if self.status.is_informational() => {
                Err(Error::internal("a 1xx status cannot be the answer to a request"))
            }
            None => Ok(()),
        }
    }

    /// Writes the head, up to the fields that frame the body.
    pub(crate) fn write_head(&self, out: &mut Output) {
        if self.status == StatusCode::OK && !self.has_server {
            out.push(&self.preamble);
        } else {
            let reason = self.status.canonical_reason().unwrap_or("");
            for part in ["HTTP/1.1 ", self.status.as_str(), " ", reason, "\r\n"] {
                out.push(part.as_bytes());
            }
            out.push(&self.preamble[if self.has_server { DATE_AT } else { STATUS_OK.len() }..]);
        }
        out.push(&self.fields);
        match self.framing.persistence {
            Persistence::Implied => {}
            Persistence::KeepAlive => out.push(b"Connection: keep-alive\r\n"),
            Persistence::Close => out.push(b"Connection: close\r\n"),
        }
    }

    /// RFC 9110, 15.3.5 and 15.4.5: these end with their head, and state no length.
    pub(crate) fn forbids_body(&self) -> bool {
        matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }
}

/// Whether the server writes this field itself.
#[inline]
pub(crate) fn is_framing_header(name: &[u8]) -> bool {
    is_named(name, b"content-length")
        || is_named(name, b"transfer-encoding")
        || is_named(name, b"connection")
        || is_named(name, b"date")
}

/// `name` is a token, in which only a capital letter becomes a small one by gaining this bit.
#[inline(always)]
fn is_named<const N: usize>(name: &[u8], lower_case: &[u8; N]) -> bool {
    <[u8; N]>::try_from(name).is_ok_and(|name| name.map(|byte| byte | 0x20) == *lower_case)
}

/// Whether a comma-separated list has this token, in any case.
pub(crate) fn has_token(list: &[u8], token: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|item| item.trim_ascii().eq_ignore_ascii_case(token))
}
