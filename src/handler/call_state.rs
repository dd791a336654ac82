//! What a call shares with the async middleware that it runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::pipe::Pipe;
use crate::buffer::MemoryAccount;
use crate::message::Refusal;

/// It travels in the request, since a tower layer passes nothing else on.
pub(crate) struct CallState {
    /// The server has refused the request, and this is to stand in for the handler's answer.
    pub(crate) refusal: Option<Refusal>,
    /// With these two, a body that a layer has wrapped is buffered under the server's limits.
    pub(super) memory: Arc<MemoryAccount>,
    pub(super) pipe: Option<Pipe>,
    timeout: Mutex<Timeout>,
}

/// The handler's timeout becomes an error inside the middleware, so that the middleware sees the 503.
enum Timeout {
    /// The timeout has not passed. There is a waker while middleware waits for what it wraps.
    Running(Option<Waker>),
    Passed,
    /// The innermost future that was waiting has been ended with the error.
    Taken,
}

impl CallState {
    pub(crate) fn new(
        refusal: Option<Refusal>,
        memory: &Arc<MemoryAccount>,
        pipe: Option<Pipe>,
    ) -> Arc<Self> {
        let timeout = Mutex::new(Timeout::Running(None));
        Arc::new(Self { refusal, memory: Arc::clone(memory), pipe, timeout })
    }

    /// Whether [`time_out`](Self::time_out) has returned true before.
    pub(crate) fn has_timed_out(&self) -> bool {
        !matches!(*self.timeout(), Timeout::Running(_))
    }

    /// Tells the middleware of the timeout. Returns false if no middleware waits for what it wraps,
    /// or if the middleware has been told before.
    pub(crate) fn time_out(&self) -> bool {
        let mut timeout = self.timeout();
        let Timeout::Running(Some(waker)) = &*timeout else { return false };
        let waker = waker.clone();
        *timeout = Timeout::Passed;
        drop(timeout);
        waker.wake();
        true
    }

    /// A wrapped future that has to wait calls this. It returns true once, to the first caller
    /// after the timeout.
    pub(crate) fn take_timeout(&self, waker: &Waker) -> bool {
        let mut timeout = self.timeout();
        let has_passed = matches!(*timeout, Timeout::Passed);
        *timeout = match *timeout {
            Timeout::Running(_) => Timeout::Running(Some(waker.clone())),
            Timeout::Passed | Timeout::Taken => Timeout::Taken,
        };
        has_passed
    }

    /// A wrapped future that has waited calls this when it is ready.
    pub(crate) fn stop_waiting(&self) {
        if let Timeout::Running(waker) = &mut *self.timeout() {
            *waker = None;
        }
    }

    fn timeout(&self) -> MutexGuard<'_, Timeout> {
        self.timeout.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
