//! What goes over the wire: HTTP/1.1, HTTP/2, HTTP/3, TLS and WebSocket, against raw clients and
//! those of rustls, h2 and tungstenite.

#[cfg(feature = "tls")]
mod certificates;
#[path = "../common/mod.rs"]
mod common;
#[cfg(all(feature = "tls", feature = "tokio"))]
mod connection;
mod http1;
#[cfg(all(feature = "http2", feature = "tokio"))]
mod http2;
#[cfg(all(feature = "http3", feature = "tokio"))]
mod http3;
#[cfg(all(feature = "http2", feature = "tls", feature = "tokio"))]
mod sites;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "websocket")]
mod websocket;
