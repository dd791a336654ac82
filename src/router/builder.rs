//! The router as its user builds it.

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use http::Method;

use super::entry::{Entry, Selector};
use super::route::{Middleware, Route, RouteKind};
use super::routes::{ListenerRoutes, Routes};
use super::table::Table;
use crate::handler::{
    AsyncHandler, AsyncHandlerFn, BoxError, Error, ErrorHandler, InlineHandler, Reply, RequestBody,
    Sent,
};
use crate::middleware::{AsyncMiddleware, AsyncNext, InlineMiddleware};
#[cfg(feature = "tower")]
use {
    crate::tower::{Mounted, RouteService, apply_layer, peer_or_unspecified},
    bytes::Bytes,
    http::{Request, Response},
    tower_layer::Layer,
    tower_service::Service,
};

/// Async work for the server's end, which has not been polled yet.
pub(crate) type ShutdownWork = Pin<Box<dyn Future<Output = ()>>>;

/// Maps a method and a path to a handler.
///
/// A path is literal text with parameters: `{name}` matches one segment, and a final `{*name}`
/// all the rest. Literal text wins over a parameter. A path is matched as it was sent, and text
/// that a URL must encode reaches its route, as `/caf%C3%A9` reaches `/café`. If no route has it, any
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
    entries: Vec<Entry>,
    /// The route that stands in for a missing fallback. It has the outermost middleware.
    not_found: Entry,
    /// The routers that take this one's place for a host, and on a listener.
    hosts: Vec<(String, Router)>,
    listeners: Vec<(String, Router)>,
    /// Whether anything in the router has to run on the worker's own runtime.
    is_async: bool,
    /// Whether it has a tower service that runs on the pool.
    uses_pool: bool,
    shutdown_work: Vec<ShutdownWork>,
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
        self.add(Selector::Method(method), path, Route::inline(handler.shared()))
    }

    /// Adds an inline handler for every method that has none of its own on this path.
    pub fn any<R>(self, path: &str, handler: impl InlineHandler<R>) -> Self {
        self.add(Selector::AnyMethod, path, Route::inline(handler.shared()))
    }

    /// Adds the inline handler for paths that no route has. A second fallback fails the start.
    pub fn fallback<R>(self, handler: impl InlineHandler<R>) -> Self {
        self.add(Selector::Fallback, "", Route::inline(handler.shared()))
    }

    /// Adds the routes of `other` under `prefix`, with their middleware and limits.
    ///
    /// Its route `/` answers the prefix with and without a final slash, and its fallback all
    /// other paths under the prefix. Handlers still see the whole path.
    pub fn nest(mut self, prefix: &str, mut other: Router) -> Self {
        let prefix = prefix.trim_end_matches('/');
        self.take_on_work_of(&mut other);
        let with_prefix = |(name, mut router): (String, Router)| {
            let not_found = std::mem::take(&mut router.not_found);
            (name, Router { not_found, ..Router::new().nest(prefix, router) })
        };
        self.hosts.extend(other.hosts.into_iter().map(with_prefix));
        self.listeners.extend(other.listeners.into_iter().map(with_prefix));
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

    /// Lets `router` alone answer the requests for a host, such as `example.com` or `*.example.com`.
    /// This router's own routes serve all other hosts.
    ///
    /// An exact name wins over a wildcard, whose star stands for one label. Case and the request's
    /// port do not count. Any client can name any host, so this guards nothing; a
    /// [listener](Self::listener) does.
    ///
    /// ```
    /// use corelane::Router;
    ///
    /// let shop = Router::new().get("/", |_req, reply| reply.text("shop"));
    /// let blogs = Router::new().get("/", |_req, reply| reply.text("blog"));
    /// let router = Router::new().host("shop.example", shop).host("*.blog.example", blogs);
    /// ```
    pub fn host(mut self, host: &str, mut router: Router) -> Self {
        self.take_on_work_of(&mut router);
        self.hosts.push((host.to_owned(), router));
        self
    }

    /// Lets `router` alone answer on the [`Listener`](crate::Listener) of this name. No other
    /// address reaches its routes, and that listener reaches no others.
    ///
    /// The start fails unless each listener has one router, and each such router a listener.
    pub fn listener(mut self, name: &str, mut router: Router) -> Self {
        self.take_on_work_of(&mut router);
        self.listeners.push((name.to_owned(), router));
        self
    }

    fn take_on_work_of(&mut self, other: &mut Router) {
        self.is_async |= other.is_async;
        self.uses_pool |= other.uses_pool;
        self.shutdown_work.append(&mut other.shutdown_work);
    }

    /// Puts `middleware` around the routes and the fallback added so far, inline and async, and around
    /// the answer to another method on a path whose routes it all covers. The middleware added
    /// last runs first.
    ///
    /// On the outermost router it also covers the 404. A nested or merged router guards only the
    /// paths that it has, so give it a [`fallback`](Self::fallback) to guard all under its prefix.
    ///
    /// It either answers, or calls [`Next::run`](crate::Next::run). Headers that it has set by then go out
    /// even if the handler fails, or the server refuses the body. It can
    /// [hand on a value](crate::Next::run_with) and learn an inline handler's
    /// [status](Sent::status). To await or to change the response, use `wrap_async`.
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
    fn add_middleware(mut self, method: &str, middleware: Middleware) -> Self {
        for entry in self.so_far(method) {
            entry.middleware.push(middleware.clone());
        }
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
        self
    }

    /// Says what `?` makes of an error of type `E`, in the routes added so far and in their
    /// middleware. Without this it is a 500.
    ///
    /// It also finds an `E` that is the [source](std::error::Error::source) of another error. The
    /// error stays the [cause](Error::source), so it is logged only for a status of 500 or above. If
    /// several maps fit, the one that was added first wins.
    ///
    /// ```
    /// use std::io::{self, ErrorKind};
    /// use corelane::{Error, Router, StatusCode};
    ///
    /// # fn find_note() -> io::Result<String> { Err(ErrorKind::NotFound.into()) }
    /// let router = Router::new()
    ///     .get("/note", |_req, reply| reply.text(find_note()?))
    ///     .map_error(|error: &io::Error| match error.kind() {
    ///         ErrorKind::NotFound => Error::new(StatusCode::NOT_FOUND, "no such note"),
    ///         _ => Error::from_status(StatusCode::INTERNAL_SERVER_ERROR),
    ///     });
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn map_error<E: std::error::Error + 'static>(
        mut self,
        map: impl Fn(&E) -> Error + 'static,
    ) -> Self {
        let map = Rc::new(map);
        for entry in self.so_far("map_error") {
            let map = Rc::clone(&map);
            entry.route.error_map.push(move |error| error.mapped(&*map));
        }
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

    /// Overrides [`Limits::max_queue_delay`](crate::Limits::max_queue_delay), how long a request may
    /// wait for its worker, for the routes added so far that have none of their own. Then its handler
    /// is not called, and the error is [`Overloaded`](crate::ErrorKind::Overloaded). `Duration::MAX`
    /// lifts it.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn max_queue_delay(mut self, delay: Duration) -> Self {
        for entry in self.so_far("max_queue_delay") {
            entry.route.max_queue_delay.get_or_insert(delay);
        }
        self
    }

    /// Sets how long after its request's arrival an async handler has to return its response, with
    /// its async middleware, for the routes added so far that have no timeout of their own. After
    /// that it is not started, or is dropped at its first wait, and the client gets a 503.
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        for entry in self.so_far("handler_timeout") {
            entry.route.handler_timeout.get_or_insert(timeout);
        }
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
    fn so_far(&mut self, method: &str) -> Vec<&mut Entry> {
        let is_empty =
            self.entries.is_empty() && self.hosts.is_empty() && self.listeners.is_empty();
        assert!(!is_empty, "`{method}` covers the routes added before it, and there are none");
        self.all_entries()
    }

    fn all_entries(&mut self) -> Vec<&mut Entry> {
        let routers = self.hosts.iter_mut().chain(&mut self.listeners);
        let theirs = routers.flat_map(|(_, router)| router.all_entries());
        self.entries.iter_mut().chain([&mut self.not_found]).chain(theirs).collect()
    }

    fn add(mut self, selector: Selector, path: &str, route: Route) -> Self {
        self.entries.push(Entry { selector, path: path.to_owned(), route, middleware: Vec::new() });
        self
    }

    pub(crate) fn uses_pool(&self) -> bool {
        self.uses_pool
    }

    pub(crate) fn take_shutdown_work(&mut self) -> Vec<ShutdownWork> {
        std::mem::take(&mut self.shutdown_work)
    }

    /// Says that the routes added so far take a path as the name of a file.
    pub(crate) fn serving_files(mut self) -> Self {
        self.entries.iter_mut().for_each(|entry| entry.route.serves_files = true);
        self
    }

    /// Checks, wraps and indexes the routes.
    ///
    /// # Errors
    ///
    /// What is wrong with which route.
    pub(crate) fn into_routes(mut self) -> Result<Routes, String> {
        let mut named = Vec::new();
        for (name, router) in std::mem::take(&mut self.listeners) {
            let of_listener = |why| format!("on the listener {name:?}, {why}");
            named.push((name.clone(), router.into_listener_routes().map_err(of_listener)?));
        }
        let is_async = self.is_async;
        Routes::new(self.into_listener_routes()?, named, is_async)
    }

    fn into_listener_routes(mut self) -> Result<ListenerRoutes, String> {
        let mut tables = Vec::new();
        for (host, router) in std::mem::take(&mut self.hosts) {
            let of_host = |why| format!("for the host {host}, {why}");
            tables.push((host.clone(), router.into_table().map_err(of_host)?));
        }
        ListenerRoutes::new(self.into_table()?, tables)
    }

    fn into_table(self) -> Result<Table, String> {
        match self.hosts.iter().chain(&self.listeners).next() {
            Some((name, _)) => Err(format!(
                "the router for {name:?} is out of place: a listener's belongs in the outermost \
                 router, and a host's there or in a listener's"
            )),
            None => Table::new(self.entries, self.not_found),
        }
    }

    /// Compresses the responses of the routes added so far, inline, async and tower alike, with the
    /// coding that the client's `Accept-Encoding` prefers. The features `zstd`, `brotli` and `gzip`
    /// each add theirs, and `files` adds gzip too.
    ///
    /// It covers text, JSON and the like from 256 bytes on, and acts after all middleware. A 206,
    /// an event stream, and a response with a `Content-Encoding` or `Cache-Control: no-transform`
    /// stay as they are. An `ETag` gains a suffix, which the handler never sees.
    ///
    /// Do not compress a response that holds both a secret and text that an attacker chooses. Its
    /// length gives the secret away, even over TLS. That attack is known as BREACH.
    ///
    /// ```
    /// use corelane::Router;
    ///
    /// let router = Router::new().get("/numbers", |_req, reply| reply.json(&vec![7; 1000])).compress();
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[cfg(any(feature = "brotli", feature = "files", feature = "gzip", feature = "zstd"))]
    #[track_caller]
    pub fn compress(mut self) -> Self {
        for entry in self.so_far("compress") {
            entry.route.compresses = true;
        }
        self
    }
}

