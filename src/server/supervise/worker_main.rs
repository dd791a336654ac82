//! A worker's thread: pin it, build its router and its backend, report, and serve.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use socket2::Socket;

use super::busy_poll;
use super::event::{ReadyReport, SupervisorEvent};
use super::gate::{Gates, StartOutcome};
use super::shutdown_handle::ShutdownHandle;
use crate::backend::{EpollBackend, KernelBackend, ListenSocket, Setup, UringBackend};
use crate::buffer::MemoryBound;
use crate::config::{Backend, Config};
use crate::handler::{BoxError, panic};
use crate::message::RequestIds;
use crate::metrics::WorkerMetrics;
use crate::router::{Router, Routes};
use crate::runtime::{Pool, Runtime};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::listen::label::Role;
use crate::state::WorkerState;
use crate::sys::udp::DropCounter;
use crate::sys::{self, Time};
use crate::worker::{Control, EventLoop, Intake, QuicAddress, QuicPorts, Resources};

/// The worker that a router is built for.
#[derive(Clone, Debug)]
pub struct Worker {
    index: usize,
    count: usize,
    cpu: Option<usize>,
    https_port: Option<u16>,
    shutdown: ShutdownHandle,
}

impl Worker {
    pub(crate) fn new(
        index: usize,
        count: usize,
        cpu: Option<usize>,
        https_port: Option<u16>,
        shutdown: ShutdownHandle,
    ) -> Self {
        Self { index, count, cpu, https_port, shutdown }
    }

    /// The worker's number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many workers the server has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The CPU that the worker is pinned to once its router is built, if there is one.
    pub fn cpu(&self) -> Option<usize> {
        self.cpu
    }

    /// The port of the server's first address that speaks TLS and has no
    /// [name](crate::Listener), as for [`redirect_to_https`](crate::redirect_to_https).
    pub fn https_port(&self) -> Option<u16> {
        self.https_port
    }

    /// A handle with which handlers can shut the server down, and hear that it drains.
    pub fn shutdown_handle(&self) -> ShutdownHandle {
        self.shutdown.clone()
    }
}

/// What builds each worker's router.
#[derive(Clone)]
pub(crate) enum RouterFactory {
    Plain(Arc<dyn Fn(&Worker) -> Router + Send + Sync>),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Async(Arc<AsyncRouterFactory>),
}

type AsyncRouterFactory = dyn Fn(&Worker, &Runtime) -> Result<Router, BoxError> + Send + Sync;

/// Everything that a worker's thread starts from.
pub(crate) struct WorkerSpec {
    pub(crate) role: Role,
    pub(crate) worker: Worker,
    pub(crate) factory: RouterFactory,
    pub(crate) config: Arc<Config>,
    pub(crate) memory: Arc<MemoryBound>,
    pub(crate) listeners: Vec<ListenSocket>,
    pub(crate) quic: Vec<(QuicAddress, Arc<Socket>)>,
    pub(crate) intake: Intake<Socket>,
    pub(crate) supervision: Supervision,
    pub(crate) blocking_tasks: BlockingTasks,
    pub(crate) pool: Pool,
}

/// How the supervisor gives a worker orders, and what it learns from the worker.
#[derive(Clone)]
pub(crate) struct Supervision {
    pub(crate) control: Arc<Control>,
    pub(crate) metrics: Arc<WorkerMetrics>,
    pub(crate) events: Sender<SupervisorEvent>,
}

/// What applies to the tasks of `spawn_blocking` on a worker's runtime.
#[derive(Clone)]
pub(crate) struct BlockingTasks {
    /// The CPUs of the whole process.
    pub(crate) cpus: Vec<usize>,
    /// The longest that the end of the runtime waits for them.
    pub(crate) grace: Duration,
}

impl WorkerSpec {
    pub(super) fn run(self, gates: &Arc<Gates>) {
        let (role, index, name) = (self.role, self.worker.index, self.name());
        let (events, grace) = (self.supervision.events.clone(), self.blocking_tasks.grace);
        // The runtime is owned here, so that it outlives a loop that fails or panics.
        let runtime = Runtime::new(self.blocking_tasks.cpus.clone(), self.worker.count);
        let result = catch_unwind(AssertUnwindSafe(|| self.prepare_and_serve(&runtime, gates)))
            .unwrap_or_else(|payload| Err(panicked(&name, payload)));
        let _ = events.send(SupervisorEvent::Drained(role, index, result));
        let time_left =
            runtime.has_tasks_of_its_own().then(|| runtime.block_on(gates.end.opened()));
        runtime.shut_down(grace.min(time_left.unwrap_or_default()));
        let _ = events.send(SupervisorEvent::Ended(role, index));
    }

