//! What other threads tell the supervisor.

use super::busy_poll::BusyPollStatus;
use crate::server::config::builder::Backend;
use crate::server::error::ServerError;
use crate::server::listen::label::Role;
use crate::sys::SuccessorProcess;

pub(crate) enum Event {
    Ready(Role, ReadyReport),
    /// The loop of the worker with this index has ended.
    Drained(Role, usize, Result<(), ServerError>),
    /// So has its runtime, and its thread is about to.
    Ended(Role, usize),
    /// Drain, after the shutdown delay.
    Shutdown,
    Signal(Signal),
    Upgrade,
    /// How a trial has ended.
    Successor(Result<SuccessorProcess, String>),
}

/// A signal that asks the server to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Terminate,
    Interrupt,
}

/// How a worker that is ready has turned out.
pub(crate) struct ReadyReport {
    pub(crate) backend: Backend,
    pub(crate) busy_polls: bool,
    pub(crate) warnings: Vec<String>,
}

impl ReadyReport {
    pub(crate) fn new(
        backend: Backend,
        mut warnings: Vec<String>,
        polling: &BusyPollStatus,
    ) -> Self {
        warnings.extend(polling.warning.clone());
        Self { backend, busy_polls: polling.is_enabled, warnings }
    }
}
