//! Judges an HTTP/2 connection as a whole: flow control, and the reason for its end.

use std::collections::BTreeMap;
use std::ops::Range;

use super::frames::*;
use super::outbox::{Grant, Outbox};
use super::script::{Request, Script};
use crate::simulation::backend::Wire;
use crate::simulation::record::{Fate, Record};
use crate::simulation::timeline::SLACK;
use crate::sys::Time;

pub(super) struct Case<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) wire: &'a Wire,
    pub(super) script: &'a Script,
    pub(super) outbox: &'a Outbox,
    /// All the output, whether or not the client has read it.
    pub(super) inbox: Inbox,
}

impl<'a> Case<'a> {
    pub(super) fn new(record: &'a Record<'a>, script: &'a Script, outbox: &'a Outbox) -> Self {
        let (wire, mut inbox) = (record.wire, Inbox::default());
        if !wire.output.starts_with(b"H") {
            inbox.read(&wire.output);
        }
        Self { record, wire, script, outbox, inbox }
    }

    /// When the frame at this place of the output was given to the socket. It may be older.
    pub(super) fn queued(&self, at: usize) -> Time {
        let transfers = &self.wire.transfers;
        transfers[transfers.partition_point(|transfer| transfer.end <= at)].queued
    }

    /// When the server has run out of things to send for the first time since `start`. All that
    /// it could send at `start` is out by then.
    pub(super) fn when_free(&self, start: Time) -> Time {
        let timeline = self.record.timeline;
        let mut free = timeline.resumed(start);
        for transfer in &self.wire.transfers {
            if transfer.queued <= free + SLACK && transfer.done > free {
                free = timeline.resumed(transfer.done);
            }
        }
        free
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.wire.transfers.iter().any(|transfer| transfer.has_stalled)
    }

