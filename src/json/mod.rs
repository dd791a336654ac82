//! Writing JSON: a fast path in front of serde_json, with the same bytes and the same errors.
//!
//! serde_json looks at every string a byte at a time, field names included, and its `Formatter`
//! hook is called only after that. This serializer is small enough to be inlined into a derived
//! `Serialize`, where a field's name is a constant, and it looks at other strings a block at a
//! time. It hands floats, unusual map keys and serde_json's own private types to serde_json.

mod integer;
mod key;
mod serializer;
mod string;
#[cfg(test)]
mod tests;

pub(crate) use serializer::write;
