//! HTTP/3 (RFC 9114), on the streams of a QUIC connection.
//!
//! A request that is answered at once leaves no state here: only one that has to wait stays a
//! `Stream`.
//!
//! Start at `connection`, which takes QUIC's events and gives the streams their turns. A `stream`
//! reads its frames, and `qpack` decodes a header block, of which `proto/fields` makes a request.
//! The response comes back through `encode`, and `send_half` hands it to QUIC.

mod connection;
mod control;
mod encode;
mod error;
mod frame;
mod goaway;
mod input;
mod kept_queues;
mod peer_streams;
mod qpack;
mod send_half;
mod sender;
mod stream;
mod streams;
mod waiting_frames;

pub(crate) use connection::{FIRST_STREAM_LIMIT, Http3};
pub(crate) use error::Close;
pub use frame::{FrameReader, Piece};
pub(crate) use input::{FIRST_WINDOW, Ration, stream_window};
pub use qpack::{decode_fields, encode_fields};
