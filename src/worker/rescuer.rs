//! The thread that moves new connections away from a worker that does not take them.
//!
//! It sleeps until a connection arrives, and then looks once in each [`TICK`] for as long as any
//! waits. So it costs an idle server nothing, and a busy one nothing for each connection.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::balancer::Balancer;
use super::reserve::Reserve;
use super::served_address::Steered;
use crate::backend::{Accepted, ListenSocket};
use crate::metrics::Counters;
use crate::sys::{EventFd, queues};

const TICK: Duration = Duration::from_millis(10);
/// A worker that has been woken, and has not turned for this long, is blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(40);
/// What is taken from one listener in one tick.
const MOST_ACCEPTS: usize = 1024;

/// A listener that the rescuer watches.
pub(crate) struct Watched {
    pub(crate) listener: ListenSocket,
    /// A worker that accepts from it.
    pub(crate) owner: usize,
    /// Steered connections stay with the owner for as long as that can take them.
    pub(crate) steered: Steered,
}

/// What the rescuer works with.
pub(crate) struct Rescue {
    pub(crate) balancer: Arc<Balancer<Socket>>,
    /// What the balancer wakes the rescuer with.
    pub(crate) event_fd: Arc<EventFd>,
    pub(crate) listeners: Vec<Watched>,
    /// Each worker's.
    pub(crate) counters: Vec<Arc<Counters>>,
    pub(crate) reserve: Option<Arc<Reserve>>,
}

/// Dropping it ends the thread, which has then let go of the listeners.
pub(crate) struct Rescuer {
    /// Hanging up stops the thread.
    running: Option<Sender<()>>,
    event_fd: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Rescuer {
    pub(crate) fn spawn(rescue: Rescue) -> io::Result<Self> {
        let (running, stop) = mpsc::channel();
        let event_fd = Arc::clone(&rescue.event_fd);
        let thread = thread::Builder::new().name("corelane-rescue".into());
        let thread = thread.spawn(move || rescue.run(&stop))?;
        Ok(Self { running: Some(running), event_fd, thread: Some(thread) })
    }
}

impl Drop for Rescuer {
    fn drop(&mut self) {
        self.running = None;
        self.event_fd.notify();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// What the rescuer knows of a worker. `turns` is its count of turns when it was woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Liveness {
    Turning,
    Woken { turns: u64, at: Instant },
    Blocked { turns: u64 },
}

impl Rescue {
    fn run(&self, stop: &Receiver<()>) {
        let mut fds: Vec<_> = self.listeners.iter().map(|it| it.listener.socket.as_fd()).collect();
        fds.push(self.event_fd.as_fd());
        let listeners = &fds[..self.listeners.len()];
        let mut workers = vec![Liveness::Turning; self.counters.len()];
        let mut was_readable = vec![false; listeners.len()];
        loop {
            let is_readable = queues::readable(listeners, false);
            let is_any_waiting = is_readable.contains(&true) || self.has_mail();
            for (worker, liveness) in workers.iter_mut().enumerate() {
                *liveness = self.check(worker, *liveness, is_any_waiting);
            }
            for (worker, liveness) in workers.iter().enumerate() {
                if matches!(liveness, Liveness::Blocked { .. }) {
                    self.empty_mailbox(worker);
                }
            }
            for (index, watched) in self.listeners.iter().enumerate() {
                // A queue also stays full if its worker is at the limit, or if the wake-up went
                // to a predecessor that is stuck.
                let is_neglected = was_readable[index] || !self.balancer.has_room(watched.owner);
                if is_readable[index] && is_neglected {
                    self.empty_listener(watched);
                }
            }
            was_readable = is_readable;

            if stop.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            if !is_any_waiting && workers.iter().all(|liveness| *liveness == Liveness::Turning) {
                self.sleep(&fds);
            }
        }
    }

    /// Returns when a connection waits, or when a worker has accepted one. Without the second,
    /// each connection would wake this thread inside the kernel, only for it to find nothing.
    fn sleep(&self, fds: &[BorrowedFd<'_>]) {
        self.balancer.note_rescuer_sleeps();
        if !self.has_mail() {
            queues::readable(fds, true);
            self.event_fd.reset();
        }
    }

    fn check(&self, worker: usize, before: Liveness, is_any_waiting: bool) -> Liveness {
        let latest = self.counters[worker].turns.get();
        match before {
            Liveness::Turning if is_any_waiting => {
                self.balancer.wake(worker);
                Liveness::Woken { turns: latest, at: Instant::now() }
            }
            Liveness::Woken { turns, .. } | Liveness::Blocked { turns } if turns != latest => {
                self.balancer.set_blocked(worker, false);
                self.check(worker, Liveness::Turning, is_any_waiting)
            }
            Liveness::Woken { turns, at } if at.elapsed() >= BLOCKED_AFTER => {
                self.balancer.set_blocked(worker, true);
                Liveness::Blocked { turns }
            }
            unchanged => unchanged,
        }
    }

    fn has_mail(&self) -> bool {
        (0..self.counters.len()).any(|worker| self.balancer.has_mail(worker))
    }

    fn has_room(&self) -> bool {
        (0..self.counters.len()).any(|worker| self.balancer.has_room(worker))
    }

    fn empty_mailbox(&self, blocked: usize) {
        while self.has_room()
            && let Some(arrival) = self.balancer.receive(blocked)
        {
            self.balancer.add_load(blocked, -1);
            self.deliver(self.balancer.claim_least_loaded(blocked), arrival);
        }
    }

    fn empty_listener(&self, Watched { listener, owner, steered }: &Watched) {
        for _ in 0..MOST_ACCEPTS {
            let has_descriptors = self.reserve.as_ref().is_none_or(|it| it.refill().is_ok());
            if !has_descriptors || !self.has_room() {
                return;
            }
            // The workers report what is wrong with a listener.
            let Ok(Some(arrival)) = listener.accept() else { return };
            if steered.is_on() && self.balancer.has_room(*owner) {
                self.balancer.add_load(*owner, 1);
                self.deliver(*owner, arrival);
            } else {
                self.deliver(self.balancer.claim_least_loaded(*owner), arrival);
            }
        }
    }

    fn deliver(&self, worker: usize, arrival: Accepted) {
        let sent = self.balancer.send(worker, arrival);
        debug_assert!(sent.is_ok(), "the rescuer ends before any worker drains");
    }
}
