//! The thread that watches the workers, and takes a server from serving to its end.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use humantime::format_duration;
use sd_notify::NotifyState;

use super::admin::Health;
use super::event::{Message, Signal};
use super::signals::{self, Forwarder};
use super::stall_detector::Pulse;
use super::systemd::{Systemd, extend_timeout};
use super::threads::{Crew, Stage};
use crate::logging;
use crate::metrics::AccessLog;
use crate::server::config::builder::Server;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::listen::group::Group;
use crate::server::listen::label::Role;
use crate::server::upgrade::attempt::Trial;
use crate::sys::Candidate;
use crate::worker::{Order, Rescuer, Reserve};

/// How long a worker that is told to stop may close nothing, before it counts as stuck.
const STUCK_AFTER: Duration = Duration::from_millis(500);
/// How long runtimes and the access log get to end, once the shutdown timeout has passed.
const LAST_MOMENT: Duration = Duration::from_millis(250);

/// Each follows the one before it, but any may be skipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// Not ready, and still accepting.
    Leaving,
    Draining,
    Stopping,
}

/// What a start leaves behind. Its fields are dropped in this order.
pub(crate) struct Parts {
    pub(crate) rescuer: Option<Rescuer>,
    pub(crate) reserve: Option<Arc<Reserve>>,
    pub(crate) workers: Crew,
    pub(crate) admin: Crew,
    /// Held for a successor, until they are handed over or are to close.
    pub(crate) groups: Vec<Group>,
    pub(crate) access_log: Option<AccessLog>,
    pub(crate) _signals: Option<Forwarder>,
    pub(crate) health: Arc<Health>,
    pub(crate) server: Server,
    /// What an upgrade runs.
    pub(crate) program: PathBuf,
    /// The start-up line.
    pub(crate) status: String,
    pub(crate) messages: Sender<Message>,
    pub(crate) inbox: Receiver<Message>,
}

pub(crate) struct Supervisor {
    trial: Option<Trial>,
    parts: Parts,
    /// Gone once a successor speaks for the service.
    systemd: Option<Systemd>,
    pulse: Option<Pulse>,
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
    pub(crate) fn new(parts: Parts, systemd: Systemd) -> Self {
        let stall_timeout = (!parts.admin.0.is_empty()).then_some(parts.health.stall_timeout);
        let limit = systemd.watchdog.into_iter().chain(stall_timeout).min();
        let pulse = limit.map(|limit| Pulse::new(parts.workers.0.len(), limit));
        let systemd = Some(systemd);
        Self {
            trial: None,
            parts,
            systemd,
            pulse,
            phase: Phase::Serving,
            deadline: None,
            is_signalled: false,
            closed: 0,
            error: None,
        }
    }

    /// Returns when the last worker has ended, or is stuck. A server never serves on without one.
    pub(crate) fn run(mut self) -> Result<(), ServerError> {
        self.supervise_while_any(Stage::Serving);
        let stuck = self.parts.workers.count(Stage::Serving);
        if stuck > 0 {
            let message = format!("{stuck} workers are stuck in a handler, and did not stop");
            self.fail(ServerError::new(ServerErrorKind::Worker, message));
        }
        self.end_runtimes();
        let admin = &mut self.parts.admin;
        admin.order(if self.phase == Phase::Stopping { Order::Stop } else { Order::Drain });
        admin.join();
        self.close_access_log();

        if self.error.is_some() && self.parts.server.handle_signals {
            // The error that is being returned matters more than this one.
            let _ = signals::exit_if_stderr_blocks(self.is_signalled || self.has_handed_over());
        }
        self.error.map_or(Ok(()), Err)
    }

