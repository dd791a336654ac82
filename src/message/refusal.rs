//! Reasons to refuse a request. None of them repeats a byte of it.

use std::fmt;

use http::StatusCode;

/// A status and a line of text. A handler that reads its body gets the same thing as an error.
pub(crate) type Refusal = BodyError;

/// Why a request's body could not be read. `?` in a handler answers with its status.
#[derive(Clone, Debug)]
pub struct BodyError {
    status: StatusCode,
    message: &'static str,
    late: Option<Late>,
    is_overload: bool,
}

/// The part of a request that did not arrive in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Late {
    Head,
    Body,
}

impl BodyError {
    pub(crate) const TOO_LARGE: Self =
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "the request body is larger than the limit");
    pub(crate) const HEAD_TOO_LARGE: Self =
        Self::headers_too_large("the request head is larger than the limit");
    pub(crate) const TOO_MANY_HEADERS: Self =
        Self::headers_too_large("the request has too many header fields");
    pub(crate) const TRAILERS_TOO_LARGE: Self =
        Self::headers_too_large("the trailer section is larger than the limit");
    pub(crate) const TOO_MANY_TRAILERS: Self =
        Self::headers_too_large("the request has too many trailer fields");
    pub(crate) const NO_MEMORY: Self =
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server has no room for this request now");
    pub(crate) const OVERLOADED: Self = Self {
        is_overload: true,
        ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is overloaded")
    };
    pub(crate) const CUT_SHORT: Self =
        Self::malformed("the connection ended before the request did");
    pub(crate) const NO_HOST: Self = Self::malformed("the request needs a Host field");
    pub(crate) const NOT_A_PROXY: Self =
        Self::new(StatusCode::NOT_IMPLEMENTED, "this server is not a proxy");
    pub(crate) const HEAD_TIMEOUT: Self =
        Self::timeout(Late::Head, "the request head did not arrive in time");
    pub(crate) const BODY_TIMEOUT: Self =
        Self::timeout(Late::Body, "the request body did not arrive in time");

    pub(crate) const fn new(status: StatusCode, message: &'static str) -> Self {
        Self { status, message, late: None, is_overload: false }
    }

    pub(crate) const fn malformed(message: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    const fn headers_too_large(message: &'static str) -> Self {
        Self::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message)
    }

    const fn timeout(late: Late, message: &'static str) -> Self {
        Self { late: Some(late), ..Self::new(StatusCode::REQUEST_TIMEOUT, message) }
    }

    /// The status that says what went wrong: 400, 408, 413, 431 or 503.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn message(&self) -> &'static str {
        self.message
    }

    pub(crate) fn is_overload(&self) -> bool {
        self.is_overload
    }

    pub(crate) fn late(&self) -> Option<Late> {
        self.late
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message)
    }
}

impl std::error::Error for BodyError {}
