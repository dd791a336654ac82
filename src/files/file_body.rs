//! Streams ranges of a file, for as long as it is the version that the reply has announced.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::cache;
use super::digest::Hasher;
use super::hashing;
use super::key::Key;
use super::open_file::{OpenFile, Wait, change, is_change};
use super::options::Options;
use super::pool;
use super::shared_file::SharedFile;
use super::shortage;
use super::snapshot::{MAX_SENDFILE, Snapshot};
use super::version::{Progress, Version};
use crate::buffer::{BodyChunk, MemoryAccount, MemoryBound, Reservation};
use crate::handler::{Demand, FileSource};

/// How much is read at a time while there is memory to spare, even if the client takes less now.
const READ_AHEAD: usize = 64 * 1024;

/// One read takes at most this part of the spare memory.
const SPARE_PARTS: usize = 64;

/// A client that takes it at once gets twice the read-ahead, and at least this much.
const MIN_READ: usize = 16 * 1024;

/// What a read on the pool takes although no memory is spare.
const MIN_SLOW_READ: usize = 4096;

/// How long a download whose file has been closed waits for a descriptor, before it is cut.
const DESCRIPTOR_PATIENCE: Duration = Duration::from_secs(30);

/// About what the allocator adds to a small block.
const ALLOCATION_OVERHEAD: usize = 32;

/// A read on the pool. It also gives the version that the file has now, whose content is the same.
type SlowRead = Pin<Box<dyn Future<Output = io::Result<(Vec<u8>, Arc<Version>)>>>>;

/// A stretch of a response's body.
pub(super) enum Segment {
    Memory(Bytes),
    /// These bytes of the body's file.
    File(Range<u64>),
}

impl Segment {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(range) => range.end - range.start,
        }
    }
}

/// A response's body that is made of ranges of a file, and of bytes between them.
pub(super) struct FileBody {
    /// `None` only if every segment is in memory.
    file: Option<Arc<SharedFile>>,
    version: Arc<Version>,
    uses_sendfile: bool,
    bound: Arc<MemoryBound>,
    /// What remains to be sent. No segment is empty.
    segments: VecDeque<Segment>,
    /// The sum of the segments' lengths.
    left: u64,
    /// The read of the first segment's next chunk, if it is under way, and the memory for it.
    slow_read: Option<(SlowRead, Option<Reservation>)>,
    /// The worker's account, and the memory that the segments took at the start.
    memory: Option<(Arc<MemoryAccount>, Reservation)>,
}

impl FileBody {
    pub(super) fn new(snapshot: &Snapshot, segments: Vec<Segment>, options: &Options) -> Self {
        debug_assert!(segments.iter().all(|segment| segment.len() > 0));
        Self {
            file: snapshot.shared_file(&options.folder),
            version: Arc::clone(&snapshot.version),
            uses_sendfile: options.uses_sendfile,
            bound: Arc::clone(options.budget.bound()),
            left: segments.iter().map(Segment::len).sum(),
            segments: segments.into(),
            slow_read: None,
            memory: None,
        }
    }

    /// How much to read for a client that takes `window` bytes now. What a read on the pool gives may
    /// have to wait for the stream's next turn.
    fn read_size(&self, window: usize, wait: Wait) -> u64 {
        let spare = self.memory.as_ref().map_or(usize::MAX, |(account, _)| account.spare());
        let ahead = (spare / SPARE_PARTS).min(READ_AHEAD);
        let at_once = if wait == Wait::No {
            window.min((2 * ahead).max(MIN_READ))
        } else {
            window.min(MIN_SLOW_READ)
        };
        ahead.max(at_once).max(1) as u64
    }

    /// The next chunk of `range`.
    fn poll_file(
        &mut self,
        cx: &mut Context<'_>,
        range: &Range<u64>,
        demand: Demand,
    ) -> Poll<io::Result<BodyChunk>> {
        let (mut read, reservation) = match self.slow_read.take() {
            Some(under_way) => under_way,
            None => {
                let shared = self.file.as_ref().expect("a range of a file comes with that file");
                let (file, stamp) = (shared.get(), &self.version.stamp);
                let first = |len: u64| range.start..range.end.min(range.start + len);
                if self.uses_sendfile
                    && demand.takes_file
                    && let Some(file) = &file
                    && let Some(chunk) = file.chunk(first(MAX_SENDFILE), stamp)
                {
                    return Poll::Ready(Ok(chunk));
                }
                let part = first(self.read_size(demand.window, Wait::No));
                if let Some(Ok(bytes)) = file.map(|file| file.read(part, stamp, Wait::No)) {
                    return Poll::Ready(Ok(BodyChunk::Memory(bytes.into())));
                }
                let part = first(self.read_size(demand.window, Wait::Yes));
                let len = (part.end - part.start) as usize;
                let reservation =
                    self.memory.as_ref().map(|(it, _)| Reservation::for_output(len, it));
                let read = read_on_pool(
                    Arc::clone(shared),
                    Arc::clone(&self.version),
                    part,
                    Arc::clone(&self.bound),
                );
                (Box::pin(read) as SlowRead, reservation)
            }
        };
        let Poll::Ready((bytes, version)) = read.as_mut().poll(cx)? else {
            self.slow_read = Some((read, reservation));
            return Poll::Pending;
        };
        self.version = version;
        Poll::Ready(Ok(BodyChunk::Memory(bytes.into())))
    }
}

