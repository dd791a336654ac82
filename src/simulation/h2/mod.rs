//! Clients that speak HTTP/2. They obey the protocol, but may be slow, silent or stingy with credit.

#![cfg(feature = "http2")]

mod frames;
mod outbox;
mod script;
mod streams;
mod verdict;

use fastrand::Rng;

use self::frames::{ACK, Inbox, MAX_PAYLOAD, PING};
use self::outbox::Outbox;
use self::script::{Script, Step};
use self::verdict::Case;
use super::conversation::Conversation;
use super::record::{Fate, Owed, Record, StreamFate};
use super::routes::content;
use super::scenario::Scenario;
use crate::simulation::backend::Wire;
use crate::sys::Time;

/// More than a pending request's head and state.
const STREAM_SIZE: usize = 1500;

/// Follows a [`Script`], and answers what the server sends.
pub(super) struct Speaker {
    script: Script,
    step: usize,
    /// It takes no step, and it does not write, before these times.
    steps_at: Time,
    writes_at: Time,
    outbox: Outbox,
    inbox: Inbox,
    /// How many of the inbox's DATA frames and pings it has seen to.
    credited: usize,
    pings_answered: usize,
    scenario: Scenario,
    rng: Rng,
}

impl Speaker {
    pub(super) fn new(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let script = Script::new(first_tag, scenario, rng);
        if scenario.kernel.trace {
            println!("{script:?}");
        }
        Self {
            outbox: Outbox::new(script.window, scenario),
            script,
            step: 0,
            steps_at: Time::ZERO,
            writes_at: Time::ZERO,
            inbox: Inbox::default(),
            credited: 0,
            pings_answered: 0,
            scenario: scenario.clone(),
            rng: rng.fork(),
        }
    }

    fn react(&mut self) {
        for data in self.inbox.data[self.credited..].iter().filter(|data| data.len > 0) {
            self.outbox.credit(0, data.len as u32);
            let is_starved = self.script.requests[data.stream as usize / 2].is_starved;
            if !is_starved && self.outbox.streams[&data.stream].cancel.is_none() {
                self.outbox.credit(data.stream, data.len as u32);
            }
        }
        self.credited = self.inbox.data.len();
        for ping in self.inbox.pings.iter().take(self.script.pongs).skip(self.pings_answered) {
            self.outbox.frame(PING, ACK, 0, ping);
        }
        self.pings_answered = self.inbox.pings.len();
    }

    /// Takes the steps that only make frames, until one has to wait or is of another kind.
    fn make_frames(&mut self) {
        while let Some(&step) = self.script.steps.get(self.step) {
            let id = |index: usize| self.script.requests[index].id;
            let answer = |index| self.inbox.answer(id(index));
            match step {
                Step::Open(index) => {
                    self.outbox.open(&self.script.requests[index], &self.scenario, &mut self.rng);
                }
                Step::Send(index, _) | Step::End(index) | Step::Cancel(index)
                    if answer(index).reset.is_some() => {}
                Step::Send(index, end) => {
                    if !self.send(index, end) {
                        return;
                    }
                }
                Step::End(index) => self.outbox.end(id(index), self.rng.u8(..4) == 0),
                Step::Cancel(index) => self.outbox.cancel(id(index)),
                Step::AwaitContinue(index) if answer(index).is_invited => {}
                Step::AwaitContinue(index) | Step::AwaitEnd(index)
                    if answer(index).over().is_some() => {}
                Step::Ping => _ = self.outbox.frame(PING, 0, 0, b"12345678"),
                Step::Resize(window) => self.outbox.resize(window),
                _ => return,
            }
            self.step += 1;
        }
    }

    /// Returns whether the windows have let the body get to `end`.
    fn send(&mut self, index: usize, end: usize) -> bool {
        let request = &self.script.requests[index];
        loop {
            let sent = &self.outbox.streams[&request.id];
            let room =
                self.inbox.window(request.id, sent.flow, self.outbox.flow()).min(MAX_PAYLOAD);
            let (start, len) = (sent.body_len, room.min(end - sent.body_len));
            if len == 0 {
                return start == end;
            }
            let padding = (len + 10 < room && self.rng.u8(..4) == 0).then(|| self.rng.u8(..10));
            self.outbox.data(
                request.id,
                &content(request.tag, request.size)[start..][..len],
                padding,
            );
        }
    }

    /// Returns when it can write on, unless it has written all.
    fn write(&mut self, wire: &mut Wire, now: Time) -> Option<Time> {
        while wire.input.len() < self.outbox.bytes.len() {
            if now < self.writes_at {
                return Some(self.writes_at);
            }
            let rest = &self.outbox.bytes[wire.input.len()..];
            let piece = &rest[..rest.len().min(self.rng.usize(1..=self.script.piece))];
            if wire.write(piece, now) == 0 {
                return Some(Time::NEVER);
            }
            if let Some(halt) = self.script.halts.pop_if(|_| self.rng.u8(..8) == 0) {
                self.writes_at = now + halt;
            } else if self.rng.bool() {
                self.writes_at = now + std::time::Duration::from_micros(self.rng.u64(..200));
            }
        }
        None
    }

    fn case<'a>(&'a self, record: &'a Record<'a>) -> Case<'a> {
        Case::new(record, &self.script, &self.outbox)
    }
}

impl Conversation for Speaker {
    fn act(&mut self, wire: &mut Wire, now: Time) -> Time {
        // A preface that stops short gets an answer in HTTP/1.1.
        if wire.half_closed || wire.output.starts_with(b"H") {
            return Time::NEVER;
        }
        self.inbox.read(&wire.output[..wire.taken]);
        self.react();
        loop {
            if now >= self.steps_at {
                self.make_frames();
            }
            if let Some(later) = self.write(wire, now) {
                return later;
            }
            if now < self.steps_at {
                return self.steps_at;
            }
            match self.script.steps.get(self.step) {
                Some(&Step::Pause(time)) => self.steps_at = now + time,
                Some(Step::HalfClose) => wire.half_closed = true,
                Some(Step::Leave) => wire.leave(now),
                Some(Step::Reset) => wire.reset = now,
                _ => return Time::NEVER,
            }
            self.step += 1;
        }
    }

    fn largest_request(&self) -> usize {
        self.script.requests.iter().map(|request| request.size + STREAM_SIZE).sum()
    }

    fn extra_output(&self) -> usize {
        // Room for control frames and the starts of responses, and then each stream's head.
        MAX_PAYLOAD + 200 * self.script.requests.len()
    }

    fn owed(&self, output: &[u8]) -> Owed {
        let mut inbox = Inbox::default();
        if output.starts_with(b"H") {
            inbox.end_of_replies = output.len();
        } else {
            inbox.read(output);
        }
        Owed { replies: inbox.end_of_replies, answers: inbox.end_of_replies }
    }

    fn judge(&self, record: &Record<'_>) -> Fate {
        self.case(record).judge()
    }

    fn judge_streams(&self, record: &Record<'_>) -> Vec<StreamFate> {
        self.case(record).judge_streams()
    }

    fn cancellation(&self, tag: usize, record: &Record<'_>) -> Option<std::ops::Range<Time>> {
        let request = self.script.requests.iter().find(|request| request.tag == tag)?;
        self.case(record).cancellation(request)
    }

    fn end_is_seen(&self, record: &Record<'_>) -> Time {
        self.case(record).when_free(record.wire.ended)
    }
}
