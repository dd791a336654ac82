//! HTTP/2 (RFC 9113), with WebSocket over it (RFC 8441).
//!
//! Frames are parsed where they arrived. A request that is answered at once leaves no state
//! behind: only one that has to wait becomes a `Stream`.
//!
//! Start at `connection`, which reads frames into the `state` and gives each `stream` its turn. It
//! hands frames to `request_frames`, `continuation` and `control_frames`. `hpack` decodes a block
//! into records, `field` judges each, and `head` makes a request of them for `service`. The
//! response comes back through `encode`. `overhead` bounds floods.

mod connection;
mod encode;
mod field;
mod frame;
mod head;
mod hpack;
mod overhead;
mod recv_half;
mod stream;
mod stream_tunnel;
mod stream_waker;

pub(super) use connection::Http2;
pub(super) use frame::PREFACE_START;
pub use hpack::{HpackDecoder, HpackEncoder};
