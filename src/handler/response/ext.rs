//! The methods that an async handler's response has besides its own.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Response, StatusCode};

use crate::handler::error::Error;

mod sealed {
    pub trait Sealed {}
    impl<B> Sealed for http::Response<B> {}
}

/// The extension of a response that stands for an error.
#[derive(Clone)]
pub(crate) struct Failure(pub(crate) Arc<Error>);

/// Changes an `http::Response` within one expression, and shows middleware the error behind one.
pub trait ResponseExt: sealed::Sealed + Sized {
    /// Sets the status.
    #[must_use]
    fn with_status(self, status: StatusCode) -> Self;

    /// Sets a header, in the place of any of that name. A `Set-Cookie` is added beside the others.
    ///
    /// # Errors
    ///
    /// A 500 if the name is not a token, or the value holds a control character.
    fn with_header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Result<Self, Error>;

    /// The error that this response from [`AsyncNext::run`](crate::AsyncNext::run) stands for, if any.
    fn error(&self) -> Option<&Error>;
}

impl<B> ResponseExt for Response<B> {
    fn with_status(mut self, status: StatusCode) -> Self {
        *self.status_mut() = status;
        self
    }

    fn with_header(
        mut self,
        name: impl AsRef<str>,
        value: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        let name = HeaderName::try_from(name.as_ref())?;
        let value = HeaderValue::from_bytes(value.as_ref())?;
        if name == http::header::SET_COOKIE {
            self.headers_mut().try_append(name, value)?;
        } else {
            self.headers_mut().try_insert(name, value)?;
        }
        Ok(self)
    }

    fn error(&self) -> Option<&Error> {
        self.extensions().get().map(|Failure(error)| &**error)
    }
}
