//! What the connections of one worker share, and how they call an inline handler.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Method, StatusCode, Version};

use super::Limits;
use super::refusal::{self, Refusal};
use super::switch::Protocol;
use super::wake::WakeQueue;
use crate::buffer::{MemoryAccount, Output};
use crate::handler::{
    AsyncHandler, Draft, Error, Framing, Persistence, Reply, Request, ResponseFuture, Spares,
    coding, panic,
};
use crate::metrics::{Counters, Observer, Record};
use crate::router::{Route, Routes};
use crate::sys::Time;
use crate::sys::scan::Vectors;

pub(crate) const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

type OpenHttp2 = fn(&Shared) -> Box<dyn Protocol>;

/// What a connection has to know of the runtime that async handlers run on.
#[derive(Clone, Copy)]
pub(crate) struct Executor {
    /// Calls a function that polls, exempt from the runtime's limit on work per task.
    pub(crate) in_place: fn(&mut dyn FnMut()),
    /// Makes a task of a future that was not ready at once. Dropping the result ends the task.
    pub(crate) detach: fn(ResponseFuture) -> ResponseFuture,
}

impl Executor {
    /// Without a runtime, a connection polls its future itself until it is ready.
    pub(crate) const NONE: Self = Self { in_place: |poll| poll(), detach: |answer| answer };
}

/// One connection's place in the world, for the length of one call.
pub(crate) struct Link<'a> {
    pub(crate) out: &'a mut Output,
    /// No new reply is begun, and no body is asked for more, while `out` is this long.
    pub(crate) room: usize,
    /// `out` goes to a socket as it is.
    pub(crate) direct: bool,
    pub(crate) peer: &'a Option<SocketAddr>,
    /// What stands for the connection in the [`WakeQueue`].
    pub(crate) token: u64,
}

impl Link<'_> {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.out.len() >= self.room
    }
}

pub(crate) struct Service {
    pub(crate) routes: Routes,
    pub(crate) shared: Shared,
}

/// All of a [`Service`] that changes.
pub(crate) struct Shared {
    pub(crate) limits: Limits,
    pub(crate) vectors: Vectors,
    pub(crate) draft: Draft,
    pub(crate) counters: Arc<Counters>,
    pub(crate) budget: Arc<MemoryAccount>,
    pub(crate) wakes: Arc<WakeQueue>,
    pub(crate) executor: Executor,
    pub(crate) observer: Option<Observer>,
    /// Makes the protocol of a connection that speaks HTTP/2, if any may.
    pub(crate) http2: Option<OpenHttp2>,
    pub(crate) spares: Spares,
    pub(crate) now: Time,
    /// When a connection that falls idle now is closed.
    pub(crate) idle_deadline: Time,
    pub(crate) draining: bool,
    /// Drop a handler when its client closes, where the route does not say.
    pub(crate) cancel_on_close: bool,
}

impl Service {
    pub(crate) fn new(routes: Routes, limits: Limits, counters: Arc<Counters>, now: Time) -> Self {
        let shared = Shared {
            vectors: Vectors::widest(),
            draft: Draft::new(),
            counters,
            budget: MemoryAccount::new(limits.max_buffered),
            wakes: Arc::default(),
            executor: Executor::NONE,
            observer: None,
            http2: None,
            spares: Spares::default(),
            now,
            idle_deadline: now + limits.idle_timeout,
            draining: false,
            cancel_on_close: false,
            limits,
        };
        Self { routes, shared }
    }
}

impl Shared {
    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        let Limits { idle_timeout, drain_grace, .. } = self.limits;
        self.now = now;
        self.idle_deadline =
            now + if self.draining { drain_grace.min(idle_timeout) } else { idle_timeout };
    }

    pub(crate) fn body_limit(&self, route: &Route) -> u64 {
        route.body_limit.unwrap_or(self.limits.max_body as u64)
    }

    /// Lets an inline handler answer, or returns the async one that it has passed the request to.
    #[inline(always)]
    pub(crate) fn call(
        &mut self,
        route: &Route,
        request: &Request<'_>,
        framing: Framing,
        out: &mut Output,
    ) -> Option<AsyncHandler> {
        let mark = out.buffer.len();
        self.draft.begin(framing);
        let reply = Reply { draft: &mut self.draft, out };
        match panic::catch(|| (route.handler)(request, reply)) {
            Ok(Ok(_)) if self.draft.finished.is_some() => {}
            Ok(Ok(_)) if self.draft.passed.is_some() => return self.draft.passed.take(),
            failure => {
                out.roll_back(mark);
                let error = match failure {
                    Ok(Ok(_)) => Error::internal("it returned the token of another reply"),
                    Ok(Err(error)) => error,
                    Err(_) => self.panicked(),
                };
                self.write_error(&error, out);
            }
        }
        self.answered(request);
        None
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal) {
        refusal::count(refusal, &self.counters);
    }

    /// Counts a panic, which the panic hook has reported already.
    #[cold]
    pub(crate) fn panicked(&self) -> Error {
        self.counters.panics.add(1);
        Error::from_status(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// Writes `error` in the place of the reply in the draft.
    #[cold]
    pub(crate) fn write_error(&mut self, error: &Error, out: &mut Output) {
        self.draft.roll_back();
        let (status, text) = error.reply();
        // With the draft rolled back, nothing is left that could fail.
        let _ = Reply { draft: &mut self.draft, out }.error(status, &text);
    }

    /// Accounts for the inline reply in the draft.
    #[inline(always)]
    pub(crate) fn answered(&self, request: &Request<'_>) {
        match self.draft.status {
            // As a constant it needs no division.
            StatusCode::OK => self.counters.replied(StatusCode::OK),
            status => self.counters.replied(status),
        }
        if self.observer.is_some() {
            let head = request.head;
            let target = &request.raw[head.target()];
            self.observe(&head.method, target, head.version, request.peer_addr());
        }
    }

    #[inline(never)]
    fn observe(&self, method: &Method, target: &[u8], version: Version, peer: Option<SocketAddr>) {
        let (status, body_bytes) = (self.draft.status, self.draft.finished.unwrap_or(0));
        if let Some(observer) = &self.observer {
            observer(&Record {
                method,
                target,
                version,
                peer,
                status,
                body_bytes,
                started: self.now,
            });
        }
    }

    /// Writes the last reply of a connection. `raw` starts with as much of the request as there is.
    #[cold]
    pub(crate) fn refuse(&mut self, refusal: &Refusal, raw: &[u8], link: &mut Link<'_>) {
        self.count_refusal(refusal);
        let head_only = raw.starts_with(b"HEAD ");
        self.draft.begin(Framing { head_only, persistence: Persistence::Close, direct: false });
        if refusal.status() == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            self.draft.add_header(b"Accept-Encoding", coding::ACCEPTED.as_bytes());
            self.draft.kept = self.draft.fields.len();
        }
        self.write_error(&Error::new(refusal.status(), refusal.message()), link.out);
        self.counters.replied(refusal.status());
        if self.observer.is_some() {
            let mut words = raw[..raw.len().min(1024)].split(u8::is_ascii_whitespace);
            let method = [words.next().unwrap_or_default(), b"-"].map(Method::from_bytes);
            if let Some(method) = method.into_iter().flatten().next() {
                self.observe(&method, words.next().unwrap_or(b"-"), Version::HTTP_11, *link.peer);
            }
        }
    }
}
