//! A request's wait for the pool, which counts as queue delay like its wait for the worker.

use std::cell::RefCell;
use std::sync::atomic::Ordering;

use http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::{Request, Response, StatusCode};

use crate::handler::{Body, Error, Origin, RequestBody, ShedTerms};
use crate::message::Refusal;
use crate::metrics::{Counters, Refused};
use crate::state::{Lateness, PATIENCE};
use crate::sys::Time;

thread_local! {
    /// Each thread of the pool is judged as a worker is.
    static LATENESS: RefCell<Lateness> = RefCell::default();
}

#[derive(Clone)]
pub(super) struct Queueing {
    received_at: Time,
    queued_at: Time,
    /// `None` if the request is never shed.
    terms: Option<ShedTerms>,
    is_grpc: bool,
}

impl Queueing {
    #[inline(never)]
    pub(super) fn of(request: &Request<RequestBody>, now: Time) -> Self {
        let terms = request.extensions().get::<ShedTerms>().cloned();
        let is_grpc = |it: &HeaderValue| it.as_bytes().starts_with(b"application/grpc");
        Self {
            received_at: Origin::of(request).received_at,
            queued_at: now,
            is_grpc: terms.is_some() && request.headers().get(CONTENT_TYPE).is_some_and(is_grpc),
            terms,
        }
    }

    /// A thread of the pool asks this as it takes the request up.
    pub(super) fn is_overdue(&self, now: Time) -> bool {
        let Some(ShedTerms { max_queue_delay, has_closed }) = &self.terms else { return false };
        let waited = now.since(self.received_at);
        let is_abandoned = waited > PATIENCE
            && has_closed.as_ref().is_some_and(|it| it.load(Ordering::Relaxed))
            && LATENESS.with_borrow(|lateness| lateness.is_overloaded(now));
        waited > *max_queue_delay || is_abandoned
    }

    /// That thread then says from when until when the request has held it.
    pub(super) fn note_work(&self, began: Time, ended: Time) {
        LATENESS.with_borrow_mut(|it| it.note_work(began.since(self.queued_at), began, ended));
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
