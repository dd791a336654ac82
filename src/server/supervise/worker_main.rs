//! A worker's thread: pin it, build its router and its backend, report, and serve.

use std::any::Any;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use socket2::Socket;

use super::busy_poll::{self, BusyPollStatus};
use super::event::{ReadyReport, SupervisorEvent};
use super::gate::{Gate, Runtime};
use super::shutdown_handle::ShutdownHandle;
use crate::backend::{self, EpollBackend, Setup, UringBackend};
use crate::config::{Backend, Config, Limits};
use crate::handler::panic;
use crate::metrics::WorkerMetrics;
use crate::router::{Router, ShutdownWork};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::listen::label::Role;
use crate::service::Service;
use crate::sys::{self, Time};
use crate::worker::{self, BalancerHandle, Control, Options, Resources};

/// The worker that a router is built for.
#[derive(Clone, Debug)]
pub struct Worker {
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) cpu: Option<usize>,
    pub(crate) shutdown: ShutdownHandle,
}

impl Worker {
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

    /// A handle with which handlers can shut the server down, and hear that it drains.
    pub fn shutdown_handle(&self) -> ShutdownHandle {
        self.shutdown.clone()
    }
}

/// What builds each worker's router.
#[derive(Clone)]
pub(crate) enum RouterFactory {
    Plain(Arc<dyn Fn(&Worker) -> Router + Send + Sync>),
    #[cfg(feature = "tokio")]
    Async(Arc<AsyncRouterFactory>),
}

#[cfg(feature = "tokio")]
type AsyncRouterFactory =
    dyn Fn(&Worker, &Runtime) -> Result<Router, crate::BoxError> + Send + Sync;

/// Whether the server's start has succeeded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartOutcome {
    /// Every worker is ready.
    Accept,
    /// A worker or a later step of the start has failed.
    GiveUp,
}

/// Where a worker's thread waits for the others.
#[derive(Default)]
pub(crate) struct Gates {
    /// Opens when the start of the whole server has succeeded or failed.
    pub(crate) start: Gate<StartOutcome>,
    /// Opens when every worker has drained.
    pub(crate) shutdown_work: Gate<()>,
    /// Opens when all shutdown work is over, with the time that is left for blocking tasks.
    pub(crate) end: Gate<Duration>,
}

/// Everything that a worker's thread starts from.
pub(crate) struct WorkerSpec {
    pub(crate) role: Role,
    pub(crate) worker: Worker,
    pub(crate) factory: RouterFactory,
    pub(crate) config: Arc<Config>,
    pub(crate) setup: Setup,
    pub(crate) options: Options,
    pub(crate) balancer_handle: Option<BalancerHandle<Socket>>,
    /// Whether the worker belongs to `corelane::serve`.
    pub(crate) is_embedded: bool,
    pub(crate) control: Arc<Control>,
    pub(crate) metrics: Arc<WorkerMetrics>,
    /// The CPUs of the whole process.
    #[cfg(feature = "tokio")]
    pub(crate) allowed_cpus: Vec<usize>,
    pub(crate) events: Sender<SupervisorEvent>,
}

impl WorkerSpec {
    pub(crate) fn run(self, gates: &Arc<Gates>) {
        let (role, index, name) = (self.role, self.worker.index, self.name());
        let events = self.events.clone();
        // A program with a runtime of its own expects its end to wait for blocking tasks.
        let Limits { shutdown_timeout, drain_grace, .. } = self.config.limits;
        let grace = if self.is_embedded { shutdown_timeout } else { drain_grace };
        // The runtime is owned here, so that it outlives a loop that fails or panics.
        let mut runtime = None;
        let result = catch_unwind(AssertUnwindSafe(|| self.prepare_and_serve(&mut runtime, gates)))
            .unwrap_or_else(|payload| Err(panicked(&name, payload)));
        let _ = events.send(SupervisorEvent::Drained(role, index, result));
        if let Some(runtime) = runtime {
            let time_left = gates.end.wait(Some(&runtime));
            shut_down(runtime, grace.min(time_left));
        }
        let _ = events.send(SupervisorEvent::Ended(role, index));
    }

    fn name(&self) -> String {
        match self.role {
            Role::Serve => format!("worker {}", self.worker.index),
            Role::Admin => "the admin listener".into(),
        }
    }

    fn prepare_and_serve(
        mut self,
        runtime: &mut Option<Runtime>,
        gates: &Arc<Gates>,
    ) -> Result<(), ServerError> {
        self.metrics.counters.make_current();
        // Threads that are started with the router would inherit the one CPU, so pinning comes
        // after it. It comes before the buffers and the ring, which belong on that CPU's node.
        let mut router = self.build_router(runtime)?;
        let shutdown_work = router.take_shutdown_work();
        let has_shutdown_work = !shutdown_work.is_empty();
        self.pin()?;
        let routes =
            router.into_routes().map_err(|why| ServerError::new(ServerErrorKind::Router, why))?;
        if routes.is_async && runtime.is_none() {
            *runtime = Some(self.runtime()?);
        }
        if let Some(runtime) = runtime.as_ref().filter(|_| has_shutdown_work) {
            self.schedule(shutdown_work, runtime, gates);
        }
        let resources = Resources::new(routes, self.build_service());
        let (runtime, on_runtime) = (runtime.as_ref(), runtime.is_some());
        self.setup.on_runtime = on_runtime;

        let report = |backend, warnings, polling: &_| {
            ReadyReport::new(backend, warnings, polling, has_shutdown_work)
        };
        let mut warnings = Vec::new();
        if self.config.backend != Backend::Epoll {
            match UringBackend::new(&self.setup) {
                Ok(backend) => {
                    if busy_poll::wanted(&self.config).budget > 0 {
                        warnings.push("io_uring has no busy-poll budget, so it is ignored".into());
                    }
                    let apply = |settings| backend.busy_poll(settings);
                    let polling =
                        busy_poll::enable(&self.config, Backend::IoUring, on_runtime, apply)?;
                    let report = report(Backend::IoUring, warnings, &polling);
                    return self.serve(backend, resources, runtime, report, &polling, gates);
                }
                Err(why) if self.config.backend == Backend::Auto => {
                    warnings.push(format!("{why}; using epoll"))
                }
                Err(why) => {
                    let source = self.config.sources.backend;
                    let verb = source.spell("set", "call");
                    let cure = source.set_to("epoll", "Backend::Epoll");
                    return Err(ServerError::new(
                        ServerErrorKind::Backend,
                        format!("{why}, or {verb} {cure}"),
                    ));
                }
            }
        }
        let backend = EpollBackend::new(&self.setup).map_err(|error| {
            ServerError::caused_by(ServerErrorKind::Backend, "cannot set up epoll", error)
        })?;
        let apply = |settings| backend.busy_poll(settings);
        let polling = busy_poll::enable(&self.config, Backend::Epoll, on_runtime, apply)?;
        let report = report(Backend::Epoll, warnings, &polling);
        self.serve(backend, resources, runtime, report, &polling, gates)
    }

