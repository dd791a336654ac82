//! tower layers around a router's routes.

use std::cell::LazyCell;
use std::convert::Infallible;
use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError};
use send_wrapper::SendWrapper;
use tower_layer::Layer;
use tower_service::Service;

use super::body::downcast;
use super::service::oneshot;
use crate::handler::{AsyncHandler, Body, BoxError, Origin, RequestBody};
use crate::message::BodyError;
use crate::middleware::AsyncNext;

/// Makes the handler that takes a route's place: the layer's service around `next`.
pub(crate) fn apply_layer<L, B>(layer: Rc<L>, next: AsyncNext) -> AsyncHandler
where
    L: Layer<RouteService> + 'static,
    L::Service: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
        + Clone
        + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    // A layer such as tower's `Buffer` spawns a task, and at a request there is a runtime.
    let service = LazyCell::new(move || layer.layer(RouteService(SendWrapper::new(next))));
    AsyncHandler::of_futures(move |request| {
        let service = (*service).clone();
        Box::pin(async move { Ok(oneshot(service, request).await?.map(from_layer)) })
    })
}

/// A route, as the tower service that a [layer](crate::Router::layer) is put around.
///
/// It takes a request with any body, and never fails. It is `Send` and `Sync`, because many layers
/// ask for that, but it belongs to its worker: using it, its future or its body on another thread
/// panics. A task from `tokio::spawn` stays on the worker's thread.
#[derive(Clone)]
pub struct RouteService(SendWrapper<AsyncNext>);

impl<B> Service<Request<B>> for RouteService
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<RouteBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, RequestBody::default());
        *request.body_mut() = downcast(body).unwrap_or_else(|body: B| {
            let body = body.map_err(|error| explain(&error.into()));
            RequestBody::of_layer(body, Origin::of(&request).call.as_deref())
        });
        let next = AsyncNext::clone(&self.0);
        let to_layer = |body| RouteBody(Some(SendWrapper::new(body)));
        Box::pin(SendWrapper::new(async move { Ok(next.run(request).await.map(to_layer)) }))
    }
}

impl fmt::Debug for RouteService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteService").finish_non_exhaustive()
    }
}

/// The body of a [`RouteService`]'s response. The default is an empty one.
#[derive(Default)]
pub struct RouteBody(Option<SendWrapper<Body>>);

impl http_body::Body for RouteBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.0 {
            Some(body) => Pin::new(&mut **body).poll_frame(cx),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or_else(|| SizeHint::with_exact(0), |body| body.size_hint())
    }
}

impl fmt::Debug for RouteBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteBody").finish_non_exhaustive()
    }
}

fn from_layer<B>(body: B) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    match downcast(body) {
        Ok(RouteBody(body)) => body.map(SendWrapper::take).unwrap_or_default(),
        Err(body) => Body::new(body),
    }
}

/// The server's own error behind the one that a layer's body gives, if there is one.
fn explain(error: &BoxError) -> BodyError {
    let first: &(dyn StdError + 'static) = &**error;
    let mut chain = std::iter::successors(Some(first), |&error| error.source());
    let known = chain.find_map(|error| match error.downcast_ref::<BodyError>() {
        Some(own) => Some(own.clone()),
        None => error.is::<LengthLimitError>().then_some(BodyError::TOO_LARGE),
    });
    known.unwrap_or(BodyError::malformed("the request body could not be read"))
}