#[cfg(feature = "tokio")]
macro_rules! async_methods {
    ($($name:ident $method:ident),*) => {$(
        #[doc = concat!("Adds an async handler for `", stringify!($method), "`.")]
        pub fn $name<R>(
            self,
            path: &str,
            handler: impl AsyncHandlerFn<R>, // For `|req, reply|`, use `get` and so on.
        ) -> Self {
            self.route_async(Method::$method, path, handler)
        }
    )*};
}

/// Async handlers run on the worker's own tokio runtime, and need not be `Send`.
///
/// A handler's future is dropped where it stands when its connection or its HTTP/2 stream is
/// reset, when its [timeout](Router::handler_timeout) passes, and when a shutdown runs out of
/// time. A task of its own survives a reset and a timeout, but not the end of the worker.
#[cfg(feature = "tokio")]
impl Router {
    async_methods!(
        get_async GET, post_async POST, put_async PUT, patch_async PATCH, delete_async DELETE
    );

    /// Adds an async handler for `method`.
    pub fn route_async<R>(
        mut self,
        method: Method,
        path: &str,
        handler: impl AsyncHandlerFn<R>,
    ) -> Self {
        let route = Route::of_async(self.async_handler(handler));
        self.add(Selector::Method(method), path, route)
    }

    /// Adds an async handler for every method that has none of its own on this path.
    pub fn any_async<R>(mut self, path: &str, handler: impl AsyncHandlerFn<R>) -> Self {
        let route = Route::of_async(self.async_handler(handler));
        self.add(Selector::AnyMethod, path, route)
    }

