//! What one client means to do. How soon it can depends on the server's windows.

use std::time::Duration;

use fastrand::Rng;

use crate::simulation::kinds::{Kind, choose_route};
use crate::simulation::scenario::Scenario;

#[derive(Debug)]
pub(super) struct Request {
    pub(super) id: u32,
    pub(super) kind: Kind,
    pub(super) tag: usize,
    pub(super) size: usize,
    pub(super) nap: Duration,
    pub(super) head_only: bool,
    pub(super) states_length: bool,
    pub(super) expects_continue: bool,
    /// The client never opens this stream's window again.
    pub(super) is_starved: bool,
}

impl Request {
    pub(super) fn has_body(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Echo | Collect | Relay | Ignore | TooLarge)
    }
}

/// The numbers that come first are places in [`Script::requests`].
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Open(usize),
    /// Send the body up to here.
    Send(usize, usize),
    End(usize),
    Cancel(usize),
    /// Wait for a 100, or for the answer.
    AwaitContinue(usize),
    AwaitEnd(usize),
    Pause(Duration),
    Ping,
    /// Change the window that streams start with.
    Resize(u32),
    HalfClose,
    Leave,
    Reset,
}

#[derive(Debug)]
pub(super) struct Script {
    pub(super) requests: Vec<Request>,
    pub(super) steps: Vec<Step>,
    pub(super) window: u32,
    /// How many of the server's pings it answers. Reading one slowly counts as a sign of life, so
    /// a client that answered all might never leave.
    pub(super) pongs: usize,
    /// It writes in pieces of up to this size.
    pub(super) piece: usize,
    /// It makes these pauses wherever a piece ends, and so within frames.
    pub(super) halts: Vec<Duration>,
}

impl Script {
    pub(super) fn new(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let floods = rng.u8(..40) == 0;
        let count = if floods { 60 } else { rng.usize(..8) };
        let requests: Vec<_> =
            (0..count).map(|index| request(index, first_tag, floods, scenario, rng)).collect();
        let dawdles = !floods && rng.u8(..3) == 0;
        let mut steps = Vec::new();
        for step in interleave(&requests, rng) {
            steps.push(step);
            steps.extend(match rng.u8(..24) {
                0..3 if dawdles => Some(Step::Pause(scenario.long_pause(rng))),
                3..8 if !floods => Some(Step::Pause(Duration::from_micros(rng.u64(..2000)))),
                8 => Some(Step::Ping),
                9 => Some(Step::Resize(window(scenario, rng))),
                _ => None,
            });
        }
        if rng.u8(..4) == 0 {
            steps.truncate(rng.usize(..=steps.len()));
        }
        steps.extend(match rng.u8(..8) {
            0..4 => None,
            4 | 5 => Some(Step::HalfClose),
            6 => Some(Step::Leave),
            _ => Some(Step::Reset),
        });
        let halts = if rng.u8(..6) == 0 { 2 } else { 0 };
        Self {
            requests,
            steps,
            window: window(scenario, rng),
            pongs: if rng.u8(..6) > 0 { 30 } else { 0 },
            piece: (scenario.largest / 20).max([10, 100, 1 << 20, 1 << 20][rng.usize(..4)]),
            halts: (0..halts).map(|_| scenario.long_pause(rng)).collect(),
        }
    }
}

fn window(scenario: &Scenario, rng: &mut Rng) -> u32 {
    [scenario.largest as u32 / 10, scenario.largest as u32 / 2, 65_535, 1 << 30][rng.usize(..4)]
}

fn request(
    index: usize,
    first_tag: usize,
    floods: bool,
    scenario: &Scenario,
    rng: &mut Rng,
) -> Request {
    use Kind::*;
    let (kind, nap) = choose_route(floods, scenario, rng);
    let largest = if floods { scenario.largest.min(3000) } else { scenario.largest };
    Request {
        id: 2 * index as u32 + 1,
        kind,
        tag: first_tag + index,
        size: rng.usize(..=largest) >> rng.u8(..3),
        nap: Duration::from_millis(nap),
        head_only: matches!(kind, Copy | Share | Wait | Stream) && rng.u8(..8) == 0,
        states_length: kind == TooLarge || rng.bool(),
        expects_continue: matches!(kind, Echo | Collect | Relay | Ignore) && rng.u8(..4) == 0,
        is_starved: rng.u8(..12) == 0,
    }
}

/// Mixes the requests' steps. Each one's stay in order, and streams open in the order of their ids.
fn interleave(requests: &[Request], rng: &mut Rng) -> Vec<Step> {
    let at_once = [1, 3, 100][rng.usize(..3)];
    let (mut steps, mut open) = (Vec::new(), Vec::new());
    let mut unopened = requests.iter().enumerate().peekable();
    while unopened.peek().is_some() || !open.is_empty() {
        let may_open = open.is_empty() || open.len() < at_once && rng.bool();
        if let Some((index, request)) = unopened.next_if(|_| may_open) {
            steps.push(Step::Open(index));
            open.push(steps_after_head(index, request, rng).into_iter());
            continue;
        }
        let chosen = rng.usize(..open.len());
        match open[chosen].next() {
            Some(step) => steps.push(step),
            None => _ = open.swap_remove(chosen),
        }
    }
    steps
}

fn steps_after_head(index: usize, request: &Request, rng: &mut Rng) -> Vec<Step> {
    let mut steps = Vec::new();
    if request.expects_continue && rng.bool() {
        steps.push(Step::AwaitContinue(index));
    }
    if request.has_body() {
        let pieces = rng.usize(1..4);
        steps.extend((1..=pieces).map(|piece| Step::Send(index, request.size * piece / pieces)));
        if request.kind != Kind::TooLarge {
            steps.push(Step::End(index));
        }
    }
    if rng.u8(..8) == 0 {
        steps.truncate(rng.usize(..=steps.len()));
        steps.push(Step::Cancel(index));
    } else if rng.u8(..3) == 0 {
        steps.push(Step::AwaitEnd(index));
    }
    steps
}
