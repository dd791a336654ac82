//! Judges what is the same in every protocol: resets, the write timeout, probes and closes.
//!
//! Clients do as they please, so there is no list of expected outcomes. Whatever the server does
//! needs a cause in the connection's record, and has to come when it is due.

use std::time::Duration;

use super::routes::Runtime;
use super::scenario::Scenario;
use super::timeline::{LONGEST_GRACE, SLACK, Timeline};
use crate::simulation::backend::{Closure, Progress, Wire};
use crate::sys::Time;

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "websocket"), expect(dead_code))]
pub(super) enum Fate {
    NeverAccepted,
    Reset,
    FoundByProbe,
    HalfClosed,
    Cancelled,
    Evicted,
    AskedToClose,
    Refused,
    BrokeOff,
    Drained,
    CutOff,
    HandshakeTimeout,
    HeadTimeout,
    BodyTimeout,
    IdleTimeout,
    WriteTimeout,
    /// The rest are WebSocket's.
    SocketClosedByClient,
    SocketClosedByHandler,
    SocketRefused,
    SocketBehind,
    SocketDrained,
    SocketSilent,
    SocketLost,
}

impl Fate {
    const LAST: Self =
        if cfg!(feature = "websocket") { Self::SocketLost } else { Self::WriteTimeout };
    pub(super) const COUNT: usize = Self::LAST as usize + 1;
}

/// How one of a connection's streams ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "http2"), expect(dead_code))]
pub(super) enum StreamFate {
    Answered,
    /// It was answered, and then reset since its body went on.
    Discarded,
    Malformed,
    Refused,
    AfterGoAway,
    BrokeOff,
    CutShort,
    CancelledByClient,
    CancelledByClose,
    BodyTimeout,
    WriteTimeout,
}

impl StreamFate {
    pub(super) const COUNT: usize = Self::WriteTimeout as usize + 1;
}

/// A time limit on input, for each pause and for the whole.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) pause: Duration,
    pub(super) total: Duration,
}

/// How much of a connection's output a close has to wait for.
#[derive(Clone, Copy)]
pub(super) struct Owed {
    /// The output up to the last byte of a reply or of a message.
    pub(super) replies: usize,
    /// The output up to the last byte that answers the client. The rest is a mere goodbye.
    pub(super) answers: usize,
}

/// All that is known of a connection that a worker has served.
pub(super) struct Record<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) wire: &'a Wire,
    pub(super) timeline: &'a Timeline,
    #[cfg_attr(not(feature = "websocket"), expect(dead_code))]
    pub(super) runtime: &'a Runtime,
    pub(super) closure: Closure,
    pub(super) owed: Owed,
    /// Whether a new connection needed its place or its descriptor when it was closed.
    pub(super) is_crowded: bool,
    /// Whether a new connection has taken its place, with the worker at its limit.
    pub(super) is_replaced: bool,
}

