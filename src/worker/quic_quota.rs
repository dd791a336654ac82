//! How many QUIC connections a server takes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::buffer::{MemoryAccount, MemoryBound, Reservation};

/// What QUIC and TLS keep for a connection in its handshake, or with its first few streams.
const CONNECTION_SIZE: usize = 32 * 1024;

/// Connections may take this part of the bound on memory.
const SHARE_DIVISOR: usize = 4;

/// Under the smallest bounds, there may still be so many.
const LEAST_QUOTA: usize = 4;

/// The connections that all of a server's workers may have together.
#[derive(Debug)]
pub(crate) struct ConnectionQuota {
    most: usize,
    taken: AtomicUsize,
}

/// One connection's place in the quota, and in the account.
pub(super) struct Place {
    quota: Arc<ConnectionQuota>,
    _reservation: Reservation,
}

impl ConnectionQuota {
    pub(crate) fn new(bound: &MemoryBound) -> Arc<Self> {
        let most = (bound.limit() / SHARE_DIVISOR / CONNECTION_SIZE).max(LEAST_QUOTA);
        Arc::new(Self { most, taken: AtomicUsize::new(0) })
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.taken.load(Relaxed) >= self.most
    }

    /// Whether a client has to prove its address first. Half of the places are kept for those that have.
    pub(super) fn is_half_used(&self) -> bool {
        self.taken.load(Relaxed) >= self.most / 2
    }

    pub(super) fn take(self: &Arc<Self>, memory: &Arc<MemoryAccount>) -> Place {
        self.taken.fetch_add(1, Relaxed);
        Place {
            quota: Arc::clone(self),
            _reservation: Reservation::for_output(CONNECTION_SIZE, memory),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.quota.taken.fetch_sub(1, Relaxed);
    }
}
