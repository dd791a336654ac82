//! The parts of a worker that its connections use, apart from the backend.

use super::half_closed::HalfClosed;
use super::lag::Lag;
use super::newcomers::Newcomers;
use super::timers::Timers;
use crate::buffer::Pool;
use crate::router::Routes;
use crate::service::Service;
use crate::state::WorkerState;

pub(crate) struct Resources {
    pub(super) routes: Routes,
    pub(super) worker: WorkerState,
    pub(super) service: Service,
    pub(super) timers: Timers,
    pub(super) pool: Pool,
    pub(super) half_closed: HalfClosed,
    pub(super) lag: Lag,
    pub(super) newcomers: Newcomers,
    /// Connections that have more to do in the next turn.
    pub(super) deferred: Vec<u64>,
    /// Something waits for a send that will finish without a wake-up, so the next turn must not sleep.
    pub(super) must_not_sleep: bool,
    /// What TLS has decrypted, for the length of one call.
    pub(super) plain_input: Vec<u8>,
    /// What a look at a Unix socket has shown, for the length of one call.
    pub(super) peeked_input: Vec<u8>,
}

impl Resources {
    pub(crate) fn new(routes: Routes, worker: WorkerState) -> Self {
        Self {
            routes,
            worker,
            service: Service::new(),
            timers: Timers::new(),
            pool: Pool::default(),
            half_closed: HalfClosed::default(),
            lag: Lag::default(),
            newcomers: Newcomers::default(),
            deferred: Vec::new(),
            must_not_sleep: false,
            plain_input: Vec::new(),
            peeked_input: Vec::new(),
        }
    }
}
