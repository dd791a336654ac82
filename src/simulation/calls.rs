//! Judges how long async handlers ran: none is dropped without a cause, and none outlives one.

use std::collections::BTreeSet;

use super::conversation::Conversation;
use super::record::{Fate, Record};
use super::routes::Call;
use super::timeline::{LONGEST_GRACE, SLACK};
use crate::sys::Time;

/// What became of a handler whose connection was closed before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Orphan {
    Returned,
    TimedOut,
    CrowdedOut,
    CutOff,
}

impl Orphan {
    pub(super) const COUNT: usize = Self::CutOff as usize + 1;
}

/// A call, with its connection.
pub(super) struct Served<'a> {
    pub(super) call: Call,
    pub(super) record: &'a Record<'a>,
    pub(super) conversation: &'a dyn Conversation,
    pub(super) fate: Fate,
}

impl Served<'_> {
    /// `all` are the calls of the whole run.
    pub(super) fn judge(&self, all: &[Served<'_>]) -> Option<Orphan> {
        let Self { call, record, conversation, fate } = *self;
        let Record { scenario, wire, timeline, closure, .. } = *record;
        let deadline = call.deadline;
        assert!(call.started < deadline, "it was started too late: {call:?}");
        let mut due = timeline.judged(deadline);
        if due > deadline {
            // After a pause, the grace for another of the connection's deadlines may come first.
            due = due + LONGEST_GRACE;
        }
        assert!(timeline.is_in_time(call.ended, due), "no timeout: {call:?}");
        if scenario.cancel_on_close {
            let due = conversation.end_is_seen(record).min(closure.at).max(call.started);
            assert!(timeline.is_in_time(call.ended, due), "it was not cancelled: {call:?}");
        }
        let cancellation = conversation.cancellation(call.tag, record);
        if let Some(time) = cancellation.as_ref().filter(|time| time.end < closure.at) {
            assert!(timeline.is_in_time(call.ended, time.end), "it outlived its stream: {call:?}");
        }
        let neighbours = || all.iter().filter(|other| other.record.wire.worker == wire.worker);
        let orphans = connections(neighbours().filter(|other| other.is_orphan_after(closure.at)));
        assert!(orphans <= scenario.limits.max_connections, "there are {orphans} orphans");

        let is_crowded = || {
            let rivals = neighbours()
                .filter(|other| (other.record.closure.at..=other.call.ended).contains(&call.ended));
            connections(rivals) > scenario.limits.max_connections
        };
        let is_cancelled = scenario.cancel_on_close && wire.ended.min(closure.at) <= call.ended
            || cancellation.is_some_and(|time| time.start <= call.ended);
        // After a reset, only the FIN before it tells a client that has left from a broken path.
        let is_broken = matches!(fate, Fate::Reset | Fate::WriteTimeout)
            || fate == Fate::FoundByProbe && wire.ended >= wire.reset;
        let end = if call.has_returned {
            Orphan::Returned
        } else if call.ended + SLACK >= deadline {
            Orphan::TimedOut
        } else if call.ended >= timeline.cut_off {
            Orphan::CutOff
        } else if is_cancelled || is_broken && call.ended == closure.at {
            return None;
        } else {
            assert!(call.ended >= closure.at && is_crowded(), "a handler was dropped: {call:?}");
            Orphan::CrowdedOut
        };
        self.is_orphan_after(closure.at).then_some(end)
    }

    fn is_orphan_after(&self, time: Time) -> bool {
        (self.record.closure.at..self.call.ended).contains(&time)
    }
}

/// On how many connections these calls were made.
fn connections<'a>(calls: impl Iterator<Item = &'a Served<'a>>) -> usize {
    calls.map(|served| served.call.client()).collect::<BTreeSet<_>>().len()
}
