//! The threads of the workers.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::gate::{Gates, StartOutcome};
use super::shutdown_handle::ShutdownHandle;
use super::worker_main::{Supervision, WorkerSpec};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::sys::Time;
use crate::worker::Order;

/// How far a worker's thread has come, by what it has reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    Serving,
    /// The worker's loop has ended, and its runtime may still run.
    Drained,
    Ended,
}

struct WorkerThread {
    supervision: Supervision,
    state: ThreadState,
    shutdown: ShutdownHandle,
    thread: JoinHandle<()>,
    gates: Arc<Gates>,
}

/// The threads of a set of workers. Dropping this stops the workers, and waits for them.
#[derive(Default)]
pub(crate) struct WorkerThreads(Vec<WorkerThread>);

impl WorkerThreads {
    pub(crate) fn spawn(&mut self, name: String, spec: WorkerSpec) -> Result<(), ServerError> {
        let (supervision, shutdown) = (spec.supervision.clone(), spec.worker.shutdown_handle());
        let gates = Arc::new(Gates::default());
        let theirs = Arc::clone(&gates);
        let thread = thread::Builder::new().name(name).spawn(move || spec.run(&theirs));
        let thread = thread.map_err(|error| {
            ServerError::caused_by(ServerErrorKind::System, "cannot start a worker", error)
        })?;
        self.0.push(WorkerThread {
            supervision,
            state: ThreadState::Serving,
            shutdown,
            thread,
            gates,
        });
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The first worker's handle.
    pub(crate) fn shutdown_handle(&self) -> ShutdownHandle {
        self.0[0].shutdown.clone()
    }

    pub(super) fn set_state(&mut self, index: usize, state: ThreadState) {
        let earlier = std::mem::replace(&mut self.0[index].state, state);
        debug_assert!(earlier != ThreadState::Ended, "a thread reports nothing after its end");
    }

    /// Pings each worker that serves, and records in its metrics how long it has been stalled.
    /// Yields for each worker since when an earlier ping is unanswered.
    pub(super) fn ping(&self, now: Time) -> impl Iterator<Item = Option<Time>> {
        self.0.iter().map(move |worker| {
            let Supervision { control, metrics, .. } = &worker.supervision;
            let since = control.unanswered_since().filter(|_| worker.state == ThreadState::Serving);
            metrics.set_stalled(since.map_or(Duration::ZERO, |since| now.since(since)));
            control.ping(now);
            since
        })
    }

    /// Lets every worker accept.
    pub(crate) fn start_accepting(&self) {
        for worker in &self.0 {
            worker.gates.start.open(StartOutcome::Accept);
        }
    }

    /// Tells every worker to drain or to stop, and then the handlers that have asked to hear of it.
    pub(crate) fn order(&self, order: Order) {
        for worker in &self.0 {
            worker.supervision.control.order(order);
            worker.shutdown.announce_drain();
        }
    }

    pub(crate) fn begin_shutdown_work(&self) {
        for worker in &self.0 {
            worker.gates.shutdown_work.open(());
        }
    }

    pub(crate) fn count(&self, state: ThreadState) -> usize {
        self.0.iter().filter(|worker| worker.state == state).count()
    }

    /// How many connections the workers have ever closed.
    pub(crate) fn closed(&self) -> u64 {
        self.0.iter().map(|worker| worker.supervision.metrics.counters.closed.get()).sum()
    }

    /// Lets every thread end once its loop has. Blocking tasks get no more than `time` to finish.
    pub(crate) fn release(&self, time: Duration) {
        for worker in &self.0 {
            worker.gates.start.open(StartOutcome::GiveUp);
            worker.gates.end.open(time);
        }
    }

    /// Gives up on the threads that have not ended, so that nothing waits for them.
    pub(crate) fn abandon_unfinished(&mut self) {
        self.0.retain(|worker| worker.state == ThreadState::Ended);
    }

    /// Takes the threads whose loops have ended, and gives up on those that are stuck.
    pub(crate) fn take_drained(&mut self) -> Self {
        let (stuck, drained): (Vec<_>, _) =
            self.0.drain(..).partition(|worker| worker.state == ThreadState::Serving);
        for worker in stuck {
            worker.gates.end.open(Duration::ZERO);
        }
        Self(drained)
    }

    /// Waits until every thread has ended.
    pub(crate) fn join(&mut self) {
        self.release(Duration::MAX);
        for worker in self.0.drain(..) {
            // A worker catches its own panic, and has reported it.
            let _ = worker.thread.join();
        }
    }
}

impl Drop for WorkerThreads {
    fn drop(&mut self) {
        self.order(Order::Stop);
        self.join();
    }
}
