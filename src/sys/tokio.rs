//! What a worker needs in order to share its thread with tokio.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets the calling thread run on all of `cpus`, which came from [`allowed_cpus`](super::allowed_cpus).
pub(crate) fn allow_cpus(cpus: &[usize]) {
    // SAFETY: all zeros is the empty set, `CPU_SET` checks its bounds, and the size is the set's.
    unsafe {
        let mut set = std::mem::zeroed();
        for &cpu in cpus {
            libc::CPU_SET(cpu, &mut set);
        }
        libc::sched_setaffinity(0, size_of_val(&set), &raw const set);
    }
}

/// Registers `fd` with the current runtime, for reading.
pub(crate) fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}
