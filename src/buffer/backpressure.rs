//! How a queue that never blocks slows down the connection on whose behalf it was filled.
//!
//! The program's code stands between the two, so the queue leaves a ticket with the thread. Whoever
//! has called that code picks it up, and reads no more until it is due.

use std::cell::Cell;
use std::sync::Weak;
use std::task::Waker;

thread_local! {
    /// Unlike the ticket it needs no destructor, and so is one load away.
    static HAS_TICKET: Cell<bool> = const { Cell::new(false) };
    static TICKET: Cell<Option<Ticket>> = const { Cell::new(None) };
}

pub(crate) trait Queue: Send + Sync {
    /// Whether the queue is worked off up to `position`. If not, `waker` is woken when it is.
    fn has_reached(&self, position: u64, waker: Option<&Waker>) -> bool;
}

/// What a sender waits for. Later senders cannot put it off.
pub(crate) struct Ticket {
    queue: Weak<dyn Queue>,
    position: u64,
    /// The waker that the queue has.
    waker: Option<Waker>,
}

impl Ticket {
    /// Leaves a ticket for the caller of the code that is running.
    pub(crate) fn issue(queue: Weak<dyn Queue>, position: u64) {
        let ticket = Self { queue, position, waker: None };
        // A thread that is ending has no connection to slow down.
        HAS_TICKET.set(TICKET.try_with(|cell| cell.set(Some(ticket))).is_ok());
    }

    #[inline(always)]
    pub(crate) fn is_issued() -> bool {
        HAS_TICKET.get()
    }

    #[cold]
    pub(crate) fn take() -> Option<Self> {
        HAS_TICKET.set(false);
        TICKET.try_with(Cell::take).ok()?
    }

    /// Whether the sender may go on. If not, `waker` is woken when it may.
    pub(crate) fn is_due(&mut self, waker: &Waker) -> bool {
        let is_known = self.waker.as_ref().is_some_and(|known| known.will_wake(waker));
        if !is_known {
            self.waker = Some(waker.clone());
        }
        let waker = (!is_known).then_some(waker);
        self.queue.upgrade().is_none_or(|queue| queue.has_reached(self.position, waker))
    }
}
