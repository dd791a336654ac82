//! What async middleware calls to let the handler answer.

use std::fmt;
use std::future::poll_fn;
use std::task::Poll;

use http::{Request, Response, StatusCode};

use crate::handler::{
    AsyncHandler, Body, CallState, Error, ErrorHandler, OwnedReply, RequestBody, ResponseFuture,
    panic,
};

/// The handler inside [async middleware](crate::Router::wrap_async).
#[derive(Clone)]
pub struct AsyncNext {
    pub(super) handler: AsyncHandler,
    pub(super) on_error: Option<ErrorHandler>,
}

impl AsyncNext {
    /// Lets the handler answer.
    ///
    /// There is always a response. An error, a panic, a refused body and the handler's timeout
    /// each give the one that the client would get, as
    /// [`handle_error`](crate::Router::handle_error) has shaped it.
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
