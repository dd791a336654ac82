//! A client as its kernel sees it: when it connects, over what path, and how fast it reads.
//! What it says is up to its [`Conversation`].

use std::time::Duration;

use fastrand::Rng;

use super::conversation::Conversation;
use super::h1;
use super::routes::TAGS_PER_CLIENT;
use super::scenario::Scenario;
use crate::simulation::backend::{Network, Path, Wire};
use crate::sys::Time;

fn conversation(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Box<dyn Conversation> {
    #[cfg(feature = "websocket")]
    if scenario.websocket && rng.u8(..4) > 0 {
        return Box::new(super::websocket::Speaker::new(first_tag, scenario, rng));
    }
    #[cfg(feature = "http2")]
    if scenario.http2 && rng.u8(..4) > 0 {
        return Box::new(super::h2::Speaker::new(first_tag, scenario, rng));
    }
    Box::new(h1::Speaker::new(first_tag, scenario, rng))
}

#[derive(Clone, Copy, Debug)]
enum Pace {
    Prompt,
    /// One read in so many is followed by a long pause.
    Dawdling(usize),
    /// It never pauses for the write timeout, but takes too little to wake a writer.
    Steady {
        bite: usize,
        pause: Duration,
        reads_left: usize,
    },
}

pub(super) struct Client {
    pub(super) conversation: Box<dyn Conversation>,
    pub(super) wire: Option<usize>,
    path: Path,
    /// [`Time::NEVER`] once it has tried.
    connects_at: Time,
    reads_at: Time,
    pace: Pace,
    /// It stops reading after so many bytes.
    appetite: usize,
}

impl Client {
    pub(super) fn new(index: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let mut buffer = || (scenario.largest / 20).max([7, 100, 1000, 200_000][rng.usize(..4)]);
        let path = Path {
            window: buffer(),
            send_buffer: buffer(),
            latency: Duration::from_micros([0, 0, 100, 40_000][rng.usize(..4)]),
            fin_timeout: Duration::from_millis(rng.u64(..5000)),
        };
        let pace = match rng.u8(..6) {
            0 => Pace::Dawdling(3),
            1 => Pace::Dawdling(30),
            2 => Pace::Steady {
                bite: 1 + path.send_buffer.min(scenario.largest * 4) / 20,
                pause: scenario.limits.write_timeout.mul_f64(0.1 + 0.8 * rng.f64()),
                reads_left: rng.usize(..12),
            },
            _ => Pace::Prompt,
        };
        // Most come in a burst. Beside long polls, some have to come when those are under way.
        let spread = if scenario.has_long_polls && rng.bool() { 0 } else { rng.u8(..20) };
        let appetite = match rng.u8(..12) {
            0 => rng.usize(..scenario.largest * 4),
            1 => 0,
            _ => usize::MAX,
        };
        if scenario.kernel.trace {
            println!("client {index}: {path:?}, {pace:?}, appetite {appetite}");
        }
        Self {
            conversation: conversation(index * TAGS_PER_CLIENT, scenario, rng),
            wire: None,
            path,
            connects_at: Time::ZERO + Duration::from_micros(rng.u64(..5_000_000) >> spread),
            reads_at: Time::ZERO,
            pace,
            appetite,
        }
    }

    /// Whether it was refused, or the server has closed its connection.
    pub(super) fn is_done(&self, network: &Network) -> bool {
        self.connects_at == Time::NEVER
            && self.wire.is_none_or(|index| network.wires[index].closure.is_some())
    }

    /// Returns when it has more to do, whatever the server does.
    pub(super) fn act(
        &mut self,
        network: &mut Network,
        scenario: &Scenario,
        rng: &mut Rng,
    ) -> Time {
        let now = network.now;
        if now >= self.connects_at {
            self.connects_at = Time::NEVER;
            self.wire = network.connect(self.path, rng.usize(..));
        }
        let Some(index) = self.wire else { return self.connects_at };
        let wire = &mut network.wires[index];
        wire.advance(now);
        if wire.is_broken() || wire.closure.is_some() && wire.unacknowledged() == 0 {
            return Time::NEVER;
        }
        let next = self.read(wire, now, scenario, rng).min(self.conversation.act(wire, now));
        next.min(wire.advance(now))
    }

    fn read(&mut self, wire: &mut Wire, now: Time, scenario: &Scenario, rng: &mut Rng) -> Time {
        let available = wire.acknowledged.total().min(self.appetite) - wire.taken;
        if available > 0 && now >= self.reads_at {
            let mut len = if rng.bool() { available } else { rng.usize(1..=available) };
            let pause = match &mut self.pace {
                Pace::Dawdling(rarity) if rng.usize(..*rarity) == 0 => scenario.long_pause(rng),
                Pace::Steady { bite, pause, reads_left } if *reads_left > 0 => {
                    *reads_left -= 1;
                    len = available.min(*bite);
                    *pause
                }
                _ => Duration::from_micros(rng.u64(1..300)),
            };
            wire.taken += len;
            self.reads_at = now + pause;
        }
        if self.reads_at > now { self.reads_at } else { Time::NEVER }
    }
}
