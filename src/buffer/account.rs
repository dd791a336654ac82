//! One worker's account of the memory that it holds because of its peers.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::bound::{MemoryBound, lock};
use super::line::{Line, Totals};
use super::member::{Claim, Member, Shortage};
use super::ranges::RangeUnion;
use crate::sys::Time;

/// A request may always hold this much, so that large ones cannot lock out small ones.
pub(crate) const ALWAYS_GRANTED: usize = 8 * 1024;

/// An account draws on the bound a step at a time, so most reservations touch nothing shared. The
/// limits and totals that it tells are those of the whole server.
#[derive(Debug)]
pub(crate) struct MemoryAccount {
    bound: Arc<MemoryBound>,
    member: Arc<Member>,
    step: usize,
    margin: usize,
    /// The most that this worker has drawn since [`take_unneeded`](Self::take_unneeded).
    peak: AtomicUsize,
    /// What this worker has freed since it last released memory, and has not used again.
    loose: AtomicUsize,
    /// The addresses of bodies that have other owners too. The bound has those above a step.
    shared: Mutex<RangeUnion>,
}

impl MemoryAccount {
    pub(crate) fn new(bound: &Arc<MemoryBound>) -> Arc<Self> {
        Arc::new(Self {
            bound: Arc::clone(bound),
            member: bound.join(),
            step: bound.step(),
            margin: bound.margin(),
            peak: AtomicUsize::new(0),
            loose: AtomicUsize::new(0),
            shared: Mutex::default(),
        })
    }

    /// An account that belongs to no server, and has no limit.
    pub(crate) fn unbounded() -> Arc<Self> {
        Self::new(&MemoryBound::new(usize::MAX, usize::MAX, 1))
    }

    pub(crate) fn bound(&self) -> &Arc<MemoryBound> {
        &self.bound
    }

    /// Sets who is woken when memory becomes short.
    pub(crate) fn set_waker(&self, waker: Waker) {
        let _ = self.member.waker.set(waker);
    }

    pub(crate) fn limit(&self) -> usize {
        self.bound.limit()
    }

    pub(crate) fn input_limit(&self) -> usize {
        self.bound.input_limit()
    }

    pub(crate) fn input(&self) -> usize {
        self.bound.drawn_input().saturating_sub(self.member.input.credit())
    }

    pub(crate) fn total(&self) -> usize {
        self.bound.drawn().saturating_sub(self.member.total.credit())
    }

    /// How much may be taken for what only makes things faster, such as reading ahead. That gets
    /// the first half of the bound, not counting the caches and the largest reply.
    pub(crate) fn spare(&self) -> usize {
        let left_out = self.bound.kept() + self.bound.largest_reply();
        (self.limit() / 2).saturating_sub(self.total().saturating_sub(left_out))
    }

    /// How much more input fits. What connections hold while they wait in line does not count
    /// against those that are read.
    pub(crate) fn available(&self) -> usize {
        self.input_limit().saturating_sub(self.unparked_input())
    }

    fn unparked_input(&self) -> usize {
        self.input().saturating_sub(self.bound.parked_input())
    }

    /// Whether a request that holds `held` bytes of input may take `more`. Connections stop being
    /// read well before this says no, so it refuses only input that nothing could slow down.
    pub(crate) fn admits(&self, held: usize, more: usize) -> bool {
        let (needed, limit) = (held.saturating_add(more), self.input_limit());
        let ceiling = limit.saturating_add(limit / 4);
        needed <= ALWAYS_GRANTED
            || needed <= limit && self.unparked_input().saturating_add(more) <= ceiling
    }

    /// How much input a buffer may take beyond its need, so that it has to grow less often.
    pub(super) fn spare_input(&self) -> usize {
        let is_short = self.is_input_short();
        if is_short { 0 } else { self.bound.crowded_input().saturating_sub(self.input()) }
    }

    /// Whether input is read in small steps, and large requests wait in line.
    #[inline]
    pub(crate) fn is_input_short(&self) -> bool {
        self.is_alerted() && self.bound.is_input_short()
    }

    /// Whether input is so short that narrow windows are not enough.
    pub(crate) fn is_input_nearly_full(&self) -> bool {
        self.bound.with_line(|line, input| {
            input.held.saturating_sub(line.totals().exempt) > input.promise_limit()
        })
    }

    /// Whether any connection of the server waits in line.
    pub(crate) fn has_line(&self) -> bool {
        self.bound.parked_input() > 0
    }

    /// Wakes the connections in line for which there is room now.
    pub(crate) fn call_up_line(&self) {
        self.bound.with_line(Line::call_up);
    }

    /// How much input has to go, for newcomers and the connections in line to have room.
    pub(crate) fn excess_input(&self) -> usize {
        let wanted = if self.has_line() {
            let Totals { exempt, promised, .. } = self.bound.with_line(|line, _| line.totals());
            self.bound.drawn_input().saturating_sub(exempt) + promised
        } else {
            self.input()
        };
        wanted.saturating_sub(self.bound.crowded_input())
    }

    /// Whether memory may be short. It touches nothing shared.
    #[inline(always)]
    pub(crate) fn is_alerted(&self) -> bool {
        self.member.is_alerted.load(Relaxed)
    }

    /// Ends the alert if memory is no longer short, and returns whether it goes on.
    pub(crate) fn review_alert(&self) -> bool {
        if self.bound.is_short() {
            return true;
        }
        self.member.is_alerted.store(false, SeqCst);
        // Another worker may have drawn meanwhile, and found the flag still set.
        let is_short = self.bound.is_short();
        self.member.is_alerted.fetch_or(is_short, SeqCst) | is_short
    }

