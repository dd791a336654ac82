//! One route: its handler, the middleware around that, and its own limits.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::handler::{Error, ErrorHandler, Handler, Reply, Request, Sent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tower"), allow(dead_code))]
pub(crate) enum RouteKind {
    /// An answer of the server's own, such as the 404. It has no use for a body.
    Builtin,
    Inline,
    Async,
    /// A tower service: a whole application, which reads bodies in its own way.
    Service,
}

impl RouteKind {
    /// Whether the handler is called before the body has arrived.
    #[inline]
    pub(crate) fn streams(self) -> bool {
        matches!(self, Self::Async | Self::Service)
    }

    /// Whether the server undoes the body's `Content-Encoding`, or refuses it.
    #[inline]
    pub(crate) fn decodes(self) -> bool {
        matches!(self, Self::Inline | Self::Async)
    }
}

/// An async route is an inline one that passes every request on, so middleware fits both kinds.
/// A setting that is `None` is the server's.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) handler: Rc<Handler>,
    pub(crate) kind: RouteKind,
    pub(crate) wrapping: Wrapping,
    /// The path as it was written.
    pub(crate) pattern: Option<Arc<str>>,
    pub(crate) on_error: Option<ErrorHandler>,
    /// An async route's own handler, which async middleware calls without going inline first.
    #[cfg(feature = "tokio")]
    pub(super) passes_to: Option<crate::handler::AsyncHandler>,
    pub(crate) body_limit: Option<u64>,
    pub(crate) body_timeout: Option<Duration>,
    pub(crate) body_total_timeout: Option<Duration>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) cancel_on_close: Option<bool>,
    pub(super) compresses: bool,
}

/// The middleware that a route has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wrapping {
    None,
    Inline,
    /// Some of it is async.
    Async,
}

impl Route {
    pub(super) fn new(
        handler: impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
    ) -> Self {
        Self::of_shared(Rc::new(handler))
    }

    pub(super) fn of_shared(handler: Rc<Handler>) -> Self {
        Self {
            handler,
            kind: RouteKind::Inline,
            wrapping: Wrapping::None,
            pattern: None,
            on_error: None,
            #[cfg(feature = "tokio")]
            passes_to: None,
            body_limit: None,
            body_timeout: None,
            body_total_timeout: None,
            handler_timeout: None,
            cancel_on_close: None,
            compresses: false,
        }
    }

    pub(super) fn builtin(
        handler: impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
    ) -> Self {
        Self { kind: RouteKind::Builtin, ..Self::new(handler) }
    }
}
