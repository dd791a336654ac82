//! The errors of handlers.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;

use http::StatusCode;

use super::error_kind::ErrorKind;
use super::label::Label;
use super::panic::{self, Panicked};
use crate::compression::decoder;
use crate::logging;
use crate::message::{BodyError, HeaderList, Refusal, header_fault};

/// Any error that can cross threads.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a handler gave no answer of its own. The client gets its status, its headers and one line
/// of text, unless [`handle_error`](crate::Router::handle_error) shapes it.
///
/// `?` turns any [`std::error::Error`] into a 500. Its text goes to the log, and not to the client.
/// A boxed error or one of anyhow's takes `.map_err(Error::internal)?`.
/// [`map_error`](crate::Router::map_error) gives a type of error another status.
///
/// ```
/// use corelane::{Error, Router, StatusCode};
///
/// let router = Router::new().get("/users/{id}", |req, reply| {
///     match req.param_as::<u32>("id")? {
///         1 => reply.text("root"),
///         _ => Err(Error::new(StatusCode::NOT_FOUND, "no such user")),
///     }
/// });
/// ```
// It cannot implement `std::error::Error`, or it could not convert from all that do.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    status: StatusCode,
    message: Cow<'static, str>,
    headers: HeaderList,
    source: Cause,
    /// The status is 500 only because the program has not said what the cause means.
    is_unmapped: bool,
    /// The message of the panic that this error stands for.
    panic: Option<String>,
    /// It is set when the error is logged.
    request_id: Option<String>,
}

/// An error of the program's, if there is one. Its `Display` and its `Drop` may panic.
struct Cause(Option<BoxError>);

impl Cause {
    fn describe(&self) -> Result<Option<String>, Panicked> {
        panic::contain(|| self.0.as_ref().map(BoxError::to_string))
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        if let Some(error) = self.0.take() {
            let _ = panic::contain(|| drop(error));
        }
    }
}

/// Logs why a response's body has failed.
#[cold]
pub(crate) fn report_broken_body(cause: Result<BoxError, Panicked>, request: &Label<'_>) {
    match cause.and_then(|cause| Cause(Some(cause)).describe()) {
        Ok(text) => {
            let text = text.unwrap_or_default();
            logging::warn!("{request}: the response's body broke off: {text:?}");
        }
        Err(panic) => {
            let message = panic.into_message();
            logging::error!("{request}: the response's body panicked: {message:?}");
        }
    }
}

