//! A flag that is set once, and that tasks on any runtime can wait for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Debug, Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    #[cfg(feature = "tokio")]
    waiters: tokio::sync::Notify,
}

impl Latch {
    pub(crate) fn set(&self) {
        self.is_set.store(true, SeqCst);
        #[cfg(feature = "tokio")]
        self.waiters.notify_waiters();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    #[cfg(feature = "tokio")]
    pub(crate) async fn wait(&self) {
        // A `Notified` hears `notify_waiters` from the moment it is made, so no `set` is missed.
        let notified = self.waiters.notified();
        if !self.is_set() {
            notified.await;
        }
    }
}
