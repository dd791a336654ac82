//! A part of a response's body that is sent from where it lies.

use std::fmt;
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::Bytes;

#[derive(Debug)]
pub(crate) enum BodyChunk {
    Memory(Bytes),
    /// Only for output that goes to its socket as it is.
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    File(FileChunk),
}

impl BodyChunk {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(file) => file.len,
        }
    }

    /// The bytes of a chunk that was made for a taker without use for a file.
    #[inline]
    pub(crate) fn into_bytes(self) -> Bytes {
        match self {
            Self::Memory(bytes) => bytes,
            Self::File(_) => unreachable!("no file was asked for"),
        }
    }
}

/// Bytes of a file that are in the page cache, so that sending them does not wait for the disk.
pub(crate) struct FileChunk {
    pub(crate) file: Arc<dyn AsFd + Send + Sync>,
    pub(crate) start: u64,
    pub(crate) len: usize,
}

impl fmt::Debug for FileChunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileChunk").field("start", &self.start).field("len", &self.len).finish()
    }
}
