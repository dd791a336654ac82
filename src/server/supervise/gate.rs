//! The places where a worker's thread waits for the others, while its runtime keeps running.
//!
//! What one worker has opened, such as a pooled connection, lives on that worker's runtime, and
//! another worker may be using it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

/// Whether the server's start has succeeded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StartOutcome {
    /// Every worker is ready.
    Accept,
    /// A worker or a later step of the start has failed.
    GiveUp,
}

/// The gates of one worker's thread, in the order in which they open.
#[derive(Default)]
pub(super) struct Gates {
    /// Opens when the start of the whole server has succeeded or failed.
    pub(super) start: Gate<StartOutcome>,
    /// Opens when every worker has drained.
    pub(super) shutdown_work: Gate<()>,
    /// Opens when all shutdown work is over, with the time that is left for blocking tasks.
    pub(super) end: Gate<Duration>,
}

/// A gate opens once, and gives a value to the one task that waits at it.
pub(super) struct Gate<T>(Mutex<GateState<T>>);

struct GateState<T> {
    value: Option<T>,
    waker: Option<Waker>,
}

impl<T> Default for Gate<T> {
    fn default() -> Self {
        Self(Mutex::new(GateState { value: None, waker: None }))
    }
}

impl<T: Clone> Gate<T> {
    /// Opens the gate. A later call changes nothing.
    pub(super) fn open(&self, value: T) {
        let mut state = self.lock();
        state.value.get_or_insert(value);
        if let Some(waker) = state.waker.take() {
            waker.wake();
        }
    }

    pub(super) fn opened(&self) -> impl Future<Output = T> {
        std::future::poll_fn(|cx| {
            let mut state = self.lock();
            state.waker = Some(cx.waker().clone());
            state.value.clone().map_or(Poll::Pending, Poll::Ready)
        })
    }

    fn lock(&self) -> MutexGuard<'_, GateState<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
