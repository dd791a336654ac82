//! Clients that speak HTTP/1.1.

mod replies;
mod script;
mod verdict;

use fastrand::Rng;

use self::script::{Script, Step};
use self::verdict::Case;
use super::conversation::Conversation;
use super::record::{Fate, Record};
use super::scenario::Scenario;
use crate::simulation::backend::Wire;
use crate::sys::Time;

/// Follows a [`Script`].
#[derive(Default)]
pub(super) struct Speaker {
    script: Script,
    step: usize,
    /// It does not write before this time.
    writes_at: Time,
    /// What it has seen of the replies: how far it has looked, how many answers have begun, and
    /// whether a 100 came last.
    scanned: usize,
    answers: usize,
    invited: bool,
}

impl Speaker {
    pub(super) fn new(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        Self { script: Script::new(first_tag, scenario, rng), ..Self::default() }
    }

    /// Counts the status lines in the output that has been read.
    fn scan(&mut self, output: &[u8]) {
        const START: &[u8] = b"HTTP/1.1 ";
        let (from, to) = (self.scanned, output.len().saturating_sub(1));
        if to < from + START.len() {
            return;
        }
        for at in memchr::memmem::find_iter(&output[from..to], START) {
            self.invited = output[from + at + START.len()] == b'1';
            self.answers += usize::from(!self.invited);
        }
        self.scanned = to - (START.len() - 1);
    }
}

impl Conversation for Speaker {
    fn act(&mut self, wire: &mut Wire, now: Time) -> Time {
        self.scan(&wire.output[..wire.taken]);
        while now >= self.writes_at {
            match self.script.steps.get(self.step) {
                Some(&Step::Write(end)) => {
                    wire.write(&self.script.stream[wire.input.len()..end], now);
                    if wire.input.len() < end {
                        return Time::NEVER;
                    }
                }
                Some(&Step::Pause(time)) => self.writes_at = now + time,
                Some(&Step::AwaitAnswers(count)) if self.answers >= count => {}
                Some(&Step::AwaitContinue(count))
                    if self.answers + usize::from(self.invited) > count => {}
                Some(Step::HalfClose) => wire.half_closed = true,
                Some(Step::Leave) => wire.leave(now),
                Some(Step::Reset) => wire.reset = now,
                _ => return Time::NEVER,
            }
            self.step += 1;
        }
        self.writes_at
    }

    fn largest_request(&self) -> usize {
        self.script.largest
    }

    fn judge(&self, record: &Record<'_>) -> Fate {
        Case { record, scenario: record.scenario, wire: record.wire, script: &self.script }.judge()
    }
}