impl Error {
    /// An error whose `message` the client sees. A status below 400 counts as 500.
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        let status = if status.as_u16() < 400 { StatusCode::INTERNAL_SERVER_ERROR } else { status };
        let (message, headers) = (message.into(), HeaderList::default());
        Self(Box::new(Details {
            kind: ErrorKind::of_status(status),
            status,
            message,
            headers,
            source: Cause(None),
            is_unmapped: false,
            panic: None,
            request_id: None,
        }))
    }

    /// A 500 whose `cause` is logged, and hidden from the client. If a `BodyError` is behind it,
    /// the answer is that error's instead.
    pub fn internal(cause: impl Into<BoxError>) -> Self {
        let mut error = Self::from_status(StatusCode::INTERNAL_SERVER_ERROR).with_source(cause);
        error.0.is_unmapped = true;
        // A body that was too large is the client's fault, however many layers have wrapped it.
        match error.find_cause::<BodyError>() {
            Some(body) => Self::refused(body),
            None => error,
        }
    }

    /// An error whose message is the status's usual phrase.
    pub fn from_status(status: StatusCode) -> Self {
        Self::new(status, status.canonical_reason().unwrap_or("Error"))
    }

    /// Adds a cause, which is logged if the status is 500 or above.
    #[must_use]
    pub fn with_source(mut self, cause: impl Into<BoxError>) -> Self {
        self.0.source = Cause(Some(cause.into()));
        self
    }

    /// Adds a header for the client, such as `WWW-Authenticate` or `Retry-After`.
    ///
    /// One that [`Reply::header`](super::Reply::header) would refuse makes the error a 500.
    #[must_use]
    pub fn with_header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref());
        if let Some(fault) = header_fault(name, value) {
            return Self::internal(fault);
        }
        self.0.headers.push(name, value);
        self
    }

    /// The text that is meant for the client. It never holds the [cause](Self::source).
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What has gone wrong. It tells a timeout from an overload or a lack of memory, which are all 503.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status that the client gets.
    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// The cause, if there is one.
    pub fn source(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.source.0.as_deref()
    }

    /// The [id](crate::Server::request_id) of the request that has failed. It is there once the
    /// server has the error: in [`handle_error`](crate::Router::handle_error), and behind a response.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    /// The first `E` among the cause and that cause's own sources.
    fn find_cause<E: StdError + 'static>(&self) -> Option<&E> {
        let first = self.source().map(|first| first as &(dyn StdError + 'static));
        std::iter::successors(first, |&error| error.source()).find_map(|error| error.downcast_ref())
    }

    /// What `map` makes of an `E` that `?` has turned into this error. The cause stays with it.
    pub(crate) fn mapped<E: StdError + 'static>(mut self, map: impl Fn(&E) -> Self) -> Self {
        let cause = if self.0.is_unmapped { self.find_cause() } else { None };
        let Some(mut mapped) = cause.map(map) else { return self };
        mapped.0.is_unmapped = false;
        if mapped.source().is_none() {
            mapped.0.source.0 = self.0.source.0.take();
        }
        mapped
    }

    pub(crate) fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn refused(refusal: &Refusal) -> Self {
        let error = Self::new(refusal.status(), refusal.message()).with_kind(ErrorKind::Refused);
        match refusal.status() {
            _ if refusal.is_overload() => {
                error.with_kind(ErrorKind::Overloaded).with_header("Retry-After", "1")
            }
            StatusCode::SERVICE_UNAVAILABLE => error.with_kind(ErrorKind::NoMemory),
            StatusCode::UNSUPPORTED_MEDIA_TYPE => {
                error.with_header("Accept-Encoding", decoder::ACCEPTED)
            }
            _ => error,
        }
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the handler did not answer in time")
            .with_kind(ErrorKind::Timeout)
    }

    fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    #[cold]
    pub(crate) fn panicked(panic: Panicked) -> Self {
        let mut error = Self::from_status(StatusCode::INTERNAL_SERVER_ERROR);
        error.0.kind = ErrorKind::Panic;
        error.0.panic = Some(panic.into_message());
        error
    }

    /// Runs the program's `code`, and makes an error of its panic.
    #[inline(always)]
    pub(crate) fn catch<T>(code: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        panic::contain(code).map_err(Self::panicked)?
    }

    pub(super) fn headers(&self) -> &HeaderList {
        &self.0.headers
    }

    /// Logs the cause, and returns the error to answer with.
    pub(super) fn logged(mut self, request: &Label<'_>) -> Self {
        let status = self.status();
        if let Some(message) = &self.0.panic {
            logging::error!("{request}: the handler panicked: {message:?}");
        } else if status.is_server_error() {
            match self.0.source.describe() {
                Ok(Some(text)) => {
                    logging::error!("{request}: the handler failed with {status}: {text:?}");
                }
                Ok(None) => {}
                Err(panic) => return Self::panicked(panic).logged(request),
            }
        }
        self.0.request_id = request.id.map(|id| String::from_utf8_lossy(id).into_owned());
        self
    }

    /// The message as one line, whatever it holds.
    pub(super) fn line(&self) -> String {
        let mut line = String::with_capacity(self.0.message.len() + 1);
        line.extend(self.0.message.chars().map(|it| if it.is_control() { ' ' } else { it }));
        line + "\n"
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for Error {
    fn from(cause: E) -> Self {
        Self::internal(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { status, message, source: Cause(source), .. } = &*self.0;
        let mut f = f.debug_struct("Error");
        f.field("status", status).field("message", message).field("source", source).finish()
    }
}
