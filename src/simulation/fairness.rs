//! One worker whose handlers and handshakes cost virtual time, and judges of how it shares that out.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::backend::{Kernel, Network, Path, SimBackend};
use crate::Router;
use crate::config::Limits;
use crate::state::{SLICE, WorkerState};
use crate::sys::Time;
use crate::transport::Layers;
use crate::worker::{Control, EventLoop, Intake, ReserveUse, Resources, ServedAddress, Steered};

const SEEDS: u64 = 40;

/// When the established clients have all had their first answer.
const START: Duration = Duration::from_secs(1);

const PATH: Path = Path {
    window: 1 << 20,
    send_buffer: 1 << 20,
    latency: Duration::ZERO,
    fin_timeout: Duration::MAX,
};

#[derive(Clone, Copy, Debug)]
struct Request {
    client: usize,
    arrives: Time,
    cost: Duration,
}

/// A request whose handler was called.
#[derive(Clone, Copy, Debug)]
struct Call {
    request: Request,
    started: Time,
}

impl Call {
    fn ended(&self) -> Time {
        self.started + self.request.cost
    }
}

/// The clients, each of which connects with its first request, and their requests.
#[derive(Default)]
struct Load {
    speaks_http2: Vec<bool>,
    requests: Vec<Request>,
}

/// What a load has come to.
struct Run {
    /// In the order in which they were made.
    calls: Vec<Call>,
    network: Rc<RefCell<Network>>,
    /// Each client's wire.
    wires: Vec<Option<usize>>,
}

impl Load {
    fn add_client(&mut self, speaks_http2: bool) -> usize {
        self.speaks_http2.push(speaks_http2 && cfg!(feature = "http2"));
        self.speaks_http2.len() - 1
    }

    fn add_established_client(&mut self, speaks_http2: bool) -> usize {
        let client = self.add_client(speaks_http2);
        self.requests.push(Request { client, arrives: Time::ZERO, cost: Duration::ZERO });
        client
    }

    fn add_request(&mut self, client: usize, after_start: Duration, cost: Duration) {
        self.requests.push(Request { client, arrives: Time::ZERO + START + after_start, cost });
    }

    fn run(&mut self, limits: Limits, handshake_cost: Duration, rng: &mut Rng) -> Run {
        self.requests.sort_by_key(|request| request.arrives);
        let network = Rc::new(RefCell::new(Network::new(1, usize::MAX / 2)));
        let calls = Rc::new(RefCell::new(Vec::new()));
        let (requests, clock, log) =
            (self.requests.clone(), Rc::clone(&network), Rc::clone(&calls));
        let router = Router::new().get("/{number}", move |req, reply| {
            let request = requests[req.param_as::<usize>("number")?];
            log.borrow_mut().push(Call { request, started: clock.borrow().now });
            clock.borrow_mut().spend(request.cost);
            reply.text("ok")
        });
        let kernel = Kernel {
            completes_late: rng.bool(),
            buffers: usize::MAX,
            buffer_size: 1 << 20,
            dates_input: true,
            handshake_cost,
            trace: false,
        };
        let backend = SimBackend::new(Rc::clone(&network), 0, kernel, rng.fork());
        let mut worker = start_worker(backend, router, limits);

        let mut wires = vec![None; self.speaks_http2.len()];
        let mut requests = self.requests.iter().enumerate().peekable();
        loop {
            let now = network.borrow().now;
            while let Some((number, request)) = requests.next_if(|(_, next)| next.arrives <= now) {
                let (network, wire) = (&mut *network.borrow_mut(), &mut wires[request.client]);
                let bytes = encode(number, self.speaks_http2[request.client], wire.is_none());
                let wire = *wire.get_or_insert_with(|| network.connect(PATH, 0).unwrap());
                assert_eq!(network.wires[wire].write(&bytes, request.arrives), bytes.len());
            }
            if worker.flush().unwrap() {
                worker.turn(None).unwrap();
            } else if let Some((_, next)) = requests.peek() {
                worker.backend_mut().note_sleep();
                network.borrow_mut().now = next.arrives;
            } else {
                return Run { calls: calls.take(), network, wires };
            }
        }
    }
}

fn start_worker(backend: SimBackend, router: Router, limits: Limits) -> EventLoop<SimBackend> {
    let mut worker = WorkerState::new(limits, Arc::default(), Time::ZERO);
    worker.http2 = cfg!(feature = "http2");
    let address = Some(([192, 0, 2, 1], 80).into());
    let intake = Intake {
        addresses: vec![ServedAddress::new(address, Layers::default(), Steered::None, None)],
        balancer: None,
        reserve: ReserveUse::None,
        counts_local: false,
    };
    let resources = Resources::new(router.into_routes().unwrap(), worker);
    EventLoop::new(backend, resources, intake, Default::default(), Control::new().unwrap())
}

