//! When each connection is next looked at.
//!
//! A request only moves a deadline in its connection. The entry here may be earlier than that
//! deadline, but never later. A connection whose entry comes due too soon sets a new one.

use std::collections::BTreeSet;

use crate::backend::ConnId;
use crate::sys::Time;

pub(super) struct Timers {
    entries: BTreeSet<(Time, u64)>,
    /// No entry is before this.
    earliest: Time,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self { entries: BTreeSet::new(), earliest: Time::NEVER }
    }

    #[inline]
    pub(super) fn earliest(&self) -> Time {
        self.earliest
    }

    /// Moves a connection's entry. `entry` is where it is now, with `NEVER` for none.
    #[inline(never)]
    pub(super) fn set(&mut self, conn: ConnId, entry: &mut Time, at: Time) {
        if *entry != Time::NEVER {
            self.entries.remove(&(*entry, conn.token()));
        }
        if at != Time::NEVER {
            self.entries.insert((at, conn.token()));
        }
        *entry = at;
        self.earliest = self.earliest.min(at);
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<ConnId> {
        self.earliest = self.entries.first().map_or(Time::NEVER, |entry| entry.0);
        if now < self.earliest {
            return None;
        }
        let (_, token) = self.entries.pop_first()?;
        Some(ConnId::from_token(token))
    }
}
