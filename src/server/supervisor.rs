//! The thread that watches the workers, and takes a server from serving to its end.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use humantime::format_duration;
use sd_notify::NotifyState;

use super::admin::Health;
use super::crew::Crew;
use super::group::Group;
use super::label::Role;
use super::pulse::Pulse;
use super::signals::Forwarder;
use super::systemd::{Systemd, extend_timeout};
use super::thread::Report;
use super::upgrade::Trial;
use super::{Server, ServerError, ServerErrorKind};
use crate::logging;
use crate::metrics::AccessLog;
use crate::sys::Candidate;
use crate::worker::Order;

/// How long after the end of a drain a worker counts as stuck in a handler.
const STUCK_AFTER: Duration = Duration::from_secs(3);

pub(super) enum Message {
    Ready(Role, Report),
    Exited(Role, Result<(), ServerError>),
    /// Drain, after the shutdown delay if `delayed`.
    Shutdown {
        delayed: bool,
    },
    /// Close everything now.
    Stop,
    Upgrade,
    /// How a trial has ended.
    Successor(Result<Candidate, String>),
}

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
pub(super) struct Parts {
    pub(super) workers: Crew,
    pub(super) admin: Crew,
    /// Held for a successor, until they are handed over or are to close.
    pub(super) groups: Vec<Group>,
    pub(super) _access_log: Option<AccessLog>,
    pub(super) _signals: Option<Forwarder>,
    pub(super) health: Arc<Health>,
    pub(super) server: Server,
    /// What an upgrade runs.
    pub(super) program: PathBuf,
    /// The start-up line.
    pub(super) status: String,
    pub(super) messages: Sender<Message>,
    pub(super) inbox: Receiver<Message>,
}

pub(super) struct Supervisor {
    trial: Option<Trial>,
    parts: Parts,
    /// Gone once a successor speaks for the service.
    systemd: Option<Systemd>,
    pulse: Option<Pulse>,
    phase: Phase,
    /// When the phase is over.
    deadline: Option<Instant>,
}

impl Supervisor {
    pub(super) fn new(parts: Parts, systemd: Systemd) -> Self {
        let stall_timeout = (!parts.admin.0.is_empty()).then_some(parts.health.stall_timeout);
        let limit = systemd.watchdog.into_iter().chain(stall_timeout).min();
        let pulse = limit.map(|limit| Pulse::new(parts.workers.0.len(), limit));
        let systemd = Some(systemd);
        Self { trial: None, parts, systemd, pulse, phase: Phase::Serving, deadline: None }
    }

    /// Returns when the last worker has ended. A server never serves on without one of them.
    pub(super) fn run(mut self) -> Result<(), ServerError> {
        let (mut running, mut outcome) = (self.parts.workers.0.len(), Ok(()));
        while running > 0 {
            match self.next_message() {
                Some(Message::Exited(role, result)) => {
                    running -= usize::from(role == Role::Serve);
                    outcome = outcome.and(result.inspect_err(|error| logging::error!("{error}")));
                    self.enter(Phase::Draining);
                }
                Some(Message::Shutdown { delayed }) => {
                    let waits = delayed && !self.parts.server.shutdown_delay.is_zero();
                    self.enter(if waits { Phase::Leaving } else { Phase::Draining });
                }
                Some(Message::Stop) => self.enter(Phase::Stopping),
                Some(Message::Upgrade) => self.begin_upgrade(),
                Some(Message::Successor(result)) => self.end_upgrade(result),
                Some(Message::Ready(..)) => {}
                None if self.phase == Phase::Leaving => self.enter(Phase::Draining),
                None => {
                    self.parts.workers.0.clear();
                    let message =
                        format!("{running} workers are stuck in a handler, and did not stop");
                    outcome = outcome.and(Err(ServerError::new(ServerErrorKind::Worker, message)));
                    break;
                }
            }
        }
        self.parts.admin.order(Order::Drain);
        self.parts.admin.join();
        outcome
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
        if self.systemd.is_some() {
            self.parts.health.set_stopping();
        }
        let (delay, timeout) =
            (self.parts.server.shutdown_delay, self.parts.server.limits.shutdown_timeout);
        let (status, time, order) = match phase {
            Phase::Serving | Phase::Leaving => {
                (format!("not ready; draining in {}", format_duration(delay)), delay, None)
            }
            Phase::Draining => {
                ("draining".into(), timeout.saturating_add(STUCK_AFTER), Some(Order::Drain))
            }
            Phase::Stopping => ("stopping".into(), STUCK_AFTER, Some(Order::Stop)),
        };
        logging::info!("{status}");
        self.report(&[NotifyState::Stopping, extend_timeout(time)], &status);
        self.deadline = Instant::now().checked_add(time);
        if let Some(order) = order {
            // Each worker has to be the last to hold its listeners, to close them as it empties them.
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
        let Parts { program, groups, messages, server, .. } = &self.parts;
        let time = server.upgrade_timeout;
        let status = format!("upgrading to {program:?}");
        logging::info!("{status}");
        let mut states = vec![NotifyState::Reloading, extend_timeout(time)];
        states.extend(NotifyState::monotonic_usec_now());
        self.report(&states, &status);
        match Trial::begin(program, groups, time, messages.clone()) {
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