    /// The requests of which the client has made a head.
    pub(super) fn opened(&self) -> &'a [Request] {
        &self.script.requests[..self.outbox.streams.len()]
    }

    /// The least and the most that the client has allowed a stream to send, in the input that the
    /// server may have acted on during `time`. Stream 0 is the connection.
    pub(super) fn allowance(&self, id: u32, time: Range<Time>) -> (i64, i64) {
        let (mut initial, mut credit) = (DEFAULT_WINDOW as i64, 0);
        let (mut least, mut most) = (initial, initial);
        for &(end, grant) in &self.outbox.grants {
            let delivered = self.wire.delivered.time_of(end);
            match grant {
                _ if delivered > time.end => break,
                Grant::Credit { stream, amount } if stream == id => credit += i64::from(amount),
                Grant::InitialWindow(window) if id != 0 => initial = window.into(),
                _ => {}
            }
            let allowed = initial + credit;
            if delivered < time.start || end == self.outbox.units[0].end {
                (least, most) = (allowed, allowed);
            }
            (least, most) = (least.min(allowed), most.max(allowed));
        }
        (least, most)
    }

    fn check_windows(&self) {
        let mut totals = BTreeMap::<u32, i64>::new();
        for data in self.inbox.data.iter().filter(|data| data.len > 0) {
            for id in [0, data.stream] {
                let total = totals.entry(id).or_default();
                *total += data.len as i64;
                let (_, most) = self.allowance(id, Time::ZERO..self.queued(data.at));
                assert!(*total <= most, "{data:?} goes past the window of stream {id}");
            }
        }
    }

    /// The time in which the server may drop the request's handler for a cause of HTTP/2's own.
    pub(super) fn cancellation(&self, request: &Request) -> Option<Range<Time>> {
        let cancel = self.outbox.streams[&request.id].cancel;
        let cancelled = cancel.map_or(Time::NEVER, |end| self.wire.delivered.time_of(end));
        let limits = &self.record.scenario.limits;
        // A connection error may not have got out before the connection broke.
        let may_have_failed = self.inbox.goaways.last().is_some_and(|it| it.code != NO_ERROR)
            || self.record.sent() == Time::NEVER;
        let earliest_failure =
            self.wire.adopted + limits.head_timeout.min(limits.http2_ping_interval);
        let start = if may_have_failed { cancelled.min(earliest_failure) } else { cancelled };
        (start != Time::NEVER).then(|| start..self.when_free(cancelled))
    }

    pub(super) fn judge(&self) -> Fate {
        self.check_windows();
        if self.has_given_way() {
            return Fate::Evicted;
        }
        if let Some(fate) = self.record.check_interruption() {
            return fate;
        }
        if self.record.may_be_evicted() && self.unanswered().is_some() {
            return Fate::Evicted;
        }
        let fate = if self.inbox.len == 0 { self.check_preface() } else { self.check_ending() };
        self.record.check_close();
        fate
    }

    /// Whether it was idle, and closed for a new connection. Its GOAWAY gets no time then.
    fn has_given_way(&self) -> bool {
        let heads = self.opened().iter().map(|request| self.outbox.streams[&request.id].head);
        let read =
            heads.map(|end| self.wire.delivered.time_of(end)).filter(|&at| at != Time::NEVER);
        let first = read.min();
        self.record.has_given_way(first.unwrap_or(self.wire.adopted), first.is_none())
            && self.unanswered().is_none()
    }

    /// A request that the server has taken on, and has neither answered nor reset.
    fn unanswered(&self) -> Option<&Request> {
        let is_read = |end| self.wire.delivered.time_of(end) <= self.record.finished();
        self.opened().iter().find(|request| {
            let (sent, answer) = (&self.outbox.streams[&request.id], self.inbox.answer(request.id));
            is_read(sent.head)
                && request.id <= self.inbox.last_stream()
                && !sent.cancel.is_some_and(is_read)
                && answer.over().is_none()
        })
    }

    /// Checks the end of a connection on which the server has sent no frame.
    fn check_preface(&self) -> Fate {
        let Record { wire, scenario, .. } = *self.record;
        let finished = self.record.finished();
        let whole = wire.arrived.time_of(self.outbox.start + PREFACE.len());
        let patience = scenario.limits.head_timeout.min(scenario.limits.idle_timeout);
        let due = wire.adopted + patience;
        if wire.ended <= finished && whole > wire.ended {
            return Fate::HalfClosed;
        }
        assert!(whole.min(finished) + SLACK >= due, "a preface that came in time has no answer");
        Fate::HandshakeTimeout
    }

    fn check_ending(&self) -> Fate {
        let Record { wire, timeline, .. } = *self.record;
        assert_eq!(self.inbox.len, wire.output.len(), "the output ends within a frame");
        if let Some(failure) = self.inbox.goaways.last().filter(|goaway| goaway.code != NO_ERROR) {
            return self.check_failure(failure);
        }
        assert!(self.unanswered().is_none(), "{:?} is lost", self.unanswered());

        let finished = self.record.finished();
        let input = wire.delivered.time_of(wire.delivered.total_at(finished));
        let end = if wire.ended <= finished { wire.ended } else { Time::ZERO };
        let due = self.record.sent().max(input).max(end);
        assert!(timeline.is_in_time(finished, due), "it stayed open with nothing to do");
        match &self.inbox.goaways[..] {
            [first, _] => self.check_farewell(first),
            _ => {
                assert!(wire.ended <= finished, "it ended without a cause");
                Fate::HalfClosed
            }
        }
    }

    /// A client that obeys the protocol can only be too slow.
    fn check_failure(&self, failure: &GoAway) -> Fate {
        let (wire, limits) = (self.wire, &self.record.scenario.limits);
        assert_eq!(failure.code, CANCEL, "an honest client gets {failure:?}");
        let arrived = |end| wire.arrived.time_of(end).min(self.queued(failure.at)) + SLACK;
        if failure.reason.contains("ping") {
            // The first unit is the preface with a SETTINGS frame, and a silence may begin between them.
            let preface = self.outbox.start + PREFACE.len();
            let ends = || [preface].into_iter().chain(self.outbox.units.iter().map(|it| it.end));
            let is_silent = ends().zip(ends().skip(1).chain([usize::MAX])).any(|(last, next)| {
                arrived(next) >= wire.arrived.time_of(last) + limits.http2_ping_interval * 2
            });
            assert!(is_silent || self.has_stalled(), "a client that is there gets {failure:?}");
            return Fate::IdleTimeout;
        }
        let is_late = |unit: &Range<usize>| {
            arrived(unit.end) >= wire.delivered.time_of(unit.start + 1) + limits.head_timeout
        };
        assert!(self.outbox.units.iter().any(is_late), "frames that came in time get {failure:?}");
        Fate::HeadTimeout
    }

    /// Checks the two GOAWAY frames of a drain or of the idle timeout.
    fn check_farewell(&self, first: &GoAway) -> Fate {
        let Record { wire, scenario, timeline, .. } = *self.record;
        let announced = self.queued(first.at);
        for request in self.opened().iter().filter(|it| it.id > self.inbox.last_stream()) {
            let arrived = wire.arrived.time_of(self.outbox.streams[&request.id].head);
            assert!(arrived >= announced || self.has_stalled(), "{request:?} came before GOAWAY");
        }
        let patience = scenario.limits.head_timeout.min(scenario.limits.idle_timeout);
        let first_head = self.outbox.streams.values().next().map(|sent| sent.head);
        let first_head = self.outbox.units.iter().find(|unit| Some(unit.end) == first_head);
        let is_used =
            first_head.is_some_and(|head| wire.delivered.time_of(head.start) <= announced);
        let may_leave = is_used || announced + SLACK >= wire.adopted + patience;
        assert!(may_leave, "GOAWAY came before the first request was due");
        if announced >= timeline.drain {
            return Fate::Drained;
        }
        let mut busy_until = wire.adopted;
        for (id, sent) in &self.outbox.streams {
            let answer = self.inbox.answer(*id);
            if answer.head.is_some_and(|head| head < first.at) {
                assert!(answer.latest < Some(first.at), "stream {id} was open at the idle timeout");
                busy_until = wire.delivered.time_of(sent.head);
            }
        }
        assert!(announced + SLACK >= busy_until + scenario.limits.idle_timeout, "it was not idle");
        Fate::IdleTimeout
    }
}
