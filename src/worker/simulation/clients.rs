//! The world outside the worker: clients that follow their scripts, timers, and the operator.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use fastrand::Rng;

use super::h1::script::{Script, Step};
use super::routes::Clock;
use super::scenario::Scenario;
use crate::backend::sim::{Network, Wire, World};
use crate::sys::Time;
use crate::worker::{Control, Order};

pub(super) struct Client {
    pub(super) script: Script,
    pub(super) wire: Option<usize>,
    window: usize,
    step: usize,
    /// It does not connect or write, and does not read, before these times.
    writes_at: Time,
    reads_at: Time,
    /// One read in so many is followed by a long pause.
    dawdles: usize,
    /// It stops reading after so many bytes.
    appetite: usize,
    /// What it has seen of the replies: how far it has looked, how many answers have begun, and
    /// whether a 100 came last.
    scanned: usize,
    answers: usize,
    invited: bool,
    is_done: bool,
}

impl Client {
    fn new(index: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let window = (scenario.largest / 20).max([7, 100, 1000, 200_000][rng.usize(..4)]);
        Self {
            script: Script::new(index, scenario, rng),
            wire: None,
            window,
            step: 0,
            writes_at: Time::ZERO + Duration::from_micros(rng.u64(..5_000_000) >> rng.u8(..20)),
            reads_at: Time::ZERO,
            dawdles: [3, 30, usize::MAX, usize::MAX][rng.usize(..4)],
            appetite: if rng.u8(..8) == 0 { rng.usize(..scenario.largest * 4) } else { usize::MAX },
            scanned: 0,
            answers: 0,
            invited: false,
            is_done: false,
        }
    }

    /// Returns when it has more to do, whatever the server does.
    fn act(&mut self, network: &mut Network, scenario: &Scenario, rng: &mut Rng) -> Time {
        let now = network.now;
        if self.wire.is_none() && !self.is_done && now >= self.writes_at {
            self.wire = network.connect(self.window);
            self.is_done = self.wire.is_none();
        }
        let mut next = if self.writes_at > now { self.writes_at } else { Time::NEVER };
        if let Some(wire) = self.wire.map(|index| &mut network.wires[index]) {
            self.is_done = wire.closure.is_some();
            if !self.is_done && wire.reset == Time::NEVER {
                next = self.read(wire, now, scenario, rng).min(self.write(wire, now));
            }
        }
        if self.is_done { Time::NEVER } else { next }
    }

    fn read(&mut self, wire: &mut Wire, now: Time, scenario: &Scenario, rng: &mut Rng) -> Time {
        let available = wire.output.len().min(self.appetite);
        if wire.taken < available && now >= self.reads_at {
            wire.taken = if rng.bool() { available } else { rng.usize(wire.taken + 1..=available) };
            let pause = match rng.usize(..self.dawdles) {
                0 => scenario.long_pause(rng),
                _ => Duration::from_micros(rng.u64(1..300)),
            };
            self.reads_at = now + pause;
            const START: &[u8] = b"HTTP/1.1 ";
            let (from, to) = (self.scanned, wire.taken - 1);
            for at in memchr::memmem::find_iter(&wire.output[from..to], START) {
                self.invited = wire.output[from + at + START.len()] == b'1';
                self.answers += usize::from(!self.invited);
            }
            self.scanned = to.saturating_sub(START.len() - 1);
        }
        if self.reads_at > now { self.reads_at } else { Time::NEVER }
    }

    fn write(&mut self, wire: &mut Wire, now: Time) -> Time {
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
                Some(Step::Reset) => wire.reset = now,
                _ => return Time::NEVER,
            }
            self.step += 1;
        }
        self.writes_at
    }
}

/// Stands in for the eventfd.
#[derive(Default)]
pub(super) struct Bell(AtomicBool);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct Outside {
    pub(super) scenario: Scenario,
    pub(super) clients: Vec<Client>,
    pub(super) clock: Rc<Clock>,
    pub(super) bell: Arc<Bell>,
    pub(super) control: Arc<Control>,
    given: Order,
    rng: Rng,
}

impl Outside {
    pub(super) fn new(scenario: Scenario, mut rng: Rng) -> Self {
        let clients =
            (0..scenario.clients).map(|it| Client::new(it, &scenario, &mut rng)).collect();
        let (clock, bell, control) = (Rc::default(), Arc::default(), Control::new().unwrap());
        Self { scenario, clients, clock, bell, control, given: Order::Serve, rng }
    }

    fn next_order(&self) -> (Time, Order) {
        match self.given {
            Order::Serve => (self.scenario.drain, Order::Drain),
            Order::Drain => (self.scenario.stop, Order::Stop),
            Order::Stop => (Time::NEVER, Order::Stop),
        }
    }
}

impl World for Outside {
    fn act(&mut self, network: &mut Network) -> Time {
        let mut next = self.clock.set(network.now);
        for client in &mut self.clients {
            next = next.min(client.act(network, &self.scenario, &mut self.rng));
        }
        if self.clients.iter().all(|client| client.is_done) {
            self.scenario.drain = self.scenario.drain.min(network.now);
        }
        while let (at, order) = self.next_order()
            && at <= network.now
        {
            self.given = order;
            self.control.order(order);
            self.bell.wake_by_ref();
        }
        next.min(self.next_order().0)
    }

    fn has_rung(&mut self) -> bool {
        self.bell.0.swap(false, Relaxed)
    }
}