    /// Adds the async handler for paths that no route has. A second fallback fails the start.
    pub fn fallback_async<R>(mut self, handler: impl AsyncHandlerFn<R>) -> Self {
        let route = Route::of_async(self.async_handler(handler));
        self.add(Selector::Fallback, "", route)
    }

    /// Makes a handler for this router's inline ones to [pass](crate::Reply::pass) requests to.
    ///
    /// It is this router that asks the worker for a runtime, so serve it, or nest or merge it.
    pub fn async_handler<R>(&mut self, handler: impl AsyncHandlerFn<R>) -> AsyncHandler {
        self.is_async = true;
        handler.shared()
    }

    /// Like [`wrap`](Self::wrap), for middleware that awaits or changes the response.
    /// It fits inline and async routes alike.
    ///
    /// It either answers, or calls [`AsyncNext::run`]. What it puts into the request's extensions,
    /// both kinds of handler find with `req.extension()`.
    ///
    /// An inline route inside it allocates as an async one does. Its body has arrived before any
    /// middleware runs, whereas an async route's still streams.
    ///
    /// ```
    /// use corelane::{Error, Router, StatusCode};
    ///
    /// #[derive(Clone)]
    /// struct User(String);
    /// # async fn look_up(_token: Option<&corelane::http::HeaderValue>) -> Option<User> { None }
    ///
    /// let router = Router::new()
    ///     .get("/me", |req, reply| reply.json(&req.extension::<User>().map(|it| &it.0)))
    ///     .wrap_async(async |mut req, next| {
    ///         let user = look_up(req.headers().get("authorization")).await;
    ///         req.extensions_mut().insert(user.ok_or(Error::from_status(StatusCode::FORBIDDEN))?);
    ///         let mut response = next.run(req).await;
    ///         response.headers_mut().insert("cache-control", "private".parse()?);
    ///         Ok(response)
    ///     });
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn wrap_async<R>(
        self,
        middleware: impl AsyncMiddleware<R>, // For `|req, reply, next|`, use `wrap`.
    ) -> Self {
        let middleware = Rc::new(middleware);
        self.add_async_middleware("wrap_async", move |next| Rc::clone(&middleware).around(next))
    }

