//! Gives each new connection to a worker that has the fewest.
//!
//! This is all that workers share, and only the start and the end of a connection touch it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::served_address::Steered;
use crate::backend::Accepted;

/// Flags in a worker's load. Either makes the load too high for the worker to be chosen.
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
    /// A worker lacks a descriptor for a new connection, and no connection has closed since.
    is_descriptor_wanted: AtomicBool,
}

/// How firmly a new connection belongs to the worker that it has come to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Affinity {
    /// It moves if another worker has fewer.
    None,
    /// Its packets arrive on that worker's CPU. It moves if the worker has over a quarter more than
    /// the fewest.
    Cpu,
    Fixed,
}

impl Affinity {
    /// That of a connection that the kernel has steered, if it does.
    pub(super) fn of(steered: &Steered) -> Self {
        match steered {
            Steered::All => Self::Fixed,
            _ if steered.is_on() => Self::Cpu,
            _ => Self::None,
        }
    }
}

/// The connections that others have accepted for one worker, and what they may wake it for.
#[repr(align(128))]
struct Mailbox<S> {
    /// Spares the worker's loop the lock.
    has_mail: AtomicBool,
    /// The worker has a half-closed connection, and so can free a descriptor.
    can_free_descriptor: AtomicBool,
    wants_descriptor: AtomicBool,
    queue: Mutex<VecDeque<Accepted<S>>>,
    worker: Waker,
}

impl<S> Mailbox<S> {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Accepted<S>>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Balancer<S> {
    /// Each of `workers` makes that worker's loop turn.
    pub(crate) fn new(workers: Vec<Waker>, rescuer: Waker, max_connections: usize) -> Self {
        let mailbox = |worker| Mailbox {
            has_mail: false.into(),
            can_free_descriptor: false.into(),
            wants_descriptor: false.into(),
            queue: Mutex::default(),
            worker,
        };
        Self {
            loads: workers.iter().map(|_| AtomicU32::new(0)).collect(),
            mailboxes: workers.into_iter().map(mailbox).collect(),
            limit: max_connections.min(CLOSED as usize) as u32,
            rescuer,
            is_rescuer_asleep: false.into(),
            is_descriptor_wanted: false.into(),
        }
    }

