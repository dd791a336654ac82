//! Runs short jobs after a delay, on one thread for the process that never waits for a disk.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::lock::lock;
use super::pool::{Job, spawn_thread};
use crate::sys::Time;

struct Timers {
    /// The jobs, by their time and a serial number.
    jobs: BTreeMap<(Time, u64), Job>,
    next_id: u64,
    is_started: bool,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { jobs: BTreeMap::new(), next_id: 0, is_started: false });
static FIRST_HAS_CHANGED: Condvar = Condvar::new();

/// Starts the thread, unless it is running.
pub(super) fn start() -> io::Result<()> {
    let mut timers = lock(&TIMERS);
    if !timers.is_started {
        spawn_thread("corelane-timer", run)?;
        timers.is_started = true;
    }
    Ok(())
}

pub(super) fn after(delay: Duration, job: impl FnOnce() + Send + 'static) {
    let mut timers = lock(&TIMERS);
    let key = (Time::now() + delay, timers.next_id);
    timers.next_id += 1;
    timers.jobs.insert(key, Box::new(job));
    if timers.jobs.keys().next() == Some(&key) {
        FIRST_HAS_CHANGED.notify_one();
    }
}

/// tokio's own `sleep` would need a runtime that has timers, and whose clock is not paused.
pub(super) async fn sleep(delay: Duration) {
    let (alarm, rings) = oneshot::channel::<()>();
    after(delay, || drop(alarm));
    let _ = rings.await;
}

fn run() {
    let mut timers = lock(&TIMERS);
    loop {
        let now = Time::now();
        timers = match timers.jobs.first_entry() {
            None => FIRST_HAS_CHANGED.wait(timers).unwrap_or_else(PoisonError::into_inner),
            Some(first) if now < first.key().0 => {
                let delay = first.key().0.since(now);
                let woken = FIRST_HAS_CHANGED.wait_timeout(timers, delay);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            Some(first) => {
                let job = first.remove();
                drop(timers);
                job();
                lock(&TIMERS)
            }
        };
    }
}
