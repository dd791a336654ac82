//! Runs a worker's loop as a task of that worker's own tokio runtime.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use http::Response;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::task::{JoinHandle, coop};

use crate::backend::IoBackend;
use crate::handler::{Body, Error};
use crate::service::Executor;
use crate::sys;
use crate::worker::EventLoop;

/// A runtime for the calling thread. `cpus` are those that the whole process may use.
pub(crate) fn runtime(cpus: Vec<usize>) -> io::Result<LocalRuntime> {
    Builder::new_current_thread()
        .enable_all()
        .thread_name("corelane-block")
        // A new thread inherits the worker's one CPU, where blocking work would compete with it.
        .on_thread_start(move || sys::allow_cpus(&cpus))
        .build_local(LocalOptions::default())
}

/// Serves until the worker has drained. `descriptor` is a copy of the backend's, which becomes
/// readable when a turn would find an event.
///
/// The kernel busy-polls only inside a wait on the backend, so with a `busy_poll` time the loop
/// waits there for that long before it lets the runtime sleep. It does so a `slice` at a time, and
/// the runtime gets a turn after each.
pub(crate) fn host(
    runtime: &LocalRuntime,
    worker: EventLoop<impl IoBackend + 'static>,
    descriptor: OwnedFd,
    busy_poll: Duration,
    slice: Duration,
) -> io::Result<()> {
    // As a task, and not as the future of `block_on`, it gives handlers that are polled in place
    // a `tokio::task::id()`.
    match runtime.block_on(runtime.spawn_local(drive(worker, descriptor, busy_poll, slice))) {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

async fn drive(
    mut worker: EventLoop<impl IoBackend>,
    descriptor: OwnedFd,
    busy_poll: Duration,
    slice: Duration,
) -> io::Result<()> {
    let descriptor = sys::watch_readable(descriptor)?;
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let service = worker.service();
    service.executor =
        Executor { in_place, detach: |future| Box::pin(Task(tokio::task::spawn_local(future))) };
    service.wakes.set_worker(waker);

    let mut timeout = Duration::ZERO;
    let mut poll_until = Instant::now();
    loop {
        let had_events = worker.turn(Some(timeout))?;
        if worker.is_finished() {
            return Ok(());
        }
        let is_due = worker.flush()?;
        timeout = Duration::ZERO;
        if !busy_poll.is_zero() {
            let now = Instant::now();
            if had_events {
                poll_until = now + busy_poll;
            }
            if !is_due {
                timeout = poll_until.saturating_duration_since(now).min(slice);
            }
        }
        if is_due || !timeout.is_zero() {
            // Every other task, and the runtime's own sockets and timers, get their turn first.
            tokio::task::yield_now().await;
            continue;
        }
        // Any wake-up ends this: the descriptor's, or one from the connections' queue.
        let mut slept = false;
        poll_fn(|cx| match descriptor.poll_read_ready(cx) {
            Poll::Ready(guard) => Poll::Ready(guard.map(|mut guard| guard.clear_ready())),
            Poll::Pending if std::mem::replace(&mut slept, true) => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
    }
}

/// All connections share the loop's task, and must not use up one another's budget in it.
fn in_place(poll: &mut dyn FnMut()) {
    let once = coop::unconstrained(poll_fn(|_| {
        poll();
        Poll::Ready(())
    }));
    let _ = pin!(once).poll(&mut Context::from_waker(Waker::noop()));
}

/// A handler's task, which ends when its connection does.
struct Task(JoinHandle<Result<Response<Body>, Error>>);

impl Future for Task {
    type Output = Result<Response<Body>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|joined| {
            match joined.map_err(|it| it.try_into_panic()) {
                Ok(result) => result,
                // The connection then treats it like a panic in place.
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(cancelled)) => Err(Error::internal(cancelled.to_string())),
            }
        })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
