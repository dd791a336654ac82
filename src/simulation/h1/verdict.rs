//! Judges the replies on an HTTP/1.1 connection, and the reason for its end.

use std::time::Duration;

use super::replies::{self, Reply};
use super::script::{Request, Script};
use crate::simulation::backend::{Transfer, Wire};
use crate::simulation::kinds::Kind;
use crate::simulation::record::{Fate, Patience, Record};
use crate::simulation::routes::content;
use crate::simulation::scenario::Scenario;
use crate::simulation::timeline::SLACK;
use crate::sys::Time;

pub(super) struct Case<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) scenario: &'a Scenario,
    pub(super) wire: &'a Wire,
    pub(super) script: &'a Script,
}

/// What the replies come to.
struct Account<'a> {
    /// The last request that has a reply, whole or not.
    last: Option<&'a Request>,
    is_whole: bool,
    /// Why the last reply said that it was the last.
    farewell: Option<Fate>,
}

impl<'a> Case<'a> {
    pub(super) fn judge(&self) -> Fate {
        let account = self.check_replies();
        if let Some(fate) = self.record.check_interruption() {
            return fate;
        }
        let is_waiting = self.is_waiting_for_handler(&account);
        let fate = if is_waiting
            && self.scenario.cancel_on_close
            && self.wire.ended <= self.record.finished()
        {
            let due = self.wire.ended.max(self.record.sent());
            assert!(self.record.timeline.is_in_time(self.record.finished(), due), "a late cancel");
            Fate::Cancelled
        } else if is_waiting && self.record.may_be_evicted() {
            // Its client sends no more, so the kernel can deliver the rest.
            return Fate::Evicted;
        } else {
            self.check_ending(&account)
        };
        if !self.may_close_early(&account) {
            self.record.check_close();
        }
        fate
    }

    /// Whether an async handler had yet to answer the last request that was begun.
    fn is_waiting_for_handler(&self, account: &Account<'_>) -> bool {
        let answered = account.last.map_or(0, |request| request.end);
        let pending = match account.is_whole {
            false => account.last,
            true if account.farewell.is_some() => None,
            true => self.script.requests.iter().find(|request| request.end > answered),
        };
        pending.is_some_and(|request| {
            request.kind.is_async() && request.head.end <= self.wire.delivered.total()
        })
    }

    /// Whether the client has promised to send no more, and its reply is on the wire.
    fn may_close_early(&self, account: &Account<'_>) -> bool {
        let Record { wire, closure, timeline, .. } = *self.record;
        account.last.is_some_and(|last| last.closes && last.end == wire.delivered.total())
            && wire.shut == Time::NEVER
            && closure.untransmitted == 0
            && closure.at < timeline.drain
    }

    /// The send that holds the byte at `offset`, and when the one before it was done.
    fn transfer(&self, offset: usize) -> (Transfer, Time) {
        let transfers = &self.wire.transfers;
        let index = transfers.partition_point(|transfer| transfer.end <= offset);
        (transfers[index], index.checked_sub(1).map_or(Time::ZERO, |it| transfers[it].done))
    }

