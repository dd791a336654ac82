//! Real workers against seeded clients, on a virtual clock.
//!
//! Only `h1`, `h2` and `websocket` know a protocol. They join the rest through
//! [`conversation::Conversation`]. `h3` has no TCP, and so has a run of its own.
//!
//! `SIM_SEEDS=100000` sets how many seeds are run. `SIM_SEED=7` replays one, with a trace.

mod backend;
mod calls;
mod clients;
mod conversation;
mod fairness;
mod h1;
mod h2;
mod h3;
mod invariants;
mod kinds;
mod machine;
mod record;
mod routes;
mod scenario;
mod timeline;
mod websocket;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::calls::{Orphan, Served};
use self::invariants::Admission;
use self::machine::Machine;
use self::record::{Fate, Record, StreamFate};
use self::scenario::Scenario;
use self::timeline::{SLACK, Timeline};
use crate::simulation::backend::{Closure, Network, Wire};
use crate::sys::Time;
use crate::worker::ACCEPT_RETRY;

/// Enough to meet every fate.
const FEWEST_SEEDS: u64 = 1000;

/// On the virtual clock. It is far more than any client's script takes.
const LONGEST_RUN: Duration = Duration::from_hours(10);

/// What one run came to.
#[derive(Debug, PartialEq)]
struct Outcome {
    fates: Vec<Fate>,
    streams: Vec<StreamFate>,
    orphans: Vec<Orphan>,
    /// When the last worker finished.
    end: Time,
}

#[test]
fn every_client_gets_its_due_whatever_the_seed() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    if let Some(seed) = number("SIM_SEED") {
        return println!("{:?}", run(seed, true));
    }
    let (most, time) = match number("SIM_SEEDS") {
        Some(count) => (count, Duration::MAX),
        None if std::env::var_os("CI").is_some() => (100_000, Duration::from_secs(60)),
        None => (FEWEST_SEEDS, Duration::MAX),
    };
    let (start, mut seeds, mut failed) = (Instant::now(), 0, Vec::new());
    let (mut fates, mut streams, mut orphans) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    while seeds < most && (seeds < FEWEST_SEEDS || start.elapsed() < time) && failed.len() < 10 {
        match catch_unwind(|| run(seeds, false)) {
            Ok(outcome) => {
                count(outcome.fates, &mut fates);
                count(outcome.streams, &mut streams);
                count(outcome.orphans, &mut orphans);
            }
            Err(_) => failed.push(seeds),
        }
        seeds += 1;
    }
    let replay = "SIM_SEED=N cargo test --all-features --lib simulation::every -- --nocapture";
    assert!(failed.is_empty(), "seeds {failed:?} fail; replay one with {replay}");
    let connections: u64 = fates.values().sum();
    println!("{seeds} seeds, {connections} connections: {fates:?}, orphans: {orphans:?}");
    println!("{} HTTP/2 streams: {streams:?}", streams.values().sum::<u64>());
    let has_met_all = fates.len() == Fate::COUNT
        && orphans.len() == Orphan::COUNT
        && (streams.len() == StreamFate::COUNT || !cfg!(feature = "http2"));
    assert!(seeds < FEWEST_SEEDS || has_met_all, "a fate is never met");
}

/// In this seed, a relayed body waits in the socket for longer than its timeout, behind output that
/// the client is slow to take. Fewer than one in 50,000 get there.
#[test]
fn body_that_the_server_leaves_unread_is_not_late() {
    let outcome = run(98217, false);
    assert!(!outcome.fates.contains(&Fate::BrokeOff), "{outcome:?}");
}

#[test]
fn seed_replays_to_the_nanosecond() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}

#[test]
fn every_client_gets_its_due_from_64_workers() {
    let scenarios = (0..).map(Rng::with_seed).map(|mut rng| (Scenario::new(&mut rng, false), rng));
    for (scenario, rng) in scenarios.filter(|(scenario, _)| scenario.largest > 100).take(4) {
        let pauses = vec![Time::NEVER..Time::NEVER; 64];
        play(Scenario { workers: 64, clients: 40, pauses, ..scenario }, rng);
    }
}

