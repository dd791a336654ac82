//! The router's methods for async handlers.

use std::rc::Rc;

use http::{Method, Response};

use super::builder::{Router, Selector};
use super::route::{Route, RouteKind};
use crate::handler::{AsyncHandler, AsyncRequest, Body, Error, RequestBody};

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
        AsyncHandler(Rc::new(move |request: AsyncRequest| {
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
        self.add(Selector::Fallback, "", Route { kind: RouteKind::Service, ..passing(handler) })
    }
}

fn passing(handler: AsyncHandler) -> Route {
    let passes_to = Some(handler.clone());
    Route { kind: RouteKind::Async, passes_to, ..Route::new(move |_, reply| reply.pass(&handler)) }
}
