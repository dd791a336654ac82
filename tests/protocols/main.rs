//! TLS, HTTP/2 and WebSocket, against the clients of rustls, h2 and tungstenite.

#[cfg(feature = "tls")]
mod certificates;
#[path = "../common/mod.rs"]
mod common;
#[cfg(all(feature = "tls", feature = "tokio"))]
mod connection;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod departures;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod drains;
#[cfg(all(feature = "http2", feature = "tokio"))]
mod http2;
#[cfg(feature = "tls")]
mod keys;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod pauses;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod peers;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod slow_clients;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "websocket")]
mod websocket;