fn count<T: Ord>(items: Vec<T>, tally: &mut BTreeMap<T, u64>) {
    for item in items {
        *tally.entry(item).or_default() += 1;
    }
}

fn run(seed: u64, trace: bool) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    play(Scenario::new(&mut rng, trace), rng)
}

fn play(scenario: Scenario, rng: Rng) -> Outcome {
    if scenario.kernel.trace {
        println!("{scenario:#?}");
    }
    let mut machine = Machine::new(scenario, rng);
    let mut admission = Admission::default();
    while !machine.is_finished() {
        let handlers = machine.handlers();
        if let Some(next) = machine.step() {
            assert!(machine.now() < Time::ZERO + LONGEST_RUN, "a connection never ends");
            admission.check(&machine, next);
            machine.skip_to(next);
        } else {
            invariants::check_bounds(&machine);
            invariants::check_account(&machine, handlers);
        }
    }
    let end = machine.now();
    machine.run_out();
    invariants::check_nothing_is_left(&mut machine);
    invariants::check_balance(&machine);
    let outcome = judge(&machine, end);
    machine.threads.clear();
    assert_eq!(Rc::strong_count(&machine.runtime), 1, "a handler's future or body has leaked");
    outcome
}

/// Judges each connection, and then each call of a handler.
fn judge(machine: &Machine, end: Time) -> Outcome {
    let Machine { scenario, threads, clients, runtime, .. } = machine;
    let network = machine.network.borrow();
    let drains = threads.iter().map(|thread| thread.worker.backend().stopped_listening);
    let timelines: Vec<_> =
        drains.enumerate().map(|(worker, drain)| Timeline::new(scenario, worker, drain)).collect();

    let (mut fates, mut streams) = (Vec::new(), Vec::new());
    let mut judged = BTreeMap::new();
    for (index, client) in clients.iter().enumerate() {
        let Some(number) = client.wire else { continue };
        if scenario.kernel.trace {
            println!("judging client {index} on wire {number}");
        }
        let wire = &network.wires[number];
        let Some(worker) = wire.worker else {
            assert!(timelines.iter().any(|it| it.cut_off <= end), "a client is left waiting");
            fates.push(Fate::NeverAccepted);
            continue;
        };
        let closure = wire.closure.expect("it was never closed");
        let is_replaced = is_place_needed(scenario, &network, wire, closure);
        let is_crowded = is_replaced || is_descriptor_needed(&network, &timelines, closure.at);
        let timeline = &timelines[worker];
        let owed = client.conversation.owed(&wire.output);
        let record =
            Record { scenario, wire, timeline, runtime, closure, owed, is_crowded, is_replaced };
        streams.extend(client.conversation.judge_streams(&record));
        let fate = client.conversation.judge(&record);
        fates.push(fate);
        judged.insert(index, (record, fate));
    }

    let mut calls = Vec::new();
    for &call in runtime.calls.borrow().iter() {
        let (record, fate) = &judged[&call.client()];
        let conversation = &*clients[call.client()].conversation;
        calls.push(Served { call, record, conversation, fate: *fate });
    }
    let orphans = calls.iter().filter_map(|served| served.judge(&calls)).collect();
    Outcome { fates, streams, orphans, end }
}

/// Whether the wire's worker was at its limit, and took another connection in the same turn.
fn is_place_needed(scenario: &Scenario, network: &Network, wire: &Wire, closure: Closure) -> bool {
    closure.open >= scenario.limits.max_connections
        && network.wires.iter().any(|new| new.worker == wire.worker && new.adopted == closure.at)
}

/// Whether a worker had lacked a descriptor, and had yet to try again.
fn is_descriptor_needed(network: &Network, timelines: &[Timeline], at: Time) -> bool {
    let Some(&shortage) = network.shortages.iter().rfind(|&&shortage| shortage <= at) else {
        return false;
    };
    timelines.iter().any(|timeline| at <= timeline.after(shortage, ACCEPT_RETRY) + SLACK)
}
