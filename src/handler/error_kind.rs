//! The kinds of a handler's error.

use http::StatusCode;

/// What has gone wrong, where an [`Error`](crate::Error)'s status does not tell.
///
/// ```
/// use corelane::{ErrorKind, Router, StatusCode};
///
/// let router = Router::new().get("/bid", |_req, reply| reply.text("7")).handle_error(
///     |error, reply| match error.kind() {
///         ErrorKind::Overloaded => reply.status(StatusCode::NO_CONTENT).empty(),
///         _ => reply.text(error.message()),
///     },
/// );
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Any 404, the program's own included.
    NotFound,
    /// Any 405.
    MethodNotAllowed,
    /// A parameter, a query or a body does not parse, or the program has made a 400.
    BadRequest,
    /// The server has refused the request's head or its body: it is malformed, too large, late, or in
    /// a coding that the server lacks. The status says which.
    Refused,
    /// The [handler's timeout](crate::Router::handler_timeout) has passed. It is a 503.
    Timeout,
    /// The server has no memory for the request now. It is a 503.
    NoMemory,
    /// The request has [waited too long](crate::Router::max_queue_delay), so its handler was not
    /// called. It is a 503 with `Retry-After`.
    Overloaded,
    /// A handler or middleware has panicked. It is a 500.
    Panic,
    /// Any other 500, such as the one that `?` makes.
    Internal,
    /// Any other status. More kinds may be split off from it, so match it with `_`.
    Other,
}

impl ErrorKind {
    pub(super) fn of_status(status: StatusCode) -> Self {
        match status {
            StatusCode::NOT_FOUND => Self::NotFound,
            StatusCode::METHOD_NOT_ALLOWED => Self::MethodNotAllowed,
            StatusCode::BAD_REQUEST => Self::BadRequest,
            StatusCode::INTERNAL_SERVER_ERROR => Self::Internal,
            _ => Self::Other,
        }
    }
}
