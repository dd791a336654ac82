//! Keeps disk work off the worker, and streams large files.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::open_file::OpenFile;
use crate::buffer::{BodyChunk, MemoryAccount, Reservation};
use crate::handler::FileSource;

/// How many blocking threads one worker's files may occupy.
const MAX_JOBS: usize = 16;

/// How much of a large file is read at a time, and so held for a client that has stalled.
const READ_CHUNK: u64 = 128 * 1024;

/// How much is brought into the page cache at a time, where the kernel sends from there.
pub(super) const SENDFILE_CHUNK: u64 = 2 << 20;

/// About what the allocator adds to a small block.
const ALLOCATION_OVERHEAD: usize = 32;

/// A worker's share of the blocking threads.
#[derive(Clone)]
pub(super) struct Disk(Arc<Semaphore>);

impl Disk {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_JOBS)))
    }

    pub(super) async fn run<T: Send + 'static>(
        self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        // The job holds the permit, so clients that ask and leave cannot pile up work.
        let permit = self.0.acquire_owned().await.map_err(io::Error::other)?;
        let holding = move || {
            let _permit = permit;
            job()
        };
        tokio::task::spawn_blocking(holding).await?
    }
}

type Job = Pin<Box<dyn Future<Output = io::Result<BodyChunk>>>>;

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
    disk: Disk,
    /// `None` if every segment is in memory.
    file: Option<Arc<OpenFile>>,
    /// What remains to be sent. No segment is empty.
    segments: VecDeque<Segment>,
    /// The sum of the segments' lengths.
    left: u64,
    /// The read of the first segment's next chunk, if it is under way.
    job: Option<Job>,
    /// The memory that the segments took at the start.
    reservation: Option<Reservation>,
}

impl FileBody {
    pub(super) fn new(disk: &Disk, file: Option<Arc<OpenFile>>, segments: Vec<Segment>) -> Self {
        debug_assert!(segments.iter().all(|segment| segment.len() > 0));
        let left = segments.iter().map(Segment::len).sum();
        Self {
            disk: disk.clone(),
            file,
            segments: segments.into(),
            left,
            job: None,
            reservation: None,
        }
    }

    /// Reads the start of `range`, or with `takes_file` brings it into the page cache.
    fn start_job(&self, range: &Range<u64>, takes_file: bool) -> Job {
        let file = self.file.clone();
        let Range { start, end } = *range;
        let first = move |len| start..end.min(start + len);
        Box::pin(self.disk.clone().run(move || {
            let file = file.ok_or_else(|| io::Error::other("a file was closed too early"))?;
            if takes_file && file.warm(first(SENDFILE_CHUNK)) {
                return Ok(file.chunk(first(SENDFILE_CHUNK)));
            }
            file.read(first(READ_CHUNK)).map(BodyChunk::Memory)
        }))
    }

    fn poll_file(
        &mut self,
        cx: &mut Context<'_>,
        range: &Range<u64>,
        takes_file: bool,
    ) -> Poll<io::Result<BodyChunk>> {
        loop {
            let mut job = self.job.take().unwrap_or_else(|| self.start_job(range, takes_file));
            let Poll::Ready(chunk) = job.as_mut().poll(cx)? else {
                self.job = Some(job);
                return Poll::Pending;
            };
            // The connection may have stopped taking files since the job began.
            if takes_file || matches!(chunk, BodyChunk::Memory(_)) {
                return Poll::Ready(Ok(chunk));
            }
        }
    }
}

impl FileSource for FileBody {
    fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        takes_file: bool,
    ) -> Poll<io::Result<BodyChunk>> {
        let (chunk, rest) = match self.segments.front() {
            None => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            Some(Segment::Memory(bytes)) => (BodyChunk::Memory(bytes.clone()), 0..0),
            Some(Segment::File(range)) => {
                let range = range.clone();
                let chunk = ready!(self.poll_file(cx, &range, takes_file))?;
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
        self.reservation = Some(Reservation::for_output(size, memory));
    }

    fn held_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::bytes)
    }
}
