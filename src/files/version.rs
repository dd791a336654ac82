//! One state of one file, with what all workers know about it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};

use super::budget::Content;
use super::digest::{Digest, Hasher};
use super::lock::lock;
use super::shared_file::SharedFile;
use super::stamp::Stamp;
use crate::message::ResponseCoding;
use crate::sys::Time;

/// A file that has changed more recently than this may be halfway through a copy.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// A file is *warm* for this long after a request. Another request then puts it into memory.
const WARM_TIME: Duration = Duration::from_secs(10);

/// How long a version is remembered after its first request, and after any later one.
const KEPT_AFTER_FIRST: Duration = Duration::from_secs(30);
const KEPT_AFTER_LATER: Duration = Duration::from_secs(60);

/// A version is kept a second longer for each this many bytes, which would have to be hashed again.
const BYTES_PER_KEPT_SECOND: u64 = 4096;

#[derive(Default)]
pub(super) enum HashingState {
    #[default]
    Idle,
    Running(watch::Receiver<Progress>),
    /// The next request goes on from here.
    Paused(Box<Hasher>),
}

/// How far a hashing has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Running,
    /// It is still running, and has taken longer than a reply waits.
    Overdue,
    /// The version has its digest, or else the hashing has paused or failed.
    Over,
}

/// How a version has its content.
#[derive(Default)]
enum Holding {
    #[default]
    None,
    /// For as long as a worker has the file among its hot ones.
    Hot(Weak<Content>),
    /// Until it is [released](Version::release_content).
    Warm(Arc<Content>),
}

impl Holding {
    fn content(&self) -> Option<Arc<Content>> {
        match self {
            Self::None => None,
            Self::Hot(content) => content.upgrade(),
            Self::Warm(content) => Some(Arc::clone(content)),
        }
    }
}

pub(super) struct Version {
    pub(super) stamp: Stamp,
    /// It is set only from content that was read after the stamp had [settled](Self::unsettled_for).
    pub(super) digest: OnceLock<Digest>,
    pub(super) hashing: Mutex<HashingState>,
    content: Mutex<Holding>,
    shared_file: Mutex<Weak<SharedFile>>,
    /// The latest look for siblings found none.
    pub(super) had_no_siblings: AtomicBool,
    /// A state of the file's folder in which no sibling's name existed, or zero.
    pub(super) folder_without_siblings: AtomicU64,
    codings: OnceLock<Box<[OnceCell<Arc<Content>>; 3]>>,
    /// When the stamp was first seen, and how old it was then.
    seen: Time,
    age_when_seen: Duration,
    /// The time of the latest request, in nanoseconds after `seen`, or zero.
    asked: AtomicU64,
    was_asked_again: AtomicBool,
}

impl Version {
    pub(super) fn new(stamp: Stamp) -> Arc<Self> {
        Arc::new(Self {
            stamp,
            digest: OnceLock::new(),
            hashing: Mutex::default(),
            content: Mutex::default(),
            shared_file: Mutex::default(),
            had_no_siblings: AtomicBool::new(false),
            folder_without_siblings: AtomicU64::new(0),
            codings: OnceLock::new(),
            seen: Time::now(),
            age_when_seen: stamp.age(),
            asked: AtomicU64::new(0),
            was_asked_again: AtomicBool::new(false),
        })
    }

    /// A version of these very bytes, which no other request shares.
    pub(super) fn of_bytes(stamp: Stamp, bytes: &[u8]) -> Arc<Self> {
        let version = Self::new(Stamp { len: bytes.len() as u64, ..stamp });
        version.digest.get_or_init(|| Digest::of(bytes));
        version
    }

    fn age(&self, now: Time) -> Duration {
        self.age_when_seen + now.since(self.seen)
    }

    /// How much longer a write could leave the stamp as it is.
    pub(super) fn unsettled_for(&self, now: Time) -> Duration {
        self.stamp.tick().saturating_sub(self.age(now))
    }

    /// Whether the file has been left alone for so long that its writer has probably finished.
    pub(super) fn is_quiet(&self, now: Time) -> bool {
        self.age(now) >= QUIET_TIME.max(self.stamp.tick())
    }

    pub(super) fn is_warm(&self, now: Time) -> bool {
        self.asked().is_some_and(|asked| now < asked + WARM_TIME)
    }

    /// The content, if the cache has it.
    pub(super) fn content(&self) -> Option<Arc<Content>> {
        lock(&self.content).content()
    }

    /// Offers `content` to other requests, and returns it, or the one that another worker has read
    /// meanwhile. Unless it `stays`, it goes with its last user.
    pub(super) fn share_content(&self, content: Arc<Content>, stays: bool) -> Arc<Content> {
        let mut holding = lock(&self.content);
        holding.content().unwrap_or_else(|| {
            *holding = if stays {
                Holding::Warm(Arc::clone(&content))
            } else {
                Holding::Hot(Arc::downgrade(&content))
            };
            content
        })
    }

    /// Lets the content go with its last user.
    pub(super) fn release_content(&self) {
        let mut holding = lock(&self.content);
        if let Holding::Warm(content) = &*holding {
            *holding = Holding::Hot(Arc::downgrade(content));
        }
    }

    /// The file that the downloads of this version share, for as long as there are any.
    pub(super) fn shared_file(&self, new: impl FnOnce() -> Arc<SharedFile>) -> Arc<SharedFile> {
        let mut current = lock(&self.shared_file);
        current.upgrade().unwrap_or_else(|| {
            let shared = new();
            *current = Arc::downgrade(&shared);
            shared
        })
    }

    pub(super) fn has_shared_file(&self) -> bool {
        lock(&self.shared_file).strong_count() > 0
    }

    /// Where the content in this coding is kept, once a client has asked for it.
    pub(super) fn coding(&self, coding: ResponseCoding) -> &OnceCell<Arc<Content>> {
        &self.codings.get_or_init(Box::default)[coding as usize]
    }

    pub(super) fn note_request(&self, now: Time) {
        let after_seen = (now.since(self.seen).as_nanos() as u64).max(1);
        if self.asked.swap(after_seen, Relaxed) > 0 {
            self.was_asked_again.store(true, Relaxed);
        }
    }

    /// The time of the latest request that was noted.
    pub(super) fn asked(&self) -> Option<Time> {
        let after_seen = self.asked.load(Relaxed);
        (after_seen > 0).then(|| self.seen + Duration::from_nanos(after_seen))
    }

    /// When the cache forgets this version. A full cache first forgets those with the earliest time.
    pub(super) fn kept_until(&self) -> Time {
        let is_repeated = self.was_asked_again.load(Relaxed);
        let base = if is_repeated { KEPT_AFTER_LATER } else { KEPT_AFTER_FIRST };
        let for_size = Duration::from_secs(self.stamp.len / BYTES_PER_KEPT_SECOND);
        self.asked().unwrap_or(self.seen) + base + for_size
    }

    pub(super) fn has_codings(&self) -> bool {
        self.codings.get().is_some()
    }

    /// Whether the version has codings that no request has used for a while.
    pub(super) fn has_idle_codings(&self, now: Time) -> bool {
        self.has_codings() && self.asked().unwrap_or(self.seen) + KEPT_AFTER_FIRST < now
    }
}
