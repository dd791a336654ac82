//! The thread that moves new connections away from a worker that does not take them.
//!
//! It sleeps until a connection arrives, and then looks once in each [`TICK`] for as long as any
//! waits. So it costs an idle server nothing, and a busy one nothing for each connection.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::Socket;

use super::balancer::{Affinity, Balancer};
use super::control::Control;
use super::reserve::Reserve;
use super::served_address::Steered;
use crate::backend::{Accepted, ListenSocket, is_listener_dead};
use crate::sys::{EventFd, Time, queues};

const TICK: Duration = Duration::from_millis(10);
/// A worker that has not answered a ping for this long is blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(40);
/// The most connections that are taken from one listener in one tick.
const MOST_ACCEPTS: usize = 1024;

/// A listener that the rescuer watches.
pub(crate) struct Watched {
    pub(crate) listener: ListenSocket,
    /// A worker that accepts from it.
    pub(crate) owner: usize,
    /// Steered connections have an affinity for the owner, while that can take them.
    pub(crate) steered: Steered,
}

/// What the rescuer works with.
pub(crate) struct Rescue {
    pub(crate) balancer: Arc<Balancer<Socket>>,
    /// What the balancer wakes the rescuer with.
    pub(crate) event_fd: Arc<EventFd>,
    pub(crate) listeners: Vec<Watched>,
    pub(crate) workers: Vec<Arc<Control>>,
    pub(crate) reserve: Option<Arc<Reserve>>,
}

/// Dropping this ends the thread, and waits until the thread has let go of the listeners.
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

impl Rescue {
    fn run(&self, stop: &Receiver<()>) {
        let mut fds: Vec<_> =
            self.listeners.iter().map(|watched| watched.listener.socket.as_fd()).collect();
        fds.push(self.event_fd.as_fd());
        let listeners = &fds[..self.listeners.len()];
        let mut was_readable = vec![false; listeners.len()];
        loop {
            let is_readable = queues::readable(listeners, false);
            let is_any_waiting = is_readable.contains(&true) || self.has_mail();
            let is_any_pinged = self.relieve_blocked_workers();
            if is_any_waiting {
                self.ping_awaited_workers(&is_readable);
            }
            for (index, watched) in self.listeners.iter().enumerate() {
                // A queue also stays full if its worker is at the limit, or if the wake-up went
                // to a predecessor that is stuck.
                let is_neglected = was_readable[index] || !self.balancer.has_room(watched.owner);
                if is_readable[index] && is_neglected && self.empty_listener(watched).is_break() {
                    break;
                }
            }
            was_readable = is_readable;

            if stop.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            if !is_any_waiting && !is_any_pinged {
                self.sleep(&fds);
            }
        }
    }

    /// Returns when a connection waits, or when a worker has accepted one. The workers'
    /// wake-up keeps this thread ticking under load, and so out of the listeners' wait queues.
    fn sleep(&self, fds: &[BorrowedFd<'_>]) {
        self.balancer.note_rescuer_sleeps();
        if !self.has_mail() {
            queues::readable(fds, true);
            self.event_fd.reset();
        }
    }

    /// Marks the workers that are blocked, and moves their mail to the others. Returns whether any
    /// worker has a ping to answer.
    fn relieve_blocked_workers(&self) -> bool {
        let now = Time::now();
        let mut is_any_pinged = false;
        for (worker, control) in self.workers.iter().enumerate() {
            let pinged_at = control.unanswered_since();
            self.balancer
                .set_blocked(worker, pinged_at.is_some_and(|at| now >= at + BLOCKED_AFTER));
            is_any_pinged |= pinged_at.is_some();
        }
        for worker in (0..self.workers.len()).filter(|&worker| self.balancer.is_blocked(worker)) {
            self.empty_mailbox(worker);
        }
        is_any_pinged
    }

    /// Pings the workers for which a connection waits. While one of those is slow to answer, it
    /// pings all, so that the connection is not moved from one blocked worker to the next.
    fn ping_awaited_workers(&self, is_readable: &[bool]) {
        let now = Time::now();
        let mut is_awaited: Vec<_> =
            (0..self.workers.len()).map(|worker| self.balancer.has_mail(worker)).collect();
        for (&Watched { owner, .. }, is_readable) in self.listeners.iter().zip(is_readable) {
            // A worker that cannot accept leaves its listener readable for long.
            let can_accept =
                self.balancer.has_room(owner) && !self.balancer.wants_descriptor(owner);
            is_awaited[owner] |= *is_readable && can_accept;
        }
        let has_doubt = self.workers.iter().zip(&is_awaited).any(|(control, &is_awaited)| {
            let silence = control.unanswered_since().map(|at| now.since(at));
            is_awaited && silence.is_some_and(|silence| (TICK..BLOCKED_AFTER).contains(&silence))
        });
        for (control, is_awaited) in self.workers.iter().zip(is_awaited) {
            if is_awaited || has_doubt {
                control.ping(now);
            }
        }
    }

    fn has_mail(&self) -> bool {
        (0..self.workers.len()).any(|worker| self.balancer.has_mail(worker))
    }

    fn has_room(&self) -> bool {
        (0..self.workers.len()).any(|worker| self.balancer.has_room(worker))
    }

    fn empty_mailbox(&self, blocked: usize) {
        while self.has_room()
            && let Some(accepted) = self.balancer.receive(blocked)
        {
            self.balancer.add_load(blocked, -1);
            self.deliver(self.balancer.claim(blocked, Affinity::None), accepted);
        }
    }

    /// Breaks if the process has no room or no descriptor, whichever listener is tried.
    fn empty_listener(&self, Watched { listener, owner, steered }: &Watched) -> ControlFlow<()> {
        for _ in 0..MOST_ACCEPTS {
            let has_descriptors =
                self.reserve.as_ref().is_none_or(|reserve| reserve.refill().is_ok());
            if !has_descriptors || !self.has_room() {
                return ControlFlow::Break(());
            }
            let accepted = match listener.accept() {
                Ok(Some(accepted)) => accepted,
                Err(error) if !is_listener_dead(&error) => return ControlFlow::Break(()),
                // The workers report what is wrong with a listener.
                Ok(None) | Err(_) => break,
            };
            self.deliver(self.balancer.claim(*owner, Affinity::of(steered)), accepted);
        }
        ControlFlow::Continue(())
    }

    fn deliver(&self, worker: usize, accepted: Accepted) {
        let sent = self.balancer.send(worker, accepted);
        debug_assert!(sent.is_ok(), "the rescuer ends before any worker drains");
    }
}
