//! The apps that [`serve`](super::serve) takes.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::Request;
use axum::extract::connect_info::Connected;
use axum::handler::HandlerService;
use axum::response::Response;
use axum::routing::MethodRouter;
use tower_service::Service;

use crate::message::ConnectionInfo;
use crate::router::Router;
use crate::tower::{Mounted, peer_or_unspecified};

/// What [`serve`](super::serve) serves: an axum `Router`, a `MethodRouter`, a handler with its
/// state, or a make-service such as `into_make_service_with_connect_info` returns.
///
/// A make-service is called with the [`ConnectionInfo`], for each request. `Kind` is inferred.
/// The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "corelane::serve cannot serve `{Self}`",
    note = "it takes an axum `Router` that has been given its state, or a make-service",
    note = "for `ConnectInfo` of your own type, implement `Connected<corelane::ConnectionInfo>` in \
            the place of `Connected<IncomingStream>`"
)]
pub trait App<Kind>: IntoRouter<Kind> {}

impl<A: IntoRouter<Kind>, Kind> App<Kind> for A {}

/// It is not exported, which seals [`App`]. `Kind` keeps the implementations from overlapping.
pub trait IntoRouter<Kind>: Clone + Send + 'static {
    /// The router of one worker.
    #[doc(hidden)]
    fn into_router(self) -> Router;
}

/// The kind of an app that answers requests itself.
#[derive(Debug)]
pub enum Direct {}

/// The kind of a make-service.
#[derive(Debug)]
pub enum Made {}

impl IntoRouter<Direct> for axum::Router {
    fn into_router(self) -> Router {
        Router::new().fallback_service(self)
    }
}

impl IntoRouter<Direct> for MethodRouter {
    fn into_router(self) -> Router {
        Router::new().fallback_service(self)
    }
}

impl<H, T, S> IntoRouter<Direct> for HandlerService<H, T, S>
where
    H: axum::handler::Handler<T, S>,
    T: 'static,
    S: Clone + Send + Sync + 'static,
{
    fn into_router(self) -> Router {
        Router::new().fallback_service(self)
    }
}

impl<M, S> IntoRouter<Made> for M
where
    M: Service<ConnectionInfo, Response = S, Error = Infallible> + Clone + Send + 'static,
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + 'static,
{
    fn into_router(self) -> Router {
        let app = Mounted::make_service(self, ConnectionInfo::clone, axum::body::Body::new);
        // Whatever the service's type, it was written for `axum::serve`.
        Router::new().mount(Mounted { is_axum: true, ..app })
    }
}

/// The client's address, or `0.0.0.0:0` on a Unix socket.
impl Connected<ConnectionInfo> for SocketAddr {
    fn connect_info(connection: ConnectionInfo) -> Self {
        peer_or_unspecified(&connection)
    }
}

impl Connected<ConnectionInfo> for ConnectionInfo {
    fn connect_info(connection: ConnectionInfo) -> Self {
        connection
    }
}
