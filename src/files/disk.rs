//! Keeps disk work off the worker, and streams large files.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::Semaphore;

use super::open_file::OpenFile;
use crate::buffer::BodyChunk;
use crate::handler::FileSource;

/// How many blocking threads one worker's files may occupy.
const MAX_JOBS: usize = 16;

/// How much of a large file is read at a time, and so held for a client that has stalled.
const READ_CHUNK: u64 = 128 * 1024;

/// How much is brought into the page cache at a time, where the kernel sends from there.
pub(super) const SENDFILE_CHUNK: u64 = 2 << 20;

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

/// A range of a file as a response's body.
pub(super) struct FileBody {
    disk: Disk,
    file: Arc<OpenFile>,
    left: Range<u64>,
    job: Option<Job>,
}

impl FileBody {
    pub(super) fn new(disk: &Disk, file: Arc<OpenFile>, range: Range<u64>) -> Self {
        Self { disk: disk.clone(), file, left: range, job: None }
    }

    fn start_job(&self, takes_file: bool) -> Job {
        let (file, Range { start, end }) = (Arc::clone(&self.file), self.left.clone());
        let next = move |len| start..end.min(start + len);
        Box::pin(self.disk.clone().run(move || {
            if takes_file && file.warm(next(SENDFILE_CHUNK)) {
                return Ok(file.chunk(next(SENDFILE_CHUNK)));
            }
            file.read(next(READ_CHUNK)).map(BodyChunk::Memory)
        }))
    }
}

impl FileSource for FileBody {
    fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        takes_file: bool,
    ) -> Poll<io::Result<BodyChunk>> {
        loop {
            let mut job = self.job.take().unwrap_or_else(|| self.start_job(takes_file));
            let Poll::Ready(chunk) = job.as_mut().poll(cx)? else {
                self.job = Some(job);
                return Poll::Pending;
            };
            if takes_file || matches!(chunk, BodyChunk::Memory(_)) {
                self.left.start += chunk.len() as u64;
                return Poll::Ready(Ok(chunk));
            }
        }
    }

    fn left(&self) -> u64 {
        self.left.end - self.left.start
    }
}
