//! From settings to a server whose every worker accepts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use sd_notify::NotifyState;
use socket2::Socket;

use super::error::{ServerError, ServerErrorKind};
use super::handle::ServerHandle;
use super::handover::attempt::HandoverSetup;
use super::handover::claim::{HandoverClaim, HandoverObstacle};
use super::handover::protocol::{Inheritance, Predecessor};
use super::listen::group::ListenerGroup;
use super::listen::label::{Origin, Role};
use super::listen::named::Listener;
use super::listen::plan::{self, ListenPlan};
use super::listen::tls::ListenerTls;
use super::listen::udp::UdpListeners;
use super::listen::{given, steering};
use super::memory;
use super::placement;
use super::summary;
use super::supervise::admin;
use super::supervise::busy_poll;
use super::supervise::event::{ReadyReport, SupervisorEvent};
use super::supervise::health::{Health, HealthAdditions};
use super::supervise::resources::WorkerResources;
use super::supervise::shutdown_handle::ShutdownHandle;
use super::supervise::signals::PendingSignals;
use super::supervise::supervisor::{RunningServer, Supervisor};
use super::supervise::systemd::Systemd;
use super::supervise::threads::WorkerThreads;
use super::supervise::worker_main::{
    BlockingTasks, RouterFactory, Supervision, Worker, WorkerSpec,
};
use crate::buffer::{MemoryBound, start_housekeeper};
use crate::config::{Backend, Config};
use crate::metrics::{AccessLog, WorkerMetrics};
use crate::runtime::Pool;
use crate::transport::Layers;
use crate::worker::{ConnectionQuota, Control, Rescuer, Reserve, ReserveUse};
use crate::{host, logging, sys};

/// The descriptors that are needed besides those of connections.
const SPARE_DESCRIPTORS: usize = 1024;
/// The kernel's table gets room for at most so many descriptors at the start, which takes 1 MiB.
const FIRST_DESCRIPTORS: u64 = 128 * 1024;

/// What a program gives a server besides the values in the table of settings.
#[derive(Clone, Debug, Default)]
pub(super) struct Additions {
    pub(super) tls: ListenerTls,
    pub(super) named: Vec<Listener>,
    pub(super) health: HealthAdditions,
}

/// What a server gets from a program that has a listener and a runtime of its own.
#[cfg_attr(not(feature = "axum"), allow(dead_code))]
pub(super) struct Embedding {
    pub(super) listener: Socket,
    /// It receives the workers' threads when they have drained, with their runtimes still running.
    pub(super) keeper: Sender<WorkerThreads>,
    pub(super) pool: Pool,
}

pub(super) fn start(
    config: Config,
    additions: &Additions,
    factory: &RouterFactory,
    embedding: Option<Embedding>,
) -> Result<ServerHandle, ServerError> {
    logging::start().map_err(system("cannot start a thread"))?;
    let started = start_threads(config, additions, factory, embedding);
    logging::flush();
    started
}

fn start_threads(
    config: Config,
    additions: &Additions,
    factory: &RouterFactory,
    embedding: Option<Embedding>,
) -> Result<ServerHandle, ServerError> {
    let systemd = Systemd::new(config.systemd).map_err(system("cannot reach systemd"))?;
    let predecessor = config.upgrade_on_signal.then(Predecessor::find).flatten();
    let assembled = assemble(config, additions, factory, &systemd, predecessor.as_ref(), embedding);
    let (running, backend) = assembled.inspect_err(|error| match &predecessor {
        Some(predecessor) => predecessor.report_failure(error),
        None => systemd.report(&[], &format!("cannot start: {error}")),
    })?;
    let status = running.status();
    logging::info!("{status}");
    systemd.report(&[NotifyState::Ready], &status);

    let addresses = |role| {
        let groups = running.groups.iter().filter(move |group| group.role == role);
        groups.filter_map(|group| group.address.ip())
    };
    let served = addresses(Role::Serve).collect();
    let admin = addresses(Role::Admin).next();
    let shutdown = running.workers.shutdown_handle();
    let supervisor = Supervisor::new(running, systemd);
    ServerHandle::spawn(served, admin, backend, shutdown, supervisor)
        .map_err(system("cannot start a thread"))
}

