//! Adding middleware that awaits to a router.

use std::rc::Rc;

use http::{Request, Response};

use super::async_next::AsyncNext;
use super::builder::Router;
use super::middleware::Middleware;
use crate::handler::{AsyncHandler, Body, Error, RequestBody};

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