    /// Builds the router. An async factory needs the runtime, which is then started here.
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    fn build_router(&self, runtime: &mut Option<Runtime>) -> Result<Router, ServerError> {
        match &self.factory {
            RouterFactory::Plain(build) => Ok(build(&self.worker)),
            #[cfg(feature = "tokio")]
            RouterFactory::Async(build) => {
                let what = format!("worker {} cannot build its router", self.worker.index);
                build(&self.worker, runtime.insert(self.runtime()?))
                    .map_err(|it| ServerError::caused_by(ServerErrorKind::Router, &what, it))
            }
        }
    }

    /// Starts the task that does the router's shutdown work when its gate opens.
    #[cfg(feature = "tokio")]
    fn schedule(&self, work: Vec<ShutdownWork>, runtime: &Runtime, gates: &Arc<Gates>) {
        let (gates, events) = (Arc::clone(gates), self.events.clone());
        runtime.spawn_local(async move {
            gates.shutdown_work.opened().await;
            for piece in work {
                // A panic ends only its own task, and the panic hook has reported it.
                let _ = tokio::task::spawn_local(piece).await;
            }
            let _ = events.send(SupervisorEvent::WorkDone);
        });
    }

    #[cfg(not(feature = "tokio"))]
    fn schedule(&self, _: Vec<ShutdownWork>, _: &Runtime, _: &Arc<Gates>) {}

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

    fn build_service(&mut self) -> Service {
        let counters = Arc::clone(&self.metrics.counters);
        let mut service = Service::new(self.config.limits.clone(), counters, Time::now());
        service.cancel_on_close = self.config.cancel_on_close;
        service.observer = self.metrics.observer();
        service.http2 = cfg!(feature = "http2") && self.config.http2;
        for address in &mut self.options.addresses {
            address.layers.offer(service.http2);
        }
        service
    }

    fn runtime(&self) -> Result<Runtime, ServerError> {
        #[cfg(feature = "tokio")]
        let runtime = crate::runtime::runtime(self.allowed_cpus.clone());
        #[cfg(not(feature = "tokio"))]
        let runtime = Err(std::io::Error::from(std::io::ErrorKind::Unsupported));
        runtime.map_err(|error| {
            ServerError::caused_by(ServerErrorKind::System, "cannot start tokio", error)
        })
    }

    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    fn serve(
        self,
        backend: impl backend::IoBackend<Socket = Socket> + AsFd + 'static,
        resources: Resources,
        runtime: Option<&Runtime>,
        report: ReadyReport,
        polling: &BusyPollStatus,
        gates: &Gates,
    ) -> Result<(), ServerError> {
        let name = self.name();
        self.metrics.register_thread(report.backend.to_string(), self.worker.cpu);
        let Self { role, setup, options, balancer_handle, control, events, .. } = self;
        // The backend must hold the last reference to the listeners, so that a drain closes them.
        drop(setup);
        let failed = |error| {
            ServerError::caused_by(ServerErrorKind::Worker, &format!("{name} failed"), error)
        };
        // Once any worker accepts, its clients may take every descriptor that is left.
        let copy = |runtime| Ok((runtime, backend.as_fd().try_clone_to_owned()?));
        let host = runtime.map(copy).transpose().map_err(failed)?;
        // No connection is taken before all workers are ready, or a failed start would lose it.
        if events.send(SupervisorEvent::Ready(role, report)).is_err()
            || gates.start.wait(runtime) == StartOutcome::GiveUp
        {
            return Ok(());
        }
        let mut worker =
            worker::EventLoop::new(backend, resources, options, balancer_handle, control);
        let result = match host {
            #[cfg(feature = "tokio")]
            Some((runtime, descriptor)) => {
                crate::runtime::host(runtime, worker, descriptor, polling.time, polling.slice())
            }
            _ => worker.run(),
        };
        result.map_err(failed)
    }
}

fn panicked(name: &str, payload: Box<dyn Any + Send>) -> ServerError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let error = ServerError::new(ServerErrorKind::Worker, format!("{name} panicked: {text}"));
    panic::discard(payload);
    error
}

/// Dropping a runtime would wait for its blocking tasks without a limit.
#[cfg(feature = "tokio")]
fn shut_down(runtime: Runtime, time: Duration) {
    runtime.shutdown_timeout(time);
}

#[cfg(not(feature = "tokio"))]
fn shut_down(_: Runtime, _: Duration) {}
