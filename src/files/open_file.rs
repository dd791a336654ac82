//! A file that is kept open to be sent.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::buffer::{BodyChunk, FileChunk};
use crate::sys;

/// The values that any change to a file alters: its length, and its times of modification and
/// change.
pub(super) type Stamp = [i64; 5];

pub(super) fn stamp(it: &Metadata) -> Stamp {
    [it.len() as i64, it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]
}

pub(super) struct OpenFile {
    /// `None` only while it is dropped.
    file: Option<File>,
    stamp: Stamp,
    /// The whole file was [brought into the page cache](Self::warm) when it was opened.
    pub(super) is_warm: bool,
}

impl OpenFile {
    pub(super) fn new(file: File, metadata: &Metadata) -> Self {
        Self { file: Some(file), stamp: stamp(metadata), is_warm: false }
    }

    /// A file in memory with this content, which nothing can change while it is sent.
    pub(super) fn snapshot(bytes: &[u8]) -> io::Result<Self> {
        if !sys::may_write_file_of(bytes.len() as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut file = File::from(memfd_create("corelane", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        let metadata = file.metadata()?;
        Ok(Self::new(file, &metadata))
    }

    fn file(&self) -> &File {
        self.file.as_ref().expect("it is taken only by `drop`")
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.file().metadata().is_ok_and(|now| stamp(&now) == self.stamp)
    }

    /// Reads `range`, which blocks. It fails if the file has become too short.
    pub(super) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut chunk = vec![0; (range.end - range.start) as usize];
        self.file().read_exact_at(&mut chunk, range.start)?;
        Ok(chunk.into())
    }

    /// Blocks until `range` is in the page cache, and returns whether `sendfile` can send it.
    ///
    /// Sending the range to `/dev/null` does both, and copies nothing. `cachestat` and `mincore`
    /// answer only a process that may write to the file.
    pub(super) fn warm(&self, mut range: Range<u64>) -> bool {
        // `sendfile` has no `MSG_NOSIGNAL`. Rust programs ignore the signal unless they opt out.
        let sink = sys::ignores_sigpipe().then(|| File::options().write(true).open("/dev/null"));
        let Some(Ok(sink)) = sink else { return false };
        while !range.is_empty() {
            let len = (range.end - range.start) as usize;
            match sys::socket::send_file(&sink, self.file(), range.start, len) {
                Ok(len @ 1..) => range.start += len as u64,
                _ => return false,
            }
        }
        true
    }

    /// A chunk that `sendfile` sends. `range` must have just been [warmed](Self::warm).
    pub(super) fn chunk(self: Arc<Self>, range: Range<u64>) -> BodyChunk {
        let len = (range.end - range.start) as usize;
        BodyChunk::File(FileChunk { file: self, start: range.start, len })
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file().as_fd()
    }
}

/// The file is closed on a blocking thread: the last close of a deleted file frees its blocks, and
/// on a network file system any close may wait for the server.
impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(|| drop(file));
        }
    }
}
