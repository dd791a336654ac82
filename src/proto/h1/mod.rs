//! HTTP/1.1 as a state machine: bytes and the time go in, bytes and a verdict come out.
//!
//! Nothing here touches a socket or reads a clock.

mod body_clock;
mod buffered;
mod chunked;
mod connection;
pub(crate) mod decode;
mod download;
mod exchange;
mod fast;
pub(crate) mod fields;
mod limits;
mod parse;
mod refusal;
pub(crate) mod service;
mod switch;
mod upload;
mod wake;

pub(crate) use connection::{Connection, Ending};
pub use limits::Limits;
pub(crate) use limits::Setting;
pub use parse::{check_fast_path, head_length};
#[cfg(feature = "tokio")]
pub(crate) use service::Executor;
pub(crate) use service::{Link, Service, Shared};
#[cfg(feature = "websocket")]
pub(crate) use switch::Opener;
#[cfg(any(feature = "http2", feature = "websocket"))]
pub(crate) use switch::{Protocol, Turn};
#[cfg(feature = "http2")]
pub(crate) use {
    body_clock::BodyClock, connection::SMALL_HEAD, exchange::handler_timeout,
    fields::ControlHeaders, refusal::BODY_TIMEOUT,
};
