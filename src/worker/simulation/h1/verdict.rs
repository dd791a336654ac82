//! Judges a connection by its record. Clients do as they please, so there is no list of expected
//! outcomes: each reply and each close needs a cause in the record, and has to come when it is due.

use std::time::Duration;

use super::replies::{self, Reply};
use super::script::{Kind, Request, Script};
use crate::backend::sim::{Closure, Transfer, Wire};
use crate::sys::Time;
use crate::worker::delivery::longest_interval;
use crate::worker::simulation::routes::content;
use crate::worker::simulation::scenario::Scenario;

/// What a few turns of the loop may take.
const SLACK: Duration = Duration::from_millis(2);

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    NeverAccepted,
    Reset,
    HalfClosed,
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
}

impl Fate {
    pub(crate) const COUNT: usize = Self::WriteTimeout as usize + 1;
}

pub(crate) struct Case<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) script: &'a Script,
    pub(crate) wire: &'a Wire,
}

/// What the replies come to.
struct Account<'a> {
    /// The last request that has a reply, whole or not.
    last: Option<&'a Request>,
    is_whole: bool,
    /// Why the last reply said that it was the last.
    farewell: Option<Fate>,
}

fn is_near(one: Time, other: Time) -> bool {
    one <= other + SLACK && other <= one + SLACK
}

impl<'a> Case<'a> {
    /// # Panics
    ///
    /// If the server has wronged this client.
    pub(crate) fn judge(&self) -> Fate {
        let Scenario { limits, drain, stop, .. } = self.scenario;
        let (wire, cut_off) = (self.wire, (*drain + limits.shutdown_timeout).min(*stop));
        if wire.accepted == Time::NEVER {
            return Fate::NeverAccepted;
        }
        let account = self.check_replies();
        let closure = wire.closure.expect("it was never closed");
        let stall = closure.at.since(closure.stuck_since.unwrap_or(closure.at));
        assert!(stall.max(wire.longest_stall) <= limits.write_timeout + SLACK, "no write timeout");
        assert!(closure.at <= wire.reset.max(wire.accepted) + SLACK, "it outlived its reset");
        assert!(closure.at <= cut_off + SLACK, "it outlived the shutdown");
        if closure.at >= wire.reset {
            Fate::Reset
        } else if closure.at >= cut_off {
            Fate::CutOff
        } else if closure.abort || closure.stuck_since.is_some() {
            let stall = stall.max(wire.longest_stall);
            assert!(stall + SLACK >= limits.write_timeout, "it was cut off for no reason");
            assert!(closure.abort, "a reply that was cut off could pass for whole");
            Fate::WriteTimeout
        } else if self.has_given_way(&account, closure) {
            Fate::Evicted
        } else {
            self.check_ending(&account, closure)
        }
    }

    /// Whether it was half-closed and waiting for a handler when the worker had no room.
    fn has_given_way(&self, account: &Account<'_>, closure: Closure) -> bool {
        let Scenario { limits, kernel, .. } = self.scenario;
        let answered = account.last.map_or(self.script.preface, |request| request.end);
        let is_waiting = !account.is_whole || self.wire.delivered() > answered;
        let is_full = closure.open >= limits.max_connections.min(kernel.descriptors);
        is_waiting && is_full && self.wire.ended <= closure.at && self.wire.shut == Time::NEVER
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
        let first = wire.delivered_at(request.head.start + 1);
        let (head, whole) = (wire.delivered_at(request.head.end), wire.delivered_at(request.end));
        assert!(reply.tag.is_none_or(|tag| tag == request.tag), "another's answer: {}", context());
        assert!(queued >= first, "an answer before its request: {}", context());

        // The server looks at a request no sooner than it arrives, and no later than it is free to.
        let head_due = (first + limits.head_timeout, first.max(free) + limits.head_timeout);
        let begun = head.max(free) + request.nap;
        let buffers = matches!(request.kind, Kind::Echo | Kind::Collect);
        let body_due = match buffers {
            true => (self.body_due(head, false), self.body_due(begun.max(line_free), true)),
            false => (Time::NEVER, Time::NEVER),
        };
        let is_after = |due: Time, arrival: Time| arrival.min(queued) + SLACK >= due;
        let (due, fate) = match reply.status {
            408 if is_after(head_due.0, head) && !is_after(body_due.0, whole) => {
                (head_due.1, Some(Fate::HeadTimeout))
            }
            408 => {
                assert!(is_after(body_due.0, whole), "a 408 too soon: {}", context());
                let is_waiting = request.expects_continue && wire.input.len() == request.head.end;
                let may_be_the_head = is_after(head_due.0, head);
                assert!(invited || !is_waiting || may_be_the_head, "no 100: {}", context());
                (body_due.1, Some(Fate::BodyTimeout))
            }
            400 if wire.ended <= queued && wire.input.len() < request.end => {
                (wire.ended.max(free) + request.nap, Some(Fate::HalfClosed))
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
                let due = if buffers { begun.max(whole) } else { begun + wait };
                (due, self.check_answer(request, reply, queued))
            }
        };
        assert!(
            queued <= due.max(line_free) + SLACK,
            "late, {queued:?} for {due:?}: {}",
            context()
        );
        assert_eq!(reply.closes, fate.is_some(), "the wrong persistence: {}", context());
        fate
    }

