//! From settings to a server whose every worker accepts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use sd_notify::NotifyState;

use super::admin::{self, Health};
use super::crew::Crew;
use super::group::Group;
use super::handover::Predecessor;
use super::label::Role;
use super::listeners::{self, Plan};
use super::signals::Forwarder;
use super::supervisor::{Message, Parts, Supervisor};
use super::systemd::Systemd;
use super::thread::{Factory, Launch, Report};
use super::{Backend, Server, ServerError, ServerErrorKind, ServerHandle, Worker};
use super::{check, placement, steering, summary, upgrade};
use crate::backend::{BusyPoll, Setup};
use crate::metrics::{AccessLog, Gauges};
use crate::worker::{Control, Options};
use crate::{host, logging, sys};

/// Descriptors for all that is not a connection.
const SPARE_DESCRIPTORS: usize = 1024;

pub(super) fn start(server: Server, factory: &Factory) -> Result<ServerHandle, ServerError> {
    logging::start().map_err(system("cannot start a thread"))?;
    let started = launch(server, factory);
    logging::flush();
    started
}

fn launch(server: Server, factory: &Factory) -> Result<ServerHandle, ServerError> {
    let systemd = Systemd::new(server.systemd).map_err(system("cannot reach systemd"))?;
    let predecessor = server.upgrade_on_signal.then(Predecessor::find).flatten();
    let assembled = assemble(server, factory, &systemd, predecessor.as_ref());
    let (parts, backend) = assembled.inspect_err(|error| match &predecessor {
        Some(predecessor) => predecessor.report_failure(error),
        None => systemd.report(&[], &format!("cannot start: {error}")),
    })?;
    logging::info!("{}", parts.status);
    systemd.report(&[NotifyState::Ready], &parts.status);

    let addresses = |role| {
        let groups = parts.groups.iter().filter(move |group| group.role == role);
        groups.filter_map(|group| group.address.ip())
    };
    let (served, admin) = (addresses(Role::Serve).collect(), addresses(Role::Admin).next());
    let messages = parts.messages.clone();
    let supervisor = Supervisor::new(parts, systemd);
    let thread = thread::Builder::new().name("corelane".into()).spawn(|| supervisor.run());
    let thread = thread.map_err(system("cannot start a thread"))?;
    let shutdown = move || _ = messages.send(Message::Shutdown);
    Ok(ServerHandle::new(served, admin, backend, Box::new(shutdown), thread))
}

fn assemble(
    server: Server,
    factory: &Factory,
    systemd: &Systemd,
    predecessor: Option<&Predecessor>,
) -> Result<(Parts, Backend), ServerError> {
    check::limits(&server)?;
    let busy_poll = check::busy_poll(&server)?;
    let quota = host::cpu_quota(Path::new("/"));
    let mut placement =
        placement::place(server.workers, server.cpus.as_deref(), &sys::allowed_cpus(), quota)?;
    if !server.pin {
        placement.fill(None);
    }
    let connections = server.limits.max_connections.saturating_mul(placement.len());
    sys::raise_descriptor_limit(connections.saturating_add(SPARE_DESCRIPTORS) as u64)
        .map_err(system("cannot read the limit on descriptors"))?;
    let program = if server.upgrade_on_signal { upgrade::program() } else { Ok(PathBuf::new()) };
    let program = program.map_err(system("cannot find this program on disk, to upgrade it"))?;

    let inherited = predecessor.map_or_else(|| systemd.listeners(), Predecessor::listeners)?;
    let mut plan = Plan::new(&server, Group::gather(inherited)?)?;
    if predecessor.is_none() {
        discard_stale(&mut plan, systemd);
    }
    let mut groups = plan.open(&server, placement.len())?;
    let served = || groups.iter().filter(|group| group.role == Role::Serve);
    let decide = |group| steering::decide(group, server.steering, &placement);
    let steering = served().map(decide).collect::<Result<Vec<_>, _>>()?;

    let (access_log, health) = instruments(&server, placement.len())?;
    let (messages, inbox) = mpsc::channel();
    let site = Site { server: &server, groups: &groups, health: &health, messages: &messages };
    let (workers, admin) = (site.workers(factory, &placement, busy_poll)?, site.admin()?);
    let reports = await_reports(&inbox, workers.0.len() + admin.0.len())?;
    let signals =
        Forwarder::start(&server, messages.clone()).map_err(system("cannot handle signals"))?;

    // Up to here, a failure has changed nothing for a predecessor's clients.
    listeners::listen(&groups, &server)?;
    served().zip(&steering).try_for_each(|(group, decision)| decision.apply(group))?;
    predecessor.map(Predecessor::take_over).transpose()?;
    workers.go();
    admin.go();

    discard_stale(&mut plan, systemd);
    for group in &mut groups {
        systemd.store(group);
        // A stored socket outlives this process, and needs its file.
        group.own_file(!systemd.is_present());
    }
    let status = summary::summarize(&groups, &placement, &reports, &steering, busy_poll);
    let parts = Parts {
        workers,
        admin,
        groups,
        access_log,
        _signals: signals,
        health,
        server,
        program,
        status,
        messages,
        inbox,
    };
    Ok((parts, reports[0].backend))
}

