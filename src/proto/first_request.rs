//! The time that a new connection has for its first request.

use crate::service::Service;
use crate::sys::Time;

/// When a connection that has yet to bring a request is closed, counted from now. Its client would
/// not retry, so a drain leaves it the head timeout.
pub(super) fn first_request_deadline(service: &Service) -> Time {
    let limits = &service.limits;
    service.idle_deadline.max(service.now + limits.head_timeout.min(limits.idle_timeout))
}
