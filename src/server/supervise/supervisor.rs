//! The thread that watches the workers, and takes a server from serving to its end.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use humantime::format_duration;
use sd_notify::NotifyState;

use super::event::{Signal, SupervisorEvent};
use super::health::Health;
use super::signals::{self, SignalForwarder};
use super::stall_watch::StallWatch;
use super::systemd::{Systemd, extend_timeout};
use super::threads::{ThreadState, WorkerThreads};
use crate::config::Config;
use crate::metrics::AccessLog;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::handover::attempt::{HandoverAttempt, HandoverSetup, Successor};
use crate::server::handover::claim::HandoverObstacle;
use crate::server::handover::stop_notice::StopNotice;
use crate::server::listen::group::ListenerGroup;
use crate::server::listen::label::Role;
use crate::server::listen::steering::SteeringDecision;
use crate::server::listen::udp::UdpListeners;
use crate::server::summary::Summary;
use crate::worker::{Order, Rescuer, Reserve};
use crate::{logging, transport};

/// How long a worker that is told to stop may close nothing, before it counts as stuck.
const STUCK_AFTER: Duration = Duration::from_millis(500);
/// How long runtimes and the access log get to end, once the shutdown timeout has passed.
const FINAL_GRACE: Duration = Duration::from_millis(250);
/// How often `auto` steering looks at the host again.
const STEERING_REVIEW: Duration = Duration::from_secs(5);

/// How often a process that has handed over looks whether the service is stopping, and its
/// successor whether it has gone.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// The phases of a server's end, in order. Any of them may be skipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// The shutdown delay: `/ready` fails, and the workers still accept.
    Delaying,
    /// A successor accepts, and the workers have the handover timeout to finish their requests.
    HandedOver,
    /// The workers accept nothing, and have the shutdown timeout to finish their requests.
    Draining,
    /// The workers close every connection at once.
    Stopping,
}

/// Whether this process is still the service.
enum Ownership {
    /// This process is the service, and reports its state to systemd.
    Ours(Systemd),
    /// A successor has taken over, and this process only drains.
    HandedOver,
}

impl Ownership {
    fn systemd(&self) -> Option<&Systemd> {
        match self {
            Self::Ours(systemd) => Some(systemd),
            Self::HandedOver => None,
        }
    }
}

/// The parts of a server that has started. They are dropped in the order of these fields.
pub(crate) struct RunningServer {
    pub(crate) rescuer: Option<Rescuer>,
    pub(crate) reserve: Option<Arc<Reserve>>,
    pub(crate) workers: WorkerThreads,
    /// Who keeps the workers' runtimes running after the drain, if anyone does.
    pub(crate) runtime_keeper: Option<Sender<WorkerThreads>>,
    pub(crate) admin: WorkerThreads,
    /// How many workers have shutdown work that is not done.
    pub(crate) unfinished_work: usize,
    /// The listeners. They are held for a successor, until they are handed over or the drain
    /// begins.
    pub(crate) groups: Vec<ListenerGroup>,
    /// The UDP sockets. They are held to the end, since a close takes away this process's mark.
    pub(crate) udp: UdpListeners,
    pub(crate) access_log: Option<AccessLog>,
    pub(crate) _signals: Option<SignalForwarder>,
    pub(crate) health: Arc<Health>,
    pub(crate) config: Arc<Config>,
    /// `None` if the server does not upgrade.
    pub(crate) handover_setup: Option<HandoverSetup>,
    pub(crate) _obstacle: Option<HandoverObstacle>,
    pub(crate) summary: Summary,
    /// A decision for each of the groups that serve, in their order.
    pub(crate) steering: Vec<SteeringDecision>,
    pub(crate) events: Sender<SupervisorEvent>,
    pub(crate) inbox: Receiver<SupervisorEvent>,
}

impl RunningServer {
    /// The start-up line, with steering as it is now.
    pub(crate) fn status(&self) -> String {
        self.summary.line(&self.steering)
    }
}

