//! A waker for one stream, so that a connection polls only the streams that were woken.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Wake, Waker};

pub(super) struct StreamWaker {
    signal: Arc<Signal>,
    waker: Waker,
}

struct Signal {
    is_woken: AtomicBool,
    connection: Waker,
}

impl StreamWaker {
    pub(super) fn new(connection: &Waker) -> Self {
        let signal = Arc::new(Signal { is_woken: false.into(), connection: connection.clone() });
        Self { waker: Arc::clone(&signal).into(), signal }
    }

    #[inline]
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Whether the stream has been woken since the last call.
    #[inline]
    pub(super) fn take_wake(&self) -> bool {
        self.signal.is_woken.load(Acquire) && self.signal.is_woken.swap(false, AcqRel)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.swap(true, AcqRel);
        self.connection.wake_by_ref();
    }
}
