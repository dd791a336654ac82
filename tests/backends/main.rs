//! A connection's life, from its accept to its close, whatever is spoken over it. Every test runs on
//! both backends.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "tokio")]
mod cuts;
#[cfg(feature = "tokio")]
mod departures;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod departures_by_socket;
mod drain_grace;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod drains;
mod flow;
#[cfg(feature = "tokio")]
mod inline_tokio;
#[cfg(all(feature = "http2", feature = "tls", feature = "tokio"))]
mod overload;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod pauses;
mod rescue;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
mod slow_clients;
mod workers;
