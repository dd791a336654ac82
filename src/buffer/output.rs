//! Bytes on their way to a socket.

use std::sync::Arc;

use super::account::MemoryAccount;
use super::chunk::{BodyChunk, FileChunk};
use super::reservation::Reservation;

/// Shorter than this, a chunk is cheaper to copy than to send from where it is.
pub(crate) const SMALLEST_SPLICE: usize = 16 * 1024;

/// A buffer of outgoing bytes, with at most one large chunk spliced into it.
#[derive(Debug, Default)]
pub struct Output {
    pub(crate) buffer: Vec<u8>,
    splice: Option<Box<Splice>>,
}

#[derive(Debug)]
struct Splice {
    /// The chunk belongs before this index of the buffer.
    at: usize,
    chunk: BodyChunk,
    _reservation: Reservation,
}

impl Output {
    /// How many bytes there are in all.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() + self.splice.as_ref().map_or(0, |splice| splice.chunk.len())
    }

    /// Whether there is nothing to send.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.splice.is_none()
    }

    /// Empties the output, and keeps the buffer's capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.buffer.clear();
        self.splice = None;
    }

    /// Moves the content out, and leaves an output that has no allocation.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        // Field by field: one wide copy would stall on the length that has just been stored.
        Self { buffer: std::mem::take(&mut self.buffer), splice: self.splice.take() }
    }

    /// The bytes from `offset` on, in order. Any part may be empty.
    ///
    /// # Panics
    ///
    /// If the output holds a file, which only output that goes straight to a socket does.
    pub fn parts(&self, mut offset: usize) -> [&[u8]; 3] {
        let parts: [&[u8]; 3] = match self.splice.as_deref() {
            Some(Splice { at, chunk: BodyChunk::Memory(shared), .. }) => {
                [&self.buffer[..*at], shared, &self.buffer[*at..]]
            }
            Some(_) => unreachable!("a file has no bytes to lend"),
            None => [&self.buffer, &[], &[]],
        };
        parts.map(|part| {
            let skipped = offset.min(part.len());
            offset -= skipped;
            &part[skipped..]
        })
    }

    /// The spliced file, if there is one, with the bytes before and after it.
    pub(crate) fn around_file(&self) -> Option<(&[u8], &FileChunk, &[u8])> {
        let Splice { at, chunk: BodyChunk::File(file), .. } = self.splice.as_deref()? else {
            return None;
        };
        Some((&self.buffer[..*at], file, &self.buffer[*at..]))
    }

    /// Whether no more should be made for a socket that has `room` for this many bytes.
    #[inline(always)]
    pub(crate) fn is_full(&self, room: usize) -> bool {
        self.buffer.len() >= room || self.has_splice()
    }

    /// Whether a further large chunk would have to be copied.
    #[inline(always)]
    pub(crate) fn has_splice(&self) -> bool {
        self.splice.is_some()
    }

    /// The buffer, if all the bytes lie in it. Moving it alone avoids the CPU's stall on a wide copy.
    #[inline(always)]
    pub(crate) fn into_buffer(self) -> Result<Vec<u8>, Self> {
        let Self { buffer, splice } = self;
        if splice.is_none() { Ok(buffer) } else { Err(Self { buffer, splice }) }
    }

    /// All the bytes, if they lie in one piece.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<&[u8]> {
        self.splice.is_none().then_some(&self.buffer)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// A large chunk is spliced in, and counts against `memory` until it is sent.
    #[inline]
    pub(crate) fn push_chunk(&mut self, chunk: BodyChunk, memory: &Arc<MemoryAccount>) {
        match chunk {
            BodyChunk::Memory(bytes) if bytes.len() < SMALLEST_SPLICE || self.has_splice() => {
                self.push(&bytes);
            }
            chunk => {
                assert!(!self.has_splice(), "the output has no place for a file");
                let _reservation = Reservation::for_chunk(&chunk, memory);
                self.splice = Some(Box::new(Splice { at: self.buffer.len(), chunk, _reservation }));
            }
        }
    }
}

impl From<Vec<u8>> for Output {
    #[inline(always)]
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, splice: None }
    }
}