    fn name(&self) -> String {
        match self.role {
            Role::Admin => "the admin listener".into(),
            _ => format!("worker {}", self.worker.index),
        }
    }

    fn prepare_and_serve(
        mut self,
        runtime: &Runtime,
        gates: &Arc<Gates>,
    ) -> Result<(), ServerError> {
        self.supervision.metrics.counters.make_current();
        self.memory.make_current();
        // Threads that are started with the router would inherit the one CPU, so pinning comes
        // after it. It comes before the buffers and the ring, which belong on that CPU's node.
        let mut router = self.build_router(runtime)?;
        let shutdown_work = router.take_shutdown_work();
        if router.uses_pool() {
            let Worker { count, cpu, .. } = self.worker;
            runtime.join_pool(&self.pool, count, cpu.is_some()).map_err(cannot_start_tokio)?;
        }
        self.pin()?;
        let routes =
            self.routes_of(router).map_err(|why| ServerError::new(ServerErrorKind::Router, why))?;
        if routes.is_async {
            runtime.start_on_worker().map_err(cannot_start_tokio)?;
        } else if self.role == Role::Serve {
            runtime.start_companion().map_err(cannot_start_tokio)?;
        }
        let has_shutdown_work = !shutdown_work.is_empty();
        if has_shutdown_work {
            let (gates, events) = (Arc::clone(gates), self.supervision.events.clone());
            let start = async move { gates.shutdown_work.opened().await };
            runtime.spawn_in_order(start, shutdown_work, move || {
                _ = events.send(SupervisorEvent::WorkDone)
            });
        }
        let resources = Resources::new(routes, self.build_service());
        let udp_sockets: Vec<Arc<Socket>> =
            self.quic.iter().map(|(_, socket)| Arc::clone(socket)).collect();
        let counters = &self.supervision.metrics.counters;
        counters.udp_drops.get_or_init(|| udp_sockets.iter().map(DropCounter::new).collect());
        let setup = Setup {
            udp_sockets,
            listeners: std::mem::take(&mut self.listeners),
            event_fd: self.supervision.control.event_fd(),
            on_runtime: runtime.is_on_worker(),
            tiny: self.config.tiny_buffers,
            memory: Arc::clone(&self.memory),
        };

        let mut report = ReadyReport {
            backend: Backend::Epoll,
            busy_polls: false,
            has_shutdown_work,
            warnings: Vec::new(),
        };
        // The backend must hold the last reference to the listeners, so that a drain closes them.
        if let Some(backend) = self.try_io_uring(&setup, &mut report.warnings)? {
            drop(setup);
            report.backend = Backend::IoUring;
            return self.serve(backend, resources, runtime, report, gates);
        }
        let backend = EpollBackend::new(&setup).map_err(|error| {
            ServerError::caused_by(ServerErrorKind::Backend, "cannot set up epoll", error)
        })?;
        drop(setup);
        self.serve(backend, resources, runtime, report, gates)
    }

    fn build_router(&self, runtime: &Runtime) -> Result<Router, ServerError> {
        match &self.factory {
            RouterFactory::Plain(build) => Ok(build(&self.worker)),
            RouterFactory::Async(build) => {
                runtime.start_on_worker().map_err(cannot_start_tokio)?;
                let what = format!("worker {} cannot build its router", self.worker.index);
                build(&self.worker, runtime)
                    .map_err(|error| ServerError::caused_by(ServerErrorKind::Router, &what, error))
            }
        }
    }

    /// Fits the router to this worker's listeners.
    fn routes_of(&self, router: Router) -> Result<Routes, String> {
        let mut routes = router.into_routes()?;
        let layers = || self.intake.addresses.iter().map(|address| &address.layers);
        let names: Vec<&str> = layers().filter_map(|layers| layers.name.as_deref()).collect();
        routes.check_listeners(&names)?;
        if layers().any(|layers| layers.has_several_certificates()) {
            routes.expect_misdirection();
        }
        Ok(routes)
    }

