//! A future that becomes a task of the pool when it is first woken.
//!
//! What wakes it is mostly a timer or a socket of the pool's, so the task starts on a thread that is
//! awake already. Spawning at once would wake one only to find that the future has to wait.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The waker for a future's first poll. It can serve one future after another, until one has to wait.
pub(super) struct Starter {
    shared: Arc<Shared>,
    waker: Waker,
}

struct Shared {
    pool: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The future, from when it has to wait until its task first runs.
    work: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    is_woken: bool,
}

impl Starter {
    pub(super) fn new(pool: Handle) -> Self {
        let shared = Arc::new(Shared { pool, state: Mutex::default() });
        Self { waker: Arc::clone(&shared).into(), shared }
    }

    #[inline]
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Has the pool call `poll` from when the waker has been woken, until it is ready.
    pub(super) fn into_job<T: Send + 'static>(
        self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T> + Send + 'static,
    ) -> Job<T> {
        let (sender, result) = oneshot::channel();
        let mut sender = Some(sender);
        let work = std::future::poll_fn(move |cx| {
            if sender.as_mut().is_none_or(|sender| sender.poll_closed(cx).is_ready()) {
                return Poll::Ready(());
            }
            let outcome = match catch_unwind(AssertUnwindSafe(|| poll(cx))) {
                Ok(polled) => Ok(ready!(polled)),
                Err(panic) => Err(panic),
            };
            if let Some(sender) = sender.take() {
                let _ = sender.send(outcome);
            }
            Poll::Ready(())
        });
        let mut state = self.shared.lock();
        state.work = Some(Box::pin(work));
        let is_woken = state.is_woken;
        drop(state);
        if is_woken {
            self.shared.spawn();
        }
        Job { shared: self.shared, result }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The task fetches the future itself. A pool that has ended drops a new task on the spot, and
    /// the future's `Drop` may need a lock that the waker's caller holds.
    fn spawn(self: &Arc<Self>) {
        let shared = Arc::clone(self);
        self.pool.spawn(async move {
            let work = shared.lock().work.take();
            if let Some(work) = work {
                work.await;
            }
        });
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.lock();
        let starts = !std::mem::replace(&mut state.is_woken, true) && state.work.is_some();
        drop(state);
        if starts {
            self.spawn();
        }
    }
}

/// The future's result, or `None` if the pool has ended first. A panic of the future's goes on in
/// whoever polls this. Dropping it drops the future, at the latest at its next wait.
pub(super) struct Job<T> {
    shared: Arc<Shared>,
    result: oneshot::Receiver<thread::Result<T>>,
}

impl<T> Future for Job<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let outcome = ready!(Pin::new(&mut self.result).poll(cx)).ok();
        Poll::Ready(outcome.map(|it| it.unwrap_or_else(|panic| resume_unwind(panic))))
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        // The lock is released first, since a future may wake itself as it is dropped.
        let work = self.shared.lock().work.take();
        drop(work);
    }
}
