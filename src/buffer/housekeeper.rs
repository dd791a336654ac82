//! The thread that has caches expire and gives free memory back to the kernel, so that no worker
//! spends its time on that.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::bound::{Chore, MemoryBound};
use crate::sys;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// A trim locks each heap while it walks it, for a time that grows with all that the program has.
/// So it is made only if at least this part of the resident memory has been freed,
const WORTH_TRIMMING: usize = 16;
/// and the next one waits this many times as long as it took.
const REST_FACTOR: u32 = 20;

/// Starts the thread, which ends with the bound.
pub(crate) fn start_housekeeper(bound: &Arc<MemoryBound>) -> io::Result<()> {
    let (sender, chores) = mpsc::channel();
    let weak = Arc::downgrade(bound);
    thread::Builder::new().name("corelane-memory".into()).spawn(move || run(&weak, &chores))?;
    let _ = bound.housekeeper.set(sender);
    Ok(())
}

fn run(bound: &Weak<MemoryBound>, chores: &Receiver<Chore>) {
    let (mut next_expiry, mut next_trim) = (None::<Instant>, None::<Instant>);
    let (mut untrimmed, mut rested_at) = (0_usize, Instant::now());
    loop {
        let chore = match next_expiry.into_iter().chain(next_trim).min() {
            Some(at) => chores.recv_timeout(at.saturating_duration_since(Instant::now())),
            None => chores.recv().map_err(RecvTimeoutError::from),
        };
        let (now, mut newly_freed) = (Instant::now(), 0);
        match chore {
            Ok(Chore::WatchCaches) => _ = next_expiry.get_or_insert(now + EXPIRY_INTERVAL),
            Ok(Chore::Release { freed, mut blocks }) => {
                blocks.discard();
                newly_freed = freed;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if next_expiry.is_some_and(|at| at <= now) {
            let Some(bound) = bound.upgrade() else { return };
            let before = bound.kept();
            bound.expire_caches();
            newly_freed += before.saturating_sub(bound.kept());
            next_expiry = (bound.kept() > 0).then(|| now + EXPIRY_INTERVAL);
        }
        untrimmed = untrimmed.saturating_add(newly_freed);
        if newly_freed > 0 && untrimmed >= sys::resident_memory() / WORTH_TRIMMING {
            next_trim = Some(rested_at);
        }
        if next_trim.take_if(|at| *at <= now).is_some() {
            let began = Instant::now();
            sys::trim_heaps();
            (untrimmed, rested_at) = (0, Instant::now() + began.elapsed() * REST_FACTOR);
        }
    }
}
