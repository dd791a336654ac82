//! WebSocket's framing (RFC 6455), as a tunnel over an HTTP/1.1 connection or an HTTP/2 stream.
//!
//! A [`WebSocketTunnel`] reads frames, answers pings and keeps the timers. The program's side of it is
//! an [`Endpoint`].

mod close;
mod endpoint;
mod fault;
mod frame;
mod mask;
mod reader;
mod tunnel;

pub use close::Closed;
pub(crate) use close::{INTERNAL_ERROR, NORMAL, POLICY};
pub(crate) use endpoint::{Demand, Endpoint, Payload};
pub(crate) use frame::{Opcode, write_frame, write_shared, write_spliced};
pub(crate) use tunnel::WebSocketTunnel;
