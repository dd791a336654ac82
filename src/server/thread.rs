//! A worker's thread: pin it, build its router and its backend, report, and serve.

use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::label::Role;
use super::supervisor::Message;
use super::{Backend, ServerError, ServerErrorKind};
use crate::backend::{self, BusyPoll, EpollBackend, Setup, UringBackend};
use crate::h1::{Limits, Service};
use crate::handler::{Router, Routes};
use crate::metrics::Gauges;
use crate::sys::{self, Time};
use crate::worker::{self, Control, Options};

#[cfg(feature = "tokio")]
type Runtime = crate::bridge::Runtime;
#[cfg(not(feature = "tokio"))]
enum Runtime {}

/// The worker that a router is built for.
#[derive(Clone, Debug)]
pub struct Worker {
    pub(super) index: usize,
    pub(super) count: usize,
    pub(super) cpu: Option<usize>,
}

impl Worker {
    /// Its number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many workers the server has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The CPU that it is pinned to, if it is.
    pub fn cpu(&self) -> Option<usize> {
        self.cpu
    }
}

/// What builds each worker's router.
#[derive(Clone)]
pub(super) enum Factory {
    Plain(Arc<dyn Fn(&Worker) -> Router + Send + Sync>),
    #[cfg(feature = "tokio")]
    Async(Arc<AsyncFactory>),
}

#[cfg(feature = "tokio")]
type AsyncFactory = dyn Fn(&Worker, &Runtime) -> Result<Router, crate::BoxError> + Send + Sync;

/// How a worker that is ready has turned out.
pub(super) struct Report {
    pub(super) backend: Backend,
    pub(super) busy_polls: bool,
    pub(super) warnings: Vec<String>,
}

/// All that a worker's thread starts from.
pub(super) struct Launch {
    pub(super) role: Role,
    pub(super) worker: Worker,
    pub(super) factory: Factory,
    pub(super) backend: Backend,
    pub(super) setup: Setup,
    pub(super) busy_poll: BusyPoll,
    pub(super) limits: Limits,
    pub(super) options: Options,
    pub(super) control: Arc<Control>,
    pub(super) gauges: Arc<Gauges>,
    /// Whether to speak HTTP/2, if the user has said.
    #[cfg(feature = "http2")]
    pub(super) http2: Option<bool>,
    /// The CPUs of the whole process.
    #[cfg(feature = "tokio")]
    pub(super) allowed_cpus: Vec<usize>,
    pub(super) messages: Sender<Message>,
}

