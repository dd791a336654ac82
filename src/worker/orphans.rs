//! Handlers that run to their end although their connection's socket has gone.
//!
//! A client that closes looks like one that half-closes and still wants its answer. So its handler
//! is not dropped then. Nor is it dropped later, when the socket is evicted or found dead.

use std::collections::{BTreeMap, HashMap};

use super::resources::Resources;
use crate::backend::ConnId;
use crate::buffer::Output;
use crate::message::ConnectionInfo;
use crate::proto::Connection;
use crate::service::ConnContext;
use crate::sys::Time;

pub(super) struct Orphan {
    /// The id of the closed connection, under which the handler still wakes the worker.
    id: ConnId,
    connection: Connection,
    info: ConnectionInfo,
    /// The orphan's entry in the timers.
    timer: Time,
}

impl Orphan {
    pub(super) fn new(id: ConnId, connection: Connection, info: ConnectionInfo) -> Self {
        Self { id, connection, info, timer: Time::NEVER }
    }
}

#[derive(Default)]
pub(super) struct Orphans {
    /// By the number of their adoption, and so the oldest first.
    by_age: BTreeMap<u64, Orphan>,
    number_by_token: HashMap<u64, u64>,
    adopted: u64,
}

impl Orphans {
    pub(super) fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    /// Returns whether the oldest orphan had to be dropped: `max_connections` bounds their number too.
    pub(super) fn adopt(&mut self, orphan: Orphan, resources: &mut Resources) -> bool {
        let is_full = self.by_age.len() >= resources.worker.limits.max_connections;
        if is_full {
            self.drop_oldest(resources);
        }
        let id = orphan.id;
        self.adopted += 1;
        self.number_by_token.insert(id.token(), self.adopted);
        self.by_age.insert(self.adopted, orphan);
        self.advance(id, resources);
        is_full
    }

    /// Lets the handlers of `conn` go on, if it is an orphan.
    pub(super) fn advance(&mut self, conn: ConnId, resources: &mut Resources) {
        let Some(&number) = self.number_by_token.get(&conn.token()) else { return };
        let Some(Orphan { connection, info, timer, .. }) = self.by_age.get_mut(&number) else {
            return;
        };
        let Resources { routes, worker, service, .. } = resources;
        if connection.deadline() <= worker.now {
            connection.expire(worker);
        }
        // Without room, no further request is begun, and no body is asked for its bytes.
        let (out, token) = (&mut Output::default(), conn.token());
        let mut context =
            ConnContext { routes, worker, service, out, room: 0, direct: false, info, token };
        worker.budget.begin_slice();
        connection.advance(&mut [], &mut context);
        if worker.budget.is_spent() {
            resources.deferred.push(token);
        }
        if connection.has_handler_to_finish() {
            resources.timers.set(conn, timer, connection.deadline());
        } else {
            self.remove(number, resources);
        }
    }

    pub(super) fn clear(&mut self, resources: &mut Resources) {
        while !self.is_empty() {
            self.drop_oldest(resources);
        }
    }

    fn drop_oldest(&mut self, resources: &mut Resources) {
        if let Some((&number, _)) = self.by_age.first_key_value() {
            self.remove(number, resources);
        }
    }

    fn remove(&mut self, number: u64, resources: &mut Resources) {
        if let Some(mut orphan) = self.by_age.remove(&number) {
            self.number_by_token.remove(&orphan.id.token());
            resources.timers.set(orphan.id, &mut orphan.timer, Time::NEVER);
        }
    }
}
