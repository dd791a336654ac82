//! A worker's tokio runtime, in one of its two forms.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::task::LocalSet;

use super::companion::Companion;
use super::loop_task;
use super::outside::{alternate, as_task};
use super::park::park_on;
use super::pool::{Pool, PoolShare};
use crate::backend::{BusyWait, KernelBackend};
use crate::router::ShutdownWork;
use crate::state;
use crate::sys;
use crate::worker::EventLoop;

/// The most threads that `spawn_blocking` starts for all workers together, as for one tokio runtime.
const BLOCKING_THREADS: usize = 512;

/// The form is chosen once, by the first call that starts one.
pub(crate) struct Runtime {
    /// The CPUs that the whole process may use.
    cpus: Vec<usize>,
    /// How many workers share the threads for blocking work.
    workers: usize,
    form: OnceCell<Form>,
    pool: OnceCell<PoolShare>,
    /// A copy of the backend's descriptor, for a loop that runs on the runtime.
    backend_fd: Cell<Option<OwnedFd>>,
}

enum Form {
    /// The worker's thread runs the runtime, and the loop is one of its tasks. On a worker that has
    /// joined the pool, the two take turns instead.
    OnWorker(Rc<LocalRuntime>),
    Companion(Companion),
}

impl Runtime {
    pub(crate) fn new(cpus: Vec<usize>, workers: usize) -> Self {
        Self {
            cpus,
            workers,
            form: OnceCell::new(),
            pool: OnceCell::new(),
            backend_fd: Cell::new(None),
        }
    }

    /// Starts the runtime on the calling thread, as anything async needs it.
    pub(crate) fn start_on_worker(&self) -> io::Result<()> {
        self.start(|mut builder| {
            Ok(Form::OnWorker(builder.build_local(LocalOptions::default())?.into()))
        })
    }

    /// Gives the worker's tower services the pool, which has `threads` if it has to be started.
    pub(crate) fn join_pool(&self, pool: &Pool, threads: usize, is_pinned: bool) -> io::Result<()> {
        let share = pool.join(threads, is_pinned, &self.cpus)?;
        state::pool::set(Some(self.pool.get_or_init(|| share).handle().clone()));
        Ok(())
    }

    /// Starts the runtime on a [thread of its own](super::companion), unless the pool can be it.
    pub(crate) fn start_companion(&self) -> io::Result<()> {
        self.start(|mut builder| {
            Ok(Form::Companion(match self.pool.get() {
                Some(pool) => Companion::of_pool(pool.handle().clone()),
                None => Companion::start(builder.build()?)?,
            }))
        })
    }

    /// Whether any task would end with the worker's thread. None does if all are the program's.
    pub(crate) fn has_tasks_of_its_own(&self) -> bool {
        self.is_on_worker() || !matches!(self.pool.get(), Some(PoolShare::OfProgram(_)))
    }

    fn start(&self, build: impl FnOnce(Builder) -> io::Result<Form>) -> io::Result<()> {
        if self.form.get().is_none() {
            let (mut builder, cpus) = (Builder::new_current_thread(), self.cpus.clone());
            builder.enable_all().thread_name("corelane-block");
            builder.max_blocking_threads((BLOCKING_THREADS / self.workers).max(1));
            // A new thread inherits the worker's one CPU, where blocking work would compete with it.
            builder.on_thread_start(move || sys::tokio::allow_cpus(&cpus));
            let form = build(builder)?;
            self.form.get_or_init(|| form);
        }
        Ok(())
    }

    pub(crate) fn is_on_worker(&self) -> bool {
        matches!(self.form.get(), Some(Form::OnWorker(_)))
    }

    /// Waits for `future`, and meanwhile runs the tasks that belong on this thread.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        match self.form.get() {
            Some(Form::OnWorker(runtime)) => runtime.block_on(future),
            Some(Form::Companion(companion)) => companion.block_on(future),
            None => park_on(future),
        }
    }

    /// Starts a task that awaits `start`, then each of the pieces, and then calls `on_done`.
    pub(crate) fn spawn_in_order(
        &self,
        start: impl Future + 'static,
        pieces: Vec<ShutdownWork>,
        on_done: impl FnOnce() + 'static,
    ) {
        let Some(Form::OnWorker(runtime)) = self.form.get() else {
            unreachable!("a router with shutdown work is async");
        };
        runtime.spawn_local(async move {
            start.await;
            for piece in pieces {
                // A panic ends only its own task, and the panic hook has reported it.
                let _ = tokio::task::spawn_local(piece).await;
            }
            on_done();
        });
    }

    /// Takes the descriptor by which the runtime watches the backend, if it does. That has to happen
    /// before any worker accepts, since clients may take every descriptor that is left.
    pub(crate) fn attach(&self, backend: &impl KernelBackend) -> io::Result<()> {
        let backend_fd = self.is_on_worker().then(|| backend.as_fd().try_clone_to_owned());
        self.backend_fd.set(backend_fd.transpose()?);
        Ok(())
    }

    /// Serves until the worker has drained. The loop's backend has been [attached](Self::attach).
    pub(crate) fn serve(
        &self,
        mut event_loop: EventLoop<impl KernelBackend>,
        busy_wait: BusyWait,
    ) -> io::Result<()> {
        match self.form.get() {
            Some(Form::OnWorker(runtime)) => {
                let backend_fd = self.backend_fd.take().expect("the backend is attached");
                let drive = loop_task::drive(event_loop, backend_fd, busy_wait);
                if self.pool.get().is_some() {
                    let runtime = Rc::clone(runtime);
                    // The set has what a tower service gives to `spawn_local`.
                    return as_task(move || alternate(&runtime, LocalSet::new().run_until(drive)));
                }
                // As a task, and not as the future of `block_on`, the loop gives handlers that are
                // polled in place a `tokio::task::id()`.
                // All connections share that task, and must not use up one another's budget in it.
                let task = runtime.spawn_local(tokio::task::coop::unconstrained(drive));
                let ended = runtime.block_on(task);
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            }
            Some(Form::Companion(companion)) => companion.serve(event_loop),
            None => event_loop.run(|| {}),
        }
    }

    /// Ends the runtime, and gives its blocking tasks `time` to finish. Dropping it would wait for
    /// them without a limit.
    pub(crate) fn shut_down(self, time: Duration) {
        let began = Instant::now();
        match self.form.into_inner() {
            Some(Form::OnWorker(runtime)) => {
                Rc::into_inner(runtime).expect("the loop has ended").shutdown_timeout(time)
            }
            Some(Form::Companion(companion)) => companion.shut_down(time),
            None => {}
        }
        state::pool::set(None);
        if let Some(pool) = self.pool.into_inner() {
            pool.leave(time.saturating_sub(began.elapsed()));
        }
    }
}
