//! The one bound on memory, which the workers and the caches of a server draw on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::Waker;

use super::ranges::RangeUnion;

/// The most that a worker draws at a time.
const LARGEST_STEP: usize = 256 << 10;

thread_local! {
    static CURRENT: RefCell<Option<Arc<MemoryBound>>> = const { RefCell::new(None) };
}

/// Something that keeps memory which it can do without. Any thread may call it, and no lock of the
/// bound is held meanwhile.
pub(crate) trait Shrink: Send + Sync {
    /// Memory is short: frees at least `bytes`, or all that it can.
    fn shrink(&self, bytes: usize);

    /// Frees what has not been used lately. It is called about once a second while memory is kept.
    fn expire(&self);
}

#[derive(Debug)]
pub(crate) struct MemoryBound {
    limit: usize,
    input_limit: usize,
    workers: usize,
    /// All that is taken: by workers, by large shared bodies, and by what is kept.
    drawn: AtomicUsize,
    /// The part of `drawn` that workers have drawn for input.
    drawn_input: AtomicUsize,
    /// The part of `drawn` that caches and pools keep.
    kept: AtomicUsize,
    /// The greatest of [`Replies::oversized`], or zero.
    largest_reply: AtomicUsize,
    replies: Mutex<Replies>,
    members: Mutex<Vec<Arc<Member>>>,
    caches: Mutex<Vec<Weak<dyn Shrink>>>,
}

#[derive(Debug, Default)]
struct Replies {
    /// The addresses of large bodies that have other owners too.
    shared: RangeUnion,
    /// How many replies there are of each size above the [margin](MemoryBound::margin).
    oversized: BTreeMap<usize, usize>,
}

/// What the bound knows of one worker. Others write to it only when memory becomes short.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Member {
    /// The worker's input and output.
    pub(super) total: Tally,
    pub(super) input: Tally,
    /// More may have been drawn than the limit. Only while this is set does the worker look.
    pub(super) is_alerted: AtomicBool,
    pub(super) waker: OnceLock<Waker>,
}

/// A worker's count, and what it has drawn to cover it. They are atomic only because a request
/// body may move to another thread.
#[derive(Debug, Default)]
pub(super) struct Tally {
    held: AtomicUsize,
    drawn: AtomicUsize,
}

impl Tally {
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// What is drawn and not used.
    pub(super) fn credit(&self) -> usize {
        self.drawn.load(Relaxed).saturating_sub(self.held())
    }

    /// Returns what was drawn and what has to be, if the credit has run out or is above two steps.
    #[inline]
    pub(super) fn resize(&self, old: usize, new: usize, step: usize) -> Option<(usize, usize)> {
        let change = new.wrapping_sub(old);
        let before = self.held.fetch_add(change, Relaxed);
        debug_assert!(before >= old, "more is given back than was reserved");
        let held = before.wrapping_add(change);
        let is_covered = (held..=held + 2 * step).contains(&self.drawn.load(Relaxed));
        (!is_covered).then(|| (self.drawn.swap(held + step, Relaxed), held + step))
    }
}

