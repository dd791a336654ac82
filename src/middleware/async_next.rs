//! What async middleware calls to let the rest of its route answer.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use http::header::{CONTENT_LENGTH, HeaderValue};
use http::uri::PathAndQuery;
use http::{Method, Response};

use super::chain::Handler;
use crate::handler::response::Failure;
use crate::handler::{
    AsyncHandler, AsyncRequest, Body, CallState, Draft, Error, ErrorHandler, Label, Origin,
    Outcome, Preset, Reply, Request, RequestBody, ResponseFuture, attach_tunnel, panic,
};
use crate::message::Refusal;

/// The handler inside [async middleware](crate::Router::wrap_async).
#[derive(Clone)]
pub struct AsyncNext(Rc<Inner>);

struct Inner {
    handler: Handler,
    on_error: Option<ErrorHandler>,
    /// Inline code comes next, and sees the whole body.
    needs_body: bool,
}

/// What the inline code has come to.
enum Step {
    Answered(Response<Body>),
    Passed(AsyncHandler, Option<Box<Preset>>),
}

/// What the log needs of a request that has been given to its handler.
struct RequestParts {
    method: Method,
    target: Option<PathAndQuery>,
    id: Option<HeaderValue>,
}

impl RequestParts {
    fn of(request: &AsyncRequest) -> Self {
        Self {
            method: request.method().clone(),
            target: request.uri().path_and_query().cloned(),
            id: Origin::id_of(request).cloned(),
        }
    }

    fn label(&self) -> Label<'_> {
        let path = self.target.as_ref().map_or("", PathAndQuery::path).as_bytes();
        Label { method: &self.method, path, id: self.id.as_ref().map(HeaderValue::as_bytes) }
    }
}

impl AsyncNext {
    /// `is_inline_route` says that the innermost handler is an inline one of the program's.
    pub(crate) fn new(
        handler: Handler,
        on_error: Option<ErrorHandler>,
        is_inline_route: bool,
    ) -> Self {
        let needs_body = is_inline_route && !matches!(handler, Handler::AsyncMiddleware(_));
        Self(Rc::new(Inner { handler, on_error, needs_body }))
    }

    /// Lets the handler answer.
    ///
    /// There is always a response. An error, a panic, a refused body and the handler's timeout
    /// each give the one that the client would get, as
    /// [`handle_error`](crate::Router::handle_error) has shaped it.
    /// [`ResponseExt::error`](crate::ResponseExt::error) gives the error behind it.
    pub async fn run(self, mut request: http::Request<RequestBody>) -> Response<Body> {
        let call = Origin::of(&request).call.clone();
        let call = call.as_deref();
        let mut refusal = call.and_then(|call| call.refusal.clone());
        if self.0.needs_body && refusal.is_none() && !request.body().is_whole() {
            // The box keeps the future of a request without a body small.
            let mut arrival = Box::pin(request.body_mut().make_whole());
            let arrived = guard(arrival.as_mut(), call).await;
            drop(arrival);
            match arrived {
                Ok(arrived) => refusal = arrived.err(),
                Err(error) => return self.0.error_response(error, &RequestParts::of(&request)),
            }
        }
        let (handler, preset) = match self.0.call_inline(&request, refusal.as_ref()) {
            Step::Answered(response) => return response,
            Step::Passed(handler, preset) => (handler, preset),
        };
        let parts = RequestParts::of(&request);
        let result = match panic::contain(|| handler.call(request)) {
            Ok(future) => finish(future, call).await,
            Err(panic) => Err(Error::panicked(panic)),
        };
        let mut response = result.unwrap_or_else(|error| self.0.error_response(error, &parts));
        if let Some(preset) = preset {
            preset.add_to(response.headers_mut());
        }
        response
    }
}

impl Inner {
    fn call_inline(&self, request: &AsyncRequest, refusal: Option<&Refusal>) -> Step {
        let is_readable = self.needs_body && refusal.is_none();
        let view =
            Request::of_owned(request, if is_readable { request.body().ready() } else { &[] });
        let head_only = request.method() == Method::HEAD;
        with_draft(|draft| match self.handler.call(&view, draft, None, refusal) {
            Ok(Outcome::Passed(handler)) => Step::Passed(handler, draft.preset()),
            Ok(Outcome::Staged(_)) => Step::Answered(response_of(draft, head_only)),
            Ok(Outcome::Tunnel(open)) => {
                let mut response = draft.take_response();
                attach_tunnel(&mut response, *open);
                Step::Answered(response)
            }
            Ok(Outcome::Written(_)) => unreachable!("the reply had no output to write to"),
            Err(error) => Step::Answered(self.fail(draft, error, &RequestParts::of(request))),
        })
    }

