//! The router as its user builds it.

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::middleware::{InlineMiddleware, Middleware};
use super::route::Route;
use crate::handler::{Error, ErrorHandler, InlineHandler, Reply, Sent};

/// Async work for the server's end, which has not been polled yet.
pub(crate) type ShutdownWork = Pin<Box<dyn Future<Output = ()>>>;

/// Which requests an entry takes.
#[derive(Clone)]
pub(super) enum Selector {
    Method(Method),
    AnyMethod,
    /// All that no route takes, under the entry's path.
    Fallback,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) selector: Selector,
    pub(super) path: String,
    pub(super) route: Route,
    /// Innermost first.
    pub(super) middleware: Vec<Middleware>,
}

impl Entry {
    /// What [`matched_path`](crate::Request::matched_path) is to give.
    pub(super) fn pattern(&self) -> Option<Arc<str>> {
        match self.selector {
            Selector::Fallback if self.path.is_empty() => None,
            Selector::Fallback => Some(format!("{}/{{*_}}", self.path).into()),
            Selector::Method(_) | Selector::AnyMethod => Some(self.path.as_str().into()),
        }
    }
}

/// Maps a method and a path to a handler.
///
/// A path is literal text with parameters: `{name}` matches one segment, and a final `{*name}`
/// all the rest. Literal text wins over a parameter. A path is matched as it was sent. If no route
/// has it, text that a URL must encode reaches its route, as `/caf%C3%A9` reaches `/café`, and any
/// other equivalent spelling, such as `/js%6Fn` for `/json`, gets a 308 to the route's.
///
/// A `GET` route also answers `HEAD`. An unknown path gets a 404, and a known path with another
/// method a 405. Routes that conflict, or a path that is not valid, fail the server's start.
///
/// Each worker builds its own router, so handlers need not be `Send`. Those added with the
/// plain methods are *inline*: they run on the worker's loop, and must not block.
///
/// ```
/// use corelane::Router;
///
/// let router = Router::new()
///     .get("/hello/{name}", |req, reply| reply.display(req.param("name")?))
///     .post("/echo", |req, reply| reply.bytes(req.body()));
/// ```
#[derive(Default)]
#[must_use]
pub struct Router {
    pub(super) entries: Vec<Entry>,
    /// The middleware around the 404 that stands in for a missing fallback.
    pub(super) middleware: Vec<Middleware>,
    /// These two are for that 404 as well.
    pub(super) on_error: Option<ErrorHandler>,
    pub(super) handler_timeout: Option<Duration>,
    /// Whether anything in it has to run on tokio.
    pub(super) is_async: bool,
    pub(super) shutdown_work: Vec<ShutdownWork>,
}

macro_rules! inline_methods {
    ($($name:ident $method:ident),*) => {$(
        #[doc = concat!("Adds an inline handler for `", stringify!($method), "`.")]
        pub fn $name<R>(
            self,
            path: &str,
            handler: impl InlineHandler<R>, // For an async one, use `get_async` and so on.
        ) -> Self {
            self.route(Method::$method, path, handler)
        }
    )*};
}

impl Router {
    /// A router without routes.
    pub fn new() -> Self {
        Self::default()
    }

    inline_methods!(get GET, post POST, put PUT, patch PATCH, delete DELETE);

    /// Adds an inline handler for `method`.
    pub fn route<R>(self, method: Method, path: &str, handler: impl InlineHandler<R>) -> Self {
        self.add(Selector::Method(method), path, Route::of_shared(handler.shared()))
    }

    /// Adds an inline handler for every method that has none of its own on this path.
    pub fn any<R>(self, path: &str, handler: impl InlineHandler<R>) -> Self {
        self.add(Selector::AnyMethod, path, Route::of_shared(handler.shared()))
    }

    /// Adds the inline handler for paths that no route has. A second fallback fails the start.
    pub fn fallback<R>(self, handler: impl InlineHandler<R>) -> Self {
        self.add(Selector::Fallback, "", Route::of_shared(handler.shared()))
    }

    /// Adds the routes of `other` under `prefix`, with their middleware and limits.
    ///
    /// Its route `/` answers the prefix with and without a final slash, and its fallback all
    /// other paths under the prefix. Handlers still see the whole path.
    pub fn nest(mut self, prefix: &str, other: Router) -> Self {
        let prefix = prefix.trim_end_matches('/');
        self.is_async |= other.is_async;
        self.shutdown_work.extend(other.shutdown_work);
        for mut entry in other.entries {
            if entry.path == "/" && !prefix.is_empty() {
                self.entries.push(Entry { path: prefix.to_owned(), ..entry.clone() });
            }
            // A path without its slash stays as it is, for the start to refuse.
            if entry.path.starts_with('/') || matches!(entry.selector, Selector::Fallback) {
                entry.path.insert_str(0, prefix);
            }
            self.entries.push(entry);
        }
        self
    }

    /// Adds the routes of `other`, with their middleware and limits.
    pub fn merge(self, other: Router) -> Self {
        self.nest("", other)
    }