    /// Acts on messages until no worker is at `stage`, or until the last phase is over.
    fn supervise_while_any(&mut self, stage: Stage) {
        while self.parts.workers.count(stage) > 0 {
            match self.next_message() {
                Some(message) => self.handle(message),
                None if self.phase == Phase::Leaving => self.enter(Phase::Draining),
                None if self.phase == Phase::Draining => self.enter(Phase::Stopping),
                // Closing very many connections takes a while.
                None if self.parts.workers.closed() > self.closed => {
                    self.closed = self.parts.workers.closed();
                    self.deadline = Some(Instant::now() + STUCK_AFTER);
                }
                None => return,
            }
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Drained(role, index, result) => {
                self.set_stage(role, index, Stage::Drained);
                if let Err(error) = result {
                    self.fail(error);
                }
                self.enter(Phase::Draining);
            }
            Message::Ended(role, index) => self.set_stage(role, index, Stage::Ended),
            Message::Shutdown => self.leave(),
            Message::Signal(signal) => self.handle_signal(signal),
            Message::Upgrade => self.begin_upgrade(),
            Message::Successor(result) => self.end_upgrade(result),
            Message::Ready(..) => {}
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        // To stop a service, systemd sends SIGTERM to each of its processes, and again to those
        // that outlive the main one. It then waits for them. Neither means that we should hurry.
        if signal == Signal::Terminate && self.has_handed_over() {
            return logging::info!("SIGTERM is ignored: this process has handed over, and drains");
        }
        if self.is_signalled {
            return self.enter(Phase::Stopping);
        }
        self.is_signalled = true;
        match signal {
            Signal::Terminate => self.leave(),
            // Someone at a terminal has no balancer to wait for.
            Signal::Interrupt => self.enter(Phase::Draining),
        }
    }

    /// Begins to shut down, with the delay if there is one.
    fn leave(&mut self) {
        let has_delay = !self.parts.server.shutdown_delay.is_zero();
        self.enter(if has_delay { Phase::Leaving } else { Phase::Draining });
    }

    fn has_handed_over(&self) -> bool {
        self.systemd.is_none()
    }

    fn set_stage(&mut self, role: Role, index: usize, stage: Stage) {
        if role == Role::Serve {
            self.parts.workers.0[index].stage = stage;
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

    /// They have run until now, because a worker's requests may depend on another's runtime.
    fn end_runtimes(&mut self) {
        self.parts.workers.release(self.time_left());
        if self.phase == Phase::Stopping {
            self.deadline = Some(Instant::now() + LAST_MOMENT);
        }
        self.supervise_while_any(Stage::Drained);
        let stuck = self.parts.workers.count(Stage::Drained);
        if stuck > 0 {
            logging::warn!("{stuck} workers have drained, but a task keeps their runtimes running");
        }
        self.parts.workers.abandon_unfinished();
    }

    /// Its last lines are worth a wait, but not one beyond the shutdown timeout.
    fn close_access_log(&mut self) {
        let Some(log) = self.parts.access_log.take() else { return };
        let (closing, closed) = mpsc::channel::<()>();
        // If there is no thread to be had, the failed call drops both here.
        let _ = thread::Builder::new().name("corelane-close".into()).spawn(|| drop((log, closing)));
        if closed.recv_timeout(self.time_left().max(LAST_MOMENT)) == Err(RecvTimeoutError::Timeout)
        {
            logging::warn!("the access log is blocked, and its last lines are lost");
        }
    }

    /// Keeps the pulse while it waits. `None` means that the phase is over.
    fn next_message(&mut self) -> Option<Message> {
        loop {
            let now = Instant::now();
            if let Some(pulse) = self.pulse.as_mut().filter(|pulse| pulse.next <= now)
                && pulse.beat(&self.parts.workers.0, now)
                && let Some(systemd) = self.systemd.as_ref().filter(|it| it.watchdog.is_some())
            {
                systemd.feed_watchdog();
            }
            if self.deadline.is_some_and(|at| at <= now) {
                return None;
            }
            let wake = self.deadline.into_iter().chain(self.pulse.as_ref().map(|it| it.next)).min();
            let timeout = wake.map_or(Duration::MAX, |at| at.saturating_duration_since(now));
            if let Ok(message) = self.parts.inbox.recv_timeout(timeout) {
                return Some(message);
            }
        }
    }

    fn report(&self, states: &[NotifyState<'_>], status: &str) {
        self.systemd.iter().for_each(|systemd| systemd.report(states, status));
    }

    fn enter(&mut self, phase: Phase) {
        if phase <= self.phase {
            return;
        }
        self.phase = phase;
        // After a handover the service is as ready as before, whichever process is asked.
        if !self.has_handed_over() {
            self.parts.health.set_stopping();
        }
        let (delay, timeout) =
            (self.parts.server.shutdown_delay, self.parts.server.limits.shutdown_timeout);
        let (status, time, order) = match phase {
            Phase::Serving | Phase::Leaving => {
                (format!("not ready; draining in {}", format_duration(delay)), delay, None)
            }
            Phase::Draining => ("draining".into(), timeout, Some(Order::Drain)),
            Phase::Stopping => ("stopping".into(), STUCK_AFTER, Some(Order::Stop)),
        };
        logging::info!("{status}");
        self.report(&[NotifyState::Stopping, extend_timeout(time)], &status);
        self.deadline = Instant::now().checked_add(time);
        self.closed = self.parts.workers.closed();
        if let Some(order) = order {
            // Each worker has to be the last to hold its listeners, to close them as it empties them.
            self.parts.rescuer = None;
            self.parts.groups.retain(|group| group.role == Role::Admin);
            self.parts.workers.order(order);
        }
        if self.trial.take().is_some() {
            logging::warn!("the upgrade is called off, since the server is stopping");
        }
    }

    fn begin_upgrade(&mut self) {
        if self.phase != Phase::Serving || self.trial.is_some() {
            let why = if self.trial.is_some() {
                "an upgrade is under way"
            } else {
                "this process is ending"
            };
            return logging::warn!("SIGUSR2 is ignored: {why}");
        }
        let Parts { program, groups, messages, server, reserve, .. } = &self.parts;
        let time = server.upgrade_timeout;
        let status = format!("upgrading to {program:?}");
        logging::info!("{status}");
        let mut states = vec![NotifyState::Reloading, extend_timeout(time)];
        states.extend(NotifyState::monotonic_usec_now());
        self.report(&states, &status);
        let messages = messages.clone();
        let on_end = move |result| _ = messages.send(Message::Successor(result));
        match Trial::begin(program, groups, time, on_end, reserve.as_deref()) {
            Ok(trial) => self.trial = Some(trial),
            Err(why) => self.serve_on(&why),
        }
    }

    fn end_upgrade(&mut self, result: Result<Candidate, String>) {
        let Some(trial) = self.trial.take() else { return };
        let successor = match result {
            Ok(successor) => successor,
            Err(why) => return self.serve_on(&why),
        };
        let pid = successor.id();
        successor.release();
        // systemd hears only the main process, so this has to be queued before the new one speaks.
        self.report(&[NotifyState::MainPid(pid), NotifyState::Ready], &self.parts.status);
        if let Err(error) = trial.commit() {
            return self.serve_on(&format!("the new process {pid} died as it took over: {error}"));
        }
        logging::info!("upgraded: process {pid} has taken over");
        self.systemd = None;
        self.parts.groups.drain(..).for_each(|mut group| group.own_file(false));
        self.parts.admin.order(Order::Drain);
        self.enter(Phase::Draining);
    }

    /// `systemctl reload` succeeds either way, so the status has to tell.
    fn serve_on(&self, why: &str) {
        let status = format!("upgrade failed: {why}; the old process serves on");
        logging::error!("{status}");
        self.report(&[NotifyState::Ready], &status);
    }
}
