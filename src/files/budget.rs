//! What files may keep between requests: memory, and open descriptors.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use crate::sys;

/// The most memory that the cache of the process may hold in contents, and again in versions.
pub(super) fn cache_limit() -> usize {
    64 << 20
}

/// Whether downloads should read no further ahead than they can send.
pub(super) fn is_memory_short() -> bool {
    false
}

/// The memory that the contents of all folders take.
static CONTENTS: AtomicUsize = AtomicUsize::new(0);

/// The memory that the contents of one [`Files`](super::Files) take, and may take.
#[derive(Debug)]
pub(super) struct Allowance {
    used: AtomicUsize,
    limit: usize,
}

impl Allowance {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit })
    }

    pub(super) fn is_zero(&self) -> bool {
        self.limit == 0
    }

    /// Takes `bytes`, if they fit. What is not `hot` gets only the first half of the room, so that a
    /// crawl leaves the rest to the files that are in demand.
    pub(super) fn charge(self: &Arc<Self>, bytes: usize, is_hot: bool) -> Option<Charge> {
        let own = self.used.fetch_add(bytes, Relaxed) + bytes;
        let all = CONTENTS.fetch_add(bytes, Relaxed) + bytes;
        let charge = Charge { allowance: Arc::clone(self), bytes };
        let parts = if is_hot { 1 } else { 2 };
        (own <= self.limit / parts && all <= cache_limit() / parts).then_some(charge)
    }
}

/// A share of an [`Allowance`], which is given back when it is dropped.
pub(super) struct Charge {
    allowance: Arc<Allowance>,
    bytes: usize,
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
        self.allowance.used.fetch_sub(freed, Relaxed);
        CONTENTS.fetch_sub(freed, Relaxed);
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

/// Each download holds a descriptor besides its connection's, and an HTTP/2 connection has many.
const WANTED_DESCRIPTORS: u64 = 1 << 20;

/// The process's limit on descriptors, which is raised on first use.
pub(super) static DESCRIPTOR_LIMIT: LazyLock<u64> =
    LazyLock::new(|| sys::raise_descriptor_limit(WANTED_DESCRIPTORS).unwrap_or(0));

static KEPT_DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// The right to keep one file open that no reply is reading.
pub(super) struct DescriptorPermit(());

impl DescriptorPermit {
    pub(super) fn for_hashing() -> Option<Self> {
        Self::take((*DESCRIPTOR_LIMIT / 8).min(4096))
    }

    /// Hot files get only half of the permits, so that they never keep a file from its tag.
    pub(super) fn for_hot_file() -> Option<Self> {
        Self::take((*DESCRIPTOR_LIMIT / 16).min(2048))
    }

    fn take(limit: u64) -> Option<Self> {
        let kept = KEPT_DESCRIPTORS.fetch_add(1, Relaxed) as u64;
        let permit = Self(());
        (kept < limit).then_some(permit)
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        KEPT_DESCRIPTORS.fetch_sub(1, Relaxed);
    }
}
