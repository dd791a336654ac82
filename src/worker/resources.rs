//! The parts of a worker that its connections use, apart from the backend.

use std::collections::{BTreeSet, VecDeque};

use super::half_closed::HalfClosed;
use super::held_back::HeldBack;
use super::lag::Lag;
use super::newcomers::Newcomers;
use super::timers::Timers;
use crate::buffer::Pool;
use crate::router::Routes;
use crate::service::Service;
use crate::state::WorkerState;

/// While memory is short, a connection makes at most this much output at a time.
const TIGHT_ROOM: usize = 8 * 1024;
/// That is the least, however many connections make output at once.
const LEAST_ROOM: usize = 4 * 1024;
/// So few connections have all the room that the limits give them.
const FEW: usize = 4;

pub(crate) struct Resources {
    pub(super) routes: Routes,
    pub(super) worker: WorkerState,
    pub(super) service: Service,
    pub(super) timers: Timers,
    pub(super) pool: Pool,
    pub(super) half_closed: HalfClosed,
    pub(super) lag: Lag,
    pub(super) newcomers: Newcomers,
    pub(super) held_back: HeldBack,
    /// How much output a connection may have unsent, which is less than its limit when memory is short.
    pub(super) room: usize,
    /// The most that one read takes. It is `usize::MAX` unless input is short.
    pub(super) read_limit: usize,
    /// The connections that have windows to open when the shortage ends.
    pub(super) withholding_credit: BTreeSet<u64>,
    /// No request is started, until memory has been freed.
    pub(super) is_overfull: bool,
    /// The connections that wait for that.
    pub(super) awaiting_memory: VecDeque<u64>,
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
            room: worker.limits.max_unsent,
            pool: Pool::new(worker.memory.bound()),
            routes,
            worker,
            service: Service::new(),
            timers: Timers::new(),
            half_closed: HalfClosed::default(),
            lag: Lag::default(),
            newcomers: Newcomers::default(),
            held_back: HeldBack::default(),
            read_limit: usize::MAX,
            withholding_credit: BTreeSet::new(),
            is_overfull: false,
            awaiting_memory: VecDeque::new(),
            deferred: Vec::new(),
            must_not_sleep: false,
            plain_input: Vec::new(),
            peeked_input: Vec::new(),
        }
    }

    pub(crate) fn worker(&self) -> &WorkerState {
        &self.worker
    }

    /// Shares out the room for output among `active` connections. Output counts in the account only
    /// once it has stalled, so this is what bounds it before.
    #[inline]
    pub(super) fn share_room(&mut self, active: usize) {
        let WorkerState { limits, memory, .. } = &self.worker;
        if active > FEW || self.room < limits.max_unsent {
            let share = 2 * memory.bound().worker_share() / active.max(1);
            let is_tight = self.room < limits.max_unsent && memory.spare() == 0;
            let most = if is_tight { TIGHT_ROOM } else { usize::MAX };
            self.room = share.clamp(LEAST_ROOM, most).min(limits.max_unsent);
        }
    }

    /// Narrows the room if half of the memory is in use.
    pub(super) fn note_stall(&mut self) {
        if self.room > TIGHT_ROOM && self.worker.memory.spare() == 0 {
            self.room = TIGHT_ROOM;
        }
    }
}
