//! How other threads give a worker its orders.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::sys::EventFd;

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

#[derive(Debug)]
pub(crate) struct Control {
    /// Ringing it makes the loop turn.
    pub(crate) event_fd: Arc<EventFd>,
    order: AtomicU8,
}

impl Control {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            event_fd: Arc::new(EventFd::new()?),
            order: AtomicU8::new(Order::Serve as u8),
        }))
    }

    pub(crate) fn order(&self, order: Order) {
        self.order.fetch_max(order as u8, Ordering::AcqRel);
        self.event_fd.notify();
    }

    /// The order that is in force, unless it is `known`.
    #[inline]
    pub(super) fn new_order(&self, known: Order) -> Option<Order> {
        let order = self.order.load(Ordering::Acquire);
        (order != known as u8)
            .then(|| [Order::Serve, Order::HandOver, Order::Drain, Order::Stop][usize::from(order)])
    }
}
