//! Noticing that a future calls `block_in_place`.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `poll` within a task of the pool, and also returns whether it has called `block_in_place`.
///
/// tokio wakes a task that has yielded only after the running one has returned, or when that one
/// gives up its thread to block.
pub(super) fn notice_blocking<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    let woken = Arc::new(Woken(false.into()));
    let waker = Waker::from(Arc::clone(&woken));
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    woken.0.store(false, Relaxed);
    (poll(), woken.0.load(Relaxed))
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;
    use tokio::task::block_in_place;

    use super::*;

    #[test]
    fn only_a_poll_that_blocks_is_noticed() {
        let pool = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        for blocks in [false, true, true, false] {
            let task = async move { notice_blocking(|| blocks.then(|| block_in_place(|| ()))).1 };
            assert_eq!(pool.block_on(pool.spawn(task)).unwrap(), blocks);
        }
    }
}
