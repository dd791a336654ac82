//! What HTTP/2 and HTTP/3 have in common between a compressed header block and a request's head.
//!
//! HPACK or QPACK decodes a block into records, `field` checks each, and `head` makes a request of
//! them for `service`.

mod decoder;
pub(super) mod field;
pub(super) mod head;
pub(super) mod huffman;
pub(super) mod integer;
pub(super) mod literal;

pub(super) use decoder::FieldDecoder;