    fn check_replies(&self) -> Account<'a> {
        let output = &self.wire.output;
        let mut account = Account { last: None, is_whole: true, farewell: None };
        let (mut requests, mut at) = (self.script.requests.iter(), 0);
        while at < output.len() {
            assert!(account.farewell.is_none(), "bytes follow the last reply");
            let request = requests.next().expect("there are more replies than requests");
            let free = if at == 0 { Time::ZERO } else { self.transfer(at - 1).0.done };
            let mut reply = replies::parse(output, at, request.head_only);
            let invited = reply.take_if(|reply| reply.status == 100).inspect(|invitation| {
                assert!(request.expects_continue, "a 100 that nobody asked for");
                reply = replies::parse(output, invitation.span.end, false);
            });
            (account.last, account.is_whole) = (Some(request), false);
            let Some(mut reply) = reply else { break };
            // Until the method has arrived, the server cannot know that a refusal needs no body.
            if request.head_only && reply.tag.is_none() && reply.span.end < output.len() {
                reply = replies::parse(output, at, false).unwrap();
            }
            let fate = self.check_reply(request, &reply, free, invited.is_some());
            (at, account.is_whole, account.farewell) = (reply.span.end, reply.is_whole, fate);
        }
        account
    }

    /// `free` is when the reply before it was out. Returns why it is the last, if it says so.
    fn check_reply(
        &self,
        request: &Request,
        reply: &Reply,
        free: Time,
        invited: bool,
    ) -> Option<Fate> {
        let (wire, limits) = (self.wire, &self.scenario.limits);
        let context = || format!("{request:?} got {} at {:?}", reply.status, reply.span);
        let (Transfer { queued, .. }, line_free) = self.transfer(reply.span.start);
        let timeline = self.record.timeline;
        let first = wire.delivered.time_of(request.head.start + 1);
        let head = wire.delivered.time_of(request.head.end);
        let whole = wire.delivered.time_of(request.end);
        assert!(reply.tag.is_none_or(|tag| tag == request.tag), "another's answer: {}", context());
        assert!(queued >= first, "an answer before its request: {}", context());

        // The server looks at a request no sooner than it arrives, and no later than it is free to.
        let head_due = (
            first + limits.head_timeout,
            timeline.judged(timeline.resumed(first.max(free)) + limits.head_timeout),
        );
        let begun = timeline.after(head.max(free), request.nap);
        let buffers = matches!(request.kind, Kind::Echo | Kind::Collect);
        let patience = Patience { pause: limits.body_timeout, total: limits.body_total_timeout };
        let body_due = match buffers {
            true => (
                self.record.earliest_expiry(head, patience),
                self.record.latest_expiry(timeline.resumed(begun.max(line_free)), patience),
            ),
            false => (Time::NEVER, Time::NEVER),
        };
        // Input is in time if it has reached the socket, whenever the worker reads it.
        let misses = |due: Time, len: usize| wire.arrived.time_of(len).min(queued) + SLACK >= due;
        let is_head_late = misses(head_due.0, request.head.end);
        let is_body_late = misses(body_due.0, request.end);
        let (due, fate) = match reply.status {
            408 if is_head_late && !is_body_late => (head_due.1, Some(Fate::HeadTimeout)),
            408 => {
                assert!(is_body_late, "a 408 too soon: {}", context());
                let is_waiting = request.expects_continue && wire.input.len() == request.head.end;
                assert!(invited || !is_waiting || is_head_late, "no 100: {}", context());
                (body_due.1, Some(Fate::BodyTimeout))
            }
            400 if wire.ended <= queued && wire.input.len() < request.end => {
                (timeline.after(wire.ended.max(free), request.nap), Some(Fate::HalfClosed))
            }
            503 if self.scenario.is_short_of_memory && buffers => {
                (queued, reply.closes.then_some(Fate::Refused))
            }
            _ => {
                assert!(head <= head_due.1 + SLACK, "no 408 for the head: {}", context());
                assert!(whole <= body_due.1 + SLACK, "no 408 for the body: {}", context());
                let wait = match request.kind {
                    Kind::Hang => self.scenario.handler_timeout(),
                    _ => Duration::ZERO,
                };
                assert!(queued >= head + wait + request.nap, "too soon: {}", context());
                let due = if buffers {
                    begun.max(whole)
                } else if wait.is_zero() {
                    begun
                } else {
                    timeline.judged(begun + wait)
                };
                (due, self.check_answer(request, reply, queued))
            }
        };
        assert!(
            timeline.is_in_time(queued, due.max(line_free)),
            "late, {queued:?} for {due:?}: {}",
            context()
        );
        assert_eq!(reply.closes, fate.is_some(), "the wrong persistence: {}", context());
        fate
    }

    /// Checks the reply to a request that arrived in time.
    fn check_answer(&self, request: &Request, reply: &Reply, queued: Time) -> Option<Fate> {
        let (status, is_refused) = match request.kind {
            Kind::Malformed => (400, true),
            Kind::TooLarge => (413, true),
            Kind::Panic | Kind::Crash => (500, false),
            Kind::Hang => (503, false),
            _ => (200, false),
        };
        let has_route = request.kind != Kind::Malformed;
        assert_eq!((reply.status, reply.tag.is_some()), (status, has_route), "{request:?}");
        if status == 200 && !request.head_only {
            let expected = content(request.tag, request.size);
            assert!(expected.starts_with(&reply.body), "the wrong body for {request:?}");
            let may_end = reply.body.len() == expected.len() && request.kind != Kind::Break;
            assert!(may_end || !reply.is_whole, "a part passes for the whole: {request:?}");
        }
        if request.kind != Kind::Relay {
            let sends = self.wire.transfers.windows(2);
            for pair in
                sends.filter(|pair| (reply.span.start + 1..reply.span.end).contains(&pair[0].end))
            {
                assert!(
                    pair[1].queued <= self.record.timeline.after(pair[0].done, request.nap) + SLACK,
                    "it halts: {request:?}"
                );
            }
        }
        let streams = matches!(request.kind, Kind::Ignore | Kind::Relay);
        match reply.closes {
            _ if is_refused => Some(Fate::Refused),
            _ if request.closes => Some(Fate::AskedToClose),
            true if queued >= self.record.timeline.drain => Some(Fate::Drained),
            true if request.kind == Kind::Ignore || streams && self.may_lose_body(request) => {
                Some(Fate::BrokeOff)
            }
            _ => None,
        }
    }

    /// Whether the client has cut a streamed body short, or kept the server waiting too long.
    fn may_lose_body(&self, request: &Request) -> bool {
        let wire = self.wire;
        wire.ended != Time::NEVER && wire.input.len() < request.end
            || wire.longest_silence + SLACK >= self.scenario.limits.body_timeout
    }

    /// Checks why and when the server ended the connection in good order.
    fn check_ending(&self, account: &Account<'_>) -> Fate {
        let Record { wire, timeline, closure, .. } = *self.record;
        let (sent, finished) = (self.record.sent(), self.record.finished());
        let Some(last) = account.last else { return self.check_rest(None) };
        // A handler that had no room for its body has left the rest unread, too.
        let streams = matches!(last.kind, Kind::Ignore | Kind::Relay)
            || last.kind == Kind::Collect && self.scenario.is_short_of_memory;
        let lost_body = streams && self.may_lose_body(last);
        assert!(account.is_whole || lost_body || last.kind == Kind::Break, "{last:?} is cut short");

        // A body that was given up while a send was stalled may have been discarded to its end.
        let broke_off = !account.is_whole || lost_body && timeline.is_in_time(wire.shut, sent);
        let is_unread = streams && wire.delivered.time_of(last.end) > finished;
        let Some(fate) = account.farewell.or((broke_off || is_unread).then_some(Fate::BrokeOff))
        else {
            return self.check_rest(Some(last));
        };
        let due = if streams {
            let input = wire.delivered.time_of(wire.delivered.total_at(finished));
            timeline.judged(timeline.resumed(sent.max(input)) + self.scenario.limits.body_timeout)
        } else {
            timeline.after(sent, if last.kind == Kind::Break { last.nap } else { Duration::ZERO })
        };
        assert!(timeline.is_in_time(finished, due), "it stayed open after its last reply");
        let may_send_more = !last.closes && wire.ended > closure.at;
        assert!(wire.shut != Time::NEVER || !may_send_more, "a reset could destroy the last reply");
        fate
    }

    /// Checks the end of a connection that was between two requests.
    fn check_rest(&self, last: Option<&Request>) -> Fate {
        let (sent, delivered) = (self.record.sent(), &self.wire.delivered);
        let answered = last.map_or(self.script.preface, |request| request.end);
        let is_all_answered = delivered.time_of(answered + 1) >= self.record.finished();
        assert!(is_all_answered, "a request was read and never answered");
        let idle = last.map_or(sent, |request| sent.max(delivered.time_of(request.end)));
        self.record.check_idle_end(idle, last.is_none(), delivered.total() < self.script.preface)
    }
}
