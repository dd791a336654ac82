//! The parts of one async response that the thread keeps for its next one.

use std::cell::Cell;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::message::ContentType;

/// A thread keeps a buffer of at most this capacity.
const LARGEST_KEPT: usize = 64 * 1024;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// Its one header is `Content-Type`.
    static TYPED_MAP: Cell<Option<HeaderMap>> = const { Cell::new(None) };
}

/// The thread's buffer for a body, which goes back to the thread when it is dropped.
pub(super) struct BodyBuffer(pub(super) Vec<u8>);

impl BodyBuffer {
    #[inline]
    pub(super) fn take() -> Self {
        Self(BUFFER.take())
    }

    /// The bytes in an allocation of their own, for a body that has to wait.
    pub(super) fn detach(&mut self) -> Bytes {
        if self.0.capacity() > LARGEST_KEPT && self.0.len() > LARGEST_KEPT / 2 {
            std::mem::take(&mut self.0).into()
        } else {
            Bytes::copy_from_slice(&self.0)
        }
    }
}

impl Drop for BodyBuffer {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() <= LARGEST_KEPT {
            self.0.clear();
            // A body can be dropped with another thread-local, after this one has gone.
            let _ = BUFFER.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

/// Makes `map`, which is empty, hold only this `Content-Type`.
#[inline]
pub(super) fn set_only_type(map: &mut HeaderMap, content_type: ContentType) {
    if let Some(spare) = TYPED_MAP.take() {
        *map = spare;
    }
    match map.values_mut().next() {
        Some(value) => *value = content_type.header_value(),
        None => _ = map.insert(CONTENT_TYPE, content_type.header_value()),
    }
}

/// Takes a map whose one header is `Content-Type`, unless the thread has one.
#[inline]
pub(crate) fn keep_typed_map(map: &mut HeaderMap) {
    debug_assert!(map.len() == 1 && map.contains_key(CONTENT_TYPE));
    TYPED_MAP.set(Some(TYPED_MAP.take().unwrap_or_else(|| std::mem::take(map))));
}
