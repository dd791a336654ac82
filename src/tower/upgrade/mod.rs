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
use crate::handler::{Body, Origin, ResponseFuture, attach_tunnel};
use crate::message::Tunneling;

#[inline]
pub(super) fn is_asked_for<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    // Among a few names, comparing each is cheaper than hashing one.
    let has_field = if headers.keys_len() <= 6 {
        headers.keys().any(|name| name == UPGRADE)
    } else {
        headers.contains_key(UPGRADE)
    };
    let has_asked = has_field || request.method() == Method::CONNECT;
    has_asked && Origin::of(request).tunneling != Tunneling::Never
}

/// Gives `request` an `OnUpgrade`, which resolves if the response from `call` opens a tunnel.
#[cold]
pub(super) fn offer<B>(
    mut request: Request<B>,
    call: impl FnOnce(Request<B>) -> ResponseFuture,
) -> ResponseFuture {
    let tunneling = Origin::of(&request).tunneling;
    if tunneling == Tunneling::ExtendedConnect {
        // Libraries choose their handshake by the version, and many know only HTTP/1.1's.
        *request.version_mut() = Version::HTTP_11;
    }
    let protocol = request.headers().get(UPGRADE);
    let is_websocket = protocol.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let link = Arc::<Link>::default();
    let (handshake, on_upgrade) = Handshake::begin(Socket::new(Arc::clone(&link)));
    if let Some(on_upgrade) = on_upgrade {
        request.extensions_mut().insert(on_upgrade);
    }
    let response = call(request);
    Box::pin(async move {
        Ok(conclude(tunneling, is_websocket, response.await?, handshake, Relay::new(link)))
    })
}

/// If `response` declines, the handshake is dropped, and the service's `OnUpgrade` fails.
fn conclude(
    tunneling: Tunneling,
    is_websocket: bool,
    response: Response<Body>,
    handshake: Handshake,
    relay: Relay,
) -> Response<Body> {
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let succeeds = response.status().is_success();
    let may_open = match tunneling {
        Tunneling::Never => false,
        Tunneling::ByUpgrade => switches,
        Tunneling::ExtendedConnect => switches || succeeds,
        Tunneling::Connect => succeeds,
    };
    if !may_open {
        return response;
    }
    handshake.finish();
    // A route that knows nothing of upgrades answers 200 too, but has dropped the `OnUpgrade`.
    if tunneling == Tunneling::ExtendedConnect && succeeds && relay.is_abandoned() {
        return response;
    }
    let mut response = response.map(|_| Body::empty());
    attach_tunnel(
        &mut response,
        Box::new(move |worker| Box::new(relay.open(is_websocket, worker))),
    );
    response
}
