//! tokio for a worker whose routes are all inline.
//!
//! That worker sleeps in its backend, which is cheaper than sleeping in a runtime, and which
//! io_uring's deferred task running needs. But a runtime that no thread drives cannot say that it has
//! got work. So a companion thread drives one, and sleeps until a handler uses it. The tasks of
//! `tokio::spawn` run there. Those of `spawn_local` run on the worker, between the turns of its loop.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use super::park::park_on;
use crate::backend::KernelBackend;
use crate::worker::EventLoop;

pub(super) struct Companion {
    handle: Handle,
    local_tasks: RefCell<LocalSet>,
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
        Ok(Self { handle, local_tasks: RefCell::default(), stop, thread })
    }

    /// Runs the local tasks until `future` is ready.
    pub(super) fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _context = self.handle.enter();
        park_on(self.local_tasks.borrow().run_until(future))
    }

    /// Serves until the worker has drained.
    pub(super) fn serve(&self, event_loop: EventLoop<impl KernelBackend>) -> io::Result<()> {
        let mut local_tasks = self.local_tasks.borrow_mut();
        let _contexts = (self.handle.enter(), local_tasks.enter());
        // Declared after the contexts, so that the routes are dropped within them too.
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
        let _ = self.stop.send(time);
        // The runtime catches the panics of its tasks.
        let _ = self.thread.join();
    }
}
