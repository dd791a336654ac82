//! One version of one file, at hand for a reply.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::budget::{Budget, Content};
use super::cache;
use super::descriptors::DescriptorPermit;
use super::digest::{Digest, Packing};
use super::folder::{Folder, Node};
use super::key::Key;
use super::open_file::{OpenFile, Wait, is_change};
use super::options::Options;
use super::pool::Lane;
use super::root::Root;
use super::shared_file::SharedFile;
use super::stamp::Stamp;
use super::version::Version;
use crate::buffer::BodyChunk;
use crate::sys::Time;

/// A file up to this size is hashed by the thread that finds it, from one read.
const LARGEST_SMALL: u64 = 64 * 1024;

/// A file up to this size is kept in memory while it is in demand.
const LARGEST_KEPT: u64 = 1 << 20;

/// From this size on, `sendfile` costs less than a copy.
const MIN_SENDFILE: u64 = 32 * 1024;

/// The most that one chunk for `sendfile` covers.
pub(super) const MAX_SENDFILE: u64 = 2 << 20;

/// The pauses before a small file that changed while it was read is tried again.
const RETRY_DELAYS_MS: [u64; 7] = [0, 1, 2, 5, 10, 20, 50];

/// Who opens a file, and so whether that may wait.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    Worker(&'a Root),
    Pool,
}

impl Access<'_> {
    fn wait(self) -> Wait {
        if matches!(self, Self::Pool) { Wait::Yes } else { Wait::No }
    }
}

/// What there is under a name.
pub(super) enum Found<T> {
    File(T),
    /// A folder, whose name lacks its final slash.
    Folder,
    Nothing,
}

/// It has the bytes, the open file, or both.
pub(super) struct Snapshot {
    pub(super) version: Arc<Version>,
    bytes: Option<Bytes>,
    /// The cache had the bytes when the file was opened.
    is_cached: bool,
    pub(super) file: Option<Arc<OpenFile>>,
    /// The name that the file was opened by.
    name: Box<[u8]>,
    /// The file may stay open between requests.
    permit: Option<DescriptorPermit>,
}

impl Snapshot {
    pub(super) fn of_bytes(stamp: Stamp, bytes: Bytes) -> Self {
        let version = Version::of_bytes(stamp, &bytes);
        let (bytes, name) = (Some(bytes), Box::default());
        Self { version, bytes, is_cached: false, file: None, name, permit: None }
    }

    /// Opens the file `name`. If it is small and has no `packing`, its version then has a digest.
    pub(super) fn open(
        options: &Options,
        name: &[u8],
        packing: Option<Packing>,
        access: Access,
    ) -> io::Result<Found<Self>> {
        let mut delays = RETRY_DELAYS_MS.into_iter().map(Duration::from_millis);
        loop {
            match (Self::try_open(options, name, packing, access), access, delays.next()) {
                (Err(error), Access::Pool, Some(delay)) if is_change(&error) => {
                    std::thread::sleep(delay);
                }
                (result, ..) => return result,
            }
        }
    }

    fn try_open(
        options: &Options,
        name: &[u8],
        packing: Option<Packing>,
        access: Access,
    ) -> io::Result<Found<Self>> {
        // A sibling's digest is only for one packing.
        let key = Key::of((options.folder.id(), name, packing.map(|it| it.plain_len)));
        let known = cache::latest(key);
        let node = match access {
            Access::Worker(root) => root.open_below(name, known.is_some())?,
            Access::Pool => options.folder.open(name)?,
        };
        let (file, stamp) = match node {
            Node::File(file, stamp) => (file, stamp),
            Node::Folder(_) => return Ok(Found::Folder),
            Node::Missing => return Ok(Found::Nothing),
        };
        let known = known.filter(|version| version.stamp == stamp);
        let version = known.unwrap_or_else(|| cache::version(key, stamp, options.budget.bound()));
        let bytes = version.content().map(|content| content.handle());
        let (is_cached, file, name) = (bytes.is_some(), Some(file), name.into());
        let mut snapshot = Self { version, is_cached, bytes, file, name, permit: None };
        let needs_read = match snapshot.version.digest.get() {
            // A worker reads later, if the reply has a body.
            Some(_) => access.wait() == Wait::Yes,
            // However small a sibling is, it may take long to unpack.
            None => packing.is_none(),
        };
        if stamp.len <= LARGEST_SMALL && snapshot.bytes.is_none() && needs_read {
            snapshot.read_small(access.wait(), &options.budget)?;
        }
        Ok(Found::File(snapshot))
    }

    fn read_small(&mut self, wait: Wait, budget: &Budget) -> io::Result<()> {
        let Self { version, file: Some(file), .. } = &*self else { return Ok(()) };
        let now = Time::now();
        match wait {
            _ if version.is_quiet(now) => {}
            Wait::No => return Err(ErrorKind::WouldBlock.into()),
            Wait::Yes => file.wait_for_writer(),
        }
        let bytes = Bytes::from(file.read(0..self.len(), &version.stamp, wait)?);
        if !version.unsettled_for(now).is_zero() {
            *self = Self::of_bytes(version.stamp, bytes);
            return Ok(());
        }
        version.digest.get_or_init(|| Digest::of(&bytes));
        self.bytes = is_read_whole(self.len(), budget).then_some(bytes);
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        self.version.stamp.len
    }

