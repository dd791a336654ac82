//! Judges the frames on a WebSocket, and the reason for its end.

use std::time::Duration;

use super::frames::{self, CLOSE, Frame, PING, PONG};
use super::routes::{BYE, Form};
use super::script::{Due, Queued, Script};
use crate::simulation::backend::{Transfer, Wire};
use crate::simulation::record::{Fate, Record};
use crate::simulation::timeline::SLACK;
use crate::sys::Time;

/// The code that a handler sees when there is no close frame.
const LOST: u16 = 1006;

pub(super) struct Case<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) wire: &'a Wire,
    pub(super) script: &'a Script,
    /// The client's frames, and where its request for the upgrade ends before them.
    pub(super) queued: &'a [Queued],
    pub(super) request_len: usize,
}

impl<'a> Case<'a> {
    pub(super) fn judge(&self) -> Fate {
        let Some(mut at) = frames::end_of_upgrade(&self.wire.output) else {
            return self.record.check_interruption().unwrap_or_else(|| self.check_no_upgrade());
        };
        let mut frames = Vec::new();
        while let Some(frame) = frames::parse(&self.wire.output, at) {
            at = frame.span.end;
            frames.push(frame);
        }
        let close = frames.pop_if(|frame| frame.opcode == CLOSE);
        assert!(close.is_none() || at == self.wire.output.len(), "bytes follow the close");
        let unanswered = self.check_answers(&frames);
        let code = close.as_ref().map(|close| code_and_reason(close).0);
        if let Some(fate) = self.record.check_interruption() {
            self.check_callback_was_told(code);
            return fate;
        }
        assert_eq!(at, self.wire.output.len(), "a frame is cut short");
        self.check_callback_was_told(code.or(Some(LOST)));
        let fate = match &close {
            Some(close) => {
                self.check_closing_handshake(close);
                self.check_cause(close, &frames, &unanswered)
            }
            None if self.record.may_be_evicted() && self.script.form == Form::Task => {
                return Fate::Evicted;
            }
            None => {
                assert!(self.wire.ended <= self.record.finished(), "it ended without a close");
                self.check_nothing_is_lost(&unanswered, self.wire.input.len());
                Fate::SocketLost
            }
        };
        self.record.check_close();
        fate
    }

    /// The HTTP/1.1 clients judge the times of these ends.
    fn check_no_upgrade(&self) -> Fate {
        let finished = self.record.finished();
        if self.record.may_be_evicted() {
            Fate::Evicted
        } else if self.record.scenario.cancel_on_close && self.wire.ended <= finished {
            Fate::Cancelled
        } else {
            let refused = self.wire.transfers.first().map_or(finished, |it| it.queued);
            assert!(self.opened() >= refused, "a request was read and never upgraded");
            Fate::HeadTimeout
        }
    }

    fn opened(&self) -> Time {
        self.wire.delivered.time_of(self.request_len)
    }

    /// The send that holds the start of a frame, and the one before it, or else the same one.
    fn transfers(&self, frame: &Frame) -> (Transfer, Transfer) {
        let transfers = &self.wire.transfers;
        let index = transfers.partition_point(|transfer| transfer.end <= frame.span.start);
        (transfers[index], transfers[index.saturating_sub(1)])
    }

    /// The client's frames up to the first that has the server close, and that one.
    fn spoken(&self) -> (&'a [Queued], Option<&'a Queued>) {
        let queued = self.queued;
        let count = queued.iter().take_while(|it| !matches!(it.due, Due::Close(_))).count();
        (&queued[..count], queued.get(count))
    }