pub(crate) struct Supervisor {
    attempt: Option<HandoverAttempt>,
    running: RunningServer,
    ownership: Ownership,
    stall_watch: Option<StallWatch>,
    /// When steering is next reviewed, if the host has a say in it.
    next_review: Option<Instant>,
    phase: Phase,
    /// When the phase is over.
    deadline: Option<Instant>,
    /// A signal has asked this process to end, so the next one closes everything.
    is_signalled: bool,
    /// The connections that had been closed when [`Phase::Stopping`] last got more time.
    closed: u64,
    /// The first failure.
    error: Option<ServerError>,
}

impl Supervisor {
    pub(crate) fn new(running: RunningServer, systemd: Systemd) -> Self {
        let stall_timeout = (running.admin.len() > 0).then_some(running.health.stall_timeout);
        let limit = systemd.watchdog().into_iter().chain(stall_timeout).min();
        let stall_watch = limit.map(|limit| StallWatch::new(running.workers.len(), limit));
        let has_reviews = running.steering.iter().any(SteeringDecision::depends_on_host);

        Self {
            attempt: None,
            running,
            ownership: Ownership::Ours(systemd),
            stall_watch,
            next_review: has_reviews.then(|| Instant::now() + STEERING_REVIEW),
            phase: Phase::Serving,
            deadline: None,
            is_signalled: false,
            closed: 0,
            error: None,
        }
    }

    /// Supervises until every worker has ended or is stuck. If one worker ends, the whole server
    /// drains.
    pub(crate) fn run(mut self) -> Result<(), ServerError> {
        self.supervise_while_any(ThreadState::Serving);
        let stuck = self.running.workers.count(ThreadState::Serving);
        if stuck > 0 {
            let message = format!("workers that are stuck in a handler, and did not stop: {stuck}");
            self.fail(ServerError::new(ServerErrorKind::Worker, message));
        }
        if self.phase == Phase::HandedOver {
            // Only requests get the handover timeout.
            self.enter(Phase::Draining);
        }
        self.do_shutdown_work();
        match self.running.runtime_keeper.take() {
            Some(keeper) => _ = keeper.send(self.running.workers.take_drained()),
            None => self.end_runtimes(),
        }
        let admin = &mut self.running.admin;
        admin.order(if self.phase == Phase::Stopping { Order::Stop } else { Order::Drain });
        admin.join();
        self.close_access_log();

        if self.error.is_some() && self.running.config.handle_signals {
            // The error that is being returned matters more than this one.
            let _ = signals::exit_if_stderr_blocks(self.is_signalled || self.has_handed_over());
        }
        self.error.map_or(Ok(()), Err)
    }

    /// Acts on events until no worker is at `state`, or until the last phase is over.
    fn supervise_while_any(&mut self, state: ThreadState) {
        self.supervise_while(|running| running.workers.count(state) > 0);
    }

    fn supervise_while(&mut self, condition: impl Fn(&RunningServer) -> bool) {
        while condition(&self.running) {
            match self.next_event() {
                Some(event) => self.handle(event),
                None if self.phase == Phase::Delaying => self.enter(Phase::Draining),
                None if self.phase < Phase::Stopping => self.enter(Phase::Stopping),
                // Closing very many connections takes a while.
                None if self.running.workers.closed() > self.closed => {
                    self.closed = self.running.workers.closed();
                    self.deadline = Some(Instant::now() + STUCK_AFTER);
                }
                None => return,
            }
        }
    }

