//! Handlers that run to their end although their connection's socket has gone.
//!
//! A client that closes looks like one that half-closes and still wants its answer. So its handler
//! is not dropped, and it must not be later, just because the socket was needed or found dead.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use super::drive::Common;
use crate::backend::ConnId;
use crate::proto::h1::{Connection, Link};
use crate::sys::Time;

pub(super) struct Orphan {
    /// The id that it had, under which it is still woken.
    pub(super) id: ConnId,
    pub(super) http: Connection,
    pub(super) peer: Option<SocketAddr>,
    /// Its entry in the timers.
    pub(super) timer: Time,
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

    /// Returns whether the oldest had to be dropped. There are as many as there may be connections.
    pub(super) fn adopt(&mut self, orphan: Orphan, common: &mut Common) -> bool {
        let is_full = self.by_age.len() >= common.service.shared.limits.max_connections;
        if is_full {
            self.drop_oldest(common);
        }
        let id = orphan.id;
        self.adopted += 1;
        self.number_by_token.insert(id.token(), self.adopted);
        self.by_age.insert(self.adopted, orphan);
        self.advance(id, common);
        is_full
    }

    /// Lets the handlers of `conn` go on, if it is an orphan.
    pub(super) fn advance(&mut self, conn: ConnId, common: &mut Common) {
        let Some(&number) = self.number_by_token.get(&conn.token()) else { return };
        let Some(Orphan { http, peer, timer, .. }) = self.by_age.get_mut(&number) else { return };
        // Without room, no further request is begun, and no body is asked for its bytes.
        let out = &mut common.plain_out;
        let mut link = Link { out, room: 0, direct: false, peer, token: conn.token() };
        if http.deadline() <= common.service.shared.now {
            http.expire(&mut common.service.shared, &mut link);
        }
        http.advance(&[], &mut common.service, &mut link);
        common.pool.put(common.plain_out.take());
        if http.has_handler_to_finish() {
            common.timers.set(conn, timer, http.deadline());
        } else {
            self.remove(number, common);
        }
    }

    pub(super) fn clear(&mut self, common: &mut Common) {
        while !self.is_empty() {
            self.drop_oldest(common);
        }
    }

    fn drop_oldest(&mut self, common: &mut Common) {
        if let Some((&number, _)) = self.by_age.first_key_value() {
            self.remove(number, common);
        }
    }

    fn remove(&mut self, number: u64, common: &mut Common) {
        if let Some(mut orphan) = self.by_age.remove(&number) {
            self.number_by_token.remove(&orphan.id.token());
            common.timers.set(orphan.id, &mut orphan.timer, Time::NEVER);
        }
    }
}
