//! How the process's descriptors are shared out among files.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys;

/// Files that are being sent take descriptors besides the connections', and HTTP/2 sends many at once.
const WANTED: u64 = 1 << 20;

/// The process's limit on descriptors, which is raised on first use.
pub(super) static LIMIT: LazyLock<usize> =
    LazyLock::new(|| sys::raise_descriptor_limit(WANTED).unwrap_or(0) as usize);

/// How many files may be open for downloads. Those over HTTP/1.1 never get there, since each of
/// them has a socket too.
pub(super) fn most_for_downloads() -> usize {
    *LIMIT / 2
}

static KEPT: AtomicUsize = AtomicUsize::new(0);

/// The right to keep one file open that no reply is reading.
pub(super) struct DescriptorPermit(());

impl DescriptorPermit {
    pub(super) fn for_hashing() -> Option<Self> {
        Self::take((*LIMIT / 8).min(4096))
    }

    /// Hot files get only half of the permits, so that they never keep a file from its tag.
    pub(super) fn for_hot_file() -> Option<Self> {
        Self::take((*LIMIT / 16).min(2048))
    }

    fn take(limit: usize) -> Option<Self> {
        let kept = KEPT.fetch_add(1, Relaxed);
        let permit = Self(());
        (kept < limit).then_some(permit)
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}
