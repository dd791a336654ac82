//! The crate's own log lines, which never wait for the program's logger.
//!
//! A logger can block, as one that writes to a full pipe does. So a line is formatted where it
//! arises, and one thread for the whole process takes it from a bounded queue to the logger.
//! That thread starts with the first server. Until then there is no worker to hold up, and a line
//! goes straight to the logger.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use log::{Level, Record};

/// The bytes that waiting lines may take. One line is always admitted, however long it is.
const CAPACITY: usize = 1 << 20;
/// How long [`flush`] waits for the logger.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static LINE_QUEUED: Condvar = Condvar::new();
static LINE_WRITTEN: Condvar = Condvar::new();

/// Logs at the level that its first argument names. It does not call `Log::enabled`, which could
/// block too.
macro_rules! emit {
    ($level:ident, $($format:tt)+) => {{
        let level = ::log::Level::$level;
        if level <= ::log::STATIC_MAX_LEVEL && level <= ::log::max_level() {
            let source =
                $crate::logging::Source { module: module_path!(), file: file!(), line: line!() };
            $crate::logging::submit(level, source, format_args!($($format)+));
        }
    }};
}

macro_rules! error {
    ($($format:tt)+) => { $crate::logging::emit!(Error, $($format)+) };
}

// This macro is renamed to `warn` below. If it had that name here, the import would be ambiguous
// with the attribute `warn`.
macro_rules! warning {
    ($($format:tt)+) => { $crate::logging::emit!(Warn, $($format)+) };
}

macro_rules! info {
    ($($format:tt)+) => { $crate::logging::emit!(Info, $($format)+) };
}

macro_rules! debug {
    ($($format:tt)+) => { $crate::logging::emit!(Debug, $($format)+) };
}

pub(crate) use {debug, emit, error, info, warning as warn};

/// Where in the crate a line comes from.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub(crate) module: &'static str,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
}

struct Line {
    level: Level,
    source: Source,
    text: String,
}

impl Line {
    fn about_dropped(count: u64) -> Self {
        Self {
            level: Level::Warn,
            source: Source { module: module_path!(), file: file!(), line: line!() },
            text: format!("{count} log lines were dropped: the logger is blocked or too slow"),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.text.capacity()
    }

    fn write(&self) {
        log::logger().log(
            &Record::builder()
                .level(self.level)
                .target(self.source.module)
                .module_path_static(Some(self.source.module))
                .file_static(Some(self.source.file))
                .line(Some(self.source.line))
                .args(format_args!("{}", self.text))
                .build(),
        );
    }
}

struct Queue {
    has_thread: bool,
    lines: VecDeque<Line>,
    /// The sum of the sizes of `lines`.
    bytes: usize,
    /// How many lines did not fit since the last warning about dropped lines.
    dropped: u64,
    /// How many lines have ever been queued, and how many of them the logger has taken.
    queued: u64,
    written: u64,
}

impl Queue {
    const fn new() -> Self {
        Self {
            has_thread: false,
            lines: VecDeque::new(),
            bytes: 0,
            dropped: 0,
            queued: 0,
            written: 0,
        }
    }

    fn offer(&mut self, line: Line) {
        if self.lines.is_empty() || self.bytes + line.size() <= CAPACITY {
            self.report_dropped();
            self.push(line);
        } else {
            self.dropped += 1;
        }
    }

    /// Queues a warning about the dropped lines, at the place in the log where they are missing.
    fn report_dropped(&mut self) {
        if self.dropped > 0 {
            self.push(Line::about_dropped(self.dropped));
            self.dropped = 0;
        }
    }

    fn push(&mut self, line: Line) {
        self.bytes += line.size();
        self.queued += 1;
        self.lines.push_back(line);
    }

    fn pop(&mut self) -> Option<Line> {
        let line = self.lines.pop_front()?;
        self.bytes -= line.size();
        if self.lines.is_empty() {
            self.report_dropped();
        }
        Some(line)
    }
}

/// Locks the queue. The program's logger never runs under this lock.
fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the logging thread, unless it runs already. The thread inherits the CPUs of the caller.
pub(crate) fn start() -> io::Result<()> {
    let mut queue = queue();
    if !queue.has_thread {
        thread::Builder::new().name("corelane-logger".into()).spawn(write_lines)?;
        queue.has_thread = true;
    }
    Ok(())
}

/// Queues one line for the logger. Only the macros call this.
#[cold]
pub(crate) fn submit(level: Level, source: Source, text: fmt::Arguments<'_>) {
    let line = Line { level, source, text: text.to_string() };
    let mut queue = queue();
    if queue.has_thread {
        queue.offer(line);
        LINE_QUEUED.notify_one();
    } else {
        drop(queue);
        line.write();
    }
}

/// Waits until the logger has taken every line so far, but for no more than [`FLUSH_TIMEOUT`].
pub(crate) fn flush() {
    let mut queue = queue();
    queue.report_dropped();
    let last = queue.queued;
    drop(LINE_WRITTEN.wait_timeout_while(queue, FLUSH_TIMEOUT, |queue| queue.written < last));
}

fn write_lines() {
    loop {
        let line = next_line();
        // A logger that panics loses that line, and not all later ones.
        let _ = catch_unwind(|| line.write());
        queue().written += 1;
        LINE_WRITTEN.notify_all();
    }
}

fn next_line() -> Line {
    let mut queue = queue();
    loop {
        if let Some(line) = queue.pop() {
            return line;
        }
        queue = LINE_QUEUED.wait(queue).unwrap_or_else(PoisonError::into_inner);
    }
}
