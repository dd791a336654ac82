//! The thread that writes the access log, so that no worker waits for a disk or a pipe.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::queue::Queue;
use crate::sys;

/// The longest that a line waits to be written.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a server that ends waits for a log that does not take its last lines.
const LAST_FLUSH: Duration = Duration::from_secs(2);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// Dropping it writes what is left.
pub(crate) struct AccessLog {
    /// One for each worker.
    pub(crate) queues: Vec<Arc<Queue>>,
    thread: Thread,
    /// Hanging up ends the thread, which then hangs up on `ended`.
    running: Option<Sender<Vec<Arc<Queue>>>>,
    ended: Receiver<()>,
}

impl AccessLog {
    pub(crate) fn open(path: &Path, workers: usize) -> io::Result<Self> {
        let sink = Sink::open(path)?;
        let ((running, orders), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("corelane-log".into()).spawn(move || {
            sys::block_file_size_signal();
            sink.run(&orders);
            drop(end);
        })?;
        let thread = thread.thread().clone();
        let queues: Vec<_> = (0..workers).map(|_| Arc::new(Queue::new(thread.clone()))).collect();
        let _ = running.send(queues.clone());
        Ok(Self { queues, thread, running: Some(running), ended })
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.running = None;
        self.thread.unpark();
        if self.ended.recv_timeout(LAST_FLUSH) == Err(mpsc::RecvTimeoutError::Timeout) {
            log::warn!("the access log is blocked, and its last lines are lost");
        }
    }
}

struct Sink {
    file: File,
    /// For a regular file, the path that log rotation may give to another.
    rotating: Option<PathBuf>,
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
            return Ok(Self { file: fd.into(), rotating: None, failure: None });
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
        Ok(Self { file, rotating, failure: None })
    }

    fn run(mut self, orders: &Receiver<Vec<Arc<Queue>>>) {
        let queues = orders.recv().unwrap_or_default();
        let (mut lines, mut reported, mut quiet_until) = (Vec::new(), 0, Instant::now());
        loop {
            let is_last = matches!(orders.try_recv(), Err(TryRecvError::Disconnected));
            self.follow_rotation();
            for queue in &queues {
                lines.clear();
                queue.take(&mut lines);
                let unwritten = self.write(&lines);
                queue.count_dropped(memchr::memchr_iter(b'\n', unwritten).count() as u64);
            }
            let dropped: u64 = queues.iter().map(|queue| queue.dropped()).sum();
            if dropped > reported && (is_last || Instant::now() >= quiet_until) {
                let why = self.failure.take().map_or("it is too slow".into(), |it| it.to_string());
                log::warn!("the access log has dropped {} lines: {why}", dropped - reported);
                (reported, quiet_until) = (dropped, Instant::now() + COMPLAINT_INTERVAL);
            }
            if is_last {
                return;
            }
            thread::park_timeout(PAUSE);
        }
    }

    /// Opens the path again if it has been renamed or removed. Until that works, the old file stays.
    fn follow_rotation(&mut self) {
        let Some(path) = &self.rotating else { return };
        let identity = |it: io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        if identity(fs::metadata(path)) != identity(self.file.metadata())
            && let Ok(sink) = Self::open(path)
        {
            *self = sink;
        }
    }

    /// Returns what could not be written.
    fn write<'a>(&mut self, mut lines: &'a [u8]) -> &'a [u8] {
        while !lines.is_empty() {
            // During an upgrade two processes share the log, and a pipe keeps only so much whole.
            let most = if self.rotating.is_some() { usize::MAX } else { libc::PIPE_BUF };
            let end = memchr::memrchr(b'\n', &lines[..most.min(lines.len())])
                .or_else(|| memchr::memchr(b'\n', lines))
                .map_or(lines.len(), |at| at + 1);
            match self.file.write(&lines[..end]) {
                Ok(0) => break,
                Ok(written) => lines = &lines[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(PAUSE / 20),
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        lines
    }
}