/// Opens the listeners, spawns the workers, and lets them accept once all are ready.
fn assemble(
    mut config: Config,
    additions: &Additions,
    factory: &RouterFactory,
    systemd: &Systemd,
    predecessor: Option<&Predecessor>,
    embedding: Option<Embedding>,
) -> Result<(RunningServer, Backend), ServerError> {
    let claim = config.upgrade_on_signal.then(HandoverClaim::take).transpose()?;
    let signals = PendingSignals::new(&config).map_err(system("cannot handle signals"))?;
    config.check().map_err(ServerError::config)?;
    busy_poll::warn_of_unused_settings(&config);
    let quota = host::cpu_quota(Path::new("/"));
    let mut placement = placement::place(&config, &sys::allowed_cpus(), quota)?;
    config.limits.max_memory.get_or_insert_with(|| memory::default_bound(placement.len()));
    let memory = config.limits.memory_bound(placement.len());
    let config = Arc::new(config);
    let connections = config.limits.max_connections.saturating_mul(placement.len());
    let wanted = connections.saturating_add(SPARE_DESCRIPTORS) as u64;
    let limit = sys::raise_descriptor_limit(wanted)
        .map_err(system("cannot read the limit on descriptors"))?;
    sys::grow_descriptor_table(limit.min(wanted).min(FIRST_DESCRIPTORS));
    start_housekeeper(&memory).map_err(system("cannot start a thread"))?;
    let Inheritance { listeners, stop_notice } =
        predecessor.map(Predecessor::inheritance).transpose()?.unwrap_or_default();
    let handover_setup = claim.map(|claim| HandoverSetup::new(claim, stop_notice)).transpose();
    let handover_setup =
        handover_setup.map_err(system("cannot prepare this program for upgrades"))?;

    let pool = embedding.as_ref().map(|given| given.pool.clone()).unwrap_or_default();
    let (listener, runtime_keeper) = embedding.map(|given| (given.listener, given.keeper)).unzip();
    // A program that binds for itself could not do so again while systemd's store held its port.
    let stores_listeners = listener.is_none();
    // A program with a runtime of its own expects that runtime's end to wait for blocking tasks.
    let limits = &config.limits;
    let grace = if runtime_keeper.is_some() { limits.shutdown_timeout } else { limits.drain_grace };
    let mut inherited_udp = Vec::new();
    let mut plan = match listener {
        Some(listener) => plan_around(listener, &config, additions, &mut placement)?,
        None => {
            let mut inherited =
                if predecessor.is_some() { listeners } else { systemd.listeners()? };
            inherited_udp
                .extend(inherited.extract_if(.., |socket| socket.label.role.is_for_quic()));
            let inherited = ListenerGroup::gather(inherited)?;
            ListenPlan::new(&config, &additions.tls, &additions.named, inherited)?
        }
    };
    if predecessor.is_none() {
        discard_stale(&mut plan, systemd);
    }
    let mut groups = plan.open(&config, placement.len())?;
    // A second server could join a UDP group unnoticed, so TCP is bound first.
    let mut udp = UdpListeners::plan(&config, &mut groups, inherited_udp)?;
    if predecessor.is_none() {
        systemd.remove_from_store(&udp.take_stale());
    }
    udp.open(placement.len())?;
    let served = || groups.iter().filter(|group| group.role == Role::Serve);
    let decide = |group| steering::decide(group, &config, &placement);
    let steering = served().map(decide).collect::<Result<Vec<_>, _>>()?;

    let (access_log, health) =
        open_log_and_metrics(&config, &additions.health, &groups, placement.len(), &memory)?;
    let (events, inbox) = mpsc::channel();
    let has_admin = groups.iter().any(|group| group.role == Role::Admin);
    let reserve = (has_admin || config.upgrade_on_signal).then(Reserve::new).transpose();
    let reserve = reserve.map_err(system("cannot set descriptors aside"))?.map(Arc::new);
    let steered: Vec<_> = steering.iter().map(steering::SteeringDecision::steered).collect();
    let resources = WorkerResources::new(&config, &groups, Role::Serve, &steered, placement.len())
        .map_err(system("cannot make an eventfd"))?;
    let spawner = Spawner {
        config: &config,
        groups: &groups,
        udp: &udp,
        health: &health,
        events: &events,
        memory: &memory,
        reserve: reserve.as_ref(),
        blocking_tasks: BlockingTasks { cpus: sys::allowed_cpus(), grace },
        pool,
    };
    let workers = spawner.workers(&resources, factory, &placement)?;
    let admin = spawner.admin()?;
    let reports = await_reports(&inbox, &events, workers.len() + admin.len())?;
    if let Some(predecessor) = predecessor {
        predecessor.wait_until(|| health.is_program_ready())?;
    }
    let signals =
        signals.forward(&config, events.clone()).map_err(system("cannot handle signals"))?;

    // Up to here, a failure has changed nothing for a predecessor's clients.
    plan::listen(&groups, &config)?;
    for (group, decision) in served().zip(&steering) {
        decision.apply(group)?;
    }
    udp.steer()?;
    if let Some(predecessor) = predecessor {
        predecessor.take_over()?;
    }
    workers.start_accepting();
    admin.start_accepting();
    // This process has taken over the service, so it must serve even if the rescuer cannot start.
    let rescuer = resources.into_rescue(reserve.clone()).and_then(|rescue| {
        let warn = |error| logging::warn!("nothing relieves a blocked worker: {error}");
        Rescuer::spawn(rescue).map_err(warn).ok()
    });

    discard_stale(&mut plan, systemd);
    for group in groups.iter_mut().filter(|_| stores_listeners) {
        systemd.store(&group.listeners[group.inherited..]);
        // A stored socket outlives this process, and needs its file.
        group.own_file(!systemd.is_present());
    }
    // These come last, since a store that is too small had better lack them than a listener.
    systemd.store(udp.new_sockets().filter(|_| stores_listeners));
    let summary = summary::summarize(
        &groups,
        &placement,
        &reports,
        busy_poll::wanted(&config),
        memory.limit(),
    );
    let has_fixed_address =
        groups.iter().any(|group| matches!(group.origin, Origin::Named | Origin::Activated));
    let running = RunningServer {
        _obstacle: (handover_setup.is_none() && has_fixed_address).then(HandoverObstacle::new),
        rescuer,
        reserve,
        workers,
        runtime_keeper,
        admin,
        unfinished_work: reports.iter().filter(|report| report.has_shutdown_work).count(),
        groups,
        udp,
        access_log,
        _signals: signals,
        health,
        config,
        handover_setup,
        summary,
        steering,
        events,
        inbox,
    };
    Ok((running, reports[0].backend))
}

