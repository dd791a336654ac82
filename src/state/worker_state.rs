//! A worker's limits, time and accounts.

use std::sync::Arc;
use std::time::Duration;

use super::arrival::Arrival;
use super::budget::{Budget, Clock};
use super::wake::WakeQueue;
use crate::buffer::{MemoryAccount, MemoryBound};
use crate::config::Limits;
use crate::message::RequestIds;
use crate::metrics::{Counters, Observer};
use crate::sys::Time;
use crate::sys::scan::Vectors;

/// Only the worker's loop changes it, between the calls to its connections.
pub(crate) struct WorkerState {
    pub(crate) limits: Limits,
    pub(crate) vectors: Vectors,
    pub(crate) counters: Arc<Counters>,
    pub(crate) memory: Arc<MemoryAccount>,
    pub(crate) wakes: Arc<WakeQueue>,
    pub(crate) observer: Option<Observer>,
    /// The access log has fields that come from a request's headers.
    pub(crate) logs_headers: bool,
    /// `None` unless requests get ids.
    pub(crate) request_ids: Option<Box<RequestIds>>,
    /// The start of the loop's turn.
    pub(crate) now: Time,
    /// The time within the turn, and how much of it the present work may take.
    pub(crate) budget: Budget,
    pub(crate) arrival: Arrival,
    /// When a connection that falls idle now is closed.
    pub(crate) idle_deadline: Time,
    /// When a WebSocket that falls silent now is pinged, or one that is pinged now is dropped.
    pub(crate) ping_deadline: Time,
    pub(crate) draining: bool,
    /// When a drain ends the responses that have no end of their own, such as event streams.
    pub(crate) endless_deadline: Time,
    /// How long a drain lets a tunnel be quiet that may carry a transfer.
    pub(crate) longest_tunnel_pause: Duration,
    /// A connection may speak HTTP/2.
    pub(crate) http2: bool,
    /// Whether to drop a handler when its client closes, if the program or a variable has said.
    pub(crate) cancel_on_close: Option<bool>,
}

impl WorkerState {
    /// The state of a worker that has a bound on memory to itself.
    pub(crate) fn new(limits: Limits, counters: Arc<Counters>, now: Time) -> Self {
        let bound = limits.memory_bound(1);
        Self::within(&bound, limits, counters, now)
    }

    pub(crate) fn within(
        bound: &Arc<MemoryBound>,
        limits: Limits,
        counters: Arc<Counters>,
        now: Time,
    ) -> Self {
        let memory = MemoryAccount::new(bound);
        counters.memory.get_or_init(|| Arc::clone(&memory));
        Self {
            vectors: Vectors::widest(),
            counters,
            memory,
            wakes: Arc::default(),
            observer: None,
            logs_headers: false,
            request_ids: None,
            now,
            budget: Budget::new(Clock::Stopped, now),
            arrival: Arrival::default(),
            idle_deadline: now + limits.idle_timeout,
            ping_deadline: now + limits.idle_timeout / 2,
            draining: false,
            endless_deadline: Time::NEVER,
            longest_tunnel_pause: Duration::MAX,
            http2: false,
            cancel_on_close: None,
            limits,
        }
    }

    #[inline]
    pub(crate) fn set_time(&mut self, now: Time) {
        let Limits { idle_timeout, drain_grace, .. } = self.limits;
        self.now = now;
        self.budget.set_time(now);
        self.arrival.begin_input(now);
        self.idle_deadline =
            now + if self.draining { drain_grace.min(idle_timeout) } else { idle_timeout };
        self.ping_deadline = now + idle_timeout / 2;
    }

    /// The drain lasts `until` then at most.
    pub(crate) fn begin_drain(&mut self, now: Time, until: Time) {
        self.draining = true;
        let Limits { shutdown_timeout, drain_grace, .. } = self.limits;
        self.endless_deadline = now + shutdown_timeout;
        // After a handover nobody waits for this process, so it can be patient.
        let is_handover = until > self.endless_deadline;
        self.longest_tunnel_pause = if is_handover { shutdown_timeout } else { drain_grace };
        self.set_time(now);
    }
}
