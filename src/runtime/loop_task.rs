//! A worker's loop as a task of that worker's own runtime.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::Response;
use tokio::task::JoinHandle;

use crate::backend::{BusyWait, KernelBackend};
use crate::handler::{Body, Error};
use crate::sys;
use crate::worker::EventLoop;

/// Serves until the worker has drained. `backend_fd` is a copy of the backend's descriptor, which
/// becomes readable when a turn would find an event.
pub(super) async fn drive(
    mut event_loop: EventLoop<impl KernelBackend>,
    backend_fd: OwnedFd,
    busy_wait: BusyWait,
) -> io::Result<()> {
    let backend_fd = sys::tokio::watch_readable(backend_fd)?;
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    event_loop.host(waker, |future| Box::pin(Task(tokio::task::spawn_local(future))));

    let mut timeout = Duration::ZERO;
    let mut poll_until = Instant::now();
    loop {
        let had_events = event_loop.turn(Some(timeout))?;
        if event_loop.is_finished() {
            return Ok(());
        }
        let is_due = event_loop.flush()?;
        timeout = Duration::ZERO;
        if !busy_wait.total.is_zero() {
            let now = Instant::now();
            if had_events {
                poll_until = now + busy_wait.total;
            }
            if !is_due {
                timeout = poll_until.saturating_duration_since(now).min(busy_wait.slice);
            }
        }
        if is_due || !timeout.is_zero() {
            // Every other task, and the runtime's own sockets and timers, get their turn first.
            tokio::task::yield_now().await;
            continue;
        }
        // Any wake-up ends this: the descriptor's, or one from the connections' queue.
        let mut slept = false;
        poll_fn(|cx| match backend_fd.poll_read_ready(cx) {
            Poll::Ready(guard) => Poll::Ready(guard.map(|mut guard| guard.clear_ready())),
            Poll::Pending if std::mem::replace(&mut slept, true) => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
    }
}

/// A handler's task, which ends when its connection does.
struct Task(JoinHandle<Result<Response<Body>, Error>>);

impl Future for Task {
    type Output = Result<Response<Body>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|joined| {
            match joined.map_err(|error| error.try_into_panic()) {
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
