//! The process's threads for file work that may block. Jobs queue when no thread is free.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::sync::oneshot;

use super::lock::lock;

/// A thread that has had no job for this long ends, unless it is the last.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Jobs recurse little and keep their buffers on the heap. Stacks count against a limit on data.
const STACK_SIZE: usize = 512 * 1024;

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// A kind of job. Each has a queue and a share of the threads, so that it cannot hold up the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Waits for a disk of this machine.
    Local,
    /// May wait for a network or a FUSE server, and so for any length of time.
    Remote,
    /// Hashes or compresses.
    Compute,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Local, Self::Remote, Self::Compute];

    fn max_threads(self) -> usize {
        match self {
            Self::Local | Self::Remote => 8,
            Self::Compute => 4,
        }
    }
}

struct Queue {
    /// The jobs that have not begun, by their serial numbers.
    jobs: BTreeMap<u64, Job>,
    running: usize,
}

struct Pool {
    /// One for each lane.
    queues: [Queue; 3],
    next_id: u64,
    threads: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    queues: [const { Queue { jobs: BTreeMap::new(), running: 0 } }; 3],
    next_id: 0,
    threads: 0,
});
static HAS_JOB: Condvar = Condvar::new();

impl Pool {
    fn add_thread(&mut self) -> io::Result<()> {
        spawn_thread("corelane-files", work)?;
        self.threads += 1;
        Ok(())
    }

    /// How many jobs could run now.
    fn demand(&self) -> usize {
        let of_lane = |lane: Lane| {
            let queue = &self.queues[lane as usize];
            (queue.running + queue.jobs.len()).min(lane.max_threads())
        };
        Lane::ALL.map(of_lane).iter().sum()
    }

    /// Takes the oldest job whose lane may use another thread.
    fn begin_job(&mut self) -> Option<(Lane, Job)> {
        let waiting = Lane::ALL.into_iter().filter_map(|lane| {
            let queue = &self.queues[lane as usize];
            let first = *queue.jobs.keys().next()?;
            (queue.running < lane.max_threads()).then_some((first, lane))
        });
        let (id, lane) = waiting.min_by_key(|&(id, _)| id)?;
        let queue = &mut self.queues[lane as usize];
        queue.running += 1;
        Some((lane, queue.jobs.remove(&id)?))
    }
}

/// Starts the thread that always stays, unless it is running.
pub(super) fn start() -> io::Result<()> {
    let mut pool = lock(&POOL);
    if pool.threads == 0 { pool.add_thread() } else { Ok(()) }
}

/// Queues a job that nobody waits for.
pub(super) fn spawn(lane: Lane, job: impl FnOnce() + Send + 'static) {
    push(lane, Box::new(job));
}

/// Queues a job, and returns the future of its result.
pub(super) fn run<T: Send + 'static>(
    lane: Lane,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Task<T> {
    let (sender, result) = oneshot::channel();
    let id = push(lane, Box::new(move || drop(sender.send(job()))));
    Task { lane, id, result }
}

fn push(lane: Lane, job: Job) -> u64 {
    let mut pool = lock(&POOL);
    let id = pool.next_id;
    pool.next_id += 1;
    pool.queues[lane as usize].jobs.insert(id, job);
    if pool.threads < pool.demand() {
        // Under a limit on tasks, the job waits for one of the threads that there are.
        let _ = pool.add_thread();
    }
    drop(pool);
    HAS_JOB.notify_one();
    id
}

fn work() {
    let mut pool = lock(&POOL);
    let mut has_timed_out = false;
    loop {
        if let Some((lane, job)) = pool.begin_job() {
            drop(pool);
            // A panic drops the job's sender, which its task reports.
            let _ = catch_unwind(AssertUnwindSafe(job));
            pool = lock(&POOL);
            pool.queues[lane as usize].running -= 1;
            has_timed_out = false;
        } else if pool.threads == 1 {
            pool = HAS_JOB.wait(pool).unwrap_or_else(PoisonError::into_inner);
        } else if has_timed_out {
            pool.threads -= 1;
            return;
        } else {
            let woken = HAS_JOB.wait_timeout(pool, IDLE_TIMEOUT);
            let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            (pool, has_timed_out) = (guard, wait.timed_out());
        }
    }
}

pub(super) fn spawn_thread(name: &str, main: fn()) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_SIZE);
    let unpinned = move || {
        // A thread that a worker starts inherits the worker's one CPU.
        let _ = sched_getaffinity(Some(getpid())).and_then(|cpus| sched_setaffinity(None, &cpus));
        main();
    };
    builder.spawn(unpinned).map(drop)
}

/// The result of a job. Dropping it takes the job off the queue, so clients that ask and leave
/// cannot pile up work.
pub(super) struct Task<T> {
    lane: Lane,
    id: u64,
    result: oneshot::Receiver<io::Result<T>>,
}

impl<T> Future for Task<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let result = Pin::new(&mut self.result).poll(cx);
        result.map(|result| result.unwrap_or_else(|_| Err(io::Error::other("its job panicked"))))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if !self.result.is_terminated() {
            // The job is dropped after the lock is released: it may own a file, whose close is a job.
            let job = lock(&POOL).queues[self.lane as usize].jobs.remove(&self.id);
            drop(job);
        }
    }
}
