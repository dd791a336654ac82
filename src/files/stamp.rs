//! The metadata that tells one state of a file from another.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;

/// Nanoseconds since 1970.
pub(super) type FileTime = i128;

pub(super) const SECOND: FileTime = 1_000_000_000;

/// Every write moves a file's time of change, which no program can set. So a file with an equal
/// stamp has the same content, provided that the stamp was older than a [tick](Self::tick).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    /// The device and the inode.
    pub(super) identity: (u64, u64),
    pub(super) len: u64,
    pub(super) links: u64,
    pub(super) modified: FileTime,
    pub(super) changed: FileTime,
}

impl Stamp {
    #[allow(clippy::useless_conversion, reason = "the types differ between architectures")]
    pub(super) fn of(stat: &Stat) -> Self {
        Self {
            identity: (stat.st_dev.into(), stat.st_ino.into()),
            len: stat.st_size as u64,
            links: stat.st_nlink.into(),
            modified: FileTime::from(stat.st_mtime) * SECOND + FileTime::from(stat.st_mtime_nsec),
            changed: FileTime::from(stat.st_ctime) * SECOND + FileTime::from(stat.st_ctime_nsec),
        }
    }

    /// How long after a change another one may get the same time. The kernel's clock for files
    /// moves at least every 10 ms, and FAT keeps only every other second.
    pub(super) fn tick(&self) -> Duration {
        Duration::from_millis(if self.changed % SECOND == 0 { 2020 } else { 20 })
    }

    /// How long ago the file changed. It is zero for a time in the future.
    pub(super) fn age(&self) -> Duration {
        let changed = Duration::from_nanos(self.changed.clamp(0, u64::MAX.into()) as u64);
        SystemTime::now().duration_since(UNIX_EPOCH + changed).unwrap_or_default()
    }
}
