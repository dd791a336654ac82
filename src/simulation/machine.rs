//! Runs the workers, the clients and the operator on one virtual clock.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::LocalSet;

use super::clients::Client;
use super::routes::{self, Runtime};
use super::scenario::Scenario;
use crate::simulation::backend::{Network, SimBackend};
use crate::state::WorkerState;
use crate::sys::Time;
use crate::sys::counting_allocator::{Counting, live_bytes};
use crate::transport::Layers;
use crate::worker::{
    Balancer, BalancerHandle, Control, EventLoop, Intake, Order, ReserveUse, Resources,
    ServedAddress, Steered,
};

/// Stands in for the eventfd.
#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A worker, and what the scheduler knows of it.
pub(super) struct Thread {
    pub(super) worker: EventLoop<SimBackend>,
    control: Arc<Control>,
    /// What its handlers have spawned.
    tasks: LocalSet,
    wake_flag: Arc<WakeFlag>,
    state: ThreadState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadState {
    Running,
    Paused { until: Time },
    Finished,
}

impl Thread {
    /// Whether it turns when it has something to do.
    pub(super) fn is_running(&self) -> bool {
        self.state == ThreadState::Running
    }

    /// Starts the sends that are queued, and returns whether it has anything to do.
    fn wants_turn(&mut self) -> bool {
        self.is_running() && (self.worker.flush().unwrap() || self.wake_flag.0.load(Relaxed))
    }

    fn turn(&mut self) {
        self.wake_flag.0.store(false, Relaxed);
        let _counting = Counting::set(true);
        let entered = self.tasks.enter();
        self.worker.turn(None).unwrap();
        drop(entered);
        self.run_tasks();
        if self.worker.is_finished() {
            self.state = ThreadState::Finished;
        }
    }

    /// Polls the tasks that have been woken, and returns whether all tasks have ended.
    pub(super) fn run_tasks(&mut self) -> bool {
        let waker = Arc::clone(&self.wake_flag).into();
        Pin::new(&mut self.tasks).poll(&mut Context::from_waker(&waker)).is_ready()
    }

    fn wakes_at(&self) -> Time {
        match self.state {
            ThreadState::Running => self.worker.backend().alarm,
            ThreadState::Paused { until } => until,
            ThreadState::Finished => Time::NEVER,
        }
    }
}

pub(super) struct Machine {
    pub(super) scenario: Scenario,
    pub(super) network: Rc<RefCell<Network>>,
    pub(super) threads: Vec<Thread>,
    pub(super) clients: Vec<Client>,
    pub(super) runtime: Rc<Runtime>,
    /// What earlier runs on this thread have left allocated.
    pub(super) live_at_start: usize,
    /// The references to `runtime` while no handler runs.
    references_at_start: usize,
    /// The last order that the operator has given.
    given: Order,
    rng: Rng,
}

impl Machine {
    pub(super) fn new(scenario: Scenario, mut rng: Rng) -> Self {
        let listeners = if scenario.shares_listener { 1 } else { scenario.workers };
        let network = Rc::new(RefCell::new(Network::new(listeners, scenario.descriptors)));
        let runtime = Rc::<Runtime>::default();
        let wake_flags: Vec<Arc<WakeFlag>> =
            (0..scenario.workers).map(|_| Arc::default()).collect();
        let wakers = wake_flags.iter().map(|wake_flag| Arc::clone(wake_flag).into()).collect();
        let limit = scenario.limits.max_connections;
        let balancer = Arc::new(Balancer::new(wakers, Waker::noop().clone(), limit));
        let layers = Layers { proxy: scenario.proxy, ..Layers::default() };
        let address =
            ServedAddress::new(Some(([192, 0, 2, 1], 80).into()), layers, Steered::None, None);

        let memory = scenario.memory_bound();
        let mut threads = Vec::new();
        for (index, wake_flag) in wake_flags.into_iter().enumerate() {
            let kernel = scenario.kernel.clone();
            let backend = SimBackend::new(Rc::clone(&network), index, kernel, rng.fork());
            let routes = routes::router(&runtime, &scenario).into_routes().unwrap();
            let mut worker =
                WorkerState::within(&memory, scenario.limits.clone(), Arc::default(), Time::ZERO);
            worker.http2 = scenario.http2;
            let intake = Intake {
                addresses: vec![address.clone()],
                balancer: scenario
                    .balances
                    .then(|| BalancerHandle::new(Arc::clone(&balancer), index)),
                reserve: ReserveUse::None,
                counts_local: false,
            };
            worker.memory.set_waker(Arc::clone(&wake_flag).into());
            let control = Control::new().unwrap();
            let resources = Resources::new(routes, worker);
            let worker = EventLoop::new(
                backend,
                resources,
                intake,
                Default::default(),
                Arc::clone(&control),
            );
            worker.state().wakes.set_worker(Arc::clone(&wake_flag).into());
            threads.push(Thread {
                worker,
                control,
                tasks: LocalSet::new(),
                wake_flag,
                state: ThreadState::Running,
            });
        }
        let clients =
            (0..scenario.clients).map(|it| Client::new(it, &scenario, &mut rng)).collect();
        let (live_at_start, references_at_start) = (live_bytes(), Rc::strong_count(&runtime));
        Self {
            scenario,
            network,
            threads,
            clients,
            runtime,
            live_at_start,
            references_at_start,
            given: Order::Serve,
            rng,
        }
    }

