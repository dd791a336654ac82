//! A place where a worker's thread waits for the others, while its runtime keeps running.
//!
//! What one worker has opened, such as a pooled connection, lives on that worker's runtime, and
//! another worker may be using it.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

#[cfg(feature = "tokio")]
pub(crate) type Runtime = crate::runtime::Runtime;
#[cfg(not(feature = "tokio"))]
pub(crate) enum Runtime {}

/// A gate opens once, and gives a value to the one thread that waits at it.
pub(crate) struct Gate<T> {
    slot: Mutex<Slot<T>>,
    opened: Condvar,
}

impl<T> Default for Gate<T> {
    fn default() -> Self {
        Self { slot: Mutex::new(Slot { value: None, waker: None }), opened: Condvar::new() }
    }
}

struct Slot<T> {
    value: Option<T>,
    /// The waker of the waiting thread, if that thread runs a runtime.
    waker: Option<Waker>,
}

impl<T: Copy> Gate<T> {
    /// Opens the gate. A later call changes nothing.
    pub(crate) fn open(&self, value: T) {
        let mut slot = self.lock();
        slot.value.get_or_insert(value);
        if let Some(waker) = slot.waker.take() {
            waker.wake();
        }
        self.opened.notify_one();
    }

    /// Drives `runtime`, if there is one, until the gate is open.
    pub(crate) fn wait(&self, runtime: Option<&Runtime>) -> T {
        match runtime {
            #[cfg(feature = "tokio")]
            Some(runtime) => runtime.block_on(self.opened()),
            _ => self.block(),
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn opened(&self) -> impl Future<Output = T> {
        std::future::poll_fn(|cx| {
            let mut slot = self.lock();
            slot.waker = Some(cx.waker().clone());
            slot.value.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
    }

    fn block(&self) -> T {
        let mut slot = self.lock();
        loop {
            if let Some(value) = slot.value {
                return value;
            }
            slot = self.opened.wait(slot).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
