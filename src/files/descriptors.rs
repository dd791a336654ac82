//! How the process's descriptors are shared out among files, and what happens when none is free.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::io::Errno;

use super::timer;
use crate::sys::{self, Time};

/// Files that are being sent take descriptors besides the connections', and HTTP/2 sends many at once.
const WANTED: u64 = 1 << 20;

/// The pause before another try to get a descriptor doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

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

pub(super) fn are_lacking(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Tries `open` until a descriptor is free for it, or `patience` is over. A burst of requests can
/// take all descriptors for a moment.
pub(super) async fn retry<T, F: Future<Output = io::Result<T>>>(
    patience: Duration,
    open: impl Fn() -> F,
) -> io::Result<T> {
    let (mut give_up, mut pause) = (None, SHORTEST_PAUSE);
    loop {
        match open().await {
            Err(error) if are_lacking(&error) => {
                let now = Time::now();
                if now >= *give_up.get_or_insert(now + patience) {
                    return Err(error);
                }
            }
            result => return result,
        }
        timer::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