    /// How many handlers, and bodies of theirs, are alive.
    pub(super) fn handlers(&self) -> usize {
        Rc::strong_count(&self.runtime) - self.references_at_start
    }

    pub(super) fn now(&self) -> Time {
        self.network.borrow().now
    }

    pub(super) fn is_finished(&self) -> bool {
        self.threads.iter().all(|thread| thread.state == ThreadState::Finished)
    }

    /// Lets the clients act, and gives a turn to each worker that wants one. If none does, it
    /// returns when the next thing happens.
    pub(super) fn step(&mut self) -> Option<Time> {
        self.pause_and_resume();
        // Output that has just been queued may be what a client is waiting for.
        for thread in &mut self.threads {
            thread.wants_turn();
        }
        let next = self.move_clients().min(self.give_orders());

        let mut order: Vec<_> = self.threads.iter_mut().collect();
        self.rng.shuffle(&mut order);
        let mut has_turned = false;
        for thread in order {
            if !thread.wants_turn() {
                thread.worker.backend_mut().note_sleep();
                continue;
            }
            has_turned = true;
            thread.turn();
        }
        if has_turned {
            let took = Duration::from_nanos(self.rng.u64(1..20_000));
            self.skip_to(self.now() + took);
            return None;
        }
        Some(self.threads.iter().map(Thread::wakes_at).fold(next, Time::min))
    }

    pub(super) fn skip_to(&mut self, time: Time) {
        assert!(time != Time::NEVER, "the workers would sleep for ever");
        let mut network = self.network.borrow_mut();
        network.now = network.now.max(time);
    }

    /// Lets the kernel deliver what the closed sockets still hold, and the tasks come to their end.
    pub(super) fn run_out(&mut self) {
        loop {
            self.runtime.set_time(self.now());
            for thread in &mut self.threads {
                thread.run_tasks();
            }
            match self.move_clients() {
                Time::NEVER => return,
                next => self.skip_to(next),
            }
        }
    }

    fn pause_and_resume(&mut self) {
        let now = self.now();
        for (thread, pause) in self.threads.iter_mut().zip(&self.scenario.pauses) {
            match thread.state {
                ThreadState::Running if pause.contains(&now) => {
                    thread.state = ThreadState::Paused { until: pause.end };
                }
                ThreadState::Paused { until } if until <= now => {
                    thread.state = ThreadState::Running;
                    thread.worker.backend_mut().is_interrupted = self.rng.bool();
                }
                _ => {}
            }
        }
    }

    /// Returns when a client or a handler's timer next does something.
    fn move_clients(&mut self) -> Time {
        let network = &mut *self.network.borrow_mut();
        let mut next = self.runtime.set_time(network.now);
        for client in &mut self.clients {
            next = next.min(client.act(network, &self.scenario, &mut self.rng));
        }
        next
    }

    /// Returns when the next order is due.
    fn give_orders(&mut self) -> Time {
        let network = self.network.borrow();
        if self.clients.iter().all(|client| client.is_done(&network)) {
            self.scenario.drain = self.scenario.drain.min(network.now);
        }
        loop {
            let (at, order) = match self.given {
                Order::Serve => (self.scenario.drain, Order::Drain),
                Order::HandOver | Order::Drain => (self.scenario.stop, Order::Stop),
                Order::Stop => return Time::NEVER,
            };
            if at > network.now {
                return at;
            }
            self.given = order;
            for thread in &self.threads {
                thread.control.order(order);
                thread.wake_flag.wake_by_ref();
            }
        }
    }
}
