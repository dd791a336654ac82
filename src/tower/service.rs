//! tower services, such as an axum `Router`, as async handlers.

use std::any::{Any, type_name};
use std::cell::LazyCell;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::task::{Context, Poll, Waker};

use axum::handler::HandlerService;
use axum::routing::MethodRouter;
use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Request, Response, Uri};
use tower_service::Service;

use super::pooled::{Placement, Pooled};
use super::upgrade;
use crate::handler::{
    AsyncHandler, Body, BoxError, Error, RequestBody, RequestExt, ResponseFuture,
};
use crate::message::ConnectionInfo;
use crate::state::pool;

/// A tower service, as the handler of a route.
pub(crate) struct Mounted {
    pub(crate) handler: AsyncHandler,
    /// The service is an axum app, whose extractors have a limit on bodies of their own.
    pub(crate) is_axum: bool,
    /// Its futures are `Send`, and may leave the worker.
    pub(crate) uses_pool: bool,
}

impl Mounted {
    pub(crate) fn service<S, B>(service: S) -> Self
    where
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        // Preparing applies layers, which may spawn a task. At a request there is a runtime.
        let service = LazyCell::new(move || pool::enter(|| prepared(service)));
        let pooled = Pooled::new();
        let handler = AsyncHandler::of_futures(move |request| {
            let (mut service, placement) = (S::clone(&service), Placement::new(&pooled, &request));
            // Nearly every request goes straight on, since each move of it costs as much as a header.
            if !upgrade::is_asked_for(&request) {
                match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(Ok(())) => return placement.run(|| service.call(request)),
                    Poll::Ready(Err(error)) => return failed(Error::internal(error)),
                    Poll::Pending => {}
                }
            }
            call(service, request, |service, request| placement.run(|| service.call(request)))
        });
        Self { handler, is_axum: is_axum::<S>(), uses_pool: true }
    }

    /// A service that runs on its worker, like any async handler.
    pub(crate) fn local_service<S, B>(service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        let service = LazyCell::new(move || prepared(service));
        let handler = AsyncHandler::of_futures(move |request| {
            call(S::clone(&service), request, |service, request| {
                let future = service.call(request);
                Box::pin(async { Ok(future.await.map_err(Error::internal)?.map(Body::new)) })
            })
        });
        Self { handler, is_axum: is_axum::<S>(), uses_pool: false }
    }

    /// `make` makes a service for each request, from what `target` gives for the connection.
    /// `adapt` turns the server's body into the one that the service takes.
    pub(crate) fn make_service<M, T: 'static, S, R: 'static, B>(
        make: M,
        target: fn(&ConnectionInfo) -> T,
        adapt: fn(RequestBody) -> R,
    ) -> Self
    where
        M: Service<T, Response = S, Error: Into<BoxError>> + Clone + 'static,
        S: Service<Request<R>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let pooled = Pooled::new();
        let handler = AsyncHandler::of_futures(move |request| {
            let made = oneshot(make.clone(), target(request.connection()));
            let placement = Placement::new(&pooled, &request);
            let start = |service: &mut S, request| placement.run(|| service.call(request));
            Box::pin(async move { call(made.await?, request.map(adapt), start).await })
        });
        Self { handler, is_axum: is_axum::<S>(), uses_pool: true }
    }

    /// Has the service see a path without the prefixes that its route is nested under.
    pub(crate) fn without_prefix(self) -> Self {
        let inner = self.handler;
        let handler =
            AsyncHandler::of_futures(move |mut request| match strip_prefix(&mut request) {
                Ok(()) => inner.call(request),
                Err(error) => failed(error),
            });
        Self { handler, ..self }
    }
}

/// Whether `S` is one of axum's kinds of app, or a layer's service around one. Only its name can
/// show the latter. A type that is not recognised keeps the server's limit.
fn is_axum<S>() -> bool {
    let apps = [
        type_name::<axum::Router>(),
        type_name::<MethodRouter>(),
        type_name::<HandlerService<(), (), ()>>(),
    ];
    apps.iter().any(|app| type_name::<S>().contains(app.split('<').next().unwrap_or(app)))
}

/// Has an axum app make each handler's service once, as `axum::serve` does. The result is also a
/// copy whose reference count no other worker touches.
fn prepared<S: 'static>(mut service: S) -> S {
    let any: &mut dyn Any = &mut service;
    if let Some(app) = any.downcast_mut::<axum::Router>() {
        *app = std::mem::take(app).with_state(());
    } else if let Some(app) = any.downcast_mut::<MethodRouter>() {
        *app = std::mem::take(app).with_state(());
    }
    service
}

/// The client's address, or `0.0.0.0:0` on a Unix socket.
pub(crate) fn peer_or_unspecified(connection: &ConnectionInfo) -> SocketAddr {
    connection.peer_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
}

/// Takes off the segments that have led to a nested fallback.
fn strip_prefix(request: &mut Request<RequestBody>) -> Result<(), Error> {
    let Some(pattern) = request.matched_path() else { return Ok(()) };
    // The pattern's last segment stands for the rest.
    let depth = pattern.matches('/').count() - 1;
    let (path, query) = (request.uri().path(), request.uri().query());
    let rest = path.match_indices('/').nth(depth).map_or("/", |(at, _)| &path[at..]);
    let target = query.map_or_else(|| rest.to_owned(), |query| format!("{rest}?{query}"));
    let mut parts = request.uri().clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(target)?);
    *request.uri_mut() = Uri::from_parts(parts)?;
    Ok(())
}

fn failed(error: Error) -> ResponseFuture {
    Box::pin(std::future::ready(Err(error)))
}

/// `start` calls the service once that is ready.
#[inline(never)]
fn call<S, R: 'static>(
    service: S,
    request: Request<R>,
    start: impl FnOnce(&mut S, Request<R>) -> ResponseFuture + 'static,
) -> ResponseFuture
where
    S: Service<Request<R>, Error: Into<BoxError>> + 'static,
{
    if upgrade::is_asked_for(&request) {
        return upgrade::offer(request, |request| when_ready(service, request, start));
    }
    when_ready(service, request, start)
}

#[inline(always)]
fn when_ready<S, R: 'static>(
    mut service: S,
    request: Request<R>,
    start: impl FnOnce(&mut S, Request<R>) -> ResponseFuture + 'static,
) -> ResponseFuture
where
    S: Service<Request<R>, Error: Into<BoxError>> + 'static,
{
    // Most services are always ready, and then the future need not hold the request as well.
    match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(())) => start(&mut service, request),
        Poll::Ready(Err(error)) => failed(Error::internal(error)),
        Poll::Pending => Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Error::internal)?;
            start(&mut service, request).await
        }),
    }
}

pub(super) async fn oneshot<S: Service<T, Error: Into<BoxError>>, T>(
    mut service: S,
    input: T,
) -> Result<S::Response, Error> {
    poll_fn(|cx| service.poll_ready(cx)).await.map_err(Error::internal)?;
    service.call(input).await.map_err(Error::internal)
}
