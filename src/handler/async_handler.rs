//! Async handlers, held as makers of boxed futures.

use std::cell::Cell;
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

    /// A handler for one request, which gets `value` as an extension.
    pub(crate) fn with_extension<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        let value = Cell::new(Some(value));
        Self::of_futures(move |mut request| {
            if let Some(value) = value.take() {
                request.extensions_mut().insert(value);
            }
            self.call(request)
        })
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

/// Any `AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error>`.
///
/// The trait only improves the compiler's errors, and is not for programs to implement. To pass a
/// handler on, write that `AsyncFn` bound.
#[diagnostic::on_unimplemented(
    message = "an async handler is `async |req| {{ ... }}`, and returns `Result<Response<Body>, Error>`",
    label = "this is not an `AsyncFn(http::Request<RequestBody>) -> Result<Response<Body>, Error>`",
    note = "for a status alone, return `Ok(response::empty(StatusCode::NO_CONTENT))`",
    note = "for text, return `Ok(response::text(...))`; for JSON, `response::json(&value)` without `Ok`",
    note = "for an error, return `Err(Error::new(status, message))`, or use `?`"
)]
pub trait AsyncHandlerFn<R>: AsyncFn(AsyncRequest) -> R + 'static {
    #[doc(hidden)]
    fn shared(self) -> AsyncHandler;
}

#[diagnostic::do_not_recommend]
impl<F> AsyncHandlerFn<Result<Response<Body>, Error>> for F
where
    F: AsyncFn(AsyncRequest) -> Result<Response<Body>, Error> + 'static,
{
    fn shared(self) -> AsyncHandler {
        AsyncHandler::new(self)
    }
}
