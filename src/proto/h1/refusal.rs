//! Reasons to refuse a request. None of them repeats a byte of it.

use http::StatusCode;

use crate::metrics::{Counters, Refused, TimedOut};

/// A status and a line of text. A streaming handler gets the same thing as its body's error.
pub(super) use crate::handler::BodyError as Refusal;

pub(super) const fn malformed(message: &'static str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

pub(super) const fn too_large(message: &'static str) -> Refusal {
    Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message)
}

pub(super) const HEAD_TIMEOUT: Refusal =
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request head did not arrive in time");
pub(crate) const BODY_TIMEOUT: Refusal =
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request body did not arrive in time");

pub(super) fn count(refusal: &Refusal, counters: &Counters) {
    counters.refused(match refusal.status() {
        StatusCode::REQUEST_TIMEOUT => {
            let in_head = refusal.message() == HEAD_TIMEOUT.message();
            return counters.timed_out(if in_head { TimedOut::Head } else { TimedOut::Body });
        }
        StatusCode::BAD_REQUEST => Refused::Malformed,
        StatusCode::URI_TOO_LONG => Refused::LineTooLong,
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => Refused::HeadTooLarge,
        StatusCode::PAYLOAD_TOO_LARGE => Refused::BodyTooLarge,
        StatusCode::SERVICE_UNAVAILABLE => Refused::NoMemory,
        _ => Refused::Unsupported,
    });
}
