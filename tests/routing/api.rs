//! What the public types promise without saying so. The compiler checks it.

use corelane::*;

const fn crosses_threads<T: Send + Sync + Unpin>() {}

const _: () = {
    crosses_threads::<(Server, ServerHandle, ServerError, Worker, Limits, Error)>();
    crosses_threads::<(ShutdownHandle, ConnectionInfo, PeerCredentials)>();
    #[cfg(feature = "tokio")]
    crosses_threads::<(BodyError, RequestBody)>();
    #[cfg(feature = "tower")]
    crosses_threads::<(RouteService, RouteBody)>();
    #[cfg(feature = "websocket")]
    crosses_threads::<websocket::Broadcast>();
    #[cfg(feature = "files")]
    crosses_threads::<Files>();
    #[cfg(feature = "tls")]
    crosses_threads::<Tls>();
    #[cfg(feature = "websocket")]
    crosses_threads::<(websocket::WebSocket, websocket::Message, websocket::Closed)>();
};