    #[cold]
    fn error_response(&self, error: Error, request: &RequestParts) -> Response<Body> {
        with_draft(|draft| self.fail(draft, error, request))
    }

    /// The response for `error`, with the headers that inline middleware has put into `draft`.
    #[cold]
    fn fail(&self, draft: &mut Draft, error: Error, request: &RequestParts) -> Response<Body> {
        let error = Reply::stage_error(draft, error, self.on_error.as_ref(), &request.label());
        let mut response = response_of(draft, request.method == Method::HEAD);
        response.extensions_mut().insert(Failure(Arc::new(error)));
        response
    }
}

/// Lends a draft that has been begun. The worker's own is out of a task's reach.
fn with_draft<T>(write: impl FnOnce(&mut Draft) -> T) -> T {
    thread_local!(static SPARE: Cell<Option<Box<Draft>>> = const { Cell::new(None) });

    let mut draft = SPARE.take().unwrap_or_default();
    draft.begin();
    let result = write(&mut draft);
    SPARE.set(Some(draft));
    result
}

fn response_of(draft: &mut Draft, head_only: bool) -> Response<Body> {
    let is_empty = draft.body_len() == 0;
    let mut response = draft.take_response();
    if is_empty && head_only {
        // For HEAD, the server takes an empty body for one that was left out.
        response.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    response
}

/// Runs a handler's future to its end, or to the handler's timeout.
async fn finish(
    mut future: ResponseFuture,
    call: Option<&CallState>,
) -> Result<Response<Body>, Error> {
    let result = guard(future.as_mut(), call).await;
    let _ = panic::contain(|| drop(future));
    result?
}

/// Turns a panic in `future`, or the handler's timeout, into an error.
fn guard<F: Future + ?Sized>(
    mut future: Pin<&mut F>,
    call: Option<&CallState>,
) -> impl Future<Output = Result<F::Output, Error>> {
    let mut has_waited = false;
    poll_fn(move |cx| {
        let result = match panic::contain(|| future.as_mut().poll(cx)) {
            Ok(Poll::Ready(output)) => Ok(output),
            Ok(Poll::Pending) if call.is_some_and(|call| call.take_timeout(cx.waker())) => {
                Err(Error::timed_out())
            }
            Ok(Poll::Pending) => {
                has_waited = true;
                return Poll::Pending;
            }
            Err(panic) => Err(Error::panicked(panic)),
        };
        if let Some(call) = call.filter(|_| has_waited) {
            call.stop_waiting();
        }
        Poll::Ready(result)
    })
}

impl fmt::Debug for AsyncNext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncNext").finish_non_exhaustive()
    }
}

/// Any `AsyncFn(http::Request<RequestBody>, AsyncNext) -> Result<Response<Body>, Error>`.
///
/// The trait only improves the compiler's errors, and is not for programs to implement. To pass
/// middleware on, write that `AsyncFn` bound.
#[diagnostic::on_unimplemented(
    message = "middleware for `wrap_async` is `async |req, next| {{ ... }}`, and returns `Result<Response<Body>, Error>`",
    label = "this is not an `AsyncFn(http::Request<RequestBody>, AsyncNext) -> Result<Response<Body>, Error>`",
    note = "to let the handler answer, return `Ok(next.run(req).await)`",
    note = "to refuse the request, return `Err(Error::from_status(status))`"
)]
pub trait AsyncMiddleware<R>: AsyncFn(AsyncRequest, AsyncNext) -> R + 'static {
    #[doc(hidden)]
    fn around(self: Rc<Self>, next: AsyncNext) -> AsyncHandler;
}

#[diagnostic::do_not_recommend]
impl<F> AsyncMiddleware<Result<Response<Body>, Error>> for F
where
    F: AsyncFn(AsyncRequest, AsyncNext) -> Result<Response<Body>, Error> + 'static,
{
    fn around(self: Rc<Self>, next: AsyncNext) -> AsyncHandler {
        AsyncHandler::new(async move |request| self(request, next.clone()).await)
    }
}