    /// When a buffered body times out if its clocks start at `start`, with doubt given either way.
    fn body_due(&self, start: Time, at_the_latest: bool) -> Time {
        let limits = &self.scenario.limits;
        let pause =
            if at_the_latest { limits.body_timeout + SLACK } else { limits.body_timeout - SLACK };
        let mut last = start;
        for &(_, at) in self.wire.deliveries.iter().filter(|delivery| delivery.1 > start) {
            if at <= last + pause {
                last = at;
            }
        }
        (last + pause).min(start + limits.body_total_timeout)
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
        assert_eq!((reply.status, reply.tag.is_none()), (status, is_refused), "{request:?}");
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
                    pair[1].queued <= pair[0].done + request.nap + SLACK,
                    "it halts: {request:?}"
                );
            }
        }
        let streams = matches!(request.kind, Kind::Ignore | Kind::Relay);
        match reply.closes {
            _ if is_refused => Some(Fate::Refused),
            _ if request.closes => Some(Fate::AskedToClose),
            true if queued >= self.scenario.drain => Some(Fate::Drained),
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

    /// Checks a close in good order.
    fn check_ending(&self, account: &Account<'_>, closure: Closure) -> Fate {
        let wire = self.wire;
        let sent = wire.transfers.last().map_or(wire.accepted, |transfer| transfer.done);
        let finished = wire.shut.min(closure.at);
        let Some(last) = account.last else { return self.check_rest(None, sent, closure) };
        // A handler that had no room for its body has left the rest unread, too.
        let streams = matches!(last.kind, Kind::Ignore | Kind::Relay)
            || last.kind == Kind::Collect && self.scenario.is_short_of_memory;
        let lost_body = streams && self.may_lose_body(last);
        assert!(account.is_whole || lost_body || last.kind == Kind::Break, "{last:?} is cut short");

        let broke_off = !account.is_whole || lost_body && wire.shut != Time::NEVER;
        let is_unread = streams && wire.delivered_at(last.end) > finished;
        let Some(fate) = account.farewell.or((broke_off || is_unread).then_some(Fate::BrokeOff))
        else {
            return self.check_rest(Some(last), sent, closure);
        };
        let input = wire.deliveries.iter().map(|it| it.1).rfind(|&at| at <= finished);
        let due = match streams {
            true => sent.max(input.unwrap_or(sent)) + self.scenario.limits.body_timeout,
            false => sent + if last.kind == Kind::Break { last.nap } else { Duration::ZERO },
        };
        assert!(finished <= due + SLACK, "it stayed open after its last reply");
        if wire.shut == Time::NEVER {
            assert!(
                last.closes || wire.ended <= closure.at,
                "a reset could destroy the last reply"
            );
        } else {
            self.check_lingering(closure);
        }
        fate
    }

    fn check_lingering(&self, closure: Closure) {
        let (wire, limits) = (self.wire, &self.scenario.limits);
        let (mut last, mut longest) = (wire.shut, Duration::ZERO);
        for &(_, at) in wire.deliveries.iter().filter(|delivery| delivery.1 > wire.shut) {
            (last, longest) = (at, longest.max(at.since(last)));
        }
        assert!(longest <= limits.linger_timeout + SLACK, "it lingered through a pause");
        let due = (last + limits.linger_timeout).min(wire.shut + limits.linger_total_timeout);
        assert!(is_near(closure.at, due.min(wire.ended)), "it lingered for the wrong time");
    }

    /// Checks the close of a connection that was between two requests.
    fn check_rest(&self, last: Option<&Request>, sent: Time, closure: Closure) -> Fate {
        let (wire, Scenario { limits, drain, .. }) = (self.wire, self.scenario);
        let answered = last.map_or(self.script.preface, |request| request.end);
        assert!(wire.delivered() <= answered, "a request was read and never answered");
        assert!(closure.unread_since.is_none_or(|it| is_near(it, closure.at)), "it was not read");

        let idle = last.map_or(sent, |request| sent.max(wire.delivered_at(request.end)));
        let grace = limits.drain_grace.min(limits.idle_timeout);
        let (idle_due, drain_due) = (idle + limits.idle_timeout, idle.max(*drain) + grace);
        let is_shaking_hands = wire.delivered() < self.script.preface;
        let dues = [
            (wire.ended.max(sent), Fate::HalfClosed),
            (if *drain + SLACK < idle_due { Time::NEVER } else { idle_due }, Fate::IdleTimeout),
            (drain_due, Fate::Drained),
            (
                if is_shaking_hands { wire.accepted + limits.head_timeout } else { Time::NEVER },
                Fate::HandshakeTimeout,
            ),
        ];
        // A drain that starts just as the idle time ends may or may not be in time to restart it.
        let is_tie = is_near(*drain, idle_due) && closure.at > idle_due + SLACK;
        let dues = dues.into_iter().filter(|due| !is_tie || due.1 != Fate::IdleTimeout);
        let (due, fate) = dues.min().unwrap();
        // After a stall, the idle time starts with the sample that finds the output delivered.
        let has_stalled = wire.transfers.iter().any(|transfer| transfer.done > transfer.queued);
        let sample =
            if has_stalled { longest_interval(limits.write_timeout) } else { Duration::ZERO };
        let latest =
            (due + sample).max(if *drain < due + sample { drain_due + sample } else { due });
        let latest = latest.min(wire.ended.max(sent));
        assert!(
            due <= closure.at + SLACK && closure.at <= latest + SLACK,
            "closed at {:?}, but {fate:?} is at {due:?}",
            closure.at
        );
        fate
    }
}
