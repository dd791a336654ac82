//! tokio for a worker whose routes are all inline, or tower services.
//!
//! That worker sleeps in its backend, which is cheaper than sleeping in a runtime, and which
//! io_uring's deferred task running needs. But a runtime that no thread drives cannot say that it has
//! got work. So a companion thread drives one, and sleeps until a handler uses it. The tasks of
//! `tokio::spawn` run there. Those of `spawn_local` run on the worker, between the turns of its loop.
//! A worker that has joined the pool needs no such thread, since the pool does the same for it.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use super::outside::as_task;
use super::park::park_on;
use crate::backend::KernelBackend;
use crate::worker::EventLoop;

pub(super) struct Companion {
    handle: Handle,
    local_tasks: Rc<RefCell<LocalSet>>,
    /// `None` if the runtime is the pool.
    driver: Option<Driver>,
}

/// The thread that drives the runtime.
struct Driver {
    /// Ends the runtime, with this much time for its blocking tasks.
    stop: oneshot::Sender<Duration>,
    thread: JoinHandle<()>,
}

/// Has the local tasks polled after the loop's next turn.
struct LocalWake {
    is_due: AtomicBool,
    event_loop: Waker,
}

impl Wake for LocalWake {
    fn wake(self: Arc<Self>) {
        if !self.is_due.swap(true, Ordering::AcqRel) {
            self.event_loop.wake_by_ref();
        }
    }
}

impl Companion {
    /// Starts the thread, which inherits the worker's CPU.
    pub(super) fn start(runtime: Runtime) -> io::Result<Self> {
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("corelane-tokio".into()).spawn(move || {
            let time = runtime.block_on(stopped).unwrap_or_default();
            runtime.shutdown_timeout(time);
        })?;
        Ok(Self { handle, local_tasks: Rc::default(), driver: Some(Driver { stop, thread }) })
    }

    pub(super) fn of_pool(handle: Handle) -> Self {
        Self { handle, local_tasks: Rc::default(), driver: None }
    }

    /// Runs the local tasks until `future` is ready.
    pub(super) fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _context = self.handle.enter();
        park_on(self.local_tasks.borrow().run_until(future))
    }

    /// Serves until the worker has drained.
    pub(super) fn serve(&self, event_loop: EventLoop<impl KernelBackend>) -> io::Result<()> {
        let (_context, local_tasks) = (self.handle.enter(), Rc::clone(&self.local_tasks));
        let serve = move || Self::serve_with(event_loop, &mut local_tasks.borrow_mut());
        // Only a tower service, which brings the pool, expects to run in a task.
        if self.driver.is_none() { as_task(serve) } else { serve() }
    }

    fn serve_with(
        event_loop: EventLoop<impl KernelBackend>,
        local_tasks: &mut LocalSet,
    ) -> io::Result<()> {
        let _context = local_tasks.enter();
        // Declared after the context, so that the routes are dropped within it too.
        let mut event_loop = event_loop;
        let wake = Arc::new(LocalWake { is_due: false.into(), event_loop: event_loop.waker() });
        let waker = Waker::from(Arc::clone(&wake));
        let mut poll = || _ = Pin::new(&mut *local_tasks).poll(&mut Context::from_waker(&waker));
        // The first poll registers the waker.
        poll();
        event_loop.run(|| {
            if wake.is_due.load(Ordering::Relaxed) && wake.is_due.swap(false, Ordering::AcqRel) {
                poll();
            }
        })
    }

    /// Drops every task, and gives the blocking ones `time` to finish.
    pub(super) fn shut_down(self, time: Duration) {
        let context = self.handle.enter();
        drop(self.local_tasks);
        drop(context);
        if let Some(Driver { stop, thread }) = self.driver {
            let _ = stop.send(time);
            // The runtime catches the panics of its tasks.
            let _ = thread.join();
        }
    }
}
