//! One route: its handler, the middleware around that, and its own limits.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::cost::RouteCost;
use crate::config::Limits;
use crate::handler::{
    AsyncHandler, Error, ErrorHandler, InlineFn, Reply, Request, Sent, contained,
};
use crate::middleware::{AsyncNext, ErrorMap, Handler, MiddlewareFn};
use crate::state::WorkerState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RouteKind {
    /// An answer of the server's own, such as the 404. It has no use for a body.
    Builtin,
    Inline,
    Async,
    /// A tower service: a whole application, which gets a request as hyper would give it.
    Tower,
    /// A tower service that is an axum app, and so has limits on bodies of its own.
    Axum,
}

impl RouteKind {
    /// Whether the handler is called before the body has arrived.
    #[inline]
    pub(crate) fn streams(self) -> bool {
        matches!(self, Self::Async | Self::Tower | Self::Axum)
    }

    /// Whether the server undoes the body's `Content-Encoding`, or refuses it.
    #[inline]
    pub(crate) fn decodes(self) -> bool {
        matches!(self, Self::Inline | Self::Async)
    }

    #[inline]
    pub(crate) fn is_tower(self) -> bool {
        matches!(self, Self::Tower | Self::Axum)
    }
}

#[derive(Clone)]
pub(super) enum Middleware {
    Inline(Rc<MiddlewareFn>),
    /// Makes the handler that takes a route's place.
    Async(Rc<dyn Fn(AsyncNext) -> AsyncHandler>),
}

impl Middleware {
    /// Whether `list` has this very middleware, from the same call of the builder.
    pub(super) fn is_among(&self, list: &[Self]) -> bool {
        list.iter().any(|other| self.address() == other.address())
    }

    fn address(&self) -> *const () {
        match self {
            Self::Inline(middleware) => Rc::as_ptr(middleware).cast(),
            Self::Async(around) => Rc::as_ptr(around).cast(),
        }
    }
}

/// A setting that is `None` is the server's.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) handler: Handler,
    pub(crate) kind: RouteKind,
    pub(crate) has_async_middleware: bool,
    /// It is a tower service whose futures leave the worker when they wait or are costly.
    pub(crate) uses_pool: bool,
    pub(crate) compresses: bool,
    /// The route and its middleware get the path in its [form as a file's](super::file_form).
    pub(crate) serves_files: bool,
    /// The path as it was written.
    pub(crate) pattern: Option<Arc<str>>,
    pub(crate) on_error: Option<ErrorHandler>,
    pub(super) error_map: ErrorMap,
    pub(crate) body_limit: Option<u64>,
    pub(crate) body_timeout: Option<Duration>,
    pub(crate) body_total_timeout: Option<Duration>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) max_queue_delay: Option<Duration>,
    pub(crate) cancel_on_close: Option<bool>,
    pub(crate) cost: RouteCost,
}

impl Route {
    fn new(handler: Handler, kind: RouteKind) -> Self {
        Self {
            handler,
            kind,
            has_async_middleware: false,
            uses_pool: false,
            compresses: false,
            serves_files: false,
            pattern: None,
            on_error: None,
            error_map: ErrorMap::default(),
            body_limit: None,
            body_timeout: None,
            body_total_timeout: None,
            handler_timeout: None,
            max_queue_delay: None,
            cancel_on_close: None,
            cost: RouteCost::new(),
        }
    }

    pub(super) fn inline(handler: Rc<InlineFn>) -> Self {
        Self::new(Handler::Inline(handler), RouteKind::Inline)
    }

    pub(super) fn of_async(handler: AsyncHandler) -> Self {
        Self::new(Handler::Async(handler), RouteKind::Async)
    }

    pub(super) fn builtin(
        handler: impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
    ) -> Self {
        Self::new(Handler::Inline(contained(handler)), RouteKind::Builtin)
    }

    /// The 405 for a path that takes the methods in `allow`, or else the 404. An `Error` allocates,
    /// so there is one only if the program `shapes_errors`.
    pub(super) fn no_handler(allow: Option<String>, shapes_errors: bool) -> Self {
        let (status, line) = match allow {
            Some(_) => (StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method\n"),
            None => (StatusCode::NOT_FOUND, "no such path\n"),
        };
        Self::builtin(move |req, reply| match (&allow, shapes_errors) {
            // tonic would read the text as a message, and report that fault in place of UNIMPLEMENTED.
            (None, _) if cfg!(feature = "grpc") && req.is_grpc() => reply.status(status).empty(),
            (Some(allow), false) => reply.status(status).header("Allow", allow).text(line),
            (None, false) => reply.status(status).text(line),
            (Some(allow), true) => {
                Err(Error::new(status, line.trim_end()).with_header("Allow", allow))
            }
            (None, true) => Err(Error::new(status, line.trim_end())),
        })
    }

    pub(crate) fn max_body(&self, limits: &Limits) -> u64 {
        self.body_limit.unwrap_or_else(|| match self.kind {
            RouteKind::Axum => limits.given_max_body().unwrap_or(u64::MAX),
            _ => limits.max_body as u64,
        })
    }

    /// By default only a tower service is dropped when its client closes, as under hyper.
    #[inline]
    pub(crate) fn cancels_on_close(&self, worker: &WorkerState) -> bool {
        self.cancel_on_close.or(worker.cancel_on_close).unwrap_or(self.kind.is_tower())
    }

    /// Gives an answer of the server's own the pattern, the errors and the timeout of `other`.
    pub(super) fn on_behalf_of(self, other: &Self) -> Self {
        let (pattern, on_error) = (other.pattern.clone(), other.on_error.clone());
        let error_map = other.error_map.clone();
        Self { pattern, on_error, error_map, handler_timeout: other.handler_timeout, ..self }
    }

    /// `middleware` is in order from the innermost to the outermost.
    pub(super) fn wrapped(mut self, middleware: &[Middleware]) -> Rc<Self> {
        self.handler = self.error_map.around(self.handler);
        for middleware in middleware {
            let outer = match middleware {
                Middleware::Inline(outer) => {
                    Handler::InlineMiddleware(Rc::clone(outer), Rc::new(self.handler))
                }
                Middleware::Async(around) => {
                    self.has_async_middleware = true;
                    let is_inline = self.kind == RouteKind::Inline;
                    let next = AsyncNext::new(self.handler, self.on_error.clone(), is_inline);
                    Handler::AsyncMiddleware(around(next))
                }
            };
            self.handler = self.error_map.around(outer);
        }
        Rc::new(self)
    }
}
