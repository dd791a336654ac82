//! Gives each new connection to a worker that has the fewest.
//!
//! This is all that workers share, and only the start and the end of a connection touch it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::backend::Accepted;

/// Bits of a load, which put it above that of every worker that can take a connection.
const BLOCKED: u32 = 1 << 31;
const CLOSED: u32 = 1 << 30;

pub(crate) struct Balancer<S> {
    /// Each worker's connections, with those in its mailbox. They lie side by side, so that a
    /// look at all of them takes few cache lines.
    loads: Box<[AtomicU32]>,
    mailboxes: Box<[Mailbox<S>]>,
    /// The load at which a worker takes no more.
    limit: u32,
    rescuer: Waker,
    is_rescuer_asleep: AtomicBool,
    /// A worker lacks a descriptor for a new connection, and has none that could give way.
    is_descriptor_wanted: AtomicBool,
    /// A worker has paused for lack of a descriptor, and no connection has closed since.
    is_close_awaited: AtomicBool,
    awaited_closes: AtomicU32,
}

/// The connections that others have accepted for one worker.
#[repr(align(128))]
struct Mailbox<S> {
    /// Spares the worker's loop the lock.
    has_mail: AtomicBool,
    arrivals: Mutex<VecDeque<Accepted<S>>>,
    worker: Waker,
}

impl<S> Mailbox<S> {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Accepted<S>>> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Balancer<S> {
    /// Each of `workers` makes that worker's loop turn.
    pub(crate) fn new(workers: Vec<Waker>, rescuer: Waker, max_connections: usize) -> Self {
        let mailbox =
            |worker| Mailbox { has_mail: false.into(), arrivals: Mutex::default(), worker };
        Self {
            loads: workers.iter().map(|_| AtomicU32::new(0)).collect(),
            mailboxes: workers.into_iter().map(mailbox).collect(),
            limit: max_connections.min(CLOSED as usize) as u32,
            rescuer,
            is_rescuer_asleep: false.into(),
            is_descriptor_wanted: false.into(),
            is_close_awaited: false.into(),
            awaited_closes: 0.into(),
        }
    }

    /// Counts one more connection for a worker that has the fewest, and returns that worker. It is
    /// `preferred` if no other has fewer and can take one.
    pub(super) fn claim_least_loaded(&self, preferred: usize) -> usize {
        loop {
            let (mut chosen, mut fewest) = (preferred, self.loads[preferred].load(Relaxed));
            for (worker, load) in self.loads.iter().enumerate() {
                let load = load.load(Relaxed);
                if load < fewest.min(self.limit) {
                    chosen = worker;
                    fewest = load;
                }
            }
            // Two workers that accept at the same moment must not both choose by the same count.
            if self.loads[chosen].compare_exchange(fewest, fewest + 1, Relaxed, Relaxed).is_ok() {
                return chosen;
            }
        }
    }

    pub(super) fn add_load(&self, worker: usize, change: i32) {
        self.loads[worker].fetch_add(change.cast_unsigned(), Relaxed);
    }

    /// Whether the worker can take a connection now.
    pub(super) fn has_room(&self, worker: usize) -> bool {
        self.loads[worker].load(Relaxed) < self.limit
    }

    /// Posts a connection that is already in the worker's load. It comes back, and leaves that
    /// load, if the worker has begun to drain.
    pub(super) fn send(&self, worker: usize, arrival: Accepted<S>) -> Result<(), Accepted<S>> {
        let mailbox = &self.mailboxes[worker];
        let mut arrivals = mailbox.lock();
        if self.loads[worker].load(Relaxed) & CLOSED != 0 {
            self.add_load(worker, -1);
            return Err(arrival);
        }
        arrivals.push_back(arrival);
        let had_mail = mailbox.has_mail.swap(true, SeqCst);
        drop(arrivals);
        if !had_mail {
            self.wake(worker);
            self.wake_rescuer();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn has_mail(&self, worker: usize) -> bool {
        self.mailboxes[worker].has_mail.load(SeqCst)
    }

    /// The oldest connection in the worker's mailbox. It stays in that worker's load.
    pub(super) fn receive(&self, worker: usize) -> Option<Accepted<S>> {
        let mailbox = &self.mailboxes[worker];
        let mut arrivals = mailbox.lock();
        mailbox.has_mail.store(arrivals.len() > 1, SeqCst);
        arrivals.pop_front()
    }

    /// Lets no more into the worker's mailbox.
    pub(super) fn close(&self, worker: usize) {
        let _arrivals = self.mailboxes[worker].lock();
        self.loads[worker].fetch_or(CLOSED, Relaxed);
    }

    pub(super) fn set_blocked(&self, worker: usize, is_blocked: bool) {
        if is_blocked {
            self.loads[worker].fetch_or(BLOCKED, Relaxed);
        } else {
            self.loads[worker].fetch_and(!BLOCKED, Relaxed);
        }
    }

    pub(super) fn wake(&self, worker: usize) {
        self.mailboxes[worker].worker.wake_by_ref();
    }

    fn wake_all(&self) {
        for worker in 0..self.mailboxes.len() {
            self.wake(worker);
        }
    }

    /// Asks that one worker close a half-closed connection.
    pub(super) fn ask_for_descriptor(&self) {
        self.is_descriptor_wanted.store(true, SeqCst);
        self.wake_all();
    }

    /// Asks that the next close be announced. Returns the count that it will change.
    pub(super) fn await_close(&self) -> u32 {
        let count = self.awaited_closes();
        self.is_close_awaited.store(true, SeqCst);
        count
    }

    /// Whether a close is to be announced. Only one caller is told so.
    pub(super) fn take_awaited_close(&self) -> bool {
        self.is_close_awaited.load(SeqCst) && self.is_close_awaited.swap(false, SeqCst)
    }

    pub(super) fn announce_close(&self) {
        self.awaited_closes.fetch_add(1, SeqCst);
        self.wake_all();
    }

    pub(super) fn awaited_closes(&self) -> u32 {
        self.awaited_closes.load(SeqCst)
    }

    /// Whether a descriptor was asked for. Only one caller is told so.
    pub(super) fn take_descriptor_request(&self) -> bool {
        self.is_descriptor_wanted.load(SeqCst) && self.is_descriptor_wanted.swap(false, SeqCst)
    }

    /// Has the next [`wake_rescuer`](Self::wake_rescuer) wake it.
    pub(super) fn note_rescuer_sleeps(&self) {
        self.is_rescuer_asleep.store(true, SeqCst);
    }

    pub(super) fn wake_rescuer(&self) {
        if self.is_rescuer_asleep.load(SeqCst) && self.is_rescuer_asleep.swap(false, SeqCst) {
            self.rescuer.wake_by_ref();
        }
    }
}

/// A worker's place among those that share new connections.
pub(crate) struct BalancerHandle<S> {
    pub(super) balancer: Arc<Balancer<S>>,
    pub(super) index: usize,
    /// The part of its load in the balancer that is not in its mailbox.
    pub(super) counted: usize,
}

impl<S> BalancerHandle<S> {
    pub(crate) fn new(balancer: Arc<Balancer<S>>, index: usize) -> Self {
        Self { balancer, index, counted: 0 }
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.balancer.has_mail(self.index)
    }

    pub(super) fn leave(&self) {
        self.balancer.close(self.index);
    }
}