async fn read_on_pool(
    shared: Arc<SharedFile>,
    mut version: Arc<Version>,
    range: Range<u64>,
    bound: Arc<MemoryBound>,
) -> io::Result<(Vec<u8>, Arc<Version>)> {
    loop {
        let read = || {
            let (file, range, stamp) = (Arc::clone(&shared), range.clone(), version.stamp);
            pool::run(shared.lane(), move || {
                file.get_or_reopen(&stamp)?.read(range, &stamp, Wait::Yes)
            })
        };
        match shortage::retry(DESCRIPTOR_PATIENCE, read).await {
            Err(error) if is_change(&error) => {
                let file = shared.get().ok_or(error)?;
                version = with_same_content(&file, &version, &bound).await?
            }
            result => return Ok((result?, version)),
        }
    }
}

/// The version that `file` has now, if its content is still that of `old`. A rename, a new link and
/// `chmod` all move the stamp as a write does.
async fn with_same_content(
    file: &Arc<OpenFile>,
    old: &Version,
    bound: &Arc<MemoryBound>,
) -> io::Result<Arc<Version>> {
    let stamp_now = || {
        let opened = Arc::clone(file);
        pool::run(file.lane(), move || opened.stamp())
    };
    let mut stamp = stamp_now().await?;
    while stamp != old.stamp && stamp.len == old.stamp.len {
        let new = cache::version(Key::of(stamp.identity), stamp, bound);
        let Some(digest) = old.digest.get() else {
            // With nothing to compare, only a file that has been replaced or deleted goes on.
            let is_unlinked = stamp.links < old.stamp.links && stamp.modified == old.stamp.modified;
            return if is_unlinked { Ok(new) } else { Err(change()) };
        };
        hashing::until(Progress::Over, file, &new, &|| Some(Hasher::default())).await;
        if let Some(new_digest) = new.digest.get() {
            return if new_digest.hash == digest.hash { Ok(new) } else { Err(change()) };
        }
        // A deployment may move the stamp twice, as with a rename that is followed by a deletion.
        let previous = std::mem::replace(&mut stamp, stamp_now().await?);
        if stamp == previous || stamp.modified != previous.modified {
            break;
        }
    }
    Err(change())
}

impl FileSource for FileBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>, demand: Demand) -> Poll<io::Result<BodyChunk>> {
        let (chunk, rest) = match self.segments.front() {
            None => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            Some(Segment::Memory(bytes)) => (BodyChunk::Memory(bytes.clone()), 0..0),
            Some(Segment::File(range)) => {
                let range = range.clone();
                let chunk = ready!(self.poll_file(cx, &range, demand))?;
                self.file.iter().for_each(|file| file.note_read(chunk.len()));
                let rest = range.start + chunk.len() as u64..range.end;
                (chunk, rest)
            }
        };
        self.segments.pop_front();
        if !rest.is_empty() {
            self.segments.push_front(Segment::File(rest));
        }
        self.left -= chunk.len() as u64;
        Poll::Ready(Ok(chunk))
    }

    fn left(&self) -> u64 {
        self.left
    }

    fn count_against(&mut self, memory: &Arc<MemoryAccount>) {
        let mut size = self.segments.capacity() * size_of::<Segment>();
        for segment in &self.segments {
            if let Segment::Memory(bytes) = segment {
                size += bytes.len() + ALLOCATION_OVERHEAD;
            }
        }
        self.memory = Some((Arc::clone(memory), Reservation::for_output(size, memory)));
    }

    fn held_bytes(&self) -> usize {
        let reading = self.slow_read.as_ref().and_then(|(_, reservation)| reservation.as_ref());
        let segments = self.memory.as_ref().map(|(_, reservation)| reservation);
        reading.into_iter().chain(segments).map(Reservation::bytes).sum()
    }
}