fn encode(number: usize, is_http2: bool, is_first: bool) -> Vec<u8> {
    if !is_http2 {
        return format!("GET /{number} HTTP/1.1\r\nHost: a\r\n\r\n").into();
    }
    // The preface, empty SETTINGS, and a WINDOW_UPDATE of 16 MiB.
    let opening =
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x04\x08\0\0\0\0\0\x01\0\0\0";
    let path = format!("/{number}");
    let block = [&b"\x82\x86\x01\x01a\x04"[..], &[path.len() as u8], path.as_bytes()].concat();
    let (header, stream) = ([0, 0, block.len() as u8, 1, 5], (2 * number as u32 + 1).to_be_bytes());
    [if is_first { &opening[..] } else { &[] }, &header, &stream, &block].concat()
}

impl Run {
    fn calls_of(&self, client: usize) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.request.client == client)
    }

    /// The longest that an HTTP/1.1 client's socket got a reply after its handler had returned.
    fn longest_held_reply(&self, client: usize) -> Duration {
        let network = self.network.borrow();
        let wire = &network.wires[self.wires[client].unwrap()];
        let reply_len = wire.output.len() / self.calls_of(client).count();
        let held = self.calls_of(client).enumerate().map(|(index, call)| {
            let transfer = wire.transfers.iter().find(|it| it.end >= (index + 1) * reply_len);
            transfer.unwrap().done.since(call.ended())
        });
        held.max().unwrap()
    }
}

/// The longest that one of `calls` was ready, and none of them ran.
fn longest_wait<'a>(calls: impl Iterator<Item = &'a Call>) -> Duration {
    let (mut free, mut longest) = (Time::ZERO, Duration::ZERO);
    for call in calls {
        longest = longest.max(call.started.since(call.request.arrives.max(free)));
        free = call.ended();
    }
    longest
}

#[test]
fn no_connection_that_is_ready_waits_longer_than_the_budget_allows() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let dearest = Duration::from_micros([300, 2000, 20_000][rng.usize(..3)]);
        let handshake = Duration::from_micros([0, 500, 3000][rng.usize(..3)]);
        let (mut load, established) = (Load::default(), rng.usize(2..6));
        let light = load.add_established_client(rng.bool());
        for number in 0..100 {
            load.add_request(light, dearest * 3 * number, Duration::ZERO);
        }
        for _ in 1..established {
            let (client, burst_at) =
                (load.add_established_client(rng.bool()), dearest * rng.u32(..50));
            for _ in 0..200 {
                load.add_request(client, burst_at, dearest.mul_f64(rng.f64()));
            }
        }
        let storm_at = dearest * rng.u32(..50);
        for _ in 0..rng.usize(..300) {
            let client = load.add_client(false);
            load.add_request(client, storm_at, dearest.mul_f64(rng.f64()));
        }
        let run = load.run(Limits::new(), handshake, rng);
        assert_eq!(run.calls.len(), load.requests.len(), "seed {seed} loses a request");

        // In a turn, each connection has a slice and overruns it by a call, and so do the newcomers.
        let step = SLICE + dearest + handshake;
        let turn = (step * established as u32).mul_f64(9.0 / 8.0) + step;
        for client in 0..established {
            let wait = longest_wait(run.calls_of(client));
            assert!(wait <= 2 * turn, "seed {seed}: client {client} waits for {wait:?}");
        }
        let wait = longest_wait(run.calls.iter().filter(|call| call.request.client >= established));
        assert!(wait <= 3 * turn, "seed {seed}: no new client is served for {wait:?}");
        for client in (0..load.speaks_http2.len()).filter(|&client| !load.speaks_http2[client]) {
            let held = run.longest_held_reply(client);
            assert!(held <= SLICE + step, "seed {seed}: a reply to {client} is held for {held:?}");
        }
    }
}

#[test]
fn overload_costs_only_the_excess() {
    const COST: Duration = Duration::from_millis(10);
    const LIMIT: Duration = Duration::from_millis(100);
    const LENGTH: Duration = Duration::from_secs(2);
    // With no kept connections, each request has a new one.
    for (kept, is_http2) in [(0, false), (400, false), (1, true), (4, true)] {
        for (times_capacity, seed) in [(2, 0), (2, 1), (5, 2), (5, 3)] {
            let mut load = Load::default();
            let clients: Vec<_> =
                (0..kept).map(|_| load.add_established_client(is_http2)).collect();
            let count = (LENGTH.div_duration_f64(COST) as u32) * times_capacity;
            for number in 0..count {
                let client = clients.get(number as usize % kept.max(1)).copied();
                let client = client.unwrap_or_else(|| load.add_client(false));
                load.add_request(client, COST * number / times_capacity, COST);
            }
            let limits = Limits::new().max_queue_delay(LIMIT);
            let run = load.run(limits, Duration::ZERO, &mut Rng::with_seed(seed));

            let case =
                format!("{kept} kept, HTTP/2 {is_http2}, at {times_capacity} times capacity");
            let is_in_time = |call: &&Call| call.started <= call.request.arrives + LIMIT * 3 / 2;
            let useful: Duration =
                run.calls.iter().filter(is_in_time).map(|it| it.request.cost).sum();
            assert!(useful >= LENGTH.mul_f64(0.95), "{case}: {useful:?} of work is in time");
            let end = run.calls.last().unwrap().ended();
            assert!(end <= Time::ZERO + START + LENGTH + 2 * LIMIT, "{case}: it ends at {end:?}");
        }
    }
}