    /// Puts `middleware` around the routes and the fallback added so far, inline and async, and around
    /// the answer to another method on a path whose routes it all covers. The middleware added
    /// last runs first.
    ///
    /// On the outermost router it also covers the 404. A nested or merged router guards only the
    /// paths that it has, so give it a [`fallback`](Self::fallback) to guard all under its prefix.
    ///
    /// It either answers, or calls [`Next::run`](crate::Next::run). Headers that it has set by then go out
    /// even if the handler fails, or the server refuses the body. It cannot await or see the
    /// response; `wrap_async` can.
    ///
    /// ```
    /// use corelane::{Error, Router, StatusCode};
    ///
    /// let admin = Router::new().get("/stats", |_req, reply| reply.text("fine")).wrap(
    ///     |req, reply, next| match req.header("authorization") {
    ///         Some(_) => next.run(req, reply.header("Cache-Control", "no-store")),
    ///         None => Err(Error::from_status(StatusCode::FORBIDDEN)),
    ///     },
    /// );
    /// let router = Router::new().nest("/admin", admin);
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn wrap<R>(
        self,
        middleware: impl InlineMiddleware<R>, // For async middleware, use `wrap_async`.
    ) -> Self {
        self.add_middleware("wrap", Middleware::Inline(middleware.shared()))
    }

    #[track_caller]
    pub(super) fn add_middleware(mut self, method: &str, middleware: Middleware) -> Self {
        for entry in self.so_far(method) {
            entry.middleware.push(middleware.clone());
        }
        self.middleware.push(middleware);
        self
    }

    /// Lets `handler` write the reply for every error of the routes added so far that have no such
    /// handler of their own: an `Err` from them or their middleware, a panic, a timeout, a body
    /// that is refused, and the 405. On the outermost router it also gets the 404, and requests
    /// that are too broken to have a route.
    ///
    /// The reply has the error's status and headers already, and the cause has been logged. If
    /// `handler` fails, the client gets the line of text that it would have got without it.
    ///
    /// ```
    /// use corelane::Router;
    /// use serde_json::json;
    ///
    /// let router = Router::new()
    ///     .get("/users/{id}", |req, reply| reply.json(&req.param_as::<u32>("id")?))
    ///     .handle_error(|error, reply| reply.json(&json!({ "error": error.message() })));
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn handle_error(
        mut self,
        handler: impl Fn(&Error, Reply<'_>) -> Result<Sent, Error> + 'static,
    ) -> Self {
        let handler: ErrorHandler = Rc::new(handler);
        for entry in self.so_far("handle_error") {
            entry.route.on_error.get_or_insert_with(|| Rc::clone(&handler));
        }
        self.on_error.get_or_insert(handler);
        self
    }

    /// Sets the largest request body, in bytes, for the routes added so far that have no limit of
    /// their own. `usize::MAX` lifts it.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn max_body(mut self, bytes: usize) -> Self {
        for entry in self.so_far("max_body") {
            entry.route.body_limit.get_or_insert(bytes as u64);
        }
        self
    }

    /// Sets how long an async handler may take to return its response, with its async
    /// middleware, for the routes added so far that have no timeout of their own. Then its future is
    /// dropped and the client gets a 503.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        for entry in self.so_far("handler_timeout") {
            entry.route.handler_timeout.get_or_insert(timeout);
        }
        self.handler_timeout.get_or_insert(timeout);
        self
    }

    /// Overrides [`Limits::body_timeout`](crate::Limits::body_timeout), the longest pause within a
    /// request body, for the routes added so far that have none of their own. `Duration::MAX` lifts it.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        for entry in self.so_far("body_timeout") {
            entry.route.body_timeout.get_or_insert(timeout);
        }
        self
    }

    /// Overrides [`Limits::body_total_timeout`](crate::Limits::body_total_timeout), the time for a
    /// whole body that is buffered, for the routes added so far that have none of their own.
    /// `Duration::MAX` lifts it.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn body_total_timeout(mut self, timeout: Duration) -> Self {
        for entry in self.so_far("body_total_timeout") {
            entry.route.body_total_timeout.get_or_insert(timeout);
        }
        self
    }

    /// Overrides [`Server::cancel_on_close`](crate::Server::cancel_on_close) for the routes added so
    /// far that have no such setting of their own.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn cancel_on_close(mut self, enabled: bool) -> Self {
        for entry in self.so_far("cancel_on_close") {
            entry.route.cancel_on_close.get_or_insert(enabled);
        }
        self
    }

    /// A guard that is written before its routes would guard nothing, and nothing would show it.
    #[track_caller]
    pub(super) fn so_far(&mut self, method: &str) -> &mut [Entry] {
        let is_empty = self.entries.is_empty();
        assert!(!is_empty, "`{method}` covers the routes added before it, and there are none");
        &mut self.entries
    }

    pub(super) fn add(mut self, selector: Selector, path: &str, route: Route) -> Self {
        self.entries.push(Entry { selector, path: path.to_owned(), route, middleware: Vec::new() });
        self
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.iter().map(|entry| &entry.path)).finish()
    }
}
