//! HTTP/2 (RFC 9113), with WebSocket over it (RFC 8441).
//!
//! Frames are parsed where they arrived. A request that is answered at once leaves no state
//! behind: only one that has to wait becomes a `Stream`.
//!
//! Start at `connection`, which reads the frames. `hpack` decodes a header block into records,
//! `field` checks each, and `head` makes a request of them for `service`. The response comes back
//! through `encode`. The connection's other parts own their state: `streams`, `flood`, `goaway`
//! and `liveness`.

mod connection;
mod encode;
mod field;
mod flood;
mod frame;
mod goaway;
mod head;
mod hpack;
mod liveness;
mod partial_block;
mod recv_half;
mod settings;
mod stream;
mod stream_tunnel;
mod stream_waker;
mod streams;

pub(super) use connection::Http2;
pub(super) use frame::PREFACE_START;
pub use hpack::{HpackDecoder, HpackEncoder};
