//! What the bound knows of one worker.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use crate::sys::Time;

/// Others touch it only while memory is short.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Member {
    /// The worker's input and output.
    pub(super) total: Tally,
    pub(super) input: Tally,
    /// Memory may be short. Only while this is set does the worker look at the bound.
    pub(super) is_alerted: AtomicBool,
    pub(super) waker: OnceLock<Waker>,
    /// One for each [`Shortage`].
    pub(super) claims: Mutex<[Claim; 2]>,
}

impl Member {
    pub(super) fn alert(&self) {
        if !self.is_alerted.load(SeqCst) && !self.is_alerted.swap(true, SeqCst) {
            self.waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Shortage {
    Input,
    Total,
}

/// The weight of a worker's heaviest holder, so that the others can let that one give way first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Claim {
    pub(super) weight: u64,
    /// A worker that is blocked must not keep the others from acting.
    pub(super) until: Time,
}

/// Part of a request that waits for the rest from its client.
#[derive(Clone, Copy)]
pub(crate) struct Stall {
    pub(crate) bytes: usize,
    pub(crate) still_for: Duration,
}

impl Stall {
    /// The stall of a client that has been free to send only for `longest`.
    pub(crate) fn at_most(self, longest: Duration) -> Self {
        Self { still_for: self.still_for.min(longest), ..self }
    }
}

/// Says whether a stalled request is to be refused.
pub(crate) type StallJudge<'a> = dyn FnMut(Stall) -> bool + 'a;

/// A worker's count, and what it has drawn to cover it. They are atomic only because a request
/// body may move to another thread.
#[derive(Debug, Default)]
pub(super) struct Tally {
    held: AtomicUsize,
    drawn: AtomicUsize,
}

impl Tally {
    pub(super) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn drawn(&self) -> usize {
        self.drawn.load(Relaxed)
    }

    /// What is drawn and not used.
    pub(super) fn credit(&self) -> usize {
        self.drawn().saturating_sub(self.held())
    }

    /// Returns what was drawn and what has to be, if the credit has run out or is above two steps.
    #[inline]
    pub(super) fn resize(&self, old: usize, new: usize, step: usize) -> Option<(usize, usize)> {
        let change = new.wrapping_sub(old);
        let before = self.held.fetch_add(change, Relaxed);
        debug_assert!(before >= old, "more is given back than was reserved");
        let held = before.wrapping_add(change);
        let is_covered = (held..=held + 2 * step).contains(&self.drawn());
        (!is_covered).then(|| (self.drawn.swap(held + step, Relaxed), held + step))
    }
}
