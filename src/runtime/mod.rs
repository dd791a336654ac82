//! What joins a worker to tokio and to the libraries that run on it.

mod host;
#[cfg(feature = "http2")]
mod http2;
#[cfg(feature = "tower")]
mod tower;
#[cfg(feature = "websocket")]
pub mod websocket;

pub(crate) use host::{Loop, host, runtime};
#[cfg(feature = "http2")]
pub(crate) use http2::with_http2;
pub(crate) use tokio::runtime::LocalRuntime as Runtime;
