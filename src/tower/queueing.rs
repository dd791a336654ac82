//! A request's wait for the pool, which counts as queue delay like its wait for the worker.

use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::{Request, Response, StatusCode};

use crate::handler::{Body, Error, MaxQueueDelay, Origin, RequestBody};
use crate::message::Refusal;
use crate::metrics::{Counters, Refused};
use crate::sys::Time;

#[derive(Clone, Copy)]
pub(super) struct Queueing {
    received_at: Time,
    limit: Duration,
    is_grpc: bool,
}

impl Queueing {
    #[inline(never)]
    pub(super) fn of(request: &Request<RequestBody>) -> Self {
        let limit = request.extensions().get::<MaxQueueDelay>();
        let is_grpc = |it: &HeaderValue| it.as_bytes().starts_with(b"application/grpc");
        Self {
            received_at: Origin::of(request).received_at,
            limit: limit.map_or(Duration::MAX, |limit| limit.0),
            is_grpc: limit.is_some() && request.headers().get(CONTENT_TYPE).is_some_and(is_grpc),
        }
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        now.since(self.received_at) > self.limit
    }

    /// The worker calls this with the time at which the pool took the request up.
    pub(super) fn record_end(&self, at: Time) {
        Counters::with_current(|it| it.queue_delay.record(at.since(self.received_at), at));
    }

    /// The answer to a request that was overdue.
    #[cold]
    pub(super) fn shed(&self) -> Result<Response<Body>, Error> {
        Counters::with_current(|counters| counters.refused(Refused::Overload));
        if !self.is_grpc {
            return Err(Error::refused(&Refusal::OVERLOADED));
        }
        // A gRPC client would take the error's text for a broken message, and not report UNAVAILABLE.
        let response = Response::builder().status(StatusCode::SERVICE_UNAVAILABLE);
        Ok(response.header(RETRY_AFTER, "1").body(Body::empty())?)
    }
}
