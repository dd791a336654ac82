//! Running a worker's loop outside of any runtime, where `block_in_place` works.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::LocalRuntime;
use tokio::sync::Notify;
use tokio::task::LocalSet;

use super::park::park_on;
use crate::state::pool::{self, Access};

/// Calls `serve` as a task, so that the handlers which it polls have a `tokio::task::id()`. All
/// connections share that task, and must not use up one another's budget in it.
pub(super) fn as_task<T: 'static>(serve: impl FnOnce() -> T + 'static) -> T {
    let tasks = LocalSet::new();
    let task = tasks.spawn_local(tokio::task::coop::unconstrained(async { serve() }));
    let ended = park_on(tasks.run_until(task));
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `future` with `runtime` current, and runs the runtime whenever the future waits or yields.
pub(super) fn alternate<F: Future>(runtime: &LocalRuntime, future: F) -> F::Output {
    let _context = runtime.enter();
    let woken = Arc::new(Woken(Notify::new()));
    let waker = Waker::from(Arc::clone(&woken));
    let mut future = pin!(future);
    loop {
        pool::set_access(Access::Beside);
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        pool::set_access(Access::InOwnRuntime);
        if let Poll::Ready(output) = polled {
            return output;
        }
        runtime.block_on(async {
            let mut wake = pin!(woken.0.notified());
            if poll_fn(|cx| Poll::Ready(wake.as_mut().poll(cx))).await.is_ready() {
                // The tasks, sockets and timers get their turn even if the future is always due.
                tokio::task::yield_now().await;
            } else {
                wake.await;
            }
        });
    }
}
