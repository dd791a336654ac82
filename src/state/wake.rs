//! How a future or a body that becomes ready gets its connection looked at again.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use super::budget::Budget;

/// The connections of one worker that have been woken, from any thread.
#[derive(Default)]
pub(crate) struct WakeQueue {
    /// Spares the loop the lock in a turn in which nothing was woken.
    has_tokens: AtomicBool,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    tokens: Vec<u64>,
    worker: Option<Waker>,
}

impl WakeQueue {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets who is woken when the queue stops being empty.
    pub(crate) fn set_worker(&self, waker: Waker) {
        self.lock().worker = Some(waker);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_tokens.load(Acquire)
    }

    /// Moves the tokens to the end of `tokens`.
    pub(crate) fn drain_into(&self, tokens: &mut Vec<u64>) {
        let mut inner = self.lock();
        self.has_tokens.store(false, Release);
        tokens.append(&mut inner.tokens);
    }

    /// Adds the signal's token, unless it is there already. Input may run a connection that waits
    /// here, and the connection may then wake itself again.
    fn push(&self, WakeSignal { token, position, .. }: &WakeSignal) {
        let mut inner = self.lock();
        if inner.tokens.get(position.load(Relaxed) as usize) == Some(token) {
            return;
        }
        position.store(inner.tokens.len() as u32, Relaxed);
        inner.tokens.push(*token);
        if !self.has_tokens.swap(true, AcqRel)
            && let Some(worker) = &inner.worker
        {
            worker.wake_by_ref();
        }
    }
}

/// A connection's waker: it puts the connection's token in the queue.
pub(crate) struct Wakeup {
    signal: Arc<WakeSignal>,
    waker: Waker,
}

struct WakeSignal {
    queue: Arc<WakeQueue>,
    token: u64,
    state: AtomicU8,
    /// Where in the queue the token was last put. The queue's lock guards it.
    position: AtomicU32,
}

const ASLEEP: u8 = 0;
const RUNNING: u8 = 1;
/// In the queue, or to be run again before it sleeps.
const WOKEN: u8 = 2;

/// Something that keeps waking itself may be waiting for a task, which runs only between turns.
const PASSES: usize = 2;

impl Wakeup {
    pub(crate) fn new(queue: &Arc<WakeQueue>, token: u64) -> Self {
        let queue = Arc::clone(queue);
        let signal =
            Arc::new(WakeSignal { queue, token, state: ASLEEP.into(), position: 0.into() });
        Self { waker: Arc::clone(&signal).into(), signal }
    }

    pub(crate) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Calls `poll` until it has a result or has nothing left to do. A wake-up during a call
    /// leads straight to another, which is cheaper than a turn of the loop, if there is time for it.
    pub(crate) fn run<T>(
        &self,
        budget: &Budget,
        mut poll: impl FnMut(&Waker) -> Option<T>,
    ) -> Option<T> {
        let WakeSignal { queue, state, .. } = &*self.signal;
        for _ in 0..PASSES {
            state.swap(RUNNING, AcqRel);
            let result = poll(&self.waker);
            if result.is_some() || state.compare_exchange(RUNNING, ASLEEP, AcqRel, Acquire).is_ok()
            {
                return result;
            }
            if !budget.has_time() {
                break;
            }
        }
        queue.push(&self.signal);
        None
    }
}

impl Wake for WakeSignal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == ASLEEP {
            self.queue.push(self);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Clock;
    use crate::sys::Time;

    #[test]
    fn connection_that_keeps_waking_itself_is_queued_once() {
        let (queue, budget) = (Arc::default(), Budget::new(Clock::Stopped, Time::ZERO));
        let wakeups = [7, 8].map(|token| Wakeup::new(&queue, token));
        let wake_again = |waker: &Waker| {
            waker.wake_by_ref();
            None::<()>
        };
        for _turn in 0..3 {
            for wakeup in wakeups.iter().cycle().take(10) {
                wakeup.run(&budget, wake_again);
            }
            let mut tokens = Vec::new();
            queue.drain_into(&mut tokens);
            assert_eq!(tokens, [7, 8]);
        }
    }
}
