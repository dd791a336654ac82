//! Clients that upgrade to WebSocket, over HTTP/1.1.

#![cfg(feature = "websocket")]

mod frames;
mod routes;
mod script;
mod verdict;

use fastrand::Rng;

use self::frames::{CLOSE, PING, PONG};
use self::routes::Form;
pub(super) use self::routes::router;
use self::script::{Due, Outgoing, Queued, Script, Step};
use self::verdict::Case;
use super::conversation::Conversation;
use super::record::{Fate, Owed, Record};
use super::scenario::Scenario;
use crate::simulation::backend::Wire;
use crate::sys::Time;

/// What each of a task's two queues holds, besides one message.
const QUEUE: usize = 64 * 1024;

/// Follows a [`Script`], and answers the server's pings and its close.
pub(super) struct Speaker {
    script: Script,
    step: usize,
    /// It takes no step before this time.
    steps_at: Time,
    stream: Vec<u8>,
    /// Where the request for the upgrade ends in the stream, and what follows it.
    request_len: usize,
    queued: Vec<Queued>,
    /// How much of the stream it wants to have written.
    released: usize,
    /// How far it has read the server's frames, once it has the 101.
    scanned: Option<usize>,
    answers: usize,
    /// What it owes the server. That waits while a frame is half written.
    replies: Vec<Outgoing>,
    largest: usize,
    rng: Rng,
}

impl Speaker {
    pub(super) fn new(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let script = Script::new(first_tag, scenario, rng);
        let stream = script.request(scenario).into_bytes();
        if scenario.kernel.trace {
            println!("{script:?}");
        }
        Self {
            script,
            step: 0,
            steps_at: Time::ZERO,
            request_len: stream.len(),
            stream,
            queued: Vec::new(),
            released: 0,
            scanned: None,
            answers: 0,
            replies: Vec::new(),
            largest: scenario.largest,
            rng: rng.fork(),
        }
    }

    fn queue(&mut self, Outgoing { first_byte, payload, due }: Outgoing) {
        let (start, mask) = (self.stream.len(), self.rng.u32(..).to_be_bytes());
        self.stream.extend(frames::header(first_byte, payload.len(), mask));
        let header = start..self.stream.len();
        self.stream.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
        let is_control = first_byte & CLOSE != 0;
        self.queued.push(Queued { due, is_control, header, end: self.stream.len() });
    }

    /// Takes note of the frames in the output that has been read.
    fn scan(&mut self, output: &[u8]) {
        let Some(mut at) = self.scanned.or_else(|| frames::end_of_upgrade(output)) else { return };
        while let Some(frame) = frames::parse(output, at) {
            match frame.opcode {
                PING if self.script.pongs > 0 => {
                    self.script.pongs -= 1;
                    self.replies.push(Outgoing::whole(PONG, frame.payload, Due::Nothing));
                }
                CLOSE if self.script.answers_close => self.replies.push(Outgoing::close()),
                PING | CLOSE => {}
                _ => self.answers += 1,
            }
            at = frame.span.end;
        }
        self.scanned = Some(at);
    }

    /// Returns whether the socket has taken all that is released.
    fn write(&mut self, wire: &mut Wire, now: Time) -> bool {
        if self.released == self.stream.len() && !wire.half_closed {
            std::mem::take(&mut self.replies).into_iter().for_each(|reply| self.queue(reply));
            self.released = self.stream.len();
        }
        if wire.input.len() < self.released {
            wire.write(&self.stream[wire.input.len()..self.released], now);
        }
        wire.input.len() == self.released
    }
}

impl Conversation for Speaker {
    fn act(&mut self, wire: &mut Wire, now: Time) -> Time {
        self.scan(&wire.output[..wire.taken]);
        while !wire.is_broken() && self.write(wire, now) {
            if now < self.steps_at {
                return self.steps_at;
            }
            match self.script.steps.get(self.step) {
                Some(Step::Queue(frame)) => self.queue(frame.clone()),
                Some(&Step::WriteAllBut(len)) => {
                    self.released = self.released.max(self.stream.len() - len);
                }
                Some(&Step::Pause(time)) => self.steps_at = now + time,
                Some(&Step::AwaitAnswers(count))
                    if self.scanned.is_some() && self.answers >= count => {}
                Some(Step::HalfClose) => wire.half_closed = true,
                Some(Step::Leave) => wire.leave(now),
                Some(Step::Reset) => wire.reset = now,
                _ => break,
            }
            self.step += 1;
        }
        Time::NEVER
    }

    fn largest_request(&self) -> usize {
        self.largest + self.extra_output()
    }

    /// A close goes behind all that is queued.
    fn extra_output(&self) -> usize {
        let queue = match self.script.form {
            Form::Callback => 0,
            Form::Subscriber => self.script.max_backlog + self.largest,
            Form::Task => QUEUE + self.largest,
        };
        queue.min(self.stream.len())
    }

    fn owed(&self, output: &[u8]) -> Owed {
        let mut at = frames::end_of_upgrade(output).unwrap_or(output.len());
        let mut owed = Owed { replies: at, answers: at };
        while let Some(frame) = frames::parse(output, at) {
            at = frame.span.end;
            match frame.opcode {
                frames::PING | frames::CLOSE => {}
                frames::PONG => owed.answers = at,
                _ => owed = Owed { replies: at, answers: at },
            }
        }
        owed
    }

    fn judge(&self, record: &Record<'_>) -> Fate {
        let Self { script, queued, request_len, .. } = self;
        Case { record, wire: record.wire, script, queued, request_len: *request_len }.judge()
    }
}
