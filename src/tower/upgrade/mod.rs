//! Upgrades and CONNECT for tower services, which expect hyper's `OnUpgrade` in the request.

mod handshake;
mod relay;
mod socket;

use std::sync::Arc;

use http::header::UPGRADE;
use http::{Method, Request, Response, StatusCode, Version};

use self::handshake::Handshake;
use self::relay::Relay;
use self::socket::{Link, Socket};
use crate::handler::{Body, ResponseFuture};
use crate::service::OpenTunnel;

/// How a request asks for a tunnel, which decides the statuses that open one.
#[derive(Clone, Copy)]
enum Ask {
    /// HTTP/1.1's `Upgrade`.
    Upgrade,
    /// HTTP/2's extended CONNECT, which arrives here as a GET with `Upgrade`.
    ExtendedConnect,
    Connect,
}

#[inline]
pub(super) fn is_asked_for<B>(request: &Request<B>) -> bool {
    matches!(*request.method(), Method::CONNECT)
        || request.headers().contains_key(UPGRADE) && request.version() != Version::HTTP_10
}

/// Gives `request` an `OnUpgrade`, which resolves if the response from `call` opens a tunnel.
#[cold]
pub(super) fn offer<B>(
    mut request: Request<B>,
    call: impl FnOnce(Request<B>) -> ResponseFuture,
) -> ResponseFuture {
    let ask = match (request.method(), request.version()) {
        (&Method::CONNECT, _) => Ask::Connect,
        (_, Version::HTTP_2) => Ask::ExtendedConnect,
        _ => Ask::Upgrade,
    };
    if matches!(ask, Ask::ExtendedConnect) {
        // Libraries choose their handshake by the version, and many know only HTTP/1.1's.
        *request.version_mut() = Version::HTTP_11;
    }
    let link = Arc::<Link>::default();
    let (handshake, on_upgrade) = Handshake::begin(Socket::new(Arc::clone(&link)));
    if let Some(on_upgrade) = on_upgrade {
        request.extensions_mut().insert(on_upgrade);
    }
    let response = call(request);
    Box::pin(async move { Ok(conclude(ask, response.await?, handshake, Relay::new(link))) })
}

/// If `response` declines, the handshake is dropped, and the service's `OnUpgrade` fails.
fn conclude(
    ask: Ask,
    response: Response<Body>,
    handshake: Handshake,
    relay: Relay,
) -> Response<Body> {
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let succeeds = response.status().is_success();
    let may_open = match ask {
        Ask::Upgrade => switches,
        Ask::ExtendedConnect => switches || succeeds,
        Ask::Connect => succeeds,
    };
    if !may_open {
        return response;
    }
    handshake.finish();
    // A route that knows nothing of upgrades answers 200 too, but has dropped the `OnUpgrade`.
    if matches!(ask, Ask::ExtendedConnect) && succeeds && relay.is_abandoned() {
        return response;
    }
    let open: OpenTunnel = Box::new(move |service| Box::new(relay.open(service)));
    response.map(|_| Body::switching(Box::new(open)))
}