/// Plans for the program's own listener. Threads that its handlers start would inherit a worker's
/// one CPU, so workers stay pinned only if that steers, or if the settings ask for it.
fn plan_around(
    listener: Socket,
    config: &Config,
    additions: &Additions,
    placement: &mut [Option<usize>],
) -> Result<ListenPlan, ServerError> {
    let group = given::adopt(listener, config.steering, placement).map_err(|error| {
        ServerError::caused_by(ServerErrorKind::Listen, "cannot use the listener", error)
    })?;
    let is_steered = group.listeners.len() > 1;
    if !is_steered && config.sources.pin.is_default() && config.cpus.is_none() {
        placement.fill(None);
    }
    ListenPlan::around(config, &additions.tls, &additions.named, group)
}

fn system(what: &'static str) -> impl Fn(io::Error) -> ServerError {
    move |error| ServerError::caused_by(ServerErrorKind::System, what, error)
}

fn discard_stale(plan: &mut ListenPlan, systemd: &Systemd) {
    for group in &plan.stale {
        logging::info!(
            "closing the inherited listeners of {}, which do not fit the settings",
            group.address
        );
        systemd.remove_from_store(&group.listeners);
    }
    plan.close_stale();
}

fn open_log_and_metrics(
    config: &Config,
    additions: &HealthAdditions,
    groups: &[ListenerGroup],
    workers: usize,
    memory: &MemoryBound,
) -> Result<(Option<AccessLog>, Arc<Health>), ServerError> {
    let open = |path: &PathBuf| {
        // A value that leads into no existing folder may be a secret, and is not repeated.
        let is_path = path.ancestors().any(|part| part.file_name().is_some() && part.exists());
        let shown = if is_path { format!(" ({path:?})") } else { String::new() };
        let what = format!("cannot open the log that {} names{shown}", config.sources.access_log);
        AccessLog::open(path, workers, memory)
            .map_err(|error| ServerError::caused_by(ServerErrorKind::Config, &what, error))
    };
    let log = config.access_log.as_ref().map(open).transpose()?;
    let metrics = (0..workers).map(|index| {
        let queue =
            log.as_ref().map(|log| (Arc::clone(&log.queues[index]), config.access_log_format));
        WorkerMetrics::new(config.latency_histogram, queue)
    });
    let layers = groups.iter().map(|group| group.layers.clone()).collect();
    let health = Health::new(metrics.collect(), config.stall_timeout, layers, additions.clone());
    Ok((log, Arc::new(health.map_err(system("cannot start a thread"))?)))
}

