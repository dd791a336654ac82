//! One worker's files, each kept for a moment after it was read.
//!
//! An entry is never revalidated, only read again. That costs little more than a `stat`, since
//! the kernel has the pages, and it also sees a change that leaves the size and the time alone.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::open_file::OpenFile;
use super::resource::Found;

/// How long an entry is used, from the start of its read. This leaves a margin within the second
/// that is promised.
pub(super) const LIFETIME: Duration = Duration::from_millis(900);

/// A generous estimate of what an entry needs for each variant besides its bytes: header values and
/// table slots.
const OVERHEAD: usize = 512;

/// How many files are kept open, besides those that are being sent. Descriptors are scarce.
const MAX_OPEN: usize = 64;

struct Entry {
    name: Rc<[u8]>,
    found: Arc<Found>,
    expires: Instant,
    cost: usize,
}

pub(super) struct Cache {
    /// Only files that exist get in, so peers choose no key, and the hash need not resist them.
    by_name: foldhash::HashMap<Rc<[u8]>, Rc<Entry>>,
    /// The entries, oldest first, including those that have been replaced in `by_name`.
    by_age: VecDeque<Rc<Entry>>,
    used: usize,
    capacity: usize,
    descriptors: Arc<Semaphore>,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        let descriptors = Arc::new(Semaphore::new(if capacity > 0 { MAX_OPEN } else { 0 }));
        Self {
            by_name: foldhash::HashMap::default(),
            by_age: VecDeque::new(),
            used: 0,
            capacity,
            descriptors,
        }
    }

    pub(super) fn get(&self, name: &[u8], now: Instant) -> Option<&Arc<Found>> {
        self.by_name.get(name).filter(|entry| now < entry.expires).map(|entry| &entry.found)
    }

    /// Keeps `file` open for as long as its entry is used, if there is room. A task holds it, so
    /// that it is closed then even if no request comes.
    pub(super) fn keep_open(&self, file: &Arc<OpenFile>) {
        if let Ok(permit) = Arc::clone(&self.descriptors).try_acquire_owned() {
            let held = (Arc::clone(file), permit);
            tokio::spawn(async move {
                tokio::time::sleep(LIFETIME).await;
                drop(held);
            });
        }
    }

    /// Keeps what a read that began at `read_at` has found, if that is a file.
    pub(super) fn offer(&mut self, name: &Rc<[u8]>, found: &Arc<Found>, read_at: Instant) {
        let Some(cost) = cost(name, found).filter(|&cost| cost <= self.capacity) else { return };
        while let Some(oldest) = self
            .by_age
            .pop_front_if(|oldest| oldest.expires <= read_at || cost > self.capacity - self.used)
        {
            self.used -= oldest.cost;
            if self.by_name.get(&oldest.name).is_some_and(|entry| Rc::ptr_eq(entry, &oldest)) {
                self.by_name.remove(&oldest.name);
            }
        }
        let entry = Rc::new(Entry {
            name: Rc::clone(name),
            found: Arc::clone(found),
            expires: read_at + LIFETIME,
            cost,
        });
        self.used += cost;
        debug_assert!(self.used <= self.capacity);
        self.by_name.insert(Rc::clone(&entry.name), Rc::clone(&entry));
        self.by_age.push_back(entry);
    }
}

/// The memory that an entry for `found` would take, or `None` if it is not to be cached.
fn cost(name: &[u8], found: &Found) -> Option<usize> {
    let Found::Resource(resource) = found else { return None };
    let sizes = resource.variants().map(|it| it.bytes.as_ref().map_or(0, |bytes| bytes.len()));
    Some(sizes.fold(name.len(), |sum, len| sum + len + OVERHEAD))
}

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::super::options::Options;
    use super::super::resource::Loaded;
    use super::*;

    fn file(len: usize) -> Arc<Found> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), vec![0; len]).unwrap();
        Loaded::new(&Options::new(Folder::new(folder.path()).unwrap()), b"file", false)
            .unwrap()
            .found
    }

    #[test]
    fn oldest_entries_make_room() {
        let (mut cache, now, small) = (Cache::new(10_000), Instant::now(), file(2500));
        for name in 0..100 {
            cache.offer(&[name].into(), &small, now);
        }
        cache.offer(&[100].into(), &file(10_000), now);
        let kept: Vec<_> = (0..=100).filter(|&name| cache.get(&[name], now).is_some()).collect();
        assert_eq!(kept, [97, 98, 99]);
        assert_eq!((cache.by_name.len(), cache.by_age.len()), (3, 3));
    }

    #[test]
    fn entry_expires_and_is_freed() {
        let (mut cache, now, small) = (Cache::new(usize::MAX), Instant::now(), file(1));
        cache.offer(&[0].into(), &small, now);
        cache.offer(&[1].into(), &small, now);
        cache.offer(&[1].into(), &small, now + LIFETIME / 2);
        assert!(cache.get(&[0], now + LIFETIME).is_none());
        cache.offer(&[2].into(), &small, now + LIFETIME);
        assert!(cache.get(&[1], now + LIFETIME).is_some(), "its replacement stays");
        assert_eq!(Arc::strong_count(&small), 3);
    }
}
