//! What other threads tell the supervisor.

use crate::config::Backend;
use crate::server::error::ServerError;
use crate::server::handover::attempt::Successor;
use crate::server::listen::label::Role;

pub(crate) enum SupervisorEvent {
    /// A worker has built its router and its backend, and waits until it may accept.
    Ready(Role, ReadyReport),
    /// The loop of the worker with this index has ended.
    Drained(Role, usize, Result<(), ServerError>),
    /// The shutdown work of one worker's router is done.
    WorkDone,
    /// The runtime of the worker with this index has ended too, and its thread is about to end.
    Ended(Role, usize),
    /// The program has asked for a shutdown through its handle.
    Shutdown,
    /// The runtime of the program that embeds the server is ending, and leaves no time to drain.
    #[cfg(feature = "axum")]
    Stop,
    Signal(Signal),
    /// SIGHUP or SIGUSR1 has arrived.
    ReopenFiles,
    /// SIGUSR2 has arrived.
    HandOver,
    /// The new process of an upgrade is ready, or has failed for this reason.
    Successor(Result<Successor, String>),
}

/// A signal that asks the server to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    /// SIGTERM or SIGQUIT.
    Terminate,
    Interrupt,
}

/// What a worker reports when it is ready.
pub(crate) struct ReadyReport {
    pub(crate) backend: Backend,
    pub(crate) busy_polls: bool,
    pub(crate) has_shutdown_work: bool,
    pub(crate) warnings: Vec<String>,
}
