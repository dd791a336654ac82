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

/// Returns what `serde_json::to_vec` would.
pub(crate) fn to_vec<T: serde::Serialize + ?Sized>(value: &T) -> serde_json::Result<Vec<u8>> {
    /// A thread keeps a buffer of at most this capacity.
    const LARGEST_KEPT: usize = 64 * 1024;
    thread_local! {
        /// One copy out of a buffer that has grown already costs less than growing a new one.
        static BUFFER: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) };
    }

    let mut buffer = BUFFER.take();
    buffer.clear();
    write(&mut buffer, value)?;
    if buffer.capacity() > LARGEST_KEPT {
        return Ok(buffer);
    }
    let json = buffer.clone();
    BUFFER.set(buffer);
    Ok(json)
}