impl Record<'_> {
    /// When the socket took the last of the output.
    pub(super) fn sent(&self) -> Time {
        self.wire.transfers.last().map_or(self.wire.adopted, |transfer| transfer.done)
    }

    /// When the server said that it would send no more.
    pub(super) fn finished(&self) -> Time {
        self.wire.shut.min(self.closure.at)
    }

    /// When the peer had acknowledged all of its replies.
    fn acknowledged(&self) -> Time {
        self.wire.acknowledged.time_of(self.owed.replies)
    }

    /// When the peer had acknowledged the whole of the last send that holds an answer.
    fn flushed(&self) -> Time {
        let mut ends = self.wire.transfers.iter().map(|transfer| transfer.end);
        let end = ends.find(|&end| end >= self.owed.answers).filter(|_| self.owed.answers > 0);
        self.wire.acknowledged.time_of(end.unwrap_or(0))
    }

    /// When the worker knows of an acknowledgement at the latest. It has to look for them.
    pub(super) fn noticed(&self, acknowledged: Time) -> Time {
        let interval = (self.scenario.limits.write_timeout / 8).min(Duration::from_secs(1));
        self.timeline.after(acknowledged, interval)
    }

    /// When input that is awaited from `start` on may first be given up. What has reached the
    /// socket counts, whether or not the worker has read it.
    pub(super) fn earliest_expiry(&self, start: Time, patience: Patience) -> Time {
        let expiry = |last| last + (patience.pause - SLACK);
        end_of_flow(&self.wire.arrived, start, expiry).min(start + patience.total)
    }

    /// When that input has to be given up.
    pub(super) fn latest_expiry(&self, start: Time, patience: Patience) -> Time {
        let expiry = |last| self.timeline.judged(last + patience.pause) + SLACK;
        let mut total = self.timeline.judged(start + patience.total);
        if total > start + patience.total {
            // The worker may have come late to both limits, and each has a grace of its own.
            total = total + LONGEST_GRACE;
        }
        end_of_flow(&self.wire.delivered, start, expiry).min(total)
    }

    /// Checks that the connection was not open for too long. Returns its fate, unless it ended in
    /// good order, which is for the protocol to explain.
    pub(super) fn check_interruption(&self) -> Option<Fate> {
        let Self { wire, timeline, closure, .. } = *self;
        let limits = &self.scenario.limits;
        let found = timeline.after(wire.forgotten.max(wire.adopted), limits.idle_timeout);
        assert!(timeline.is_in_time(closure.at, found), "it outlived a client that had left");
        let reset = wire.reset.max(wire.adopted);
        assert!(timeline.is_in_time(closure.at, reset), "it outlived its reset");
        assert!(timeline.is_in_time(closure.at, timeline.cut_off), "it outlived the shutdown");
        for transfer in wire.transfers.iter().filter(|transfer| transfer.has_stalled) {
            self.check_patience(transfer.queued, transfer.done);
        }
        let lingered = timeline.judged(wire.shut + limits.linger_total_timeout);
        self.check_patience(lingered, self.acknowledged());

        if closure.at >= wire.reset {
            Some(if wire.is_reset_by_probe { Fate::FoundByProbe } else { Fate::Reset })
        } else if closure.at >= timeline.cut_off {
            Some(Fate::CutOff)
        } else if closure.abort || self.sent() == Time::NEVER {
            self.check_write_timeout();
            Some(Fate::WriteTimeout)
        } else {
            None
        }
    }

    /// Checks that a peer for which the server waited from `start` to `end` kept taking output.
    fn check_patience(&self, start: Time, end: Time) {
        let timeout = self.scenario.limits.write_timeout;
        let expiry = |last| self.timeline.resumed(self.noticed(last) + timeout) + SLACK;
        let due = end_of_flow(&self.wire.acknowledged, start, expiry);
        assert!(end.min(self.closure.at) <= due, "no write timeout at {due:?}");
    }

    fn check_write_timeout(&self) {
        let Self { wire, closure, .. } = *self;
        let taken = wire.acknowledged.total_at(closure.at);
        let waiting = wire.transfers.iter().find(|transfer| transfer.end > taken);
        let waiting = waiting.expect("it was cut off with nothing left to send");
        let stall = closure.at.since(waiting.queued.max(wire.acknowledged.time_of(taken)));
        let timeout = self.scenario.limits.write_timeout;
        let is_goodbye = self.sent() != Time::NEVER && self.flushed() + SLACK < closure.at;
        assert!(!is_goodbye, "a mere goodbye has run into the write timeout");
        assert!(stall + SLACK >= timeout, "it was cut off {stall:?} after it last took output");
        assert!(closure.abort, "a reply that was cut off could pass for whole");
    }

    /// Whether it was half-closed, and closed at once when its place was needed.
    pub(super) fn may_be_evicted(&self) -> bool {
        self.is_crowded && self.wire.ended <= self.closure.at && self.wire.shut == Time::NEVER
    }

    /// Whether it gave way to a new connection after it had been idle since `idle`. It `is_new` if
    /// it has not brought a request.
    pub(super) fn has_given_way(&self, idle: Time, is_new: bool) -> bool {
        let Self { wire, closure, .. } = *self;
        let unread_since = wire.arrived.time_of(wire.delivered.total_at(closure.at) + 1);
        self.is_replaced
            && !closure.abort
            && closure.at <= unread_since + SLACK
            && self.acknowledged() <= closure.at
            && closure.at + SLACK >= idle + Duration::from_secs(if is_new { 3 } else { 1 })
    }

    /// Checks the steps from the end of the output to the close.
    pub(super) fn check_close(&self) {
        let Self { wire, timeline, closure, .. } = *self;
        let destroyed = wire.destroyed.unwrap_or(0);
        let goodbye = wire.output.len() - self.owed.replies;
        assert!(destroyed <= goodbye, "a reset has destroyed {destroyed} bytes of output");
        assert!(closure.unacknowledged <= goodbye, "it was closed before a reply was acknowledged");
        let has_lingered = wire.shut != Time::NEVER || wire.ended <= closure.at;
        assert!(closure.unacknowledged == 0 || has_lingered, "its goodbye got no time");
        if wire.shut == Time::NEVER {
            return;
        }
        let limits = &self.scenario.limits;
        let patience =
            Patience { pause: limits.linger_timeout, total: limits.linger_total_timeout };
        let earliest = self.earliest_expiry(wire.shut, patience).min(wire.ended);
        assert!(closure.at + SLACK >= earliest, "it did not linger until {earliest:?}");
        let flushed = match self.flushed() {
            at if at < wire.shut => wire.shut,
            at => self.noticed(at),
        };
        let latest = self.latest_expiry(flushed, patience).min(wire.ended.max(flushed));
        assert!(timeline.is_in_time(closure.at, latest), "it lingered beyond {latest:?}");
    }

    /// Checks the end of a connection that has had nothing to do since `idle`. It `is_new` if it
    /// has not brought a request.
    pub(super) fn check_idle_end(&self, idle: Time, is_new: bool, is_shaking_hands: bool) -> Fate {
        let Self { wire, timeline, .. } = *self;
        let (limits, finished) = (&self.scenario.limits, self.finished());
        let unread_since = wire.arrived.time_of(wire.delivered.total_at(finished) + 1);
        assert!(finished <= unread_since + SLACK, "it was closed with input waiting");

        let grace =
            limits.drain_grace.max(if is_new { limits.head_timeout } else { Duration::ZERO });
        let grace = grace.min(limits.idle_timeout);
        let half_closed = wire.ended.max(self.sent());
        let handshake =
            if is_shaking_hands { wire.adopted + limits.head_timeout } else { Time::NEVER };
        let idle_due = idle + limits.idle_timeout;
        let dues = [
            (half_closed, Fate::HalfClosed),
            // A drain starts the idle time anew.
            (
                if timeline.drain + SLACK < idle_due { Time::NEVER } else { idle_due },
                Fate::IdleTimeout,
            ),
            (idle.max(timeline.drain) + grace, Fate::Drained),
            (handshake, Fate::HandshakeTimeout),
        ];
        let (earliest, fate) = dues.into_iter().min().unwrap();
        if finished + SLACK < earliest && self.has_given_way(idle, is_new) {
            return Fate::Evicted;
        }
        assert!(finished + SLACK >= earliest, "it ended before its {fate:?} at {earliest:?}");

        // The idle time of a slow reader may start only when it has its reply.
        let is_slow = wire.transfers.iter().any(|transfer| {
            let acknowledged = wire.acknowledged.time_of(transfer.end);
            transfer.has_stalled || acknowledged + SLACK >= transfer.queued + grace
        });
        let idle = if is_slow { idle.max(self.noticed(self.acknowledged())) } else { idle };
        let idle = timeline.resumed(idle);
        let expiry = match timeline.drain <= finished {
            true => idle.max(timeline.drain) + grace,
            false => idle + limits.idle_timeout,
        };
        let latest = timeline.judged(expiry.min(handshake)).min(half_closed);
        assert!(timeline.is_in_time(finished, latest), "it stayed open beyond {latest:?}");
        fate
    }
}

/// The first `expiry` that `flow` misses. It is counted from `start`, and then from each step.
fn end_of_flow(flow: &Progress, start: Time, expiry: impl Fn(Time) -> Time) -> Time {
    let mut due = expiry(start);
    for at in flow.times_after(start) {
        if at > due {
            break;
        }
        due = expiry(at);
    }
    due
}