impl MemoryBound {
    /// `limit` is for everything, and `input_limit` for the input of all `workers`.
    pub(crate) fn new(input_limit: usize, limit: usize, workers: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            input_limit: input_limit.min(limit),
            workers,
            drawn: AtomicUsize::new(0),
            drawn_input: AtomicUsize::new(0),
            kept: AtomicUsize::new(0),
            largest_reply: AtomicUsize::new(0),
            replies: Mutex::default(),
            members: Mutex::default(),
            caches: Mutex::default(),
        })
    }

    /// Makes this the bound of the calling thread, for the routers that are built on it.
    pub(crate) fn make_current(self: &Arc<Self>) {
        CURRENT.set(Some(Arc::clone(self)));
    }

    /// The bound of the server whose worker the calling thread is.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn input_limit(&self) -> usize {
        self.input_limit
    }

    /// The most that caches and pools keep together.
    pub(crate) fn keep_limit(&self) -> usize {
        self.limit / 4
    }

    /// The excess that is tolerated for a moment, before connections are shed.
    pub(crate) fn margin(&self) -> usize {
        self.limit / 8
    }

    /// What a worker draws at a time. All the credit that is unused stays under a sixteenth of the
    /// limit.
    pub(super) fn step(&self) -> usize {
        (self.input_limit / 32 / self.workers).min(LARGEST_STEP)
    }

    pub(crate) fn drawn(&self) -> usize {
        self.drawn.load(SeqCst)
    }

    pub(super) fn drawn_input(&self) -> usize {
        self.drawn_input.load(Relaxed)
    }

    pub(crate) fn kept(&self) -> usize {
        self.kept.load(Relaxed)
    }

    /// The input and output that is held because of peers.
    pub(crate) fn held(&self) -> usize {
        let credit: usize = lock(&self.members).iter().map(|member| member.total.credit()).sum();
        self.drawn().saturating_sub(credit + self.kept())
    }

    pub(super) fn largest_reply(&self) -> usize {
        self.largest_reply.load(Relaxed)
    }

    /// Has `cache` asked to shrink, for as long as it lives.
    pub(crate) fn register(&self, cache: Weak<dyn Shrink>) {
        let mut caches = lock(&self.caches);
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(cache);
    }

    /// Asks the caches for `bytes`.
    pub(crate) fn shrink_caches(&self, bytes: usize) {
        let goal = self.kept().saturating_sub(bytes);
        for cache in self.caches() {
            if let Some(missing @ 1..) = self.kept().checked_sub(goal) {
                cache.shrink(missing);
            }
        }
    }

    pub(crate) fn expire_caches(&self) {
        self.caches().iter().for_each(|cache| cache.expire());
    }

    fn caches(&self) -> Vec<Arc<dyn Shrink>> {
        lock(&self.caches).iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn join(&self) -> Arc<Member> {
        let member = Arc::<Member>::default();
        lock(&self.members).push(Arc::clone(&member));
        member
    }

    pub(super) fn leave(&self, member: &Arc<Member>) {
        lock(&self.members).retain(|other| !Arc::ptr_eq(other, member));
        self.draw(member.total.drawn.load(Relaxed), 0);
        self.draw_input(member.input.drawn.load(Relaxed), 0);
    }

    /// Changes what someone has drawn from `old` to `new`. It never fails, since the memory is held
    /// already. If that passes the limit, the workers are told.
    pub(super) fn draw(&self, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        let before = self.drawn.fetch_add(change, SeqCst);
        if new > old && before.wrapping_add(change) > self.limit {
            self.alert_workers();
        }
    }

    pub(super) fn draw_input(&self, old: usize, new: usize) {
        self.drawn_input.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    pub(super) fn resize_kept(&self, old: usize, new: usize) {
        self.kept.fetch_add(new.wrapping_sub(old), Relaxed);
        self.draw(old, new);
    }

    #[cold]
    fn alert_workers(&self) {
        for member in lock(&self.members).iter() {
            if !member.is_alerted.swap(true, SeqCst)
                && let Some(waker) = member.waker.get()
            {
                waker.wake_by_ref();
            }
        }
    }

    pub(super) fn add_shared(&self, addresses: Range<usize>) {
        let added = lock(&self.replies).shared.insert(addresses);
        self.draw(0, added);
    }

    pub(super) fn remove_shared(&self, addresses: Range<usize>) {
        let removed = lock(&self.replies).shared.remove(addresses);
        self.draw(removed, 0);
    }

    /// Keeps track of the largest reply.
    pub(super) fn resize_reply(&self, old: usize, new: usize) {
        let oversized = &mut lock(&self.replies).oversized;
        if let Some(count) = oversized.get_mut(&old) {
            *count -= 1;
            if *count == 0 {
                oversized.remove(&old);
            }
        }
        if new > self.margin() {
            *oversized.entry(new).or_default() += 1;
        }
        let largest = oversized.last_key_value().map_or(0, |(&size, _)| size);
        self.largest_reply.store(largest, Relaxed);
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
