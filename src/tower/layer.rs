//! tower layers around a router's routes.

use std::any::Any;
use std::cell::{Cell, LazyCell};
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::{Frame, SizeHint};
use send_wrapper::SendWrapper;
use tower_layer::Layer;
use tower_service::Service;

use super::service::oneshot;
use crate::handler::{AsyncHandler, Body, BoxError, CallState, RequestBody};
use crate::router::{AsyncNext, Router};

impl Router {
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
        self.add_async_middleware("layer", move |next| {
            let layer = Rc::clone(&layer);
            // A layer such as tower's `Buffer` spawns a task, and at a request there is a runtime.
            let service = LazyCell::new(move || layer.layer(RouteService(SendWrapper::new(next))));
            AsyncHandler(Rc::new(move |request| {
                let service = (*service).clone();
                Box::pin(async move { Ok(from_layer(oneshot(service, request).await?)) })
            }))
        })
    }
}

/// A route, as the tower service that a [layer](Router::layer) is put around.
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
        let call = CallState::of(&request).cloned();
        let request = request.map(|body| {
            downcast(body).unwrap_or_else(|body| RequestBody::of_layer(body, call.as_deref()))
        });
        let next = (*self.0).clone();
        Box::pin(SendWrapper::new(async move { Ok(to_layer(next.run(request).await)) }))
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

/// The body of a response that opens a tunnel holds the protocol that follows. It crosses a layer as
/// an extension, because the layer may wrap the body.
#[derive(Clone)]
struct Switching {
    /// A 101, or the 2xx for a CONNECT. A layer that changes it has declined the upgrade.
    status: StatusCode,
    body: Arc<SendWrapper<Cell<Body>>>,
}

fn to_layer(mut response: Response<Body>) -> Response<RouteBody> {
    if response.body().is_switching() {
        let status = response.status();
        let body = Arc::new(SendWrapper::new(Cell::new(std::mem::take(response.body_mut()))));
        response.extensions_mut().insert(Switching { status, body });
    }
    response.map(|body| RouteBody(Some(SendWrapper::new(body))))
}

fn from_layer<B>(mut response: Response<B>) -> Response<Body>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    let switching = response.extensions_mut().remove::<Switching>();
    let switching = switching.filter(|switching| switching.status == response.status());
    response.map(|body| match (switching, downcast(body)) {
        (Some(Switching { body, .. }), _) => Cell::take(&body),
        (None, Ok(RouteBody(body))) => body.map(SendWrapper::take).unwrap_or_default(),
        (None, Err(body)) => Body::new(body),
    })
}

/// Gives `value` as a `T` if it is one, so that a body which a layer has left alone is not boxed.
fn downcast<T: 'static, V: 'static>(value: V) -> Result<T, V> {
    let mut slot = Some(value);
    match (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take) {
        Some(value) => Ok(value),
        None => Err(slot.expect("the value was not taken")),
    }
}