    /// Checks all but the close, and returns the client's frames that have no answer.
    fn check_answers(&self, frames: &[Frame]) -> Vec<&'a Queued> {
        let script = self.script;
        let mut owed: Vec<_> = self.spoken().0.iter().filter(|it| it.due != Due::Nothing).collect();
        for frame in frames {
            self.check_was_never_idle(frame);
            if frame.opcode == PING {
                let half = self.record.scenario.limits.idle_timeout / 2;
                // The server does not hear what comes behind a frame that waits for the program.
                let waiting = owed.first().copied().or(self.spoken().1);
                let held_up = waiting.map_or(Time::NEVER, |it| self.wire.delivered.time_of(it.end));
                // Nor does it while its output waits for the client.
                let (ping, previous) = self.transfers(frame);
                let is_jammed = previous.has_stalled && ping.queued <= previous.done + SLACK;
                let deaf_since = if is_jammed { held_up.min(previous.queued) } else { held_up };
                let is_due =
                    self.follows_silence(frame, half) || deaf_since + half <= ping.queued + SLACK;
                assert!(is_due, "a ping too soon: {frame:?}");
                continue;
            }
            // A pong may overtake the messages that wait in a task or a broadcast.
            let is_next = |it: &&Queued| {
                script.form == Form::Callback || it.is_control == (frame.opcode == PONG)
            };
            let cause = owed.remove(owed.iter().position(is_next).expect("a frame too many"));
            let answer = Due::Answer(frame.opcode, frame.payload.clone());
            assert!(cause.due == answer, "the wrong answer at {:?}", frame.span);

            let (transfer, previous) = self.transfers(frame);
            let asked = self.wire.delivered.time_of(cause.end);
            assert!(transfer.queued >= asked, "an answer before its cause: {:?}", frame.span);
            let due = self.record.timeline.after(asked.max(previous.done), script.nap);
            assert!(
                self.record.timeline.is_in_time(transfer.queued, due),
                "{:?} is late",
                frame.span
            );
        }
        owed
    }

    /// When the server last had a sign of life before it sent `frame`, at the latest.
    fn last_sign_of_life(&self, frame: &Frame) -> Time {
        let Wire { delivered, acknowledged, .. } = self.wire;
        let (transfer, previous) = self.transfers(frame);
        let input = delivered.time_of(delivered.total_at(transfer.queued));
        let reading = self.record.noticed(acknowledged.time_of(previous.end));
        self.record.timeline.resumed(input.max(reading))
    }

    /// Checks that the ping or the close did not fail to come before this frame.
    fn check_was_never_idle(&self, frame: &Frame) {
        let Record { timeline, scenario, .. } = self.record;
        let start = timeline.after(self.last_sign_of_life(frame), self.script.nap);
        let due = timeline.judged(start + scenario.limits.idle_timeout / 2);
        assert!(timeline.is_in_time(self.transfers(frame).0.queued, due), "no ping at {due:?}");
    }

    /// Whether the client had been silent for `span` when the server made `frame`. A part of a
    /// header or of a control frame does not end a silence.
    fn follows_silence(&self, frame: &Frame, span: Duration) -> bool {
        let (transfer, previous) = self.transfers(frame);
        let (mut since, mut heard) = (self.opened(), self.request_len);
        for at in self.wire.delivered.times_after(Time::ZERO).filter(|&at| at < transfer.queued) {
            if at >= previous.queued && since + span <= at + SLACK {
                return true;
            }
            let usable = self.usable(self.wire.delivered.total_at(at));
            if usable > heard {
                (since, heard) = (at, usable);
            }
        }
        since + span <= transfer.queued + SLACK
    }

    /// How much of the first `len` bytes of input the server can make use of.
    fn usable(&self, len: usize) -> usize {
        let queued = self.queued;
        match queued.get(queued.partition_point(|frame| frame.end <= len)) {
            Some(frame) if frame.is_control || len < frame.header.end => {
                len.min(frame.header.start)
            }
            _ => len,
        }
    }

    /// `code` is `None` if the output does not show which it was.
    fn check_callback_was_told(&self, code: Option<u16>) {
        if self.script.form == Form::Task {
            return;
        }
        let closes = self.record.runtime.closes.borrow();
        let told: Vec<_> = closes.iter().filter(|it| it.0 == self.script.tag).collect();
        assert!(told.len() == 1, "the callback heard of {} closes", told.len());
        assert!(code.is_none_or(|code| code == told[0].1), "the callback heard of {told:?}");
    }

    /// Checks that each frame in the first `len` bytes of input has its answer.
    fn check_nothing_is_lost(&self, unanswered: &[&Queued], len: usize) {
        let lost = unanswered.iter().filter(|frame| frame.end <= len).count();
        assert!(lost == 0 || self.may_give_up_on_task(), "{lost} are lost");
    }

    /// Whether a drain or the client's silence may have ended the wait for a task to catch up.
    fn may_give_up_on_task(&self) -> bool {
        let Record { timeline, scenario, .. } = self.record;
        let grace_ends = timeline.drain + scenario.limits.drain_grace;
        let silence_ends = self.opened() + scenario.limits.idle_timeout;
        let has_stalled = self.wire.transfers.iter().any(|transfer| transfer.has_stalled);
        let can_lag = has_stalled || !self.script.nap.is_zero();
        can_lag && self.record.finished() + SLACK >= grace_ends.min(silence_ends)
    }

    fn check_cause(&self, close: &Frame, frames: &[Frame], unanswered: &[&Queued]) -> Fate {
        let Record { timeline, scenario, .. } = self.record;
        let (limits, script, delivered) = (&scenario.limits, &self.script, &self.wire.delivered);
        let (transfer, previous) = self.transfers(close);
        let at = transfer.queued;
        self.check_was_never_idle(close);
        let drained = timeline.resumed(timeline.drain.max(self.opened())) + limits.drain_grace;
        assert!(timeline.is_in_time(at, timeline.judged(drained).max(previous.done)), "no drain");

        match code_and_reason(close) {
            (1001, "the server is shutting down") => {
                assert!(at >= timeline.drain, "there was no drain");
                // Input that comes in the same turn as the order may be too late.
                let before = delivered.times_after(Time::ZERO).filter(|&it| it < timeline.drain);
                let len = before.last().map_or(0, |it| delivered.total_at(it));
                self.check_nothing_is_lost(unanswered, len);
                Fate::SocketDrained
            }
            (1001, "no answer to a ping") => {
                assert!(frames.iter().any(|frame| frame.opcode == PING), "there was no ping");
                assert!(self.follows_silence(close, limits.idle_timeout), "it was not silent");
                Fate::SocketSilent
            }
            (1008, "the client has fallen too far behind") => {
                let behind = unanswered.iter().filter(|it| delivered.time_of(it.end) <= at);
                let sizes: Vec<_> =
                    behind.filter(|it| !it.is_control).map(|it| it.queued_size()).collect();
                let (_, waiting) = sizes.split_last().expect("no message was waiting");
                assert!(waiting.iter().sum::<usize>() > script.max_backlog, "it was not behind");
                Fate::SocketBehind
            }
            (1008, "the message did not arrive in time") => {
                assert!(at + SLACK >= self.opened() + limits.body_total_timeout, "it was in time");
                Fate::BodyTimeout
            }
            (1011, "the handler did not answer in time") => {
                let cause = self.spoken().1.expect("the client has not closed");
                let patience = limits.linger_total_timeout;
                let given_up = (delivered.time_of(cause.end) + patience).min(timeline.drain);
                assert!(script.form == Form::Task && at + SLACK >= given_up, "it was in time");
                assert!(previous.has_stalled, "the output had room, and no answer was owed");
                self.check_nothing_is_lost(unanswered, cause.header.start);
                Fate::SocketClosedByHandler
            }
            (1013, _) => {
                assert!(scenario.is_short_of_memory, "there was room for the message");
                Fate::SocketRefused
            }
            (code, _) => {
                let cause = self.queued.iter().find(|it| it.due == Due::Close(code));
                let cause = cause.expect("a close without a cause");
                let is_first = self.spoken().1.is_some_and(|first| first.end == cause.end);
                assert!(is_first || self.may_give_up_on_task(), "the wrong code: {code}");
                assert!(at >= delivered.time_of(cause.header.end), "a close before its cause");
                let asked = delivered.time_of(cause.end).max(previous.done);
                let due = timeline.after(asked, script.nap);
                assert!(timeline.is_in_time(at, due), "the close is late");
                self.check_nothing_is_lost(unanswered, cause.header.start);
                match code {
                    1000 => Fate::SocketClosedByClient,
                    BYE | 1011 => Fate::SocketClosedByHandler,
                    _ => Fate::SocketRefused,
                }
            }
        }
    }

    /// Checks that the server stopped waiting for the client's close when that came, or in time.
    fn check_closing_handshake(&self, close: &Frame) {
        let Record { timeline, scenario, .. } = self.record;
        let read = self.record.noticed(self.wire.acknowledged.time_of(close.span.end));
        let given_up = timeline.judged(timeline.resumed(read) + scenario.limits.linger_timeout);
        let answer = self.queued.iter().find(|frame| frame.due == Due::Close(1000));
        let answered = answer.map_or(Time::NEVER, |frame| self.wire.delivered.time_of(frame.end));
        let due = answered.min(self.wire.ended).min(given_up).max(self.record.sent());
        assert!(timeline.is_in_time(self.record.finished(), due), "it stayed open after its close");
    }
}

impl Queued {
    /// What its answer counts for in a backlog.
    fn queued_size(&self) -> usize {
        match &self.due {
            Due::Answer(_, payload) => 64 + payload.len(),
            Due::Nothing | Due::Close(_) => 0,
        }
    }
}

fn code_and_reason(close: &Frame) -> (u16, &str) {
    let (&code, reason) = close.payload.split_first_chunk().expect("a close has no code");
    (u16::from_be_bytes(code), str::from_utf8(reason).unwrap())
}