    fn handle(&mut self, event: SupervisorEvent) {
        match event {
            SupervisorEvent::Drained(role, index, result) => {
                self.set_thread_state(role, index, ThreadState::Drained);
                if let Err(error) = result {
                    self.fail(error);
                }
                if self.phase < Phase::HandedOver {
                    self.enter(Phase::Draining);
                }
            }
            SupervisorEvent::WorkDone => self.running.unfinished_work -= 1,
            SupervisorEvent::Ended(role, index) => {
                self.set_thread_state(role, index, ThreadState::Ended)
            }
            SupervisorEvent::Shutdown => self.begin_shutdown(),
            #[cfg(feature = "axum")]
            SupervisorEvent::Stop => self.enter(Phase::Stopping),
            SupervisorEvent::Signal(signal) => self.handle_signal(signal),
            SupervisorEvent::ReopenFiles => self.reopen_files(),
            SupervisorEvent::HandOver => self.begin_handover(),
            SupervisorEvent::Successor(result) => self.end_handover(result),
            SupervisorEvent::Ready(..) => {}
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        // To stop a service, systemd sends SIGTERM to each of its processes, and again to those
        // that outlive the main one. It then waits for them. The second does not mean "at once".
        if signal == Signal::Terminate && self.has_handed_over() {
            logging::info!("SIGTERM leaves this process, which has handed over, time to drain");
            return self.enter(Phase::Draining);
        }
        if self.is_signalled {
            return self.enter(Phase::Stopping);
        }
        self.is_signalled = true;
        match signal {
            Signal::Terminate => self.begin_shutdown(),
            // Someone at a terminal has no balancer to wait for.
            Signal::Interrupt => self.enter(Phase::Draining),
        }
    }

    /// Begins to shut down, with the delay if there is one.
    fn begin_shutdown(&mut self) {
        let has_delay = !self.running.config.shutdown_delay.is_zero() && !self.has_handed_over();
        self.enter(if has_delay { Phase::Delaying } else { Phase::Draining });
    }

    fn reopen_files(&self) {
        logging::info!("reloading the certificates and reopening the access log");
        transport::reload_certificates();
        if let Some(log) = &self.running.access_log {
            log.reopen();
        }
    }

    fn has_handed_over(&self) -> bool {
        matches!(self.ownership, Ownership::HandedOver)
    }

    fn set_thread_state(&mut self, role: Role, index: usize, state: ThreadState) {
        if role == Role::Serve {
            self.running.workers.set_state(index, state);
        }
    }

    fn fail(&mut self, error: ServerError) {
        logging::error!("{error}");
        self.error.get_or_insert(error);
    }

    /// The time until the shutdown timeout.
    fn time_left(&self) -> Duration {
        match self.deadline {
            _ if self.phase == Phase::Stopping => Duration::ZERO,
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    /// Runs what the routers have left for now. A client that has used up the shutdown timeout must
    /// not cost that work all of its time.
    fn do_shutdown_work(&mut self) {
        if self.running.unfinished_work == 0 {
            return;
        }
        let time = self.time_left().max(self.running.config.limits.drain_grace);
        self.deadline = Instant::now().checked_add(time);
        self.running.workers.begin_shutdown_work();
        self.supervise_while(|running| running.unfinished_work > 0);
        if self.running.unfinished_work > 0 {
            let late = self.running.unfinished_work;
            logging::warn!("the shutdown work of {late} workers did not finish in time");
        }
    }

    /// Ends the workers' runtimes. They have run until now, because a worker's requests may depend
    /// on another worker's runtime.
    fn end_runtimes(&mut self) {
        self.running.workers.release(self.time_left());
        if self.phase == Phase::Stopping {
            self.deadline = Some(Instant::now() + FINAL_GRACE);
        }
        self.supervise_while_any(ThreadState::Drained);
        let stuck = self.running.workers.count(ThreadState::Drained);
        if stuck > 0 {
            logging::warn!("{stuck} workers have drained, but a task keeps their runtimes running");
        }
        self.running.workers.abandon_unfinished();
    }

    /// Waits for the access log's last lines, but not beyond the shutdown timeout.
    fn close_access_log(&mut self) {
        let Some(log) = self.running.access_log.take() else { return };
        let (closing, closed) = mpsc::channel::<()>();
        // If no thread can be started, the failed call drops the log here.
        let _ = thread::Builder::new().name("corelane-close".into()).spawn(|| drop((log, closing)));
        if closed.recv_timeout(self.time_left().max(FINAL_GRACE)) == Err(RecvTimeoutError::Timeout)
        {
            logging::warn!("the access log is blocked, and its last lines are lost");
        }
    }

    /// Waits for the next event, and meanwhile checks for stalls and reviews steering. `None` means
    /// that the phase is over.
    fn next_event(&mut self) -> Option<SupervisorEvent> {
        loop {
            let now = Instant::now();
            self.check_for_stalls(now);
            if self.deadline.is_some_and(|at| at <= now) {
                return None;
            }
            if self.next_review.is_some_and(|at| at <= now) {
                self.review_steering();
                continue;
            }
            let stop_notice = self.stop_notice().filter(|_| self.phase == Phase::HandedOver);
            if stop_notice.is_some_and(StopNotice::is_given) {
                return Some(SupervisorEvent::Shutdown);
            }
            let awaits_notice = stop_notice.is_some();
            let awaits_predecessor = self.may_steer() && self.running.udp.is_shared();
            if awaits_predecessor {
                self.forget_ended_predecessors();
            }
            let next_look = (awaits_notice || awaits_predecessor).then(|| now + LOOK_INTERVAL);
            let next_check = self.stall_watch.as_ref().map(StallWatch::next_check);
            let wake = [self.deadline, next_check, next_look, self.next_review];
            let wake = wake.into_iter().flatten().min();
            let timeout = wake.map_or(Duration::MAX, |at| at.saturating_duration_since(now));
            if let Ok(event) = self.running.inbox.recv_timeout(timeout) {
                return Some(event);
            }
        }
    }

    fn check_for_stalls(&mut self, now: Instant) {
        if let Some(watch) = self.stall_watch.as_mut().filter(|watch| watch.next_check() <= now)
            && watch.check(&self.running.workers)
            && let Some(systemd) = self.ownership.systemd()
        {
            systemd.feed_watchdog();
        }
    }

    fn stop_notice(&self) -> Option<&StopNotice> {
        self.running.handover_setup.as_ref().map(HandoverSetup::stop_notice)
    }

    /// A successor shares the listeners, and attaches programs of its own to them.
    fn may_steer(&self) -> bool {
        self.phase == Phase::Serving && self.attempt.is_none()
    }

    /// Has new QUIC connections come here. A successor that never took over may have drawn them away.
    fn steer_quic(&mut self) {
        if let Err(error) = self.running.udp.steer() {
            logging::warn!("{error}");
        }
    }

    fn forget_ended_predecessors(&mut self) {
        if self.running.udp.is_steering_outdated() {
            self.steer_quic();
        }
        if let Some(systemd) = self.ownership.systemd() {
            systemd.remove_from_store(&self.running.udp.take_stale());
        }
    }

    fn review_steering(&mut self) {
        if self.may_steer() {
            let RunningServer { groups, steering, .. } = &mut self.running;
            let served = groups.iter().filter(|group| group.role == Role::Serve);
            let mut has_changed = false;
            for (group, decision) in served.zip(steering) {
                has_changed |= decision.review(group);
            }
            if has_changed {
                self.report(&[], &self.running.status());
            }
        }
        self.next_review = Some(Instant::now() + STEERING_REVIEW);
    }

    fn report(&self, states: &[NotifyState<'_>], status: &str) {
        if let Some(systemd) = self.ownership.systemd() {
            systemd.report(states, status);
        }
    }

    fn enter(&mut self, phase: Phase) {
        if phase <= self.phase {
            return;
        }
        let earlier = std::mem::replace(&mut self.phase, phase);
        // After a handover the service is as ready as before, whichever process is asked.
        if !self.has_handed_over() {
            self.running.health.set_stopping();
        }
        let delay = self.running.config.shutdown_delay;
        let limits = &self.running.config.limits;
        let (status, time, order) = match phase {
            Phase::Serving | Phase::Delaying => {
                (format!("not ready; draining in {}", format_duration(delay)), delay, None)
            }
            Phase::HandedOver => {
                let time = limits.handover_timeout;
                let status = format!("finishing requests for up to {}", format_duration(time));
                (status, time, Some(Order::HandOver))
            }
            Phase::Draining if earlier == Phase::HandedOver => (
                "draining".into(),
                limits.shutdown_timeout.min(self.time_left()),
                Some(Order::Drain),
            ),
            Phase::Draining => ("draining".into(), limits.shutdown_timeout, Some(Order::Drain)),
            Phase::Stopping => ("stopping".into(), STUCK_AFTER, Some(Order::Stop)),
        };
        logging::info!("{status}");
        self.report(&[NotifyState::Stopping, extend_timeout(time)], &status);
        self.deadline = Instant::now().checked_add(time);
        self.closed = self.running.workers.closed();
        if let Some(order) = order {
            // Each worker must hold the last reference to its listeners, so that it closes them
            // right after it has emptied their queues.
            self.running.rescuer = None;
            self.running.groups.retain(|group| group.role == Role::Admin);
            self.running.workers.order(order);
            // A failure here is no reason to cut off the transfers of earlier processes.
            let is_stop = !self.has_handed_over() && self.error.is_none();
            if let Some(stop_notice) = self.stop_notice().filter(|_| is_stop) {
                stop_notice.give();
            }
        }
        if self.attempt.take().is_some() {
            logging::warn!("the upgrade is called off, since the server is stopping");
            self.steer_quic();
        }
    }

    fn begin_handover(&mut self) {
        if self.phase != Phase::Serving || self.attempt.is_some() {
            let why = if self.attempt.is_some() {
                "an upgrade is under way"
            } else {
                "this process is ending"
            };
            return logging::warn!("SIGUSR2 is ignored: {why}");
        }
        let RunningServer { handover_setup, groups, udp, events, config, reserve, .. } =
            &self.running;
        let Some(handover_setup) = handover_setup else { return };
        let time = config.upgrade_timeout;
        let status = format!("upgrading to {:?}", handover_setup.program());
        logging::info!("{status}");
        let mut states = vec![NotifyState::Reloading, extend_timeout(time)];
        states.extend(NotifyState::monotonic_usec_now());
        self.report(&states, &status);
        let events = events.clone();
        let on_end = move |result| _ = events.send(SupervisorEvent::Successor(result));
        let listeners = groups.iter().flat_map(|group| &group.listeners).chain(udp.sockets());
        udp.expect_successor();
        match HandoverAttempt::begin(
            handover_setup,
            listeners.cloned().collect(),
            time,
            on_end,
            reserve.as_deref(),
        ) {
            Ok(attempt) => self.attempt = Some(attempt),
            Err(why) => self.report_failed_handover(&why),
        }
    }

    fn end_handover(&mut self, result: Result<Successor, String>) {
        let Some(attempt) = self.attempt.take() else { return };
        let Successor { process, left_out } = match result {
            Ok(successor) => successor,
            Err(why) => return self.report_failed_handover(&why),
        };
        let pid = process.id();
        process.release();
        if let Some(systemd) = self.ownership.systemd() {
            // In the store, they would keep a later process from binding their address.
            systemd.remove_from_store(
                self.running.udp.sockets().filter(|it| left_out.contains(&it.label)),
            );
        }
        // systemd hears only the main process, so this has to be queued before the new one speaks.
        self.report(&[NotifyState::MainPid(pid), NotifyState::Ready], &self.running.status());
        if let Err(error) = attempt.commit() {
            return self.report_failed_handover(&format!(
                "the new process {pid} died as it took over: {error}"
            ));
        }
        logging::info!("upgraded: process {pid} has taken over");
        self.ownership = Ownership::HandedOver;
        for mut group in self.running.groups.drain(..) {
            group.own_file(false);
        }
        self.running.admin.order(Order::Drain);
        self.enter(Phase::HandedOver);
    }

    /// Logs a failed upgrade. deploy/corelane-reload reads the status line, and fails with it.
    fn report_failed_handover(&mut self, why: &str) {
        self.steer_quic();
        let status = format!("upgrade failed: {why}; the old process serves on");
        logging::error!("{status}");
        self.report(&[NotifyState::Ready], &status);
    }
}
