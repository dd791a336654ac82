//! The memory that files may keep between requests.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use crate::buffer::{Allowance, MemoryAccount, MemoryBound};

/// The most memory that the table of versions takes, however large the bound is.
const MAX_VERSIONS_SIZE: usize = 64 << 20;

/// The memory that the contents of one [`Files`](super::Files) take, and may take.
#[derive(Debug)]
struct Quota {
    used: AtomicUsize,
    limit: usize,
}

/// The memory that one [`Files`](super::Files) may keep, within the process's bound.
#[derive(Clone, Debug)]
pub(super) struct Budget {
    quota: Arc<Quota>,
    /// `None` outside a server.
    bound: Option<Arc<MemoryBound>>,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { quota: Arc::new(Quota { used: AtomicUsize::new(0), limit }), bound: None }
    }

    /// Draws on the bound of the worker that calls this.
    pub(super) fn join_worker(&mut self) {
        self.bound = MemoryBound::current();
    }

    pub(super) fn bound(&self) -> &Arc<MemoryBound> {
        static NONE: LazyLock<Arc<MemoryAccount>> = LazyLock::new(MemoryAccount::unbounded);
        self.bound.as_ref().unwrap_or_else(|| NONE.bound())
    }

    pub(super) fn is_zero(&self) -> bool {
        self.quota.limit == 0
    }

    /// Whether replies should read no further ahead than they can send.
    pub(super) fn is_memory_short(&self) -> bool {
        let bound = self.bound();
        bound.drawn().saturating_sub(bound.kept()) > bound.limit() / 4
    }

    /// Takes `bytes`, if they fit. What is not hot gets only half of the room, so that a crawl leaves
    /// the rest to the files that are in demand.
    pub(super) fn charge(&self, bytes: usize, is_hot: bool) -> Option<Charge> {
        let (quota, bound) = (Arc::clone(&self.quota), self.bound());
        let used = quota.used.fetch_add(bytes, Relaxed) + bytes;
        let mut charge = Charge { quota, bytes, allowance: Allowance::new(bound) };
        let parts = if is_hot { 1 } else { 2 };
        // The last quarter of what the process may keep is for buffers and versions.
        let fits = used <= self.quota.limit / parts
            && bound.kept() + bytes <= bound.keep_limit() / 4 * 3 / parts
            && charge.allowance.try_grow(bytes);
        fits.then_some(charge)
    }
}

/// The most memory that the table of versions may take under this bound.
pub(super) fn versions_limit(bound: &MemoryBound) -> usize {
    (bound.keep_limit() / 4).min(MAX_VERSIONS_SIZE)
}

/// A share of a [`Budget`], which is given back when it is dropped.
pub(super) struct Charge {
    quota: Arc<Quota>,
    bytes: usize,
    allowance: Allowance,
}

impl Charge {
    /// Makes `bytes`, for which this much was taken, a content of the cache.
    pub(super) fn holding(mut self, bytes: Vec<u8>) -> Arc<Content> {
        self.shrink_to(bytes.len());
        Arc::new(Content { bytes: bytes.into(), _charge: self })
    }

    fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.quota.used.fetch_sub(freed, Relaxed);
        self.allowance.set(self.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Bytes in the cache: a file's, or a coding of them.
pub(super) struct Content {
    bytes: Box<[u8]>,
    _charge: Charge,
}

impl Content {
    /// A handle with a reference count of its own, so that workers' replies share none.
    pub(super) fn handle(self: &Arc<Self>) -> bytes::Bytes {
        struct Owner(Arc<Content>);

        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &self.0.bytes
            }
        }
        bytes::Bytes::from_owner(Owner(Arc::clone(self)))
    }
}

static DECODERS: AtomicUsize = AtomicUsize::new(0);

/// The memory to unpack one sibling.
pub(super) struct DecoderPermit(Allowance);

impl DecoderPermit {
    /// One decoder may work although it does not fit, so that every sibling gets its turn.
    pub(super) fn new(bytes: usize, bound: &Arc<MemoryBound>) -> Option<Self> {
        let is_alone = DECODERS.fetch_add(1, Relaxed) == 0;
        let mut permit = Self(Allowance::new(bound));
        if is_alone {
            permit.0.set(bytes);
        }
        (is_alone || permit.0.try_grow(bytes)).then_some(permit)
    }
}

impl Drop for DecoderPermit {
    fn drop(&mut self) {
        DECODERS.fetch_sub(1, Relaxed);
    }
}