impl Launch {
    /// `go` speaks when every worker is ready, and hangs up if one has failed.
    pub(super) fn run(self, go: &Receiver<()>) {
        let (role, name, messages) = (self.role, self.name(), self.messages.clone());
        let result = catch_unwind(AssertUnwindSafe(|| self.prepare(go))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(ServerError::new(ServerErrorKind::Worker, format!("{name} panicked: {text}")))
        });
        let _ = messages.send(Message::Exited(role, result));
    }

    fn name(&self) -> String {
        match self.role {
            Role::Serve => format!("worker {}", self.worker.index),
            Role::Admin => "the admin listener".into(),
        }
    }

    fn prepare(mut self, go: &Receiver<()>) -> Result<(), ServerError> {
        // Pinning comes first, so that all memory and the ring belong to this CPU's node.
        if let Some(cpu) = self.worker.cpu.filter(|&cpu| !sys::pin_to_cpu(cpu)) {
            return Err(ServerError::config(format!(
                "cannot pin a worker to CPU {cpu}: CORELANE_CPUS accepts CPUs that are online and \
                 in the process's cpuset, and sched_setaffinity has to be allowed"
            )));
        }
        let (service, runtime) = self.build_service()?;
        self.setup.hosted = runtime.is_some();

        let mut warnings = Vec::new();
        if self.backend != Backend::Epoll {
            match UringBackend::new(&self.setup) {
                Ok(backend) => {
                    if self.busy_poll.budget > 0 {
                        warnings.push("io_uring has no busy-poll budget, so it is ignored".into());
                    }
                    let report =
                        self.report(Backend::IoUring, warnings, |it| backend.busy_poll(it))?;
                    return self.serve(backend, service, runtime, report, go);
                }
                Err(why) if self.backend == Backend::Auto => {
                    warnings.push(format!("{why}; using epoll"))
                }
                Err(why) => {
                    return Err(ServerError::new(
                        ServerErrorKind::Backend,
                        format!("{why}, or set CORELANE_BACKEND=epoll"),
                    ));
                }
            }
        }
        let backend = EpollBackend::new(&self.setup).map_err(|error| {
            ServerError::caused(ServerErrorKind::Backend, "cannot set up epoll", error)
        })?;
        let report = self.report(Backend::Epoll, warnings, |it| backend.busy_poll(it))?;
        self.serve(backend, service, runtime, report, go)
    }

    /// Also returns a runtime, if anything needs one.
    fn build_service(&mut self) -> Result<(Service, Option<Runtime>), ServerError> {
        let (router, runtime) = match &self.factory {
            Factory::Plain(build) => (build(&self.worker), None),
            #[cfg(feature = "tokio")]
            Factory::Async(build) => {
                let runtime = self.runtime()?;
                let what = format!("worker {} cannot build its router", self.worker.index);
                let router = build(&self.worker, &runtime);
                (
                    router.map_err(|it| ServerError::caused(ServerErrorKind::Router, &what, it))?,
                    Some(runtime),
                )
            }
        };
        let routes =
            Routes::new(router).map_err(|why| ServerError::new(ServerErrorKind::Router, why))?;
        let is_async = routes.is_async || runtime.is_some();
        #[cfg(feature = "http2")]
        let http2 = self.http2.unwrap_or(is_async);
        #[cfg(not(feature = "http2"))]
        let http2 = false;
        #[cfg(feature = "tls")]
        self.options.layers.iter_mut().for_each(|layers| layers.offer(http2));

        let counters = Arc::clone(&self.gauges.counters);
        let mut service = Service::new(routes, self.limits.clone(), counters, Time::now());
        service.shared.observer = self.gauges.observer();
        #[cfg(feature = "http2")]
        let service = if http2 { crate::bridge::with_http2(service) } else { service };
        match runtime {
            None if is_async || http2 => Ok((service, Some(self.runtime()?))),
            runtime => Ok((service, runtime)),
        }
    }

    fn runtime(&self) -> Result<Runtime, ServerError> {
        #[cfg(feature = "tokio")]
        let runtime = crate::bridge::runtime(self.allowed_cpus.clone());
        #[cfg(not(feature = "tokio"))]
        let runtime = Err(io::Error::from(io::ErrorKind::Unsupported));
        runtime.map_err(|error| {
            ServerError::caused(ServerErrorKind::System, "cannot start tokio", error)
        })
    }

    /// Turns busy polling on, if it is wanted, and sums up.
    fn report(
        &self,
        backend: Backend,
        mut warnings: Vec<String>,
        enable: impl FnOnce(BusyPoll) -> io::Result<()>,
    ) -> Result<Report, ServerError> {
        let enabled = (self.busy_poll.micros > 0).then(|| enable(self.busy_poll));
        match &enabled {
            Some(Err(error)) if error.raw_os_error() == Some(libc::EPERM) && self.busy_poll.budget > 64 => {
                let message = "CORELANE_BUSY_POLL_BUDGET accepts at most 64 without CAP_NET_ADMIN";
                return Err(ServerError::config(message));
            }
            Some(Err(error)) => warnings.push(format!(
                "this kernel cannot busy-poll for one process on {backend} ({error}; it needs Linux \
                 6.9): set the sysctl net.core.busy_poll and CORELANE_BACKEND=epoll instead"
            )),
            _ => {}
        }
        Ok(Report { backend, busy_polls: matches!(enabled, Some(Ok(()))), warnings })
    }

    fn serve(
        self,
        backend: impl backend::Backend + AsFd + 'static,
        service: Service,
        runtime: Option<Runtime>,
        report: Report,
        go: &Receiver<()>,
    ) -> Result<(), ServerError> {
        let name = self.name();
        self.gauges.introduce(report.backend.to_string(), self.worker.cpu);
        let Self { role, setup, options, control, messages, .. } = self;
        // The backend has to be the last holder here, for a drain to close the listeners.
        drop(setup);
        let busy_poll =
            Duration::from_micros(if report.busy_polls { self.busy_poll.micros.into() } else { 0 });
        // No connection is taken before all workers are ready, or a failed start would lose it.
        if messages.send(Message::Ready(role, report)).is_err() || go.recv().is_err() {
            return Ok(());
        }
        let mut worker = worker::Worker::new(backend, service, options, control);
        let result = match runtime {
            #[cfg(feature = "tokio")]
            Some(runtime) => {
                let result = crate::bridge::host(&runtime, worker, busy_poll);
                // Dropping it would wait for blocking tasks without a limit.
                runtime.shutdown_timeout(self.limits.drain_grace);
                result
            }
            _ => {
                let _ = busy_poll;
                worker.run()
            }
        };
        result.map_err(|error| {
            ServerError::caused(ServerErrorKind::Worker, &format!("{name} failed"), error)
        })
    }
}
