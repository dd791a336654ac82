//! The versions of the files that the process has served lately.
//!
//! Whoever takes a version from here opens the file too, and compares the stamps. So a key can be
//! a mere hash, and folders with different rules can share the table.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use super::key::Key;
use super::lock::lock;
use super::stamp::Stamp;
use super::version::Version;
use super::{budget, timer};
use crate::buffer::{Allowance, MemoryBound};
use crate::sys::Time;

/// Each part of the table has a lock of its own.
const SHARDS: usize = 64;

/// The memory that an entry takes, with its share of a table that has just grown.
const ENTRY_SIZE: usize = size_of::<Version>() + 112;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shard(foldhash::HashMap<Key, (Arc<Version>, Allowance)>);

struct Cache {
    shards: [Mutex<Shard>; SHARDS],
    is_sweep_due: AtomicBool,
    /// Some version may hold a content or a coding.
    has_contents: AtomicBool,
}

static CACHE: LazyLock<Cache> = LazyLock::new(|| Cache {
    shards: std::array::from_fn(|_| Mutex::default()),
    is_sweep_due: AtomicBool::new(false),
    has_contents: AtomicBool::new(false),
});

fn shard(key: Key) -> MutexGuard<'static, Shard> {
    lock(&CACHE.shards[key.0 as usize % SHARDS])
}

/// The version that was last seen under this key. The file may have changed since.
pub(super) fn latest(key: Key) -> Option<Arc<Version>> {
    shard(key).0.get(&key).map(|(version, _)| Arc::clone(version))
}

/// The version with this stamp, which replaces any other under the key.
pub(super) fn version(key: Key, stamp: Stamp, bound: &Arc<MemoryBound>) -> Arc<Version> {
    let capacity = budget::versions_limit(bound) / ENTRY_SIZE / SHARDS;
    let version = shard(key).version(key, stamp, capacity, bound);
    schedule_sweep();
    version
}

/// Notes that a version has been given a content or a coding.
pub(super) fn note_content() {
    CACHE.has_contents.store(true, SeqCst);
}

/// Frees the contents and codings that no reply is using. A file that had a coding is hashed again.
pub(super) fn free_contents() {
    if !CACHE.has_contents.swap(false, SeqCst) {
        return;
    }
    for shard in &CACHE.shards {
        lock(shard).0.retain(|_, (version, _)| {
            version.release_content();
            Arc::strong_count(version) > 1 || !version.has_codings()
        });
    }
}

fn schedule_sweep() {
    if !CACHE.is_sweep_due.swap(true, SeqCst) {
        timer::after(SWEEP_INTERVAL, sweep);
    }
}

fn sweep() {
    CACHE.is_sweep_due.store(false, SeqCst);
    for shard in &CACHE.shards {
        let mut shard = lock(shard);
        shard.forget_until(Time::now(), Time::now());
        shard.release_cold_contents(Time::now());
        shard.0.shrink_to_fit();
        if !shard.0.is_empty() {
            schedule_sweep();
        }
    }
}

impl Shard {
    fn version(
        &mut self,
        key: Key,
        stamp: Stamp,
        capacity: usize,
        bound: &Arc<MemoryBound>,
    ) -> Arc<Version> {
        match self.0.get(&key) {
            Some((known, _)) if known.stamp == stamp => return Arc::clone(known),
            None if self.0.len() >= capacity.max(1) => self.make_room(),
            _ => {}
        }
        let version = Version::new(stamp);
        let mut allowance = Allowance::new(bound);
        allowance.set(ENTRY_SIZE);
        self.0.insert(key, (Arc::clone(&version), allowance));
        version
    }

    /// Forgets the quarter of the versions that would be forgotten first anyway.
    fn make_room(&mut self) {
        let unused = self
            .0
            .values()
            .map(|(version, _)| version)
            .filter(|version| Arc::strong_count(version) == 1);
        let mut times: Vec<Time> = unused.map(|version| version.kept_until()).collect();
        if !times.is_empty() {
            let quarter = times.len() / 4;
            self.forget_until(*times.select_nth_unstable(quarter).1, Time::now());
        }
    }

    fn release_cold_contents(&self, now: Time) {
        let versions = self.0.values().map(|(version, _)| version);
        versions.filter(|version| !version.is_warm(now)).for_each(|it| it.release_content());
    }

    /// Forgets the versions that are kept only until `time`, unless they are in use.
    fn forget_until(&mut self, time: Time, now: Time) {
        self.0.retain(|_, (version, _)| {
            Arc::strong_count(version) > 1
                || version.kept_until() > time && !version.has_idle_codings(now)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_stays_only_while_its_file_is_warm() {
        let (mut shard, budget) = (Shard::default(), budget::Budget::new(100));
        let version = shard.version(Key(0), Stamp::default(), 100, budget.bound());
        version.note_request(Time::now());
        version.share_content(budget.charge(50, false).unwrap().holding(vec![0; 50]), true);
        shard.release_cold_contents(Time::now());
        assert!(version.content().is_some() && budget.charge(1, false).is_none());
        assert!(budget.charge(50, true).is_some(), "hot files still have room");
        shard.release_cold_contents(Time::now() + Duration::from_secs(11));
        assert!(version.content().is_none() && budget.charge(50, false).is_some());
    }

    #[test]
    fn crawl_flushes_no_version_that_is_used_or_was_asked_for_again() {
        let (mut shard, account) = (Shard::default(), crate::buffer::MemoryAccount::unbounded());
        let mut ask = |key| {
            let version = shard.version(Key(key), Stamp::default(), 100, account.bound());
            version.note_request(Time::now());
            version
        };
        let in_use = ask(0);
        let repeated = [ask(1), ask(1)].map(|version| Arc::downgrade(&version));
        let crawled: Vec<_> = (2..10_000).map(|key| Arc::downgrade(&ask(key))).collect();
        assert!(Arc::ptr_eq(&in_use, &ask(0)) && repeated[0].upgrade().is_some());
        assert!(crawled.iter().filter(|version| version.strong_count() > 0).count() <= 100);

        shard.forget_until(Time::now() + Duration::from_secs(61), Time::now());
        assert_eq!(shard.0.len(), 1, "only the version in use outlasts an idle minute");
    }
}
