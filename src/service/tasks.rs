//! The tasks of handlers that have waited. They run between the loop's turns, and share one slice.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::Response;

use super::timing;
use crate::handler::{Body, Error, ResponseFuture};
use crate::router::Route;
use crate::state::{Budget, Clock, SLICE};
use crate::sys::Time;

/// What one worker's tasks share.
pub(crate) struct Tasks {
    /// Makes a task of a future. Dropping the result ends the task.
    spawn: fn(HandlerTask) -> ResponseFuture,
    event_loop: Waker,
    budget: Budget,
    /// The time that tasks have taken since the loop's last turn.
    taken: Cell<Duration>,
    /// The tasks that are ready, and wait for their turn.
    queue: RefCell<VecDeque<Waker>>,
}

impl Tasks {
    pub(crate) fn new(spawn: fn(HandlerTask) -> ResponseFuture, event_loop: Waker) -> Rc<Self> {
        let budget = Budget::new(Clock::Monotonic, Time::now());
        Rc::new(Self {
            spawn,
            event_loop,
            budget,
            taken: Cell::default(),
            queue: RefCell::default(),
        })
    }

    pub(super) fn spawn(
        self: &Rc<Self>,
        future: ResponseFuture,
        route: &Rc<Route>,
    ) -> ResponseFuture {
        let (tasks, route) = (Rc::clone(self), Rc::clone(route));
        (self.spawn)(HandlerTask { future, route, tasks, is_queued: false })
    }

    /// The loop calls this in each turn. It returns what the last slice has taken.
    pub(crate) fn begin_slice(&self) -> Duration {
        self.wake_next();
        self.taken.take()
    }

    pub(crate) fn has_queue(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    fn wake_next(&self) {
        let next = self.queue.borrow_mut().pop_front();
        if let Some(task) = next {
            task.wake();
        }
    }
}

/// A handler's future, which lets the loop turn before it runs if the tasks have had their slice.
pub(crate) struct HandlerTask {
    future: ResponseFuture,
    route: Rc<Route>,
    tasks: Rc<Tasks>,
    is_queued: bool,
}

impl Future for HandlerTask {
    type Output = Result<Response<Body>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { future, route, tasks, is_queued } = self.get_mut();
        if !std::mem::take(is_queued) && (tasks.taken.get() >= SLICE || tasks.has_queue()) {
            // While there is a queue, the loop keeps turning by itself.
            if !tasks.has_queue() {
                tasks.event_loop.wake_by_ref();
            }
            tasks.queue.borrow_mut().push_back(cx.waker().clone());
            *is_queued = true;
            return Poll::Pending;
        }
        let began = tasks.budget.now();
        let polled = future.as_mut().poll(cx);
        tasks.taken.set(tasks.taken.get() + timing::end_call(route, began, &tasks.budget));
        if tasks.taken.get() < SLICE {
            tasks.wake_next();
        }
        polled
    }
}