    fn pin(&self) -> Result<(), ServerError> {
        let Some(cpu) = self.worker.cpu else { return Ok(()) };
        if sys::pin_to_cpu(cpu) {
            return Ok(());
        }
        // Without a list, the CPU is one of the process's own, and so only a sandbox can refuse it.
        let cure = if self.config.cpus.is_some() {
            format!(
                "{} accepts CPUs that are online and in the process's cpuset, and ",
                self.config.sources.cpus
            )
        } else {
            String::new()
        };
        Err(ServerError::config(format!(
            "cannot pin a worker to CPU {cpu}: {cure}sched_setaffinity has to be allowed, unless \
             pinning is off (CORELANE_PIN=off or Server::pin)"
        )))
    }

    fn build_service(&mut self) -> WorkerState {
        let counters = Arc::clone(&self.supervision.metrics.counters);
        let mut worker =
            WorkerState::within(&self.memory, self.config.limits.clone(), counters, Time::now());
        worker.cancel_on_close = self.config.cancel_on_close;
        worker.observer = self.supervision.metrics.observer();
        worker.logs_headers = self.supervision.metrics.logs_headers();
        let ids = || Box::new(RequestIds::new(self.config.request_id_header.clone()));
        worker.request_ids = self.config.request_id.then(ids);
        worker.http2 = cfg!(feature = "http2") && self.config.http2;
        for address in &mut self.intake.addresses {
            address.layers.offer(worker.http2);
        }
        worker
    }

    /// Returns `None` if the worker is to use epoll.
    fn try_io_uring(
        &self,
        setup: &Setup,
        warnings: &mut Vec<String>,
    ) -> Result<Option<UringBackend>, ServerError> {
        if self.config.backend == Backend::Epoll {
            return Ok(None);
        }
        match UringBackend::new(setup) {
            Ok(backend) => {
                if busy_poll::wanted(&self.config).budget > 0 {
                    warnings.push("io_uring has no busy-poll budget, so it is ignored".into());
                }
                Ok(Some(backend))
            }
            Err(why) if self.config.backend == Backend::Auto => {
                warnings.push(format!("{why}; using epoll"));
                Ok(None)
            }
            Err(why) => {
                let source = self.config.sources.backend;
                let verb = source.spell("set", "call");
                let cure = source.set_to("epoll", "Backend::Epoll");
                Err(ServerError::new(ServerErrorKind::Backend, format!("{why}, or {verb} {cure}")))
            }
        }
    }

    fn serve(
        self,
        backend: impl KernelBackend,
        resources: Resources,
        runtime: &Runtime,
        mut report: ReadyReport,
        gates: &Gates,
    ) -> Result<(), ServerError> {
        let what = format!("{} failed", self.name());
        let failed = |error| ServerError::caused_by(ServerErrorKind::Worker, &what, error);
        let Self { role, worker, config, quic, intake, supervision, .. } = self;
        let addresses = quic.into_iter().map(|(address, _)| address).collect();
        let quic = QuicPorts::new(addresses, worker.index as u16, resources.worker())
            .map_err(ServerError::config)?;
        let Supervision { control, metrics, events } = supervision;
        let apply = |settings| backend.busy_poll(settings);
        let polling = busy_poll::enable(&config, report.backend, runtime.is_on_worker(), apply)?;
        report.busy_polls = polling.is_enabled;
        report.warnings.extend(polling.warning);
        metrics.register_thread(report.backend.to_string(), worker.cpu);
        runtime.attach(&backend).map_err(failed)?;

        // No connection is taken before all workers are ready, or a failed start would lose it.
        if events.send(SupervisorEvent::Ready(role, report)).is_err()
            || runtime.block_on(gates.start.opened()) == StartOutcome::GiveUp
        {
            return Ok(());
        }
        let event_loop = EventLoop::new(backend, resources, intake, quic, control);
        runtime.serve(event_loop, polling.wait).map_err(failed)
    }
}

fn cannot_start_tokio(error: std::io::Error) -> ServerError {
    ServerError::caused_by(ServerErrorKind::System, "cannot start tokio", error)
}

fn panicked(name: &str, payload: Box<dyn Any + Send>) -> ServerError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let error = ServerError::new(ServerErrorKind::Worker, format!("{name} panicked: {text}"));
    panic::discard(payload);
    error
}
