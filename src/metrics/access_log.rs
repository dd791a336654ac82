//! The thread that writes the access log, so that no worker waits for a disk or a pipe.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::queue::LineQueue;
use crate::buffer::MemoryBound;
use crate::{logging, sys};

/// The longest that a line waits to be written.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// How long a server that ends waits for a log that does not take its last lines.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for another process's lock on the file. That process may be stopped, or may not
/// be a server.
const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The access log's thread and its queues. Dropping this writes the remaining lines.
pub(crate) struct AccessLog {
    /// The queue of each worker.
    pub(crate) queues: Vec<Arc<LineQueue>>,
    thread: Thread,
    /// Dropping this sender tells the thread to end. The thread then drops the sender of `ended`.
    running: Option<Sender<Vec<Arc<LineQueue>>>>,
    ended: Receiver<()>,
}

impl AccessLog {
    pub(crate) fn open(path: &Path, workers: usize, memory: &MemoryBound) -> io::Result<Self> {
        let sink = Sink::open(path)?;
        let (running, orders) = mpsc::channel();
        let (end, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("corelane-log".into()).spawn(move || {
            sys::block_file_size_signal();
            sink.run(&orders);
            drop(end);
        })?;
        let thread = thread.thread().clone();
        let new_queue = |_| Arc::new(LineQueue::new(thread.clone(), memory.worker_share()));
        let queues: Vec<_> = (0..workers).map(new_queue).collect();
        queues.iter().for_each(|queue| memory.set_aside_for_worker(queue.capacity()));
        let _ = running.send(queues.clone());
        Ok(Self { queues, thread, running: Some(running), ended })
    }

    /// Has the thread follow a rotation now, and not only before its next write.
    pub(crate) fn reopen(&self) {
        self.thread.unpark();
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.running = None;
        self.thread.unpark();
        if self.ended.recv_timeout(FINAL_FLUSH_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            logging::warn!("the access log is blocked, and its last lines are lost");
        }
    }
}

/// The file, pipe or socket that the log is written to.
struct Sink {
    file: File,
    /// The path of a regular file. Log rotation may put another file there.
    rotating: Option<PathBuf>,
    /// The end of the file, if it is a regular file that the process may read.
    tail: Option<Tail>,
    /// Whether the latest write stopped inside a line. Without `tail`, this is the only sign of a
    /// torn line.
    wrote_part_of_line: bool,
    /// Why the latest write failed.
    failure: Option<io::Error>,
}

impl Sink {
    fn open(path: &Path) -> io::Result<Self> {
        // Under systemd these two are sockets, which cannot be opened by their paths.
        let standard = match path.to_str() {
            Some("stdout" | "-" | "/dev/stdout") => {
                Some(io::stdout().as_fd().try_clone_to_owned()?)
            }
            Some("stderr" | "/dev/stderr") => Some(io::stderr().as_fd().try_clone_to_owned()?),
            _ => None,
        };
        if let Some(fd) = standard {
            let path = format!("/proc/self/fd/{}", fd.as_raw_fd());
            return Ok(Self::new(fd.into(), path.as_ref(), None));
        }
        // Without the flag, opening a FIFO would wait for its reader.
        let mut options = File::options();
        let file = options
            .append(true)
            .create(true)
            .mode(0o640)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let rotating = file.metadata()?.is_file().then(|| std::path::absolute(path)).transpose()?;
        Ok(Self::new(file, path, rotating))
    }

    fn new(file: File, path: &Path, rotating: Option<PathBuf>) -> Self {
        let tail = Tail::open(&file, path);
        Self { file, rotating, tail, wrote_part_of_line: false, failure: None }
    }

    fn run(mut self, orders: &Receiver<Vec<Arc<LineQueue>>>) {
        let queues = orders.recv().unwrap_or_default();
        let mut lines = Vec::new();
        let mut reported = 0;
        let mut quiet_until = Instant::now();
        loop {
            let is_last = matches!(orders.try_recv(), Err(TryRecvError::Disconnected));
            self.follow_rotation();
            self.with_lock(|sink| {
                for queue in &queues {
                    lines.clear();
                    queue.take(&mut lines);
                    let unwritten = sink.append(&lines);
                    queue.count_dropped(memchr::memchr_iter(b'\n', unwritten).count() as u64);
                }
            });
            let dropped: u64 = queues.iter().map(|queue| queue.dropped()).sum();
            if dropped > reported && (is_last || Instant::now() >= quiet_until) {
                let why = self.failure.take().map_or("it is too slow".into(), |it| it.to_string());
                logging::warn!("the access log has dropped {} lines: {why}", dropped - reported);
                reported = dropped;
                quiet_until = Instant::now() + WARNING_INTERVAL;
            }
            if is_last {
                return;
            }
            thread::park_timeout(FLUSH_INTERVAL);
        }
    }

