//! One worker against QUIC clients, on paths that lose, repeat and reorder.
//!
//! QUIC and TLS draw random numbers of their own, so a seed replays its script and not each packet.

#![cfg(feature = "http3")]

mod client;
mod path;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::client::{Client, Fate, SERVER};
use super::backend::{Network, SimBackend};
use super::routes::{self, Runtime};
use super::scenario::Scenario;
use crate::config::Limits;
use crate::state::WorkerState;
use crate::sys::Time;
use crate::transport::{Generation, Layers, QuicSettings};
use crate::worker::{
    ConnectionQuota, Control, EventLoop, Intake, Order, QuicAddress, QuicPorts, ReserveUse,
    Resources,
};
use crate::{Router, Tls};

/// Enough to meet every fate.
const FEWEST_SEEDS: u64 = 40;

/// The clients start within this time, and a drain may.
const SPAN: Duration = Duration::from_secs(2);
const LONGEST_RUN: Duration = Duration::from_secs(600);

#[test]
fn every_request_is_answered_or_visibly_rejected() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    // A seed costs about a hundred times as much as one over TCP.
    let count = number("SIM_SEEDS").map_or(FEWEST_SEEDS, |seeds| FEWEST_SEEDS.max(seeds / 100));
    let seeds = number("SIM_SEED").map_or(0..count, |seed| seed..seed + 1);
    let mut fates = BTreeMap::<Fate, u64>::new();
    for seed in seeds.clone() {
        let outcome = std::panic::catch_unwind(|| World::new(Rng::with_seed(seed)).run());
        for fate in outcome.unwrap_or_else(|_| panic!("SIM_SEED={seed} fails")) {
            *fates.entry(fate).or_default() += 1;
        }
    }
    println!("HTTP/3 requests: {fates:?}");
    assert!(seeds.count() == 1 || fates.len() == Fate::COUNT, "a fate is never met");
}

struct World {
    worker: EventLoop<SimBackend>,
    control: Arc<Control>,
    network: Rc<RefCell<Network>>,
    runtime: Rc<Runtime>,
    /// The tags of the requests that have reached a handler.
    handled: Rc<RefCell<BTreeSet<usize>>>,
    clients: Vec<Client>,
    drain: Time,
    rng: Rng,
}

impl World {
    fn new(mut rng: Rng) -> Self {
        // QUIC looks back from the present, so the clock does not start at its origin.
        let start = Time::ZERO + Duration::from_secs(100);
        let network = Rc::new(RefCell::new(Network::new(1, 0)));
        network.borrow_mut().now = start;
        // Losses in a handshake can make a client back off for longer than the defaults.
        let limits = Limits::new()
            .head_timeout(Duration::from_secs(60))
            .shutdown_timeout(Duration::from_secs(120))
            .http2_max_streams(rng.choice([2, 256]).unwrap())
            .http2_stream_window(rng.choice([0, 1 << 20]).unwrap())
            .max_unsent(rng.choice([1, 64 << 10]).unwrap());
        let scenario = Scenario { limits, ..Scenario::new(&mut rng, false) };
        let (runtime, handled) = (Rc::default(), Rc::default());
        let routes = router(&runtime, &scenario, &network, &handled).into_routes().unwrap();

        let state = WorkerState::new(scenario.limits, Arc::default(), start);
        let tls = Tls::from_pem_files(client::pem("ec"), client::pem("ec-key")).load().unwrap();
        let address = QuicAddress {
            address: SERVER,
            layers: Layers { tls: Some(tls), ..Layers::default() },
            proxies: None,
            settings: QuicSettings {
                address: SERVER,
                generation: Arc::new(Generation::new(1)),
                secret: [7; 32],
            },
            quota: ConnectionQuota::new(state.memory.bound()),
        };
        let ports = QuicPorts::new(vec![address], 0, &state).unwrap();
        let intake = Intake {
            addresses: Vec::new(),
            balancer: None,
            reserve: ReserveUse::None,
            counts_local: false,
        };
        let backend = SimBackend::new(Rc::clone(&network), 0, scenario.kernel, rng.fork());
        let (resources, control) = (Resources::new(routes, state), Control::new().unwrap());
        let worker = EventLoop::new(backend, resources, intake, ports, Arc::clone(&control));
        let clients = (0..rng.usize(1..=4))
            .map(|index| Client::new(index, start, SPAN, rng.fork()))
            .collect();
        let drain = if rng.bool() { start + SPAN.mul_f64(rng.f64()) } else { Time::NEVER };
        Self { worker, control, network, runtime, handled, clients, drain, rng }
    }

    fn run(mut self) -> Vec<Fate> {
        let (at_rest, references) = (self.worker.held_bytes(), Rc::strong_count(&self.runtime));
        let (end, drains) = (self.now() + LONGEST_RUN, self.drain != Time::NEVER);
        while let next = self.step()
            && next != Time::NEVER
        {
            assert!(next < end, "a connection never ends");
            let counters = &self.worker.state().counters;
            if counters.accepted.get() == counters.closed.get() && !self.worker.has_quic_work() {
                assert!(self.worker.held_bytes() <= at_rest, "a closed connection holds memory");
            }
            let later = next.max(self.now() + Duration::from_nanos(1));
            self.network.borrow_mut().now = later;
        }
        assert_eq!(self.worker.is_finished(), drains);
        if !drains {
            assert_eq!(self.worker.held_bytes(), at_rest, "the account has not come to rest");
            assert!(!self.worker.has_timer(), "a timer has leaked");
        }
        assert_eq!(Rc::strong_count(&self.runtime), references, "a handler has leaked");
        let counters = &self.worker.state().counters;
        assert_eq!(counters.accepted.get(), counters.closed.get());
        let handled = self.handled.borrow();
        self.clients.iter().flat_map(|client| client.judge(&handled, drains)).collect()
    }

    fn now(&self) -> Time {
        self.network.borrow().now
    }

    /// Lets everybody act once, and returns when the next thing happens.
    fn step(&mut self) -> Time {
        let now = self.now();
        let mut next = self.runtime.set_time(now);
        let socket = &mut self.worker.backend_mut().udp;
        for client in &mut self.clients {
            next = next.min(client.act(socket, now));
        }
        socket.sent.clear();
        let is_ordered = self.drain <= now;
        if is_ordered {
            self.control.order(Order::Drain);
            self.drain = Time::NEVER;
        }
        if self.worker.is_finished() {
            next
        } else if self.worker.flush().unwrap() || is_ordered {
            self.worker.turn(None).unwrap();
            self.now() + Duration::from_nanos(self.rng.u64(1..20_000))
        } else {
            self.worker.backend_mut().note_sleep();
            next.min(self.worker.backend().alarm).min(self.drain)
        }
    }
}

fn router(
    runtime: &Rc<Runtime>,
    scenario: &Scenario,
    network: &Rc<RefCell<Network>>,
    handled: &Rc<RefCell<BTreeSet<usize>>>,
) -> Router {
    let (network, handled) = (Rc::clone(network), Rc::clone(handled));
    routes::router(runtime, scenario)
        .get("/Costly/{tag}/{size}/{nap}", move |req, reply| {
            network.borrow_mut().spend(Duration::from_micros(100) * req.param_as("nap")?);
            reply.bytes(routes::content(req.param_as("tag")?, req.param_as("size")?))
        })
        .wrap(move |req, reply, next| {
            assert!(handled.borrow_mut().insert(req.param_as("tag")?), "it is handled twice");
            next.run(req, reply)
        })
}
