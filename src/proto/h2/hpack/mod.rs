//! Header compression (RFC 7541).

mod decoder;
mod dynamic_table;
mod encoder;
mod static_table;

pub use decoder::HpackDecoder;
pub use encoder::HpackEncoder;
