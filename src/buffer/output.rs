//! Bytes on their way to a socket.

use bytes::Bytes;

use super::{BodyChunk, FileChunk};

/// Shorter than this, a shared body is cheaper to copy than to send from where it is.
const WORTH_SHARING: usize = 16 * 1024;

/// Room for two digits: right for a short body, and a long one has to move whatever is guessed.
pub(crate) const LENGTH: &[u8] = b"Content-Length: 00\r\n\r\n";
pub(crate) const LENGTH_NAME: &[u8] = b"Content-Length: ";
pub(crate) const HEAD_END: &[u8] = b"\r\n\r\n";

/// A buffer of outgoing bytes, with at most one large piece spliced into it.
#[derive(Debug, Default)]
pub struct Output {
    pub(crate) buffer: Vec<u8>,
    /// A piece that belongs before this index of `buffer`.
    splice: Option<Box<(usize, BodyChunk)>>,
}

impl Output {
    /// How many bytes there are in all.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() + self.splice.as_ref().map_or(0, |splice| splice.1.len())
    }

    /// Whether there is nothing to send.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.splice.is_none()
    }

    /// Empties it, and keeps the buffer's capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.buffer.clear();
        self.splice = None;
    }

    /// Leaves it without a buffer.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        // Field by field: one wide copy would stall on the length that has just been stored.
        Self { buffer: std::mem::take(&mut self.buffer), splice: self.splice.take() }
    }

    /// The bytes from `offset` on, in order. Any part may be empty.
    ///
    /// # Panics
    ///
    /// If it holds a file, which only output that goes straight to a socket does.
    pub fn parts(&self, mut offset: usize) -> [&[u8]; 3] {
        let parts: [&[u8]; 3] = match self.splice.as_deref() {
            Some((at, BodyChunk::Memory(shared))) => {
                [&self.buffer[..*at], shared, &self.buffer[*at..]]
            }
            Some((_, BodyChunk::File(_))) => unreachable!("a file has no bytes to lend"),
            None => [&self.buffer, &[], &[]],
        };
        parts.map(|part| {
            let skipped = offset.min(part.len());
            offset -= skipped;
            &part[skipped..]
        })
    }

    /// The file, if it holds one, with the bytes before and after it.
    pub(crate) fn around_file(&self) -> Option<(&[u8], &FileChunk, &[u8])> {
        let (at, BodyChunk::File(file)) = self.splice.as_deref()? else { return None };
        Some((&self.buffer[..*at], file, &self.buffer[*at..]))
    }

    /// Whether a [`BodyChunk::File`] may be pushed now. `direct` says that the output goes to its
    /// socket as it is.
    pub(crate) fn takes_file(&self, direct: bool) -> bool {
        direct && self.splice.is_none()
    }

    /// The buffer, if all the bytes lie in it. It moves without the stall that the whole would.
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

    /// Ends a head with its `Content-Length`.
    #[inline(always)]
    pub(crate) fn push_length(&mut self, len: u64) {
        self.push(LENGTH);
        let end = self.buffer.len();
        set_length(&mut self.buffer, end, len);
    }

    #[inline]
    pub(crate) fn push_shared(&mut self, bytes: Bytes) {
        if bytes.len() < WORTH_SHARING || self.splice.is_some() {
            self.push(&bytes);
        } else {
            self.splice = Some(Box::new((self.buffer.len(), BodyChunk::Memory(bytes))));
        }
    }

    #[inline]
    pub(crate) fn push_chunk(&mut self, piece: BodyChunk) {
        match piece {
            BodyChunk::Memory(bytes) => self.push_shared(bytes),
            file => {
                assert!(self.splice.is_none(), "the output has no place for a file");
                self.splice = Some(Box::new((self.buffer.len(), file)));
            }
        }
    }

    /// The buffer, and the shared body if there is one.
    #[cfg(feature = "http2")]
    pub(crate) fn into_parts(self) -> (Vec<u8>, Option<Bytes>) {
        match self.splice.map(|splice| splice.1) {
            Some(BodyChunk::Memory(shared)) => (self.buffer, Some(shared)),
            Some(BodyChunk::File(_)) => unreachable!("a file has no bytes to give"),
            None => (self.buffer, None),
        }
    }

    /// Forgets what was pushed since `buffer` had this length.
    pub(crate) fn roll_back(&mut self, mark: usize) {
        self.buffer.truncate(mark);
        self.splice.take_if(|splice| splice.0 > mark);
    }
}

impl From<Vec<u8>> for Output {
    #[inline(always)]
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, splice: None }
    }
}

/// Fills in the [`LENGTH`] that ends at `end`.
#[inline(always)]
pub(crate) fn set_length(buffer: &mut Vec<u8>, end: usize, len: u64) {
    #[inline(never)]
    fn resize(buffer: &mut Vec<u8>, at: usize, len: u64) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(len).as_bytes();
        let old_len = buffer.len();
        buffer.extend_from_slice(digits);
        buffer.copy_within(at + 2..old_len, at + digits.len());
        buffer[at..at + digits.len()].copy_from_slice(digits);
        buffer.truncate(old_len + digits.len() - 2);
    }
    let at = end - HEAD_END.len() - 2;
    match two_digits(len) {
        Some(digits) => buffer[at..at + 2].copy_from_slice(&digits),
        None => resize(buffer, at, len),
    }
}

/// The digits of a short body's length. As an array they are written without a call.
#[inline(always)]
pub(crate) fn two_digits(len: u64) -> Option<[u8; 2]> {
    (10..100).contains(&len).then(|| [b'0' + len as u8 / 10, b'0' + len as u8 % 10])
}
