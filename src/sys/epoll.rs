//! An epoll instance.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::{check, own};

/// One entry of what [`Epoll::wait`] reports.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Readiness(libc::epoll_event);

impl Readiness {
    pub(crate) fn token(self) -> u64 {
        self.0.u64
    }

    /// Whether any of these `EPOLL*` flags is set.
    pub(crate) fn has(self, flags: libc::c_int) -> bool {
        self.0.events & flags as u32 != 0
    }
}

pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    pub(crate) fn add(&self, fd: impl AsFd, flags: libc::c_int, token: u64) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd.as_fd(), flags, token)
    }

    pub(crate) fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, fd.as_fd(), 0, 0)
    }

    fn control(&self, op: i32, fd: BorrowedFd<'_>, flags: i32, token: u64) -> io::Result<()> {
        let mut event = libc::epoll_event { events: flags as u32, u64: token };
        // SAFETY: `event` is valid for the length of the call.
        check(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), op, fd.as_raw_fd(), &raw mut event) })
            .map(drop)
    }

    /// Replaces the contents of `ready`, up to its capacity. A signal counts as an empty result.
    ///
    /// A timeout other than zero needs Linux 5.11.
    #[inline]
    pub(crate) fn wait(
        &self,
        ready: &mut Vec<Readiness>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        ready.clear();
        let fd = self.0.as_raw_fd() as usize;
        let at = ready.as_mut_ptr();
        let room = ready.capacity();
        let timespec;
        let (call, timeout) = match timeout {
            None => (libc::SYS_epoll_pwait, -1),
            Some(Duration::ZERO) => (libc::SYS_epoll_pwait, 0),
            Some(timeout) => {
                timespec = super::timespec(timeout);
                (libc::SYS_epoll_pwait2, (&raw const timespec).expose_provenance() as isize)
            }
        };
        // SAFETY: `at` has room for `room` entries, and `Readiness` is an `epoll_event`. The
        // timeout is in the form that the call takes, and there is no signal mask.
        match check(unsafe { libc::syscall(call, fd, at, room, timeout, 0usize, 0usize) }) {
            // SAFETY: the kernel wrote that many entries.
            Ok(count) => unsafe { ready.set_len(count) },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes [`wait`](Self::wait) poll the NIC before it sleeps. Needs Linux 6.9.
    pub(crate) fn busy_poll(&self, micros: u32, budget: u16, prefer: bool) -> io::Result<()> {
        let params = libc::epoll_params {
            busy_poll_usecs: micros,
            busy_poll_budget: budget,
            prefer_busy_poll: prefer.into(),
            __pad: 0,
        };
        // SAFETY: this request reads one `epoll_params`, which outlives the call.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::EPIOCSPARAMS, &params) }).map(drop)
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
