//! HTTP/2 (RFC 9113), with WebSocket over it (RFC 8441).
//!
//! Frames are parsed where they arrived. A request that is answered at once leaves no state
//! behind: only one that has to wait becomes a `Stream`.
//!
//! Start at `connection`, which reads the frames. `hpack` decodes a header block, of which
//! `proto/fields` makes a request. The response comes back through `encode`. The connection's other
//! parts own their state: `streams`, `goaway` and `liveness`.

mod connection;
mod encode;
mod frame;
mod goaway;
mod hpack;
mod liveness;
mod partial_block;
mod recv_half;
mod settings;
mod stream;
mod stream_tunnel;
mod streams;

pub(super) use connection::Http2;
pub(super) use frame::PREFACE_START;
pub use hpack::{HpackDecoder, HpackEncoder};
