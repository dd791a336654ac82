//! How other threads give a worker its orders, and find out whether it is blocked.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use crate::sys::{EventFd, Time};

/// What a worker is told to do. Each order overrides those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Serve,
    /// Stop accepting, finish what is under way within the handover timeout, and return.
    HandOver,
    /// The same, within the shutdown timeout.
    Drain,
    /// Close everything, and return.
    Stop,
}

const ORDERS: [Order; 4] = [Order::Serve, Order::HandOver, Order::Drain, Order::Stop];

/// The value of `pinged_at` once the loop has answered.
const ANSWERED: u64 = 0;

#[derive(Debug)]
pub(crate) struct Control {
    /// Notifying it makes the loop turn.
    event_fd: Arc<EventFd>,
    order: AtomicU8,
    /// When the oldest unanswered ping was sent, in nanoseconds on the monotonic clock.
    pinged_at: AtomicU64,
}

impl Control {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (event_fd, order) = (Arc::new(EventFd::new()?), AtomicU8::new(Order::Serve as u8));
        Ok(Arc::new(Self { event_fd, order, pinged_at: ANSWERED.into() }))
    }

    /// The eventfd that the worker's backend has to watch.
    pub(crate) fn event_fd(&self) -> Arc<EventFd> {
        Arc::clone(&self.event_fd)
    }

    /// A waker that makes the loop turn.
    pub(crate) fn waker(&self) -> Waker {
        self.event_fd().into()
    }

    pub(crate) fn order(&self, order: Order) {
        self.order.fetch_max(order as u8, Ordering::AcqRel);
        self.event_fd.notify();
    }

    /// Asks the loop to turn. An idle loop sleeps, so only an unanswered ping shows that a worker
    /// is blocked.
    pub(crate) fn ping(&self, now: Time) {
        let now = now.since(Time::ZERO).as_nanos() as u64;
        if self
            .pinged_at
            .compare_exchange(ANSWERED, now, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
        {
            self.event_fd.notify();
        }
    }

    /// When the oldest [ping](Self::ping) was sent that the loop has not answered with a turn.
    pub(crate) fn unanswered_since(&self) -> Option<Time> {
        let at = self.pinged_at.load(Ordering::Acquire);
        (at != ANSWERED).then(|| Time::ZERO + Duration::from_nanos(at))
    }

    /// The loop calls this in each turn. It answers a ping, and returns the order that is in force,
    /// unless that is `known`.
    #[inline]
    pub(super) fn check_in(&self, known: Order) -> Option<Order> {
        if self.pinged_at.load(Ordering::Acquire) != ANSWERED {
            self.pinged_at.store(ANSWERED, Ordering::Release);
        }
        let order = self.order.load(Ordering::Acquire);
        (order != known as u8).then(|| ORDERS[usize::from(order)])
    }
}