/// Waits until all threads are ready or one has failed, and returns the workers' reports.
fn await_reports(
    inbox: &Receiver<SupervisorEvent>,
    events: &Sender<SupervisorEvent>,
    threads: usize,
) -> Result<Vec<ReadyReport>, ServerError> {
    let report = |event| match event {
        SupervisorEvent::Ready(role, report) => (role == Role::Serve).then_some(Ok(report)),
        SupervisorEvent::Drained(_, _, Err(error)) => Some(Err(error)),
        _ => Some(Err(ServerError::new(
            ServerErrorKind::Worker,
            "a worker ended before it was ready",
        ))),
    };
    let mut is_asked_to_end = false;
    let from_workers = inbox.iter().filter(|event| {
        // A router's factory may have used its shutdown handle already.
        is_asked_to_end |= matches!(event, SupervisorEvent::Shutdown);
        !matches!(event, SupervisorEvent::Shutdown)
    });
    let reports = from_workers.take(threads).filter_map(report).collect();
    if is_asked_to_end {
        let _ = events.send(SupervisorEvent::Shutdown);
    }
    reports
}

/// What the workers' threads and the admin thread are spawned from.
struct Spawner<'a> {
    config: &'a Arc<Config>,
    groups: &'a [ListenerGroup],
    udp: &'a UdpListeners,
    health: &'a Arc<Health>,
    events: &'a Sender<SupervisorEvent>,
    memory: &'a Arc<MemoryBound>,
    reserve: Option<&'a Arc<Reserve>>,
    blocking_tasks: BlockingTasks,
    pool: Pool,
}

impl Spawner<'_> {
    fn workers(
        &self,
        resources: &WorkerResources,
        factory: &RouterFactory,
        placement: &[Option<usize>],
    ) -> Result<WorkerThreads, ServerError> {
        let mut threads = WorkerThreads::default();
        let reserve = self.reserve.cloned().map_or(ReserveUse::None, ReserveUse::Respects);
        let quota = ConnectionQuota::new(self.memory);
        for (index, &cpu) in placement.iter().enumerate() {
            let metrics = Arc::clone(&self.health.workers[index]);
            let spec = WorkerSpec {
                role: Role::Serve,
                worker: Worker::new(
                    index,
                    placement.len(),
                    cpu,
                    self.https_port(),
                    self.shutdown_handle(),
                ),
                factory: factory.clone(),
                config: Arc::clone(self.config),
                memory: Arc::clone(self.memory),
                listeners: resources.listeners(index),
                quic: resources.quic(index, self.udp, &quota),
                intake: resources.intake(index, reserve.clone(), self.has_admin()),
                supervision: self.supervision(resources.control(index), metrics),
                blocking_tasks: self.blocking_tasks.clone(),
                pool: self.pool.clone(),
            };
            threads.spawn(format!("corelane-{index}"), spec)?;
        }
        Ok(threads)
    }

    fn admin(&self) -> Result<WorkerThreads, ServerError> {
        let mut threads = WorkerThreads::default();
        if !self.has_admin() {
            return Ok(threads);
        }
        let health = Arc::clone(self.health);
        let resources = WorkerResources::new(self.config, self.groups, Role::Admin, &[], 1)
            .map_err(system("cannot make an eventfd"))?;
        let reserve = self.reserve.cloned().map_or(ReserveUse::None, ReserveUse::Draws);
        let spec = WorkerSpec {
            role: Role::Admin,
            worker: Worker::new(0, 1, None, None, self.shutdown_handle()),
            factory: RouterFactory::Plain(Arc::new(move |_| admin::router(&health))),
            config: Arc::new(admin::config()),
            // A probe has to be answered when the memory is full. Small limits bound what it holds.
            memory: admin::config().limits.memory_bound(1),
            listeners: resources.listeners(0),
            quic: Vec::new(),
            intake: resources.intake(0, reserve, false),
            supervision: self.supervision(resources.control(0), WorkerMetrics::new(false, None)),
            blocking_tasks: self.blocking_tasks.clone(),
            pool: self.pool.clone(),
        };
        threads.spawn("corelane-admin".into(), spec)?;
        Ok(threads)
    }

    fn has_admin(&self) -> bool {
        self.groups.iter().any(|group| group.role == Role::Admin)
    }

    fn https_port(&self) -> Option<u16> {
        let is_https = |layers: &Layers| layers.tls.is_some() && layers.name.is_none();
        self.groups
            .iter()
            .filter(|group| is_https(&group.layers))
            .find_map(|group| group.address.port())
    }

    fn shutdown_handle(&self) -> ShutdownHandle {
        ShutdownHandle::new(self.events.clone())
    }

    fn supervision(&self, control: Arc<Control>, metrics: Arc<WorkerMetrics>) -> Supervision {
        Supervision { control, metrics, events: self.events.clone() }
    }
}
