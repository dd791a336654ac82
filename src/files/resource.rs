//! All that a reply needs of a file and its compressed siblings.

use std::io;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::cache;
use super::options::Options;
use super::pool::{self, Lane};
use super::snapshot::Snapshot;
use super::stamp::{FileTime, SECOND};
use crate::compression::{self, MIN_LEN, forbids_transform, is_compressible};
use crate::message::ResponseCoding;

/// The start of 2001. Reproducible builds give every version of a file one fixed time before that,
/// such as 0, 1, 1980 or 1985.
const FIRST_REAL_MTIME: FileTime = 978_307_200 * SECOND;

/// A file up to this size is compressed once. The router compresses a larger one for each request.
const LARGEST_COMPRESSED: u64 = 2 << 20;

/// One form of a resource: the plain file, or a compressed sibling.
pub(super) struct Variant {
    pub(super) snapshot: Snapshot,
    pub(super) coding: Option<&'static str>,
    /// The entity tag, with its quotes. `None` until the file is hashed.
    pub(super) etag: Option<String>,
    /// `None` if the file's time says nothing about its version.
    pub(super) modified: Option<Modified>,
}

impl Variant {
    pub(super) fn new(snapshot: Snapshot, coding: Option<&'static str>) -> Self {
        let len = snapshot.len();
        let etag = snapshot.version.digest.get().map(|digest| match coding {
            None => format!("\"{len:x}-{:016x}\"", digest.hash),
            Some(coding) => format!("\"{len:x}-{:016x}-{coding}\"", digest.hash),
        });
        Self { modified: Modified::new(snapshot.version.stamp.modified), snapshot, coding, etag }
    }

    pub(super) fn len(&self) -> u64 {
        self.snapshot.len()
    }
}

/// A time of modification in whole seconds, and the same as an HTTP date.
pub(super) struct Modified {
    pub(super) time: SystemTime,
    pub(super) text: String,
}

impl Modified {
    fn new(time: FileTime) -> Option<Self> {
        if time < FIRST_REAL_MTIME {
            return None;
        }
        // RFC 9110, 8.8.2.1: a time in the future is replaced with the present.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let time = UNIX_EPOCH + Duration::from_secs(now.as_secs().min((time / SECOND) as u64));
        Some(Self { time, text: httpdate::fmt_http_date(time) })
    }
}

/// The plain file as the server has compressed it, with the tag that the router would give it.
pub(super) struct Compressed {
    pub(super) bytes: Bytes,
    pub(super) etag: String,
}

/// Only one worker uses a resource.
pub(super) struct Resource {
    pub(super) content_type: String,
    pub(super) cache_control: Option<String>,
    pub(super) plain: Variant,
    /// The siblings that are up to date, best first.
    pub(super) siblings: Vec<Variant>,
    /// It has such a sibling, or one that is still being checked.
    pub(super) varies: bool,
    /// It may serve later requests too.
    pub(super) is_kept: bool,
    /// One for each [`ResponseCoding`].
    pub(super) compressed: [OnceLock<Compressed>; 3],
}

impl Resource {
    pub(super) fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.siblings.iter().chain([&self.plain])
    }

    /// Whether a router that compresses would compress the plain file.
    pub(super) fn is_compressible(&self) -> bool {
        self.plain.len() >= MIN_LEN
            && is_compressible(self.content_type.as_bytes())
            && !self.cache_control.as_ref().is_some_and(|value| forbids_transform(value.as_bytes()))
    }

    /// Whether the cache takes the codings of the plain file, if it has room.
    pub(super) fn caches_codings(&self, options: &Options) -> bool {
        options.compresses && self.plain.len() <= LARGEST_COMPRESSED && self.plain.etag.is_some()
    }

    /// The plain file in `coding`, if the cache has that.
    pub(super) fn compressed(&self, coding: ResponseCoding) -> Option<&Compressed> {
        let own = &self.compressed[coding as usize];
        own.get().or_else(|| {
            let bytes = self.plain.snapshot.version.coding(coding).get()?.handle();
            let etag = compression::with_coding(self.plain.etag.as_ref()?.as_bytes(), coding);
            let etag = String::from_utf8(etag).ok()?;
            Some(own.get_or_init(|| Compressed { bytes, etag }))
        })
    }

    /// Puts the plain file in `coding` into the cache, if there is room. Requests share the work.
    pub(super) async fn compress(&self, coding: ResponseCoding, options: &Options) {
        let snapshot = &self.plain.snapshot;
        let make = async || {
            let charge = options.budget.charge(snapshot.len() as usize, self.is_kept);
            let charge = charge.ok_or(io::ErrorKind::OutOfMemory)?;
            let is_remote = snapshot.file.as_ref().is_some_and(|file| file.lane() == Lane::Remote);
            let read = snapshot.reader();
            let job = move || {
                let mut coded = Vec::new();
                compression::compress(coding, &read()?, &mut coded)?;
                Ok(charge.holding(coded))
            };
            pool::run(if is_remote { Lane::Remote } else { Lane::Compute }, job).await
        };
        // After a failure the reply goes out plain, and the router compresses it.
        let _ = snapshot.version.coding(coding).get_or_try_init(make).await;
        cache::note_content();
    }
}