    /// Puts the content of a warm file into the cache, if there is plenty of room.
    pub(super) fn keep_content(
        &mut self,
        options: &Options,
        access: Access,
        now: Time,
    ) -> io::Result<()> {
        if let (Some(file), 1..) = (&self.file, self.len())
            && !self.is_cached
            && self.version.is_quiet(now)
            && let Some(content) = self.shared_content(file, options, access.wait(), false)?
        {
            self.bytes = Some(content.handle());
        }
        Ok(())
    }

    /// Gets the snapshot ready to serve later requests too, and returns whether it may.
    pub(super) fn keep(&mut self, options: &Options, access: Access) -> io::Result<bool> {
        // A file that is empty may be waiting for its writer.
        let (Some(file), 1..) = (&self.file, self.len()) else { return Ok(false) };
        if !self.version.is_quiet(Time::now()) {
            return Ok(false);
        }
        let content = self.shared_content(file, options, access.wait(), true)?;
        let needs_file = content.is_none() || options.uses_sendfile && self.len() >= MIN_SENDFILE;
        // A file that is too small to stay open would only take a descriptor while memory is short.
        if needs_file && self.len() >= MIN_SENDFILE && file.lane() == Lane::Local {
            self.permit = DescriptorPermit::for_hot_file();
        }
        match content {
            Some(content) => self.bytes = Some(content.handle()),
            None if self.permit.is_some() => self.bytes = None,
            None => return Ok(false),
        }
        self.file.take_if(|_| self.permit.is_none());
        Ok(true)
    }

    /// The content in the cache. It is put there if it fits.
    fn shared_content(
        &self,
        file: &OpenFile,
        options: &Options,
        wait: Wait,
        is_hot: bool,
    ) -> io::Result<Option<Arc<Content>>> {
        if let Some(content) = self.version.content() {
            return Ok(Some(content));
        }
        if self.len() > LARGEST_KEPT || self.version.digest.get().is_none() {
            return Ok(None);
        }
        // What fits the warm files' share stays after the file has cooled, and the rest does not.
        let charge = |is_hot| options.budget.charge(self.len() as usize, is_hot);
        let warm = charge(false);
        let stays = warm.is_some();
        let Some(charge) = warm.or_else(|| is_hot.then(|| charge(true))?) else { return Ok(None) };
        let bytes = match &self.bytes {
            Some(bytes) => bytes.to_vec(),
            None => file.read(0..self.len(), &self.version.stamp, wait)?,
        };
        let content = self.version.share_content(charge.holding(bytes), stays);
        cache::note_content();
        Ok(Some(content))
    }

    /// The file, for a reply that needs it for a while. `None` if the snapshot has only bytes.
    pub(super) fn shared_file(&self, folder: &Folder) -> Option<Arc<SharedFile>> {
        let file = self.file.as_ref()?;
        let shared = self.version.shared_file(|| SharedFile::new(folder, &self.name, file.lane()));
        shared.offer(file);
        Some(shared)
    }

    /// Whether a snapshot that was kept can still give its version.
    pub(super) fn is_intact(&self) -> bool {
        let has_stamp = |file: &OpenFile| file.stamp().is_ok_and(|now| now == self.version.stamp);
        self.bytes.is_some() || self.file.as_deref().is_some_and(has_stamp)
    }

    /// The bytes in `range`, if the content is in memory.
    pub(super) fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        let whole = self.bytes.as_ref()?;
        let part = &whole[range.start as usize..range.end as usize];
        // A small part should not keep the whole file alive. Only the cache has large files, and it
        // counts them for as long as they live.
        let is_shared = part.len() == whole.len() || part.len() as u64 > LARGEST_SMALL;
        Some(if is_shared { whole.slice_ref(part) } else { Bytes::copy_from_slice(part) })
    }

    /// `range` as one chunk, or `None` if it has to be streamed. It fails rather than wait.
    pub(super) fn chunk(
        &self,
        range: &Range<u64>,
        takes_file: bool,
        budget: &Budget,
    ) -> io::Result<Option<BodyChunk>> {
        let (len, stamp) = (range.end - range.start, &self.version.stamp);
        if takes_file
            && (MIN_SENDFILE..=MAX_SENDFILE).contains(&len)
            && let Some(chunk) = self.file.as_ref().and_then(|it| it.chunk(range.clone(), stamp))
        {
            return Ok(Some(chunk));
        }
        let bytes = match (self.slice(range), &self.file) {
            (Some(bytes), _) => bytes,
            (None, _) if len == 0 => Bytes::new(),
            (None, Some(file)) if is_read_whole(len, budget) => {
                file.read(range.clone(), stamp, Wait::No)?.into()
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(BodyChunk::Memory(bytes)))
    }

    /// Returns a function that gives the whole content, and may block.
    pub(super) fn reader(&self) -> impl FnOnce() -> io::Result<Bytes> + Send + use<> {
        let (bytes, file, stamp) = (self.bytes.clone(), self.file.clone(), self.version.stamp);
        move || match (bytes, file) {
            (None, Some(file)) => Ok(file.read(0..stamp.len, &stamp, Wait::Yes)?.into()),
            (bytes, _) => Ok(bytes.unwrap_or_default()),
        }
    }
}

/// Whether a reply reads this much before it knows how much the client takes.
fn is_read_whole(len: u64, budget: &Budget) -> bool {
    len <= 4096 || len <= LARGEST_SMALL && !budget.is_memory_short()
}
