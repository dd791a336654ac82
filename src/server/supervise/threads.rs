//! The threads of the workers.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::shutdown_handle::ShutdownHandle;
use super::worker_main::{Gates, StartOutcome, WorkerSpec};
use crate::metrics::WorkerMetrics;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::worker::{Control, Order};

/// How far a worker's thread has come, by what it has reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    Serving,
    /// The worker's loop has ended, and its runtime may still run.
    Drained,
    Ended,
}

pub(crate) struct WorkerThread {
    pub(crate) control: Arc<Control>,
    pub(crate) metrics: Arc<WorkerMetrics>,
    pub(crate) state: ThreadState,
    pub(crate) shutdown: ShutdownHandle,
    thread: JoinHandle<()>,
    gates: Arc<Gates>,
}

/// The threads of a set of workers. Dropping this stops the workers, and waits for them.
#[derive(Default)]
pub(crate) struct WorkerThreads(pub(crate) Vec<WorkerThread>);

impl WorkerThreads {
    pub(crate) fn spawn(&mut self, name: String, spec: WorkerSpec) -> Result<(), ServerError> {
        let control = Arc::clone(&spec.control);
        let metrics = Arc::clone(&spec.metrics);
        let shutdown = spec.worker.shutdown_handle();
        let gates = Arc::new(Gates::default());
        let theirs = Arc::clone(&gates);
        let thread = thread::Builder::new().name(name).spawn(move || spec.run(&theirs));
        let thread = thread.map_err(|it| {
            ServerError::caused_by(ServerErrorKind::System, "cannot start a worker", it)
        })?;
        let state = ThreadState::Serving;
        self.0.push(WorkerThread { control, metrics, state, shutdown, thread, gates });
        Ok(())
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
            worker.control.order(order);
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
        self.0.iter().map(|worker| worker.metrics.counters.closed.get()).sum()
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