    /// Opens the path again if it has been renamed or removed. Until that works, the old file stays.
    fn follow_rotation(&mut self) {
        let Some(path) = &self.rotating else { return };
        if identity(fs::metadata(path)) != identity(self.file.metadata())
            && let Ok(sink) = Self::open(path)
        {
            *self = sink;
        }
    }

    /// Keeps other servers from writing between a look at the file's end and the write that follows.
    fn with_lock(&mut self, work: impl FnOnce(&mut Self)) {
        if let Some(tail) = &self.tail {
            tail.lock();
        }
        work(self);
        if let Some(tail) = &self.tail {
            tail.unlock();
        }
    }

    /// Writes `lines` from the start of a line, and returns what could not be written.
    fn append<'a>(&mut self, lines: &'a [u8]) -> &'a [u8] {
        if lines.is_empty() || !self.end_torn_line() {
            return lines;
        }
        self.write(lines)
    }

    /// Ends a line that a full disk has torn. Returns whether the log is now at the start of a line.
    fn end_torn_line(&mut self) -> bool {
        let is_torn = match &self.tail {
            Some(tail) => tail.last_of_torn_line().is_some(),
            None => self.wrote_part_of_line,
        };
        !is_torn || self.write(b"\n").is_empty()
    }

    /// Returns what could not be written.
    fn write<'a>(&mut self, mut lines: &'a [u8]) -> &'a [u8] {
        while !lines.is_empty() {
            // During an upgrade two processes share the log, and a write to a pipe is atomic only
            // up to `PIPE_BUF` bytes.
            let most = if self.rotating.is_some() { usize::MAX } else { libc::PIPE_BUF };
            let end = memchr::memrchr(b'\n', &lines[..most.min(lines.len())])
                .or_else(|| memchr::memchr(b'\n', lines))
                .map_or(lines.len(), |at| at + 1);
            match self.file.write(&lines[..end]) {
                Ok(0) => break,
                Ok(written) => {
                    self.wrote_part_of_line = lines[written - 1] != b'\n';
                    lines = &lines[written..];
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(FLUSH_INTERVAL / 20)
                }
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        lines
    }
}

impl Drop for Sink {
    /// Leaves the file with a newline at its end, since rotated files are read one after another.
    fn drop(&mut self) {
        self.with_lock(|sink| {
            if !sink.end_torn_line()
                && let Some(tail) = &sink.tail
            {
                tail.end_torn_line_in_place();
            }
        });
    }
}

/// The end of a log file, where this process, an earlier one or a successor may have torn a line.
///
/// It opens the file a second time, because the log's own descriptor can only append, and may share
/// its lock with the process that it was inherited from.
struct Tail(File);

impl Tail {
    fn open(log: &File, path: &Path) -> Option<Self> {
        if !log.metadata().ok()?.is_file() {
            return None;
        }
        let open = |write| File::options().read(true).write(write).open(path);
        // A file with the append-only attribute cannot be opened for writing.
        let file = open(true).or_else(|_| open(false)).ok()?;
        (identity(file.metadata()) == identity(log.metadata())).then_some(Self(file))
    }

    /// Gives up after [`LOCK_TIMEOUT`], or at once where the file system has no locks.
    fn lock(&self) {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while matches!(self.0.try_lock(), Err(TryLockError::WouldBlock))
            && Instant::now() < deadline
        {
            thread::sleep(LOCK_TIMEOUT / 50);
        }
    }

    fn unlock(&self) {
        let _ = self.0.unlock();
    }

    /// The offset of the file's last byte, unless that is a newline.
    fn last_of_torn_line(&self) -> Option<u64> {
        let offset = self.0.metadata().ok()?.len().checked_sub(1)?;
        let mut last = [0];
        self.0.read_exact_at(&mut last, offset).ok()?;
        (last != *b"\n").then_some(offset)
    }

    /// Turns a torn line's last byte into a newline, which takes no more space.
    fn end_torn_line_in_place(&self) {
        if let Some(offset) = self.last_of_torn_line() {
            let _ = self.0.write_at(b"\n", offset);
        }
    }
}

fn identity(metadata: io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    metadata.ok().map(|it| (it.dev(), it.ino()))
}
