//! Descriptors that are held back, so that health checks and upgrades work when all others are in use.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use crate::sys::EventFd;

/// Starting a successor takes a socket pair and two pipes.
const FOR_A_HANDOVER: usize = 6;
const FOR_THE_ADMIN_LISTENER: usize = 6;

/// A descriptor that is released here is free for any thread to take. So no worker accepts a
/// connection until the reserve is full again.
pub(crate) struct Reserve {
    /// What the spares are copies of.
    original: EventFd,
    spares: Mutex<Vec<OwnedFd>>,
    is_full: AtomicBool,
}

impl Reserve {
    pub(crate) fn new() -> io::Result<Self> {
        let reserve =
            Self { original: EventFd::new()?, spares: Mutex::default(), is_full: false.into() };
        reserve.refill()?;
        Ok(reserve)
    }

    /// Takes back all that was released, or fails if there are not that many descriptors free.
    pub(super) fn refill(&self) -> io::Result<()> {
        if self.is_full.load(Acquire) {
            return Ok(());
        }
        let mut spares = self.try_lock().ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        while spares.len() < FOR_A_HANDOVER + FOR_THE_ADMIN_LISTENER {
            spares.push(self.original.as_fd().try_clone_to_owned()?);
        }
        self.is_full.store(true, Release);
        Ok(())
    }

    /// Calls `open`. While that fails for lack of a descriptor, it releases a spare and calls it again.
    pub(super) fn lend_to_admin<T>(&self, open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.lend(FOR_A_HANDOVER, open)
    }

    /// Like [`lend_to_admin`](Self::lend_to_admin), down to the last spare.
    pub(crate) fn lend_to_handover<T>(&self, open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.lend(0, open)
    }

    fn lend<T>(&self, keep: usize, mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut result = open();
        if !lacks_descriptor(&result) {
            return result;
        }
        // The lock keeps workers from taking back what is released.
        let mut spares = self.spares.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        while lacks_descriptor(&result) && spares.len() > keep {
            self.is_full.store(false, Release);
            spares.pop();
            result = open();
        }
        drop(spares);
        // What `open` did not keep must not be left for a handler to take.
        let _ = self.refill();
        result
    }

    /// A worker must not wait while a successor is started.
    fn try_lock(&self) -> Option<MutexGuard<'_, Vec<OwnedFd>>> {
        match self.spares.try_lock() {
            Ok(spares) => Some(spares),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

fn lacks_descriptor<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE))
}

/// What a worker may do with the process's [`Reserve`].
#[derive(Clone)]
pub(crate) enum ReserveUse {
    /// The process has no reserve.
    None,
    /// The worker accepts only while the reserve is full.
    Respects(Arc<Reserve>),
    /// The worker accepts from the reserve when no other descriptor is left.
    Draws(Arc<Reserve>),
}
