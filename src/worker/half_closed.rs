//! The half-closed connections that give way to new ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::ConnId;
use crate::sys::Time;

/// The times are kept here and not in the slots, because few connections ever have one.
#[derive(Default)]
pub(super) struct HalfClosed {
    by_age: BTreeSet<(Time, u64)>,
    since: BTreeMap<u64, Time>,
}

impl HalfClosed {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.since.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.since.is_empty()
    }

    pub(super) fn oldest(&self) -> Option<ConnId> {
        self.by_age.first().map(|&(_, token)| ConnId::from_token(token))
    }

    /// A connection that is here already keeps its age.
    pub(super) fn insert(&mut self, conn: ConnId, now: Time) {
        let since = *self.since.entry(conn.token()).or_insert(now);
        self.by_age.insert((since, conn.token()));
    }

    pub(super) fn remove(&mut self, conn: ConnId) {
        if let Some(since) = self.since.remove(&conn.token()) {
            self.by_age.remove(&(since, conn.token()));
        }
    }
}
