//! One route: its handler, the middleware around that, and its own limits.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::compress;
use crate::handler::{Error, Reply, Request, Sent};

type Handler = dyn Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error>;

pub(super) type Middleware = Rc<dyn Fn(&Request<'_>, Reply<'_>, Next<'_>) -> Result<Sent, Error>>;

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
    pub(crate) body_limit: Option<u64>,
    pub(crate) body_timeout: Option<Duration>,
    pub(crate) body_total_timeout: Option<Duration>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) cancel_on_close: Option<bool>,
    pub(super) compresses: bool,
}

impl Route {
    pub(super) fn new(
        handler: impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
    ) -> Self {
        Self {
            handler: Rc::new(handler),
            kind: RouteKind::Inline,
            body_limit: None,
            body_timeout: None,
            body_total_timeout: None,
            handler_timeout: None,
            cancel_on_close: None,
            compresses: false,
        }
    }

    pub(super) fn builtin(handler: impl Fn(Reply<'_>) -> Result<Sent, Error> + 'static) -> Self {
        Self { kind: RouteKind::Builtin, ..Self::new(move |_, reply| handler(reply)) }
    }

    /// `middleware` is in order from the innermost to the outermost.
    pub(super) fn wrapped(mut self, middleware: &[Middleware]) -> Self {
        for layer in middleware.iter().cloned() {
            let inner = self.handler;
            self.handler = Rc::new(move |req, reply| layer(req, reply, Next(&*inner)));
        }
        if self.compresses {
            let inner = self.handler;
            self.handler =
                Rc::new(move |req, reply| compress::negotiate(req, reply, Next(&*inner)));
        }
        self
    }
}

/// The handler inside [middleware](crate::Router::wrap).
pub struct Next<'a>(&'a Handler);

impl Next<'_> {
    /// Lets the handler answer.
    ///
    /// # Errors
    ///
    /// Those of an inline handler. An async one runs later, when the middleware has returned.
    #[inline]
    pub fn run(self, req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
        reply.state.check()?;
        reply.state.keep_headers();
        (self.0)(req, reply)
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
