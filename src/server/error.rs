//! Why a server did not start, or stopped.

use std::error::Error;
use std::fmt;

use crate::handler::BoxError;

/// Why a server did not start, or stopped. Its text names the cause and, if there is one, the cure.
pub struct ServerError {
    kind: ServerErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// The kind of a [`ServerError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ServerErrorKind {
    /// A setting or a variable is not valid, or a file that it names is not.
    Config,
    /// Another socket listens on the address.
    AddressInUse,
    /// An address could not be listened on for another reason.
    Listen,
    /// The backend that was asked for does not work here.
    Backend,
    /// A router could not be built, or its routes are not valid.
    Router,
    /// A worker has died.
    Worker,
    /// The system refused something else, such as a thread.
    System,
}

impl ServerError {
    pub(super) fn new(kind: ServerErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    pub(super) fn config(message: impl Into<String>) -> Self {
        Self::new(ServerErrorKind::Config, message)
    }

    /// `what` could not be done, because of `cause`.
    pub(super) fn caused_by(kind: ServerErrorKind, what: &str, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        Self { kind, message: format!("{what}: {cause}"), source: Some(cause) }
    }

    /// The kind of this error.
    pub fn kind(&self) -> ServerErrorKind {
        self.kind
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// `Debug` writes the same text as `Display`, because a `main` that returns an error prints it with
/// `Debug`.
impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for ServerError {
    /// The message already includes the cause's text, so the chain continues with the cause's
    /// source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref()?.source()
    }
}
