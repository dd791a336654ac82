//! What an exchange shares with the async middleware that it runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::pipe;
use crate::buffer::MemoryAccount;
use crate::message::{Negotiation, Refusal};

/// What an exchange tells its async middleware, through one of the request's extensions.
pub(crate) struct CallState {
    /// The server has refused the request, and this is to stand in for the handler's answer.
    pub(crate) refusal: Option<Refusal>,
    pub(crate) negotiation: Option<Negotiation>,
    /// With these two, a body that a layer has wrapped is buffered under the server's limits.
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    pub(super) memory: Arc<MemoryAccount>,
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    pub(super) pipe: Option<pipe::Pipe>,
    timeout: Mutex<Timeout>,
}

/// The handler's timeout becomes an error inside the middleware, so that this sees the 503.
enum Timeout {
    /// The timeout has not passed. The waker is there once middleware has had to wait.
    Running(Option<Waker>),
    Passed,
    /// The innermost call that was waiting has been ended for it.
    Taken,
}

impl CallState {
    pub(crate) fn new(
        refusal: Option<Refusal>,
        negotiation: Option<Negotiation>,
        memory: &Arc<MemoryAccount>,
        pipe: Option<pipe::Pipe>,
    ) -> Arc<Self> {
        Arc::new(Self {
            refusal,
            negotiation,
            memory: Arc::clone(memory),
            pipe,
            timeout: Mutex::new(Timeout::Running(None)),
        })
    }

    pub(crate) fn of<B>(request: &http::Request<B>) -> Option<&Arc<Self>> {
        request.extensions().get()
    }

    /// Whether [`time_out`](Self::time_out) has been called, with success.
    pub(crate) fn has_timed_out(&self) -> bool {
        !matches!(*self.timeout(), Timeout::Running(_))
    }

    /// Tells the middleware of the timeout. Returns false if none is waiting, or it has been told.
    pub(crate) fn time_out(&self) -> bool {
        let mut timeout = self.timeout();
        let Timeout::Running(Some(waker)) = &*timeout else { return false };
        let waker = waker.clone();
        *timeout = Timeout::Passed;
        drop(timeout);
        waker.wake();
        true
    }

    /// A call that has to wait asks this. It returns true once, to the first after the timeout.
    pub(crate) fn take_timeout(&self, waker: &Waker) -> bool {
        let mut timeout = self.timeout();
        let has_passed = matches!(*timeout, Timeout::Passed);
        *timeout = match *timeout {
            Timeout::Running(_) => Timeout::Running(Some(waker.clone())),
            Timeout::Passed | Timeout::Taken => Timeout::Taken,
        };
        has_passed
    }

    fn timeout(&self) -> MutexGuard<'_, Timeout> {
        self.timeout.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
