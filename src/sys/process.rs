//! What this process may use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use super::{EventFd, check};

/// The CPUs that the calling thread may run on, in ascending order.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// Keeps the calling thread on one CPU, and returns whether the kernel agreed.
pub(crate) fn pin_to_cpu(id: usize) -> bool {
    id < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(core_affinity::CoreId { id })
}

pub(crate) fn current_cpu() -> Option<usize> {
    // SAFETY: the call takes no argument.
    check(unsafe { libc::sched_getcpu() }).ok()
}

/// Raises the soft limit on descriptors towards `wanted`, as far as the hard one allows, and
/// returns the limit that then holds.
pub(crate) fn raise_descriptor_limit(wanted: u64) -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writing.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) })?;
    let raised = libc::rlimit { rlim_cur: wanted.min(limit.rlim_max), ..limit };
    // SAFETY: `raised` is valid for reading.
    let raise = || unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const raised) } == 0;
    Ok(if raised.rlim_cur > limit.rlim_cur && raise() { raised.rlim_cur } else { limit.rlim_cur })
}

/// Has the kernel make room for `count` descriptors now, if it can.
///
/// It doubles its table on demand. In a process with several threads, each doubling waits for an RCU
/// grace period of 10 ms or more, and so does every thread that opens or accepts meanwhile.
pub(crate) fn grow_descriptor_table(count: u64) {
    let (Ok(any), Ok(last)) = (EventFd::new(), RawFd::try_from(count.saturating_sub(1))) else {
        return;
    };
    // SAFETY: the calls take no pointer, and the copy that is closed belongs to nobody else.
    unsafe {
        let copy = libc::fcntl(any.as_fd().as_raw_fd(), libc::F_DUPFD_CLOEXEC, last);
        if copy >= 0 {
            libc::close(copy);
        }
    }
}

/// Makes the calling thread's writes past `RLIMIT_FSIZE` fail, where they would end the process.
pub(crate) fn block_file_size_signal() {
    // SAFETY: `sigemptyset` makes the zeros a valid set, which the last call only reads.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

#[cfg(feature = "files")]
pub(crate) fn ignores_sigpipe() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether stderr has no room for a write, and gets none within `time`.
pub(crate) fn stderr_stays_full(time: Duration) -> bool {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let millis = time.as_millis().try_into().unwrap_or(libc::c_int::MAX);
    loop {
        // SAFETY: `stderr` is one entry that is valid for writing.
        match check(unsafe { libc::poll(&raw mut stderr, 1, millis) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return matches!(result, Ok(0)),
        }
    }
}
