//! How a stop of the service reaches the earlier processes that still finish their requests.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::sys::{EventFd, queues};

/// An eventfd that each process hands to its successor. Nobody reads it, so all of them see it
/// once it is given, however many between them have ended.
pub(crate) struct StopNotice(EventFd);

impl StopNotice {
    pub(crate) fn new() -> io::Result<Self> {
        EventFd::new().map(Self)
    }

    pub(crate) fn give(&self) {
        self.0.notify();
    }

    pub(crate) fn is_given(&self) -> bool {
        queues::readable(&[self.as_fd()], false)[0]
    }
}

impl From<OwnedFd> for StopNotice {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for StopNotice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
