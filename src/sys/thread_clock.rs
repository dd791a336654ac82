//! The CPU time of another thread.

use std::time::Duration;

/// The clock of one thread's CPU time, which any thread of the process may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    /// The clock of the calling thread.
    pub(crate) fn current() -> Option<Self> {
        let mut id = 0;
        // SAFETY: the calling thread exists, and `id` is valid for writing.
        let failure = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut id) };
        (failure == 0).then_some(Self(id))
    }

    /// The CPU time that the thread has used, or `None` once the thread has ended.
    pub(crate) fn read(self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writing.
        super::check(unsafe { libc::clock_gettime(self.0, &raw mut time) }).ok()?;
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}
