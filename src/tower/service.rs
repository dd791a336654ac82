//! tower services, such as an axum `Router`, as a router's fallback.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Request, Response};
use tower_service::Service;

use super::upgrade;
use crate::handler::{
    AsyncHandler, Body, BoxError, Error, RequestBody, RequestExt, ResponseFuture,
};
use crate::router::Router;

impl Router {
    /// Lets `service` answer every request that no route takes, by its path or by its method. On a
    /// router without routes it is the whole application.
    ///
    /// It is cloned for each request, and sees bodies as they were sent, with their
    /// `Content-Encoding`. The server's [limits](crate::Limits) hold for it too, except that a body
    /// which it collects is outside [`max_buffered`](crate::Limits::max_buffered). Unless
    /// [`max_body`](Self::max_body) is lifted, a body has the time of one that is buffered. Its
    /// errors give a 500.
    ///
    /// A request that asks for an upgrade carries hyper's `OnUpgrade`, so `axum::extract::ws` and
    /// `hyper::upgrade::on` work, over HTTP/2 too.
    ///
    /// Call `.with_state(())` on an axum `Router` first, or it prepares its route for each request.
    ///
    /// ```
    /// use axum::routing::get;
    ///
    /// let app = axum::Router::new().route("/", get(async || "hello"));
    /// let router = corelane::Router::new().fallback_service(app.with_state(()));
    /// ```
    pub fn fallback_service<S, B>(self, service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        self.fallback_verbatim(AsyncHandler(Rc::new(move |request| call(service.clone(), request))))
    }

    /// Like [`fallback_service`](Self::fallback_service), for `prefix` and the paths under it.
    ///
    /// As in axum, the service sees the path without the prefix, and without those that this
    /// router is nested under.
    ///
    /// ```
    /// use axum::routing::get;
    ///
    /// let old = axum::Router::new().route("/users", get(async || "this is /v1/users"));
    /// let router = corelane::Router::new().nest_service("/v1", old.with_state(()));
    /// ```
    pub fn nest_service<S, B>(self, prefix: &str, service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        let handler = AsyncHandler(Rc::new(move |mut request| match strip_prefix(&mut request) {
            Ok(()) => call(service.clone(), request),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }));
        self.nest(prefix, Router::new().fallback_verbatim(handler))
    }

    /// Like [`fallback_service`](Self::fallback_service), with a service that `make` makes for
    /// each request from the client's address. A client without one is `0.0.0.0:0`.
    ///
    /// It takes what `axum::serve` takes: `app.into_make_service()`, or for `ConnectInfo`:
    ///
    /// ```
    /// use std::net::SocketAddr;
    /// use axum::{extract::ConnectInfo, routing::get};
    ///
    /// let app = axum::Router::new()
    ///     .route("/", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()));
    /// let make = app.into_make_service_with_connect_info::<SocketAddr>();
    /// let router = corelane::Router::new().fallback_make_service(make);
    /// ```
    pub fn fallback_make_service<M, S, B>(self, make: M) -> Self
    where
        M: Service<SocketAddr, Response = S, Error: Into<BoxError>> + Clone + 'static,
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>> + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        self.fallback_verbatim(AsyncHandler(Rc::new(move |request| {
            let peer = request.peer_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
            call_made(make.clone(), peer, request)
        })))
    }
}

/// Takes off the segments that have led to a nested fallback.
fn strip_prefix(request: &mut Request<RequestBody>) -> Result<(), Error> {
    let Some(pattern) = request.matched_path() else { return Ok(()) };
    // The pattern's last segment stands for the rest.
    let depth = pattern.matches('/').count() - 1;
    let (path, query) = (request.uri().path(), request.uri().query());
    let rest = path.match_indices('/').nth(depth).map_or("/", |(at, _)| &path[at..]);
    let target = query.map_or_else(|| rest.to_owned(), |query| format!("{rest}?{query}"));
    *request.uri_mut() = PathAndQuery::try_from(target)?.into();
    Ok(())
}

/// Calls the service that `make` makes for `target`.
pub(crate) fn call_made<M, T: 'static, S, R: 'static, B>(
    make: M,
    target: T,
    request: Request<R>,
) -> ResponseFuture
where
    M: Service<T, Response = S, Error: Into<BoxError>> + 'static,
    S: Service<Request<R>, Response = Response<B>, Error: Into<BoxError>> + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    Box::pin(async move { call(oneshot(make, target).await?, request).await })
}

fn call<S, R: 'static, B>(service: S, request: Request<R>) -> ResponseFuture
where
    S: Service<Request<R>, Response = Response<B>, Error: Into<BoxError>> + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    if upgrade::is_asked_for(&request) {
        return upgrade::offer(request, |request| respond(service, request));
    }
    respond(service, request)
}

#[inline(always)]
fn respond<S, R: 'static, B>(mut service: S, request: Request<R>) -> ResponseFuture
where
    S: Service<Request<R>, Response = Response<B>, Error: Into<BoxError>> + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    // Most services are always ready, and then the future need not hold the request as well.
    match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(())) => Box::pin(Responding { future: service.call(request) }),
        Poll::Ready(Err(error)) => Box::pin(std::future::ready(Err(Error::internal(error)))),
        Poll::Pending => Box::pin(async { Ok(oneshot(service, request).await?.map(Body::new)) }),
    }
}

pin_project_lite::pin_project! {
    struct Responding<F> {
        #[pin]
        future: F,
    }
}

impl<F, B, E> Future for Responding<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    E: Into<BoxError>,
{
    type Output = Result<Response<Body>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx).map_ok(|it| it.map(Body::new)).map_err(Error::internal)
    }
}

pub(super) async fn oneshot<S: Service<T, Error: Into<BoxError>>, T>(
    mut service: S,
    input: T,
) -> Result<S::Response, Error> {
    poll_fn(|cx| service.poll_ready(cx)).await.map_err(Error::internal)?;
    service.call(input).await.map_err(Error::internal)
}
