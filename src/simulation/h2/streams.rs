//! Judges each stream: its answer is the right one and comes in time, and a reset has a cause.

use super::frames::*;
use super::outbox::Sent;
use super::script::Request;
use super::verdict::Case;
use crate::simulation::kinds::Kind;
use crate::simulation::record::StreamFate;
use crate::simulation::routes::content;
use crate::simulation::timeline::SLACK;
use crate::sys::Time;

impl Case<'_> {
    pub(super) fn judge_streams(&self) -> Vec<StreamFate> {
        let highest = self.inbox.answers.keys().next_back().copied().unwrap_or(0);
        assert!(highest < 1 + 2 * self.opened().len() as u32, "an answer to no request");
        let judge = |request: &Request| {
            let (sent, answer) = (&self.outbox.streams[&request.id], self.inbox.answer(request.id));
            if self.record.scenario.kernel.trace {
                println!("{request:?}: {sent:?}, {:?}", (answer.status, answer.end, answer.reset));
            }
            StreamCase { case: self, request, sent, answer }.judge()
        };
        self.opened().iter().filter_map(judge).collect()
    }
}

struct StreamCase<'a> {
    case: &'a Case<'a>,
    request: &'a Request,
    sent: &'a Sent,
    answer: &'a Answer,
}

impl StreamCase<'_> {
    fn judge(&self) -> Option<StreamFate> {
        let Self { case, request, sent, answer } = *self;
        assert!(!answer.is_invited || request.expects_continue, "a 100 that nobody asked for");
        let fate = answer.head.map(|head| self.check_answer(head));
        match answer.reset {
            Some((_, STREAM_CLOSED)) => panic!("{request:?} was forgotten while it was open"),
            Some((at, code)) => Some(self.check_reset(at, code)),
            None if answer.end.is_some() => fate,
            None if request.id > case.inbox.last_stream() => Some(StreamFate::AfterGoAway),
            None => sent.cancel.map(|_| StreamFate::CancelledByClient),
        }
    }

    fn delivered(&self, end: Option<usize>) -> Time {
        end.map_or(Time::NEVER, |end| self.case.wire.delivered.time_of(end))
    }

    fn check_answer(&self, head: usize) -> StreamFate {
        let Self { case, request, sent, answer } = *self;
        let (scenario, timeline) = (case.record.scenario, case.record.timeline);
        let (queued, status) = (case.queued(head), answer.status);
        assert!(answer.tag.is_none_or(|tag| tag == request.tag), "another's answer: {request:?}");
        assert!(request.id <= case.inbox.last_stream(), "GOAWAY disowns {request:?}");
        let buffers = matches!(request.kind, Kind::Echo | Kind::Collect);
        match status {
            408 if buffers && self.is_body_late(head) => return StreamFate::BodyTimeout,
            400 if buffers && self.is_cut_short(head) => return StreamFate::CutShort,
            503 if scenario.is_short_of_memory => return StreamFate::Answered,
            _ => {}
        }
        let expected = match request.kind {
            Kind::TooLarge => 413,
            Kind::Panic | Kind::Crash => 500,
            Kind::Hang => 503,
            _ => 200,
        };
        assert!(status == expected && request.kind != Kind::Malformed, "{status} for {request:?}");
        if status == 200 {
            let size = if request.head_only { 0 } else { request.size };
            let content = &content(request.tag, request.size)[..size];
            assert!(content.starts_with(&answer.body), "the wrong body for {request:?}");
            let is_whole = answer.body.len() == size
                && request.kind != Kind::Break
                && (request.kind != Kind::Relay || sent.end.is_some() || request.states_length);
            assert!(is_whole || answer.end.is_none(), "a part passes for the whole: {request:?}");
        }

        let hangs = request.kind == Kind::Hang;
        let wait = if hangs { scenario.handler_timeout() } else { request.nap };
        let asked = self.delivered(Some(sent.head));
        assert!(queued >= asked + wait, "too soon: {request:?}");
        let mut due = timeline.after(case.when_free(asked), wait);
        if hangs {
            due = timeline.judged(due);
        } else if buffers {
            due = due.max(self.delivered(sent.end));
        }
        let due = case.when_free(due + SLACK);
        assert!(timeline.is_in_time(queued, due), "late, {queued:?} for {due:?}: {request:?}");
        StreamFate::Answered
    }

    /// Whether the client had half-closed within the body, by the frame at `at` in the output.
    fn is_cut_short(&self, at: usize) -> bool {
        self.case.wire.ended <= self.case.queued(at) && self.delivered(self.sent.end) == Time::NEVER
    }

    /// Whether the client had kept the server waiting too long, by the frame at `at`.
    fn is_body_late(&self, at: usize) -> bool {
        let Self { case, request, sent, .. } = *self;
        let (wire, limits, queued) = (case.wire, &case.record.scenario.limits, case.queued(at));
        let arrived = |end| wire.arrived.time_of(end).min(queued);
        let ends: Vec<_> =
            [&[sent.head][..], &sent.data, &[sent.end.unwrap_or(usize::MAX)]].concat();
        if arrived(ends[ends.len() - 1]) + SLACK >= arrived(sent.head) + limits.body_total_timeout {
            return true;
        }
        let window = case.inbox.window(request.id, sent.flow, case.outbox.flow());
        let is_all_read = wire.delivered.total_at(queued) == case.outbox.bytes.len();
        let is_held_up = window == 0 && is_all_read && request.kind != Kind::Relay;
        assert!(!is_held_up || case.has_stalled(), "{request:?} times out for lack of credit");
        ends.windows(2)
            .any(|pair| arrived(pair[1]) + SLACK >= arrived(pair[0]) + limits.body_timeout)
    }

    fn check_reset(&self, at: usize, code: u32) -> StreamFate {
        let Self { case, request, sent, answer } = *self;
        let scenario = case.record.scenario;
        let (queued, has_ended) = (case.queued(at), case.wire.ended <= case.queued(at));
        let may_lose_body =
            || scenario.is_short_of_memory || self.is_cut_short(at) || self.is_body_late(at);
        match code {
            PROTOCOL_ERROR if request.kind == Kind::Malformed => StreamFate::Malformed,
            REFUSED_STREAM if answer.head.is_none() && self.may_be_past_limit(at) => {
                StreamFate::Refused
            }
            INTERNAL_ERROR if request.kind == Kind::Break => StreamFate::BrokeOff,
            INTERNAL_ERROR if request.kind == Kind::Relay && may_lose_body() => {
                StreamFate::BrokeOff
            }
            NO_ERROR if answer.end.is_some() && request.has_body() => {
                let due = self.delivered(Some(sent.head))
                    + scenario.limits.linger_timeout.min(scenario.limits.linger_total_timeout);
                assert!(queued + SLACK >= due, "{request:?} had no time to see its answer");
                StreamFate::Discarded
            }
            CANCEL if has_ended && scenario.cancel_on_close => StreamFate::CancelledByClose,
            CANCEL if has_ended && self.may_be_shut(queued) => StreamFate::CancelledByClose,
            CANCEL if answer.end.is_none() && self.may_be_shut(queued) => {
                let latest = answer.latest.map(|latest| case.queued(latest));
                let since = if case.has_stalled() {
                    self.delivered(Some(sent.head))
                } else {
                    latest.unwrap()
                };
                let due = since + scenario.limits.write_timeout;
                assert!(queued + SLACK >= due, "a write timeout too soon: {request:?}");
                StreamFate::WriteTimeout
            }
            _ => panic!("{request:?} is reset with {code} for no cause"),
        }
    }

    /// Whether its own window or the connection's may have been used up, for a reset at `queued`.
    fn may_be_shut(&self, queued: Time) -> bool {
        let Self { case, request, answer, .. } = *self;
        // After a stall, the reset may be much older than its send.
        let time = if case.has_stalled() { Time::ZERO..queued } else { queued..queued };
        let all: usize = case.inbox.data.iter().map(|data| data.len).sum();
        case.allowance(request.id, time.clone()).0 <= answer.body.len() as i64
            || case.allowance(0, time).0 <= all as i64
    }

    /// Whether as many streams as may be open had yet to close, for a refusal at `at`.
    fn may_be_past_limit(&self, at: usize) -> bool {
        let Self { case, request, sent, .. } = *self;
        let is_open = |&(&id, earlier): &(&u32, &Sent)| {
            let answer = case.inbox.answer(id);
            let is_input = |end: Option<usize>| end.is_some_and(|end| end < sent.head);
            let is_output = |start: Option<usize>| start.is_some_and(|start| start < at);
            let is_closed = is_input(earlier.cancel)
                || is_output(answer.reset.map(|reset| reset.0))
                || is_input(earlier.end) && is_output(answer.end);
            !is_closed
        };
        let open = case.outbox.streams.range(..request.id).filter(is_open).count();
        open >= case.record.scenario.limits.http2_max_streams
    }
}
