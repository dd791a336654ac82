//! The time that a new connection has for its first request.

use crate::state::WorkerState;
use crate::sys::Time;

/// When a connection that has yet to bring a request is closed, counted from now. Its client would
/// not retry, so a drain leaves it the head timeout.
pub(super) fn first_request_deadline(worker: &WorkerState) -> Time {
    let limits = &worker.limits;
    worker.idle_deadline.max(worker.now + limits.head_timeout.min(limits.idle_timeout))
}