    /// How far the total is above the limit. The largest reply is left out, so that a client can
    /// get one of any size.
    pub(crate) fn excess(&self) -> usize {
        self.total().saturating_sub(self.limit()).saturating_sub(self.largest_reply())
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.is_alerted() && self.excess() > 0
    }

    pub(crate) fn largest_reply(&self) -> usize {
        self.bound.largest_reply()
    }

    pub(crate) fn margin(&self) -> usize {
        self.margin
    }

    /// Tells the other workers the weight of this one's heaviest holder.
    pub(crate) fn claim(&self, shortage: Shortage, weight: u64, until: Time) {
        lock(&self.member.claims)[shortage as usize] = Claim { weight, until };
    }

    pub(crate) fn rival_claim(&self, shortage: Shortage, now: Time) -> u64 {
        self.bound.rival_claim(&self.member, shortage, now)
    }

    /// What this worker alone holds.
    #[cfg(all(test, feature = "tokio"))]
    pub(crate) fn own(&self) -> usize {
        self.member.total.held()
    }

    /// The part of [`own`](Self::own) that is input.
    #[cfg(all(test, feature = "tokio"))]
    pub(crate) fn own_input(&self) -> usize {
        self.member.input.held()
    }

    /// What this worker has freed and has not needed again since the last call.
    pub(crate) fn take_unneeded(&self) -> usize {
        let drawn = self.member.total.drawn();
        (drawn + self.loose()).saturating_sub(self.peak.swap(drawn, Relaxed))
    }

    pub(crate) fn loose(&self) -> usize {
        self.loose.load(Relaxed)
    }

    pub(crate) fn note_released(&self) {
        self.bound.resize_loose(self.loose.swap(0, Relaxed), 0);
    }

    pub(super) fn resize_input(&self, old: usize, new: usize) {
        if let Some((old, new)) = self.member.input.resize(old, new, self.step) {
            self.bound.draw_input(old, new);
        }
        self.resize_total(old, new);
    }

    pub(super) fn resize_output(&self, old: usize, new: usize) {
        self.resize_reply(old, new);
        self.resize_total(old, new);
    }

    pub(super) fn add_shared(&self, addresses: Range<usize>) {
        self.resize_reply(0, addresses.len());
        if addresses.len() > self.step {
            self.bound.add_shared(addresses);
        } else {
            self.resize_total(0, lock(&self.shared).insert(addresses));
        }
    }

    pub(super) fn remove_shared(&self, addresses: Range<usize>) {
        if addresses.len() > self.step {
            self.bound.remove_shared(addresses.clone());
        } else {
            self.resize_total(lock(&self.shared).remove(addresses.clone()), 0);
        }
        self.resize_reply(addresses.len(), 0);
    }

    pub(super) fn resize_total(&self, old: usize, new: usize) {
        if let Some((old, new)) = self.member.total.resize(old, new, self.step) {
            self.peak.fetch_max(new, Relaxed);
            let loose = (self.loose() + old).saturating_sub(new);
            self.bound.resize_loose(self.loose.swap(loose, Relaxed), loose);
            self.bound.draw(old, new);
        }
    }

    fn resize_reply(&self, old: usize, new: usize) {
        if old.max(new) > self.margin {
            self.bound.resize_reply(old, new);
        }
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.note_released();
        self.bound.leave(&self.member);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::super::{Allowance, BodyChunk, Reservation};
    use super::*;

    const MIB: usize = 1 << 20;

    fn workers(count: usize) -> (Arc<MemoryBound>, Vec<Arc<MemoryAccount>>) {
        let bound = MemoryBound::new(32 * MIB, 64 * MIB, count);
        let accounts = (0..count).map(|_| MemoryAccount::new(&bound)).collect();
        (bound, accounts)
    }

    #[test]
    fn one_worker_may_use_what_the_others_do_not() {
        let (bound, accounts) = workers(96);
        accounts.iter().for_each(|account| drop(Reservation::for_input(MIB, account)));
        assert!(accounts[0].admits(0, 30 * MIB));
        let replies: Vec<_> = (0..60).map(|_| Reservation::for_output(MIB, &accounts[0])).collect();
        assert_eq!((bound.held(), accounts[1].excess()), (60 * MIB, 0));

        let more = Reservation::for_output(5 * MIB, &accounts[1]);
        assert!(accounts.iter().all(|account| account.is_full()));
        drop((replies, more));
        assert!(!accounts.iter().any(|account| account.is_full()));
        drop(accounts);
        assert_eq!(bound.drawn(), 0);
    }

    #[test]
    fn small_reservations_leave_the_bound_alone() {
        let (bound, accounts) = workers(4);
        drop(Reservation::for_input(1000, &accounts[0]));
        let drawn = bound.drawn();
        let _held = Reservation::for_input(100_000, &accounts[0]);
        assert_eq!((bound.drawn(), bound.held()), (drawn, 100_000));
    }

    #[test]
    fn a_body_that_all_workers_send_counts_once() {
        let (bound, accounts) = workers(64);
        let body = Bytes::from(vec![0; MIB]);
        let reserve = |account| Reservation::for_chunk(&BodyChunk::Memory(body.clone()), account);
        let _replies: Vec<_> = accounts.iter().map(reserve).collect();
        assert_eq!(bound.held(), MIB);
    }

    #[test]
    fn caches_get_a_quarter_and_only_while_there_is_room() {
        let (bound, accounts) = workers(1);
        let mut cache = Allowance::new(&bound);
        assert!(cache.try_grow(16 * MIB) && !cache.try_grow(1));
        cache.set(0);
        let _held = Reservation::for_output(40 * MIB, &accounts[0]);
        assert!(!cache.try_grow(9 * MIB) && cache.try_grow(7 * MIB));
    }
}
