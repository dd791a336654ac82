//! HTTP/1.1 and HTTP/1.0 (RFC 9112).

mod chunked;
mod connection;
mod decode;
mod encode;
mod fast;
mod parse;

pub(super) use connection::Http1;
pub(crate) use decode::{Decoded, Decoder};
pub(crate) use encode::{CONTINUE, plain_heads, refuse_connection};
pub use parse::{check_fast_path, head_length};
