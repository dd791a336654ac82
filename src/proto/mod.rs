//! Framing: a protocol turns bytes into heads and body chunks, and responses into bytes.
//!
//! Nothing here touches a socket or reads a clock.

mod connection;
mod ending;
#[cfg(feature = "http2")]
mod fields;
mod first_request;
#[cfg(feature = "http2")]
mod flood;
pub(crate) mod h1;
#[cfg_attr(not(feature = "http2"), path = "no_h2.rs")]
pub(crate) mod h2;
#[cfg(feature = "http3")]
pub(crate) mod h3;
#[cfg(feature = "http2")]
mod stream_waker;
mod upgraded;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

pub(crate) use connection::{Connection, Written};
pub(crate) use ending::Ending;