    /// Chooses the worker for a connection that has come to `preferred`, and counts it there. If it
    /// moves, it goes to a worker that has the fewest, and can take one.
    pub(super) fn claim(&self, preferred: usize, affinity: Affinity) -> usize {
        loop {
            let own = self.loads[preferred].load(Relaxed);
            let (mut chosen, mut fewest) = (preferred, own);
            for (worker, load) in self.loads.iter().enumerate() {
                let load = load.load(Relaxed);
                if load < fewest.min(self.limit) {
                    chosen = worker;
                    fewest = load;
                }
            }
            let stays = match affinity {
                Affinity::None => false,
                Affinity::Cpu => own - fewest <= fewest / 4,
                Affinity::Fixed => true,
            };
            if stays && own < self.limit {
                (chosen, fewest) = (preferred, own);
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

    /// Posts a connection that is already counted in the worker's load. If the worker has begun to
    /// drain, the connection is returned, and no longer counted.
    pub(super) fn send(&self, worker: usize, accepted: Accepted<S>) -> Result<(), Accepted<S>> {
        let mailbox = &self.mailboxes[worker];
        let mut queue = mailbox.lock();
        if self.loads[worker].load(Relaxed) & CLOSED != 0 {
            self.add_load(worker, -1);
            return Err(accepted);
        }
        queue.push_back(accepted);
        let had_mail = mailbox.has_mail.swap(true, SeqCst);
        drop(queue);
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
        let mut queue = mailbox.lock();
        mailbox.has_mail.store(queue.len() > 1, SeqCst);
        queue.pop_front()
    }

    /// Lets no more connections into the worker's mailbox.
    fn close(&self, worker: usize) {
        let _queue = self.mailboxes[worker].lock();
        self.loads[worker].fetch_or(CLOSED, Relaxed);
    }

    /// Moves the mail of the workers that have not begun to drain to `worker`, as far as it has room.
    fn collect_mail(&self, worker: usize) {
        let load = |worker: usize| self.loads[worker].load(Relaxed);
        for other in (0..self.loads.len()).filter(|&other| load(other) & CLOSED == 0) {
            while load(worker) & !(BLOCKED | CLOSED) < self.limit
                && let Some(accepted) = self.receive(other)
            {
                self.add_load(other, -1);
                self.add_load(worker, 1);
                let mailbox = &self.mailboxes[worker];
                mailbox.lock().push_back(accepted);
                mailbox.has_mail.store(true, SeqCst);
            }
        }
    }

    pub(super) fn wants_descriptor(&self, worker: usize) -> bool {
        self.mailboxes[worker].wants_descriptor.load(SeqCst)
    }

    pub(super) fn is_blocked(&self, worker: usize) -> bool {
        self.loads[worker].load(Relaxed) & BLOCKED != 0
    }

    /// Only the rescuer calls this.
    pub(super) fn set_blocked(&self, worker: usize, is_blocked: bool) {
        if self.is_blocked(worker) != is_blocked {
            self.loads[worker].fetch_xor(BLOCKED, Relaxed);
        }
    }

    fn wake(&self, worker: usize) {
        self.mailboxes[worker].worker.wake_by_ref();
    }

    /// Has the next [`wake_rescuer`](Self::wake_rescuer) take effect.
    pub(super) fn note_rescuer_sleeps(&self) {
        self.is_rescuer_asleep.store(true, SeqCst);
    }

    fn wake_rescuer(&self) {
        if self.is_rescuer_asleep.load(SeqCst) && self.is_rescuer_asleep.swap(false, SeqCst) {
            self.rescuer.wake_by_ref();
        }
    }
}

/// One worker's access to the balancer.
pub(crate) struct BalancerHandle<S> {
    balancer: Arc<Balancer<S>>,
    index: usize,
    /// The part of the worker's load in the balancer that is not in its mailbox.
    counted: usize,
    /// What the worker has last told the others.
    can_free_descriptor: bool,
}

impl<S> BalancerHandle<S> {
    pub(crate) fn new(balancer: Arc<Balancer<S>>, index: usize) -> Self {
        Self { balancer, index, counted: 0, can_free_descriptor: false }
    }

    /// Posts a new connection to a worker that has fewer, as far as its affinity allows. Returns
    /// the connection if this worker is to serve it.
    pub(super) fn assign(
        &mut self,
        accepted: Accepted<S>,
        affinity: Affinity,
    ) -> Option<Accepted<S>> {
        self.balancer.wake_rescuer();
        if affinity == Affinity::Fixed {
            return Some(accepted);
        }
        let chosen = self.balancer.claim(self.index, affinity);
        if chosen != self.index {
            return self.balancer.send(chosen, accepted).err();
        }
        self.counted += 1;
        Some(accepted)
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.balancer.has_mail(self.index)
    }

    /// The oldest connection that another thread has accepted for this worker.
    pub(super) fn receive(&mut self) -> Option<Accepted<S>> {
        let accepted = self.balancer.receive(self.index)?;
        self.counted += 1;
        Some(accepted)
    }

    /// Tells the others how many connections this worker has, besides those in its mailbox.
    #[inline]
    pub(super) fn publish_load(&mut self, load: usize) {
        if self.counted != load {
            self.balancer.add_load(self.index, load as i32 - self.counted as i32);
            self.counted = load;
        }
    }

    /// Has no more connections posted to this worker. It takes over those that wait for others,
    /// since those may be blocked, and the rescuer has ended.
    pub(super) fn leave(&self) {
        self.balancer.close(self.index);
        self.balancer.collect_mail(self.index);
    }

    /// Tells the others whether this worker has a half-closed connection.
    #[inline]
    pub(super) fn publish_can_free_descriptor(&mut self, can: bool) {
        if std::mem::replace(&mut self.can_free_descriptor, can) != can {
            self.mailbox().can_free_descriptor.store(can, SeqCst);
        }
    }

    fn mailbox(&self) -> &Mailbox<S> {
        &self.balancer.mailboxes[self.index]
    }

    /// Asks that some worker close a half-closed connection. Any close ends the request.
    pub(super) fn request_descriptor(&self) {
        self.mailbox().wants_descriptor.store(true, SeqCst);
        self.balancer.is_descriptor_wanted.store(true, SeqCst);
        for mailbox in &self.balancer.mailboxes {
            if mailbox.can_free_descriptor.load(SeqCst) {
                mailbox.worker.wake_by_ref();
            }
        }
    }

    /// Takes back this worker's request, which would otherwise close a connection needlessly.
    pub(super) fn withdraw_descriptor_request(&self) {
        self.mailbox().wants_descriptor.store(false, SeqCst);
        if !self.balancer.mailboxes.iter().any(|mailbox| mailbox.wants_descriptor.load(SeqCst)) {
            self.end_descriptor_request();
        }
    }

    /// Whether this worker's request still stands.
    pub(super) fn is_descriptor_wanted(&self) -> bool {
        self.balancer.wants_descriptor(self.index)
    }

    /// Ends the request for a descriptor, and has the workers that wait for one try again. Returns
    /// whether there was a request; only one caller is told so.
    pub(super) fn end_descriptor_request(&self) -> bool {
        let wanted = &self.balancer.is_descriptor_wanted;
        let was_wanted = wanted.load(SeqCst) && wanted.swap(false, SeqCst);
        if was_wanted {
            for mailbox in &self.balancer.mailboxes {
                if mailbox.wants_descriptor.swap(false, SeqCst) {
                    mailbox.worker.wake_by_ref();
                }
            }
        }
        was_wanted
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeCount(AtomicU32);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn balancer(workers: usize) -> (Arc<Balancer<()>>, Vec<Arc<WakeCount>>) {
        let counts: Vec<Arc<WakeCount>> = (0..workers).map(|_| Arc::default()).collect();
        let wakers = counts.iter().map(|count| Arc::clone(count).into()).collect();
        (Arc::new(Balancer::new(wakers, Waker::noop().clone(), 1000)), counts)
    }

    #[test]
    fn steered_connection_moves_only_from_a_worker_with_over_a_quarter_more() {
        for (own, other, chosen) in [(0, 0, 0), (1, 0, 1), (5, 4, 0), (6, 4, 1), (125, 100, 0)] {
            let (balancer, _) = balancer(2);
            balancer.add_load(0, own);
            balancer.add_load(1, other);
            assert_eq!(balancer.claim(0, Affinity::Cpu), chosen, "{own} against {other}");
        }
    }

    #[test]
    fn nine_in_ten_of_hundreds_of_steered_connections_stay() {
        let mut rng = fastrand::Rng::with_seed(0);
        for workers in [2, 4, 8] {
            let (balancer, _) = balancer(workers);
            let arrivals = std::iter::repeat_with(|| rng.usize(..workers)).take(500);
            let stayed = arrivals.filter(|&at| balancer.claim(at, Affinity::Cpu) == at).count();
            assert!(stayed >= 450, "{stayed} of 500 have stayed with {workers} workers");
        }
    }

    #[test]
    fn worker_that_drains_takes_over_the_mail_of_a_blocked_one_up_to_its_limit() {
        let (balancer, _) = balancer(3);
        let [mut nearly_full, mut other, blocked] =
            [0, 1, 2].map(|index| BalancerHandle::new(Arc::clone(&balancer), index));
        nearly_full.publish_load(998);
        other.publish_load(10);
        for address in 0..5 {
            let accepted = Accepted { socket: (), address, peer: None };
            assert!(other.assign(accepted, Affinity::None).is_none());
        }
        nearly_full.leave();
        other.leave();
        let mail = |worker: &mut BalancerHandle<()>| -> Vec<usize> {
            std::iter::from_fn(|| worker.receive()).map(|accepted| accepted.address).collect()
        };
        assert!(nearly_full.has_mail() && other.has_mail() && !blocked.has_mail());
        assert_eq!(mail(&mut nearly_full), [0, 1]);
        assert_eq!(mail(&mut other), [2, 3, 4]);
    }

    #[test]
    fn lack_of_descriptors_wakes_only_who_can_help_and_who_has_asked() {
        let (balancer, counts) = balancer(4);
        let [asker, other_asker, mut helper, _idle] =
            [0, 1, 2, 3].map(|index| BalancerHandle::new(Arc::clone(&balancer), index));
        let wakes = || counts.iter().map(|count| count.0.swap(0, Relaxed)).collect::<Vec<_>>();
        other_asker.request_descriptor();
        assert_eq!(wakes(), [0; 4]);
        helper.publish_can_free_descriptor(true);
        asker.request_descriptor();
        other_asker.withdraw_descriptor_request();
        assert_eq!(wakes(), [0, 0, 1, 0]);
        assert!(helper.end_descriptor_request());
        assert_eq!(wakes(), [1, 0, 0, 0]);
    }
}