    /// Adds async work for the server's end, such as flushing a batch or closing a pool.
    ///
    /// It runs on this worker's runtime, after the requests of all workers have ended and before
    /// any runtime does. A router's pieces run one after another, in the order in which they were
    /// added, nested or merged. They have what is left of the
    /// [timeout](crate::Limits::shutdown_timeout), and at least the
    /// [grace](crate::Limits::drain_grace). Then they are dropped.
    ///
    /// It also runs after an upgrade and after a worker has died, but not if the start fails.
    ///
    /// ```no_run
    /// use corelane::{Router, Server};
    ///
    /// # struct Pool;
    /// # impl Pool { async fn close(self) {} }
    /// # async fn connect() -> std::io::Result<Pool> { Ok(Pool) }
    /// Server::new().serve_async(async |_worker| {
    ///     let pool = connect().await?;
    ///     Ok(Router::new().on_shutdown(async move || pool.close().await))
    /// })?;
    /// # Ok::<(), corelane::ServerError>(())
    /// ```
    pub fn on_shutdown(mut self, work: impl AsyncFnOnce() + 'static) -> Self {
        self.is_async = true;
        self.shutdown_work.push(Box::pin(async move { work().await }));
        self
    }

    /// `around` is called for each route, and returns the handler that takes the route's place.
    #[track_caller]
    fn add_async_middleware(
        mut self,
        method: &str,
        around: impl Fn(AsyncNext) -> AsyncHandler + 'static,
    ) -> Self {
        self.is_async = true;
        self.add_middleware(method, Middleware::Async(Rc::new(around)))
    }
}