fn system(what: &'static str) -> impl Fn(io::Error) -> ServerError {
    move |error| ServerError::caused(ServerErrorKind::System, what, error)
}

fn discard_stale(plan: &mut Plan, systemd: &Systemd) {
    for group in &plan.stale {
        logging::info!(
            "closing the inherited listeners of {}, which do not fit the settings",
            group.address
        );
        systemd.remove_from_store(group);
    }
    plan.close_stale();
}

fn instruments(
    server: &Server,
    workers: usize,
) -> Result<(Option<AccessLog>, Arc<Health>), ServerError> {
    let open = |path: &PathBuf| {
        let what = format!("cannot open the access log {path:?}");
        AccessLog::open(path, workers)
            .map_err(|it| ServerError::caused(ServerErrorKind::Config, &what, it))
    };
    let log = server.access_log.as_ref().map(open).transpose()?;
    let gauges = (0..workers).map(|index| {
        let queue =
            log.as_ref().map(|log| (Arc::clone(&log.queues[index]), server.access_log_format));
        Gauges::new(server.latency_histogram, queue)
    });
    let health = Health::new(gauges.collect(), server.stall_timeout);
    Ok((log, health))
}

/// Waits until all threads are ready or one has failed, and returns the workers' reports.
fn await_reports(inbox: &Receiver<Message>, threads: usize) -> Result<Vec<Report>, ServerError> {
    let report = |message| match message {
        Message::Ready(role, report) => (role == Role::Serve).then_some(Ok(report)),
        Message::Drained(_, _, Err(error)) => Some(Err(error)),
        _ => Some(Err(ServerError::new(
            ServerErrorKind::Worker,
            "a worker ended before it was ready",
        ))),
    };
    inbox.iter().take(threads).filter_map(report).collect()
}

/// What all threads are launched from.
struct Site<'a> {
    server: &'a Server,
    groups: &'a [Group],
    health: &'a Arc<Health>,
    messages: &'a Sender<Message>,
}

impl Site<'_> {
    fn workers(
        &self,
        factory: &Factory,
        placement: &[Option<usize>],
        busy_poll: BusyPoll,
    ) -> Result<Crew, ServerError> {
        let mut crew = Crew::default();
        for (index, &cpu) in placement.iter().enumerate() {
            let worker = Worker { index, count: placement.len(), cpu };
            let mut launch = Launch {
                backend: self.server.backend,
                busy_poll,
                limits: self.server.limits.clone(),
                gauges: Arc::clone(&self.health.workers[index]),
                #[cfg(feature = "http2")]
                http2: self.server.http2,
                ..self.plain(Role::Serve, worker, factory.clone())?
            };
            launch.setup.tiny = self.server.tiny_buffers;
            launch.options.count_local = self.has_admin();
            crew.hire(format!("corelane-{index}"), launch)?;
        }
        Ok(crew)
    }

    fn admin(&self) -> Result<Crew, ServerError> {
        let mut crew = Crew::default();
        if self.has_admin() {
            let health = Arc::clone(self.health);
            let factory = Factory::Plain(Arc::new(move |_| admin::router(&health)));
            let worker = Worker { index: 0, count: 1, cpu: None };
            crew.hire("corelane-admin".into(), self.plain(Role::Admin, worker, factory)?)?;
        }
        Ok(crew)
    }

    fn has_admin(&self) -> bool {
        self.groups.iter().any(|group| group.role == Role::Admin)
    }

    /// A worker for the listeners of `role`, with none of the server's settings.
    fn plain(&self, role: Role, worker: Worker, factory: Factory) -> Result<Launch, ServerError> {
        let control = Control::new().map_err(system("cannot make an eventfd"))?;
        let groups = self.groups.iter().filter(|group| group.role == role);
        let (listeners, layers) = groups
            .flat_map(|group| {
                let sockets = group.share(worker.index, worker.count);
                sockets.map(|socket| (Arc::clone(socket), group.layers.clone()))
            })
            .unzip();
        Ok(Launch {
            role,
            worker,
            factory,
            backend: Backend::Epoll,
            setup: Setup { listeners, bell: Arc::clone(&control.bell), hosted: false, tiny: false },
            busy_poll: BusyPoll::default(),
            limits: admin::limits(),
            options: Options { layers, count_local: false },
            control,
            gauges: Gauges::new(false, None),
            #[cfg(feature = "http2")]
            http2: Some(false),
            #[cfg(feature = "tokio")]
            allowed_cpus: sys::allowed_cpus(),
            messages: self.messages.clone(),
        })
    }
}
