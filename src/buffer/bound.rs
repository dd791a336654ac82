//! The one bound on memory, which the workers and the caches of a server draw on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::line::{Input, Line};
use super::member::{Claim, Member, Shortage};
use super::ranges::RangeUnion;
use crate::sys::{FreeBlocks, Time};

/// The most that a worker draws at a time.
const LARGEST_STEP: usize = 256 << 10;

/// Discarding the pages of this much takes a worker a millisecond or two.
const DISCARDED_IN_PLACE: usize = 16 << 20;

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
    /// The part of `drawn` that is taken for good, by receive buffers and the like.
    fixed: AtomicUsize,
    /// What the workers have freed and not yet released. Each has a heap of its own, so that memory
    /// is of no use to another.
    loose: AtomicUsize,
    /// The greatest of [`Replies::oversized`], or zero.
    largest_reply: AtomicUsize,
    replies: Mutex<Replies>,
    line: Mutex<Line>,
    /// The input that the connections in `line` hold while they wait, as far as the limit excuses it.
    parked_input: AtomicUsize,
    members: Mutex<Vec<Arc<Member>>>,
    caches: Mutex<Vec<Weak<dyn Shrink>>>,
    pub(super) housekeeper: OnceLock<Sender<Chore>>,
}

#[derive(Debug, Default)]
struct Replies {
    /// The addresses of large bodies that have other owners too.
    shared: RangeUnion,
    /// How many replies there are of each size above the [margin](MemoryBound::margin).
    oversized: BTreeMap<usize, usize>,
}

/// What the housekeeper's thread is asked to do.
#[derive(Debug)]
pub(super) enum Chore {
    /// Something has begun to keep memory, which has to expire in time.
    WatchCaches,
    /// A worker has freed so many bytes, and has no more use for them.
    Release { freed: usize, blocks: FreeBlocks },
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
            fixed: AtomicUsize::new(0),
            loose: AtomicUsize::new(0),
            largest_reply: AtomicUsize::new(0),
            replies: Mutex::default(),
            line: Mutex::default(),
            parked_input: AtomicUsize::new(0),
            members: Mutex::default(),
            caches: Mutex::default(),
            housekeeper: OnceLock::new(),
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

    /// What each worker may take for one kind of buffer. For all of them that is a sixteenth.
    pub(crate) fn worker_share(&self) -> usize {
        self.limit / 16 / self.workers
    }

    /// Takes `bytes` for as long as the server runs. The least that a worker needs may be more than
    /// its share of a small bound, and then comes on top.
    pub(crate) fn set_aside_for_worker(&self, bytes: usize) {
        let bytes = bytes.min(self.worker_share());
        self.fixed.fetch_add(bytes, Relaxed);
        self.draw(0, bytes);
    }

    pub(crate) fn fixed(&self) -> usize {
        self.fixed.load(Relaxed)
    }

    /// Above this much input, connections wait in line to be read, and requests that stand still
    /// give way.
    pub(super) fn crowded_input(&self) -> usize {
        self.input_limit - self.input_limit / 4
    }

    pub(super) fn is_input_short(&self) -> bool {
        self.drawn_input() > self.crowded_input() || self.parked_input() > 0
    }

    pub(super) fn parked_input(&self) -> usize {
        self.parked_input.load(SeqCst)
    }

    pub(super) fn with_line<T>(&self, act: impl FnOnce(&mut Line, Input) -> T) -> T {
        let mut line = lock(&self.line);
        let input = Input { held: self.drawn_input(), limit: self.input_limit };
        let result = act(&mut line, input);
        let totals = line.totals();
        let most = input.promise_limit().saturating_add(totals.exempt);
        self.parked_input.store(totals.parked.min(most), SeqCst);
        result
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
        self.drawn_input.load(SeqCst)
    }

    pub(crate) fn kept(&self) -> usize {
        self.kept.load(Relaxed)
    }

    /// The input and output that is held because of peers.
    pub(crate) fn held(&self) -> usize {
        let credit: usize = lock(&self.members).iter().map(|member| member.total.credit()).sum();
        self.drawn().saturating_sub(credit + self.kept() + self.fixed())
    }

    pub(super) fn largest_reply(&self) -> usize {
        self.largest_reply.load(Relaxed)
    }

    /// Whether a connection that holds `bytes` may hold the largest reply, and no other reply is
    /// large. Closing it would not lower the excess.
    pub(crate) fn covers_only_large_reply(&self, bytes: usize) -> bool {
        (1..=bytes).contains(&self.largest_reply())
            && lock(&self.replies).oversized.values().sum::<usize>() == 1
    }

    /// Whether the workers have anything to do about memory.
    pub(super) fn is_short(&self) -> bool {
        self.drawn().saturating_sub(self.largest_reply()) > self.limit
            || self.is_input_short()
            || self.has_too_much_loose()
    }

    /// Whether the workers have to release what they have freed, without waiting for a quiet time.
    pub(crate) fn has_too_much_loose(&self) -> bool {
        // Two threads that change one account can take the sum below zero for a moment.
        let loose = self.loose.load(SeqCst).cast_signed().max(0).cast_unsigned();
        self.workers > 1 && loose > self.limit / 8 && self.drawn() + loose > self.limit
    }

    pub(super) fn resize_loose(&self, old: usize, new: usize) {
        self.loose.fetch_add(new.wrapping_sub(old), SeqCst);
    }

    /// Gives what the calling worker has `freed` back to the kernel, if there is a housekeeper.
    pub(crate) fn release(&self, freed: usize) {
        let Some(housekeeper) = self.housekeeper.get() else { return };
        let mut blocks = FreeBlocks::take();
        if freed <= DISCARDED_IN_PLACE {
            // The worker could not use the blocks while they waited for the housekeeper.
            blocks.discard();
        }
        let _ = housekeeper.send(Chore::Release { freed, blocks });
    }

    /// The heaviest claim that any worker but `own` has made lately.
    pub(super) fn rival_claim(&self, own: &Arc<Member>, shortage: Shortage, now: Time) -> u64 {
        let members = lock(&self.members);
        let others = members.iter().filter(|other| !Arc::ptr_eq(other, own));
        let claims = others.map(|other| lock(&other.claims)[shortage as usize]);
        claims
            .filter(|claim| now < claim.until)
            .map(|Claim { weight, .. }| weight)
            .max()
            .unwrap_or(0)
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
        self.draw(member.total.drawn(), 0);
        self.draw_input(member.input.drawn(), 0);
    }

    /// Changes what someone has drawn from `old` to `new`. It never fails, since the memory is held
    /// already. If memory is short then, the workers are told.
    pub(super) fn draw(&self, old: usize, new: usize) {
        self.drawn.fetch_add(new.wrapping_sub(old), SeqCst);
        self.alert_if_short(new > old);
    }

    pub(super) fn draw_input(&self, old: usize, new: usize) {
        self.drawn_input.fetch_add(new.wrapping_sub(old), SeqCst);
        self.alert_if_short(new > old);
    }

    pub(super) fn resize_kept(&self, old: usize, new: usize) {
        if self.kept.fetch_add(new.wrapping_sub(old), Relaxed) == 0
            && let Some(housekeeper) = self.housekeeper.get()
        {
            let _ = housekeeper.send(Chore::WatchCaches);
        }
        self.draw(old, new);
    }

    fn alert_if_short(&self, has_grown: bool) {
        if has_grown && self.is_short() {
            lock(&self.members).iter().for_each(|member| member.alert());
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
