//! Header compression (RFC 9204), without a dynamic table in either direction.
//!
//! So no block waits for another.

mod decoder;
pub(super) mod encoder;
mod recent;
mod static_table;

pub(super) use decoder::QpackDecoder;
pub use decoder::decode_fields;
pub use encoder::encode_fields;
pub(super) use recent::RecentFields;
