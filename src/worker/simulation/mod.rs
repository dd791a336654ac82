//! The real worker against seeded clients, on a virtual clock.
//!
//! `SIM_SEEDS=100000` sets how many seeds are run. `SIM_SEED=7` replays one, with a trace.

#![cfg(feature = "tokio")]

mod clients;
mod h1;
mod routes;
mod scenario;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::clients::Outside;
use self::h1::verdict::{Case, Fate};
use self::scenario::Scenario;
use super::{Endpoint, Options, Worker};
use crate::backend::sim::SimBackend;
use crate::proto::h1::Service;
use crate::router::Routes;
use crate::sys::Time;

type Simulated = Worker<SimBackend<Outside>>;

/// Enough to meet every fate.
const FEWEST_SEEDS: u64 = 1000;

/// More than any head, with the framing of a chunked body.
const OVERHEAD: usize = 400;

#[test]
fn every_client_gets_its_due_whatever_the_seed() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    if let Some(seed) = number("SIM_SEED") {
        return println!("{:?}", run(seed, true).0);
    }
    let (most, time) = match number("SIM_SEEDS") {
        Some(count) => (count, Duration::MAX),
        None if std::env::var_os("CI").is_some() => (100_000, Duration::from_secs(60)),
        None => (FEWEST_SEEDS, Duration::MAX),
    };
    let (start, mut seeds, mut tally) = (Instant::now(), 0, BTreeMap::<Fate, u64>::new());
    let mut failed = Vec::new();
    while seeds < most && (seeds < FEWEST_SEEDS || start.elapsed() < time) && failed.len() < 10 {
        match catch_unwind(|| run(seeds, false).0) {
            Ok(fates) => fates.into_iter().for_each(|fate| *tally.entry(fate).or_default() += 1),
            Err(_) => failed.push(seeds),
        }
        seeds += 1;
    }
    let replay = "SIM_SEED=N cargo test --lib simulation::every -- --nocapture";
    assert!(failed.is_empty(), "seeds {failed:?} fail; replay one with {replay}");
    println!("{seeds} seeds, {} connections: {tally:?}", tally.values().sum::<u64>());
    assert!(seeds < FEWEST_SEEDS || tally.len() == Fate::COUNT, "a fate is never met: {tally:?}");
}

#[test]
fn seed_replays_to_the_nanosecond() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}

/// Returns what became of each connection, and when the worker finished.
fn run(seed: u64, trace: bool) -> (Vec<Fate>, Time) {
    let mut worker = start(seed, trace);
    while !worker.is_finished() {
        worker.turn(None).unwrap();
        check_bounds(&worker);
    }
    check_nothing_is_left(&mut worker);

    let Worker { backend: SimBackend { world, network, .. }, common, .. } = worker;
    drop(common);
    assert_eq!(Rc::strong_count(&world.clock), 1, "a handler's future or body has leaked");
    let scenario = &world.scenario;
    let cut_off = (scenario.drain + scenario.limits.shutdown_timeout).min(scenario.stop);
    let judge = |client: &clients::Client| {
        let wire = &network.wires[client.wire?];
        if trace {
            println!("judging wire {}", client.wire?);
        }
        let fate = Case { scenario, script: &client.script, wire }.judge();
        assert!(fate != Fate::NeverAccepted || network.now >= cut_off, "a client is left waiting");
        Some(fate)
    };
    (world.clients.iter().filter_map(judge).collect(), network.now)
}

fn start(seed: u64, trace: bool) -> Simulated {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::new(&mut rng, trace);
    if trace {
        println!("{scenario:#?}");
    }
    let world = Outside::new(scenario, rng.fork());
    let Outside { scenario, clock, bell, control, .. } = &world;
    let routes = Routes::new(routes::router(clock, scenario.handler_timeout())).unwrap();
    let service = Service::new(routes, scenario.limits.clone(), Arc::default(), Time::ZERO);
    let mut endpoint = Endpoint::default();
    endpoint.layers.proxy = scenario.proxy;
    let options = Options { endpoints: vec![endpoint], ..Options::default() };

    let (kernel, bell, control) = (scenario.kernel.clone(), Arc::clone(bell), Arc::clone(control));
    let worker = Worker::new(SimBackend::new(world, kernel, rng), service, options, None, control);
    worker.common.service.shared.wakes.set_worker(bell.into());
    worker
}

/// What has to hold between any two turns.
fn check_bounds(worker: &Simulated) {
    let Scenario { limits, kernel, largest, .. } = &worker.backend.world.scenario;
    assert_eq!(worker.open, worker.backend.open_connections(), "a slot has leaked");
    assert!(worker.open <= limits.max_connections, "there are too many connections");
    for slot in worker.slots.iter().flatten() {
        let unsent = slot.out.len() + slot.sending;
        assert!(unsent <= limits.max_unsent + largest + OVERHEAD, "{unsent} bytes are unsent");
        assert!(!slot.out.is_empty() || slot.out.buffer.capacity() == 0, "it keeps a buffer");
    }
    // The request in hand, the read-ahead of 16 KiB and the reads that were on their way. A growing
    // buffer may be twice its contents, and half of those may be used up.
    let ahead = 16 * 1024 + 4 * kernel.buffer_size;
    let allowance = |client: &clients::Client| {
        let wire = &worker.backend.network.wires[client.wire?];
        let is_open = wire.accepted != Time::NEVER && wire.closure.is_none();
        let may_be_orphan = wire.ended.min(wire.reset) != Time::NEVER && !worker.orphans.is_empty();
        (is_open || may_be_orphan).then_some(3 * client.script.largest + 4 * ahead)
    };
    let allowed: usize = worker.backend.world.clients.iter().filter_map(allowance).sum();
    let held = limits.max_buffered - worker.common.service.shared.budget.available();
    assert!(held <= allowed, "{held} bytes are held for {} connections", worker.open);
}

fn check_nothing_is_left(worker: &mut Simulated) {
    assert!(worker.slots.iter().all(Option::is_none), "a slot has leaked");
    assert_eq!(worker.common.timers.pop_due(Time::NEVER), None, "a timer has leaked");
    let counters = &worker.common.service.shared.counters;
    assert_eq!(counters.accepted.get(), counters.closed.get());
}
