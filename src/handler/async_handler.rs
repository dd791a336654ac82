//! Async handlers, held as makers of boxed futures.

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;

use http::Response;

use super::body::Body;
use super::error::Error;
use super::request_body::RequestBody;

/// A response in the making.
pub(crate) type ResponseFuture = Pin<Box<dyn Future<Output = Result<Response<Body>, Error>>>>;

/// The request that an async handler takes.
pub(crate) type AsyncRequest = http::Request<RequestBody>;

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
pub struct AsyncHandler(Rc<dyn Fn(AsyncRequest) -> ResponseFuture>);

impl AsyncHandler {
    pub(crate) fn new(
        handler: impl AsyncFn(AsyncRequest) -> Result<Response<Body>, Error> + 'static,
    ) -> Self {
        let handler = Rc::new(handler);
        Self::of_futures(move |request| {
            let handler = Rc::clone(&handler);
            // Allocating first lets the future be built where it stays.
            let future = Box::write(Box::new_uninit(), async move { handler(request).await });
            Box::into_pin(future as Box<dyn Future<Output = _>>)
        })
    }

    pub(crate) fn of_futures(make: impl Fn(AsyncRequest) -> ResponseFuture + 'static) -> Self {
        Self(Rc::new(make))
    }

    #[inline]
    pub(crate) fn call(&self, request: AsyncRequest) -> ResponseFuture {
        (self.0)(request)
    }
}

impl fmt::Debug for AsyncHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncHandler").finish_non_exhaustive()
    }
}
