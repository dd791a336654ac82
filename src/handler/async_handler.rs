//! Async handlers, held as boxed futures, and the owned request that they take.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::str::FromStr;

use http::Response;
use serde::Deserialize;

use super::{Body, Error, RequestBody, parse};

/// A response in the making.
pub(crate) type Answer = Pin<Box<dyn Future<Output = Result<Response<Body>, Error>>>>;

/// The request that an async handler takes.
pub(crate) type Passed = http::Request<RequestBody>;

/// An async handler that inline ones can [pass](super::Reply::pass) a request to.
///
/// ```
/// # #[cfg(feature = "tokio")] {
/// use corelane::{Router, response};
///
/// let mut router = Router::new();
/// let miss = router.async_handler(async |_req| Ok(response::text("looked up")));
/// let router = router.get("/{key}", move |req, reply| match &*req.param("key")? {
///     "hot" => reply.text("cached"),
///     _ => reply.pass(&miss),
/// });
/// # }
/// ```
#[derive(Clone)]
pub struct AsyncHandler(pub(crate) Rc<dyn Fn(Passed) -> Answer>);

impl fmt::Debug for AsyncHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncHandler").finish_non_exhaustive()
    }
}

/// What the server knows of a request besides its bytes. It travels with the body, because the
/// request's extensions would cost three allocations.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) params: Vec<(Box<str>, Box<str>)>,
}

impl Origin {
    fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(key, _)| &**key == name).map(|(_, value)| &**value)
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Passed {}
}

/// Gives an async handler's request what an inline [`Request`](super::Request) has.
///
/// The parameters and the address travel with the body, so read them before you take or replace it.
pub trait RequestExt: sealed::Sealed {
    /// See [`Request::param`](super::Request::param).
    fn param(&self, name: &str) -> Result<Cow<'_, str>, Error>;

    /// See [`Request::param_as`](super::Request::param_as).
    fn param_as<T: FromStr>(&self, name: &str) -> Result<T, Error>;

    /// See [`Request::query_as`](super::Request::query_as).
    fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error>;

    /// See [`Request::peer_addr`](super::Request::peer_addr).
    fn peer_addr(&self) -> Option<SocketAddr>;
}

impl RequestExt for Passed {
    fn param(&self, name: &str) -> Result<Cow<'_, str>, Error> {
        parse::param(name, self.body().origin.param(name))
    }

    fn param_as<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        parse::param_as(name, self.body().origin.param(name))
    }

    fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        parse::form(self.uri().query().unwrap_or("").as_bytes(), "query")
    }

    fn peer_addr(&self) -> Option<SocketAddr> {
        self.body().origin.peer
    }
}

#[cfg(feature = "tokio")]
mod routing {
    use http::Method;

    use super::super::router::Selector;
    use super::super::{Route, Router};
    use super::{AsyncHandler, Body, Error, Passed, Rc, RequestBody, Response};

    macro_rules! async_methods {
        ($($name:ident $method:ident),*) => {$(
            #[doc = concat!("Adds an async handler for `", stringify!($method), "`.")]
            pub fn $name(
                self,
                path: &str,
                handler: impl AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error>
                + 'static,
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
    impl Router {
        async_methods!(
            get_async GET, post_async POST, put_async PUT, patch_async PATCH, delete_async DELETE
        );

        /// Adds an async handler for `method`.
        pub fn route_async(
            mut self,
            method: Method,
            path: &str,
            handler: impl AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error> + 'static,
        ) -> Self {
            let route = passing(self.async_handler(handler));
            self.add(Selector::Method(method), path, route)
        }

        /// Adds an async handler for every method that has none of its own on this path.
        pub fn any_async(
            mut self,
            path: &str,
            handler: impl AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error> + 'static,
        ) -> Self {
            let route = passing(self.async_handler(handler));
            self.add(Selector::AnyMethod, path, route)
        }

        /// Adds the async handler for paths that no route has. A second fallback fails the start.
        pub fn fallback_async(
            mut self,
            handler: impl AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error> + 'static,
        ) -> Self {
            let route = passing(self.async_handler(handler));
            self.add(Selector::Fallback, "", route)
        }

        /// Makes a handler for this router's inline ones to [pass](crate::Reply::pass) requests to.
        ///
        /// It is this router that asks the worker for a runtime, so serve it, or nest or merge it.
        pub fn async_handler(
            &mut self,
            handler: impl AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error> + 'static,
        ) -> AsyncHandler {
            self.is_async = true;
            let handler = Rc::new(handler);
            AsyncHandler(Rc::new(move |request: Passed| {
                let handler = Rc::clone(&handler);
                // Allocating first lets the future be built where it stays.
                let future = Box::write(Box::new_uninit(), async move { handler(request).await });
                Box::into_pin(future as Box<dyn Future<Output = _>>)
            }))
        }

        /// A fallback that gets bodies as they were sent, with their content coding.
        #[cfg(feature = "tower")]
        pub(crate) fn fallback_verbatim(mut self, handler: AsyncHandler) -> Self {
            self.is_async = true;
            self.add(Selector::Fallback, "", Route { decodes: false, ..passing(handler) })
        }
    }

    fn passing(handler: AsyncHandler) -> Route {
        Route { streams: true, ..Route::new(move |_, reply| reply.pass(&handler)) }
    }
}