#[cfg(feature = "tower")]
impl Router {
    /// Lets `service` answer every request that no route takes, by its path or by its method. On a
    /// router without routes it is the whole application.
    ///
    /// The service is cloned for each request, and gets what hyper would give it: bodies with their
    /// `Content-Encoding`, a `CONNECT`, a whole URL, and a request without `Host`. Its future is
    /// dropped when its client closes, and its errors give a 500.
    ///
    /// A call runs on a multi-threaded runtime that the workers share, and so do the tasks that it
    /// spawns. Once requests like it have proved cheap, it starts on the worker, and moves only if it
    /// waits. One that is seen to call `block_in_place` never counts as cheap.
    ///
    /// An axum app has limits on bodies of its own, so it has the server's only if the program gives
    /// one. Any other service has the server's default too.
    ///
    /// A request that asks for an upgrade carries hyper's `OnUpgrade`, so `axum::extract::ws` and
    /// `hyper::upgrade::on` work, over HTTP/2 too.
    ///
    /// ```
    /// use axum::routing::get;
    ///
    /// let app = axum::Router::new().route("/", get(async || "hello"));
    /// let router = corelane::Router::new().fallback_service(app);
    /// ```
    pub fn fallback_service<S, B>(self, service: S) -> Self
    where
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.mount(Mounted::service(service))
    }

    /// Like [`fallback_service`](Self::fallback_service), for a service whose futures or bodies are
    /// not `Send`. It runs on its worker like an async handler, and so must not block.
    pub fn fallback_local_service<S, B>(self, service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        self.mount(Mounted::local_service(service))
    }

    /// Like [`fallback_service`](Self::fallback_service), for `prefix` and the paths under it.
    ///
    /// As in axum, the service sees the path without the prefix, and without those that this
    /// router is nested under.
    ///
    /// ```
    /// use axum::routing::get;
    ///
    /// let old = axum::Router::new().route("/users", get(async || "this is /v1/users"));
    /// let router = corelane::Router::new().nest_service("/v1", old);
    /// ```
    pub fn nest_service<S, B>(self, prefix: &str, service: S) -> Self
    where
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.nest(prefix, Router::new().mount(Mounted::service(service).without_prefix()))
    }

    /// Like [`fallback_service`](Self::fallback_service), with a service that `make` makes for
    /// each request from the client's address. A client without one is `0.0.0.0:0`.
    ///
    /// It takes what `axum::serve` takes: `app.into_make_service()`, or for `ConnectInfo`:
    ///
    /// ```
    /// use std::net::SocketAddr;
    /// use axum::{extract::ConnectInfo, routing::get};
    ///
    /// let app = axum::Router::new()
    ///     .route("/", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()));
    /// let make = app.into_make_service_with_connect_info::<SocketAddr>();
    /// let router = corelane::Router::new().fallback_make_service(make);
    /// ```
    pub fn fallback_make_service<M, S, B>(self, make: M) -> Self
    where
        M: Service<std::net::SocketAddr, Response = S, Error: Into<BoxError>> + Clone + 'static,
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.mount(Mounted::make_service(make, peer_or_unspecified, |body| body))
    }

    /// Puts a tower layer around the routes added so far, where
    /// [`wrap_async`](Self::wrap_async) would put its middleware.
    ///
    /// As in axum, the layer makes a service for each route, which is cloned for each request. The
    /// service's errors give a 500.
    ///
    /// ```
    /// use corelane::Router;
    /// use tower_http::cors::CorsLayer;
    ///
    /// let router = Router::new().get("/", |_req, reply| reply.text("hi")).layer(CorsLayer::permissive());
    /// ```
    ///
    /// # Panics
    ///
    /// If no route has been added so far.
    #[track_caller]
    pub fn layer<L, B>(self, layer: L) -> Self
    where
        L: Layer<RouteService> + 'static,
        L::Service: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        let layer = Rc::new(layer);
        self.add_async_middleware("layer", move |next| apply_layer(Rc::clone(&layer), next))
    }

    /// Lets `service` answer the calls to the gRPC service `name`, such as `helloworld.Greeter`.
    /// The module that tonic generates has that name as `SERVICE_NAME`.
    ///
    /// A call may send any amount, and pause for any time: the body limit and the body timeouts do
    /// not apply under `/name/`. The service bounds the size of each message, as tonic does.
    ///
    /// A call's future and its stream are dropped when the client cancels it or its deadline passes.
    #[cfg(feature = "grpc")]
    pub fn grpc_service<S, B>(self, name: &str, service: S) -> Self
    where
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let calls = Router::new()
            .fallback_service(service)
            .max_body(usize::MAX)
            .body_timeout(Duration::MAX)
            .body_total_timeout(Duration::MAX);
        self.nest(&format!("/{name}"), calls)
    }

    /// Makes a tower service the fallback.
    pub(crate) fn mount(mut self, Mounted { handler, is_axum, uses_pool }: Mounted) -> Self {
        self.is_async |= !uses_pool;
        self.uses_pool |= uses_pool;
        let kind = if is_axum { RouteKind::Axum } else { RouteKind::Tower };
        let route = Route { kind, uses_pool, ..Route::of_async(handler) };
        self.add(Selector::Fallback, "", route)
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.iter().map(|entry| &entry.path)).finish()
    }
}
