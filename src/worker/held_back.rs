//! The connections that are not read, because their handlers have filled a queue too fast.

use std::collections::BTreeMap;

use crate::backend::ConnId;
use crate::buffer::Ticket;
use crate::state::{Wakeup, WorkerState};

#[derive(Default)]
pub(super) struct HeldBack(BTreeMap<u64, (Ticket, Wakeup)>);

impl HeldBack {
    pub(super) fn insert(&mut self, conn: ConnId, ticket: Ticket, worker: &WorkerState) {
        self.0.insert(conn.token(), (ticket, Wakeup::new(&worker.wakes, conn.token())));
    }

    pub(super) fn remove(&mut self, conn: ConnId) {
        self.0.remove(&conn.token());
    }

    /// Whether the connection may be read. If not, it is woken when it may.
    #[inline]
    pub(super) fn may_read(&mut self, conn: ConnId) -> bool {
        let Some((ticket, wakeup)) = self.0.get_mut(&conn.token()) else { return true };
        ticket.is_due(wakeup.waker()) && self.0.remove(&conn.token()).is_some()
    }
}
