//! Header compression (RFC 7541).

mod decoder;
mod dynamic_table;
mod encoder;
mod huffman;
mod integer;
mod static_table;

pub use decoder::HpackDecoder;
pub use encoder::HpackEncoder;

/// The size of each dynamic table, unless the client asks for a smaller one of ours.
const TABLE_SIZE: usize = 4096;
/// What an entry counts for besides its name and its value.
const ENTRY_OVERHEAD: usize = 32;
