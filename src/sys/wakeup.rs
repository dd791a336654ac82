//! Descriptors that end a wait: one for other threads, and one for deadlines.
//!
//! A backend watches both edge-triggered, so it never reads either.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;
use std::{io, ptr};

use super::{Time, own, timespec};

/// An eventfd, which another thread notifies to wake a worker.
#[derive(Debug)]
pub(crate) struct EventFd(OwnedFd);

impl EventFd {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    pub(crate) fn notify(&self) {
        // SAFETY: the call takes no pointer. It fails only after 2^64 calls.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Makes the descriptor unreadable until it is notified again.
    pub(crate) fn reset(&self) {
        let mut count = 0;
        // SAFETY: `count` is valid for writing. The call fails only if the count is zero.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &raw mut count) };
    }
}

impl From<OwnedFd> for EventFd {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl Wake for EventFd {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A timerfd. It stays armed across waits, where a timeout would be armed anew by each.
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    /// Replaces the time at which the alarm goes off. A time in the past makes it go off at once.
    pub(crate) fn set(&self, at: Time) {
        // A time of zero would disarm the timer.
        let at = at.since(Time::ZERO).max(Duration::from_nanos(1));
        let spec =
            libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(at) };
        let fd = self.0.as_raw_fd();
        // SAFETY: `spec` outlives the call, and is in range, so the call cannot fail.
        unsafe { libc::timerfd_settime(fd, libc::TFD_TIMER_ABSTIME, &spec, ptr::null_mut()) };
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
