//! A regular file that is open, and is read only as one version.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{SeekFrom, fstat, seek};

use super::medium::Medium;
use super::pool::{self, Lane};
use super::stamp::Stamp;
use crate::buffer::{BodyChunk, FileChunk};
use crate::sys;

/// Before `sendfile`, one byte in so many is checked to be in the page cache. `cachestat` and
/// `mincore` would check all, but answer only a process that may write to the file.
const PROBE_STEP: u64 = 256 * 1024;

/// Freeing the blocks of a deleted file up to this size takes no time to speak of.
const LARGEST_QUICK_DELETE: u64 = 256 * 1024;

/// Whether a call may wait for the disk. If not, it fails where it would have to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    No,
    Yes,
}

pub(super) struct OpenFile {
    /// `None` only while it is dropped.
    fd: Option<OwnedFd>,
    medium: Medium,
    is_large: bool,
    /// All of it has been found in the page cache. A hot file is opened anew within a second, and
    /// the kernel seldom drops pages that have just been sent.
    is_probed: AtomicBool,
}

impl OpenFile {
    pub(super) fn new(fd: OwnedFd, stamp: &Stamp, medium: Medium) -> Arc<Self> {
        let is_large = stamp.len > LARGEST_QUICK_DELETE;
        Arc::new(Self { fd: Some(fd), medium, is_large, is_probed: AtomicBool::new(false) })
    }

    pub(super) fn lane(&self) -> Lane {
        self.medium.lane()
    }

    /// The file's stamp now. On a remote medium this blocks.
    pub(super) fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::of(&fstat(self)?))
    }

    /// Reads `range` of the version with this stamp. If the file is no longer that version, the
    /// error [says so](is_change).
    pub(super) fn read(&self, range: Range<u64>, stamp: &Stamp, wait: Wait) -> io::Result<Vec<u8>> {
        let len = (range.end - range.start) as usize;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        while bytes.len() < len {
            let (offset, left) = (range.start + bytes.len() as u64, len - bytes.len());
            if self.append(&mut bytes, offset, left, wait)? == 0 {
                return Err(change());
            }
        }
        // A write moves the stamp before it changes a byte, so the check has to follow the read.
        if self.stamp()? == *stamp { Ok(bytes) } else { Err(change()) }
    }

    fn append(&self, to: &mut Vec<u8>, offset: u64, len: usize, wait: Wait) -> io::Result<usize> {
        match (wait, self.medium) {
            (Wait::Yes, _) | (_, Medium::Memory) => sys::file::read(self, to, offset, len),
            (Wait::No, Medium::Disk) => sys::file::read_cached(self, to, offset, len),
            (Wait::No, Medium::Remote) => Err(ErrorKind::WouldBlock.into()),
        }
    }

    /// Blocks until a `write` that is under way has ended. Such a write has moved the stamp already,
    /// so no later check would show it. It holds the inode's lock, which this seek takes too.
    pub(super) fn wait_for_writer(&self) {
        let _ = seek(self, SeekFrom::Data(0));
    }

    /// A chunk for `sendfile`, if the file still has this stamp and `range` is in the page cache.
    pub(super) fn chunk(self: &Arc<Self>, range: Range<u64>, stamp: &Stamp) -> Option<BodyChunk> {
        let is_whole = range == (0..stamp.len);
        if !(is_whole && self.is_probed.load(Relaxed)) {
            self.probe(&range).ok()?;
            self.is_probed.fetch_or(is_whole, Relaxed);
        }
        let len = (range.end - range.start) as usize;
        let chunk = FileChunk { file: Arc::clone(self) as _, start: range.start, len };
        (self.stamp().ok()? == *stamp).then_some(BodyChunk::File(chunk))
    }

    /// Fails if `range` seems not to be in the page cache.
    fn probe(&self, range: &Range<u64>) -> io::Result<()> {
        let mut byte = Vec::with_capacity(1);
        for start in range.clone().step_by(PROBE_STEP as usize) {
            byte.clear();
            let last = range.end.min(start + PROBE_STEP) - 1;
            self.append(&mut byte, last, 1, Wait::No)?;
        }
        Ok(())
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("it is taken only by `drop`").as_fd()
    }
}

/// A close that may block is left to the pool: the last close of a deleted file frees its blocks,
/// and on a remote medium any close may wait for the server.
impl Drop for OpenFile {
    fn drop(&mut self) {
        let is_deleted = || self.stamp().is_ok_and(|stamp| stamp.links == 0);
        if self.medium == Medium::Remote || self.is_large && is_deleted() {
            let fd = self.fd.take();
            pool::spawn(self.lane(), || drop(fd));
        }
    }
}

pub(super) fn change() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the file changed while it was read")
}

pub(super) fn is_change(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof
}
