//! A connection whose request grows in memory while input is short, and so is read only in its turn.

use std::time::Duration;

use crate::backend::ConnId;
use crate::buffer::Place;
use crate::state::{Wakeup, WorkerState};
use crate::sys::Time;

/// A connection that is read, and brings less than [`PROGRESS`] in this time, loses its place.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROGRESS: u64 = 4096;

pub(super) struct InLine {
    place: Place,
    wakeup: Wakeup,
    /// The most that the connection has held in this place.
    peak: usize,
    /// The connection's count of received bytes when it took the place.
    received_before: u64,
    /// That count when the connection last made progress or was called up, and when that was.
    progress: (u64, Time),
    /// Since when the connection has been read. `None` while it waits.
    read_since: Option<Time>,
}

impl InLine {
    pub(super) fn new(conn: ConnId, received: u64, worker: &WorkerState) -> Box<Self> {
        Box::new(Self {
            place: Place::new(worker.memory.bound()),
            wakeup: Wakeup::new(&worker.wakes, conn.token()),
            peak: 0,
            received_before: received,
            progress: (received, worker.now),
            read_since: Some(Time::ZERO),
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.read_since.is_none()
    }

    /// How long a request on the connection can have stood still through its client's fault.
    pub(super) fn read_for(&self, now: Time) -> Duration {
        self.read_since.map_or(Duration::MAX, |since| now.since(since))
    }

    /// Whether the connection has had what it came for. One that carries request after request
    /// must not stay the first for ever.
    pub(super) fn is_served(&self, held: usize, received: u64, worker: &WorkerState) -> bool {
        held < self.peak / 2 || received - self.received_before > worker.memory.limit() as u64
    }

    /// Whether the connection keeps those behind it waiting for nothing.
    pub(super) fn is_idle(&self, now: Time) -> bool {
        !self.is_waiting() && now >= self.progress.1 + LONGEST_PAUSE
    }

    /// Whether the connection may be read. If not, it is woken when it may.
    pub(super) fn may_read(&mut self, held: usize, received: u64, worker: &WorkerState) -> bool {
        self.peak = self.peak.max(held);
        if self.is_waiting() || received - self.progress.0 >= PROGRESS {
            self.progress = (received, worker.now);
        }
        let mut may_read = false;
        self.wakeup.run(&worker.budget, |waker| {
            may_read = self.place.poll(held, waker);
            None::<()>
        });
        self.read_since = may_read.then(|| self.read_since.unwrap_or(worker.now));
        may_read
    }

    /// Lets the connection go on out of turn.
    pub(super) fn let_through(&self) {
        self.place.let_through();
    }
}
