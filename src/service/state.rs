//! What the connections of one worker share.

use std::sync::Arc;

use super::wake::WakeQueue;
use crate::buffer::MemoryAccount;
use crate::config::Limits;
use crate::handler::{Draft, RequestCopier, ResponseFuture};
use crate::message::PlainHeads;
use crate::metrics::{Counters, Observer};
use crate::router::{Route, RouteKind};
use crate::sys::Time;
use crate::sys::scan::Vectors;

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
    const NONE: Self = Self { in_place: |poll| poll(), detach: |future| future };
}

/// Memory that one request leaves for the next.
#[derive(Default)]
pub(crate) struct Spares {
    pub(super) requests: RequestCopier,
    /// A buffer for a small reply while it is compressed.
    pub(super) compressed: Vec<u8>,
    /// A buffer in which a protocol can put a request's head together.
    pub(crate) decoded_head: Vec<u8>,
}

pub(crate) struct Service {
    pub(crate) limits: Limits,
    pub(crate) vectors: Vectors,
    pub(crate) reply: Draft,
    /// HTTP/1.1 keeps these up to date.
    pub(crate) plain_heads: PlainHeads,
    pub(crate) counters: Arc<Counters>,
    pub(crate) memory: Arc<MemoryAccount>,
    pub(crate) wakes: Arc<WakeQueue>,
    pub(crate) executor: Executor,
    pub(crate) observer: Option<Observer>,
    pub(crate) spares: Spares,
    /// The start of the loop's turn.
    pub(crate) now: Time,
    /// When a connection that falls idle now is closed.
    pub(crate) idle_deadline: Time,
    /// When a WebSocket that falls silent now is pinged, or one that is pinged now is dropped.
    pub(crate) ping_deadline: Time,
    pub(crate) draining: bool,
    /// When a drain ends the responses that have no end of their own, such as event streams.
    pub(crate) endless_deadline: Time,
    /// A connection may speak HTTP/2.
    pub(crate) http2: bool,
    /// Whether to drop a handler when its client closes, if the program or a variable has said.
    pub(crate) cancel_on_close: Option<bool>,
}

impl Service {
    pub(crate) fn new(limits: Limits, counters: Arc<Counters>, now: Time) -> Self {
        let memory = limits.memory_account();
        counters.memory.get_or_init(|| Arc::clone(&memory));
        let mut reply = Draft::default();
        reply.set_date(std::time::SystemTime::now());
        Self {
            vectors: Vectors::widest(),
            reply,
            plain_heads: PlainHeads::OUTDATED,
            counters,
            memory,
            wakes: Arc::default(),
            executor: Executor::NONE,
            observer: None,
            spares: Spares::default(),
            now,
            idle_deadline: now + limits.idle_timeout,
            ping_deadline: now + limits.idle_timeout / 2,
            draining: false,
            endless_deadline: Time::NEVER,
            http2: false,
            cancel_on_close: None,
            limits,
        }
    }

    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        let Limits { idle_timeout, drain_grace, .. } = self.limits;
        self.now = now;
        self.idle_deadline =
            now + if self.draining { drain_grace.min(idle_timeout) } else { idle_timeout };
        self.ping_deadline = now + idle_timeout / 2;
    }

    pub(crate) fn begin_drain(&mut self, now: Time) {
        self.draining = true;
        self.endless_deadline = now + self.limits.shutdown_timeout;
        self.set_time(now);
    }

    pub(super) fn body_limit(&self, route: &Route) -> u64 {
        route.body_limit.unwrap_or_else(|| match route.kind {
            RouteKind::Axum => self.limits.given_max_body().unwrap_or(u64::MAX),
            _ => self.limits.max_body as u64,
        })
    }

    /// By default only a tower service is dropped when its client closes, as under hyper.
    #[inline]
    pub(super) fn cancels_on_close(&self, route: &Route) -> bool {
        route.cancel_on_close.or(self.cancel_on_close).unwrap_or(route.kind.is_tower())
    }
}
