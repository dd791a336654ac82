//! Middleware that awaits, and how it joins what is inline.

use std::fmt;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use http::{Request, Response, StatusCode};

use super::builder::Router;
use super::middleware::{self, Middleware};
use super::route::{Route, RouteKind};
use crate::handler::{
    AsyncHandler, AsyncRequest, Body, CallState, Error, ErrorHandler, Handler, OwnedReply,
    RequestBody, ResponseFuture, panic,
};

impl Router {
    /// Like [`wrap`](Self::wrap), for middleware that awaits, hands a value to the handler, or
    /// changes the response. It fits inline and async routes alike.
    ///
    /// It either answers, or calls [`AsyncNext::run`]. What it puts into the request's extensions,
    /// both kinds of handler find in `req.extensions()`.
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
    ///     .get("/me", |req, reply| reply.json(&req.extensions().get::<User>().map(|it| &it.0)))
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
    pub fn wrap_async(
        self,
        middleware: impl AsyncFn(Request<RequestBody>, AsyncNext) -> Result<Response<Body>, Error>
        + 'static,
    ) -> Self {
        let middleware = Rc::new(middleware);
        self.add_async_middleware("wrap_async", move |next| {
            let middleware = Rc::clone(&middleware);
            AsyncHandler(Rc::new(move |request| {
                let (middleware, next) = (Rc::clone(&middleware), next.clone());
                Box::pin(async move { middleware(request, next).await })
            }))
        })
    }

    /// `around` is called for each route, and returns the handler that takes its place.
    #[track_caller]
    pub(crate) fn add_async_middleware(
        mut self,
        method: &str,
        around: impl Fn(AsyncNext) -> AsyncHandler + 'static,
    ) -> Self {
        self.is_async = true;
        self.add_middleware(method, Middleware::Async(Rc::new(around)))
    }
}

/// The handler inside [async middleware](Router::wrap_async).
#[derive(Clone)]
pub struct AsyncNext {
    handler: AsyncHandler,
    on_error: Option<ErrorHandler>,
}

impl AsyncNext {
    /// Lets the handler answer.
    ///
    /// There is always a response. An error, a panic, a refused body and the handler's timeout
    /// each give the one that the client would get, as [`Router::handle_error`] has shaped it.
    pub async fn run(self, request: Request<RequestBody>) -> Response<Body> {
        let call = CallState::of(&request).cloned();
        let method = request.method().clone();
        let mut future: ResponseFuture = Box::pin(async move { (self.handler.0)(request).await });
        let result = poll_fn(|cx| match panic::contain(|| future.as_mut().poll(cx)) {
            Ok(Poll::Pending) if call.as_ref().is_some_and(|it| it.take_timeout(cx.waker())) => {
                Poll::Ready(Err(Error::timed_out()))
            }
            Ok(polled) => polled,
            Err(_) => Poll::Ready(Err(Error::from_status(StatusCode::INTERNAL_SERVER_ERROR))),
        })
        .await;
        let _ = panic::contain(|| drop(future));
        result.unwrap_or_else(|error| {
            OwnedReply::of_error(error, self.on_error.as_ref()).into_response(&method)
        })
    }
}

impl fmt::Debug for AsyncNext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncNext").finish_non_exhaustive()
    }
}

/// A route's handler with some of its middleware around it, in the form of the outermost so far.
enum Chain {
    Inline(Rc<Handler>),
    Async(AsyncHandler),
}

/// Puts middleware of both kinds, from the innermost to the outermost, around a route's handler.
pub(super) fn chain(route: &Route, middleware: &[Middleware]) -> Rc<Handler> {
    let mut chain = match (&route.passes_to, middleware.first()) {
        (Some(handler), Some(Middleware::Async(_))) => {
            Chain::Async(unless_refused(handler.clone()))
        }
        _ => Chain::Inline(middleware::unless_refused(Rc::clone(&route.handler))),
    };
    for middleware in middleware {
        chain = match middleware {
            Middleware::Inline(outer) => {
                Chain::Inline(middleware::around(outer, chain.into_inline(route)))
            }
            Middleware::Async(around) => Chain::Async(around(chain.into_next(route))),
        };
    }
    chain.into_inline(route)
}

impl Chain {
    fn into_next(self, route: &Route) -> AsyncNext {
        let (on_error, takes_body) = (route.on_error.clone(), route.kind == RouteKind::Inline);
        let handler = match self {
            Self::Async(handler) => handler,
            Self::Inline(handler) => AsyncHandler(Rc::new(move |request| {
                Box::pin(call_inline(Rc::clone(&handler), takes_body, on_error.clone(), request))
            })),
        };
        AsyncNext { handler, on_error: route.on_error.clone() }
    }

    fn into_inline(self, route: &Route) -> Rc<Handler> {
        if let Self::Inline(handler) = self {
            return handler;
        }
        let next = self.into_next(route);
        let handler = AsyncHandler(Rc::new(move |request| {
            let next = next.clone();
            Box::pin(async move { Ok(next.run(request).await) })
        }));
        Rc::new(move |_, reply| reply.pass(&handler))
    }
}

fn unless_refused(handler: AsyncHandler) -> AsyncHandler {
    AsyncHandler(Rc::new(move |request| {
        match CallState::of(&request).and_then(|call| call.refusal.as_ref()) {
            Some(refusal) => Box::pin(std::future::ready(Err(Error::refused(refusal)))),
            None => (handler.0)(request),
        }
    }))
}

/// `takes_body` says that the route is an inline one, and so gets its body whole.
async fn call_inline(
    handler: Rc<Handler>,
    takes_body: bool,
    on_error: Option<ErrorHandler>,
    mut request: AsyncRequest,
) -> Result<Response<Body>, Error> {
    let body = match CallState::of(&request).and_then(|call| call.refusal.clone()) {
        Some(refusal) => Err(refusal),
        None if takes_body => request.body_mut().peek_all().await,
        None => Ok(bytes::Bytes::new()),
    };
    let mut reply = OwnedReply::of_call(&*handler, &request, body.as_deref(), on_error.as_ref());
    let Some(handler) = reply.passed_to() else { return Ok(reply.into_response(request.method())) };
    let mut response = AsyncNext { handler, on_error }.run(request).await;
    reply.add_headers_to(&mut response);
    Ok(response)
}
