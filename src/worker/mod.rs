//! The loop that joins a backend to the transport and the protocols.

mod accept;
mod balancer;
mod closing;
mod control;
mod cut_guard;
mod deadlines;
mod delivery;
mod drive;
mod endpoint;
mod half_closed;
mod memory;
mod orphans;
mod release;
mod rescuer;
mod reserve;
mod resources;
mod shedding;
#[cfg(test)]
mod simulation;
mod slot;
mod timers;
mod warnings;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(crate) use self::balancer::{Balancer, Membership};
pub(crate) use self::control::{Control, Order};
pub(crate) use self::endpoint::{Endpoint, Steered};
use self::orphans::Orphans;
use self::release::MemoryRelease;
pub(crate) use self::rescuer::{Rescue, Rescuer, Watched};
pub(crate) use self::reserve::{Reserve, ReserveUse};
pub(crate) use self::resources::Resources;
use self::slot::Slot;
use self::warnings::Warnings;
use crate::backend::{Backend, ConnId, Event};
use crate::logging;
use crate::metrics::TimedOut;
use crate::sys::Time;

/// Connections that are due together make their output first and then send it, this many at a time.
const DUE_PER_ROUND: usize = 32;

/// What sets a worker apart, besides its backend and its routes.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// One for each of the server's addresses.
    pub(crate) endpoints: Vec<Endpoint>,
    /// Count the connections that arrive on this worker's CPU, at one system call each.
    pub(crate) count_local: bool,
    pub(crate) reserve: ReserveUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RunState {
    Serving,
    Draining {
        until: Time,
    },
    /// Everything has been closed.
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Accepting {
    Yes,
    /// The worker has no room, or has stopped.
    No,
    /// The kernel has refused a descriptor or memory. The worker tries again at this time, or when
    /// the balancer's count of awaited closes has changed.
    Paused {
        until: Time,
        awaited_closes: u32,
    },
}

/// The state of a worker whose memory is full.
struct Shedding {
    /// Connections are shed at this time, or as soon as the excess is above `at_excess`.
    at: Time,
    at_excess: usize,
}

pub(crate) struct Worker<B: Backend> {
    backend: B,
    /// Indexed like the backend's own table.
    slots: Vec<Option<Slot>>,
    orphans: Orphans,
    resources: Resources,
    options: Options,
    /// `None` if connections stay where the kernel puts them.
    membership: Option<Membership<B::Socket>>,
    control: Arc<Control>,
    /// The last order that was acted on.
    order: Order,
    run_state: RunState,
    open: usize,
    accepting: Accepting,
    /// This turn has made a close that a worker awaits. The next announces it, since on io_uring a
    /// close takes effect only in the wait between the two.
    has_close_to_announce: bool,
    /// When `Date` changes.
    next_second: Time,
    release: MemoryRelease,
    /// `None` while the memory is not full.
    shedding: Option<Shedding>,
    warnings: Warnings,
    /// What the backend's alarm is set to.
    alarm: Time,
    /// The connections that the last turn deferred. The two lists swap, so that neither allocates.
    due: Vec<u64>,
}

impl<B: Backend> Worker<B> {
    /// A worker that accepts from its first turn on.
    pub(crate) fn new(
        backend: B,
        resources: Resources,
        options: Options,
        membership: Option<Membership<B::Socket>>,
        control: Arc<Control>,
    ) -> Self {
        resources.service.wakes.set_worker(Arc::clone(&control.bell).into());
        crate::sys::keep_spare_memory();
        let mut worker = Self {
            backend,
            slots: Vec::with_capacity(crate::backend::FIRST_CAPACITY),
            orphans: Orphans::default(),
            resources,
            options,
            membership,
            control,
            order: Order::Serve,
            run_state: RunState::Serving,
            open: 0,
            accepting: Accepting::No,
            has_close_to_announce: false,
            next_second: Time::ZERO,
            release: MemoryRelease::default(),
            shedding: None,
            warnings: Warnings::default(),
            alarm: Time::NEVER,
            due: Vec::new(),
        };
        worker.regulate_accepting();
        worker.set_alarm();
        worker
    }

    /// Serves until it has drained, and sleeps in the backend.
    pub(crate) fn run(&mut self) -> io::Result<()> {
        while !self.is_finished() {
            self.turn(None)?;
        }
        Ok(())
    }

    pub(crate) fn is_finished(&self) -> bool {
        match self.run_state {
            RunState::Serving => false,
            RunState::Draining { .. } => {
                self.open == 0
                    && self.orphans.is_empty()
                    && !self.backend.is_listening()
                    && !self.has_mail()
            }
            RunState::Stopped => true,
        }
    }

    #[inline]
    fn has_mail(&self) -> bool {
        self.membership.as_ref().is_some_and(Membership::has_mail)
    }

    /// Whether there is work that no event will announce.
    #[inline]
    fn has_work_ready(&self) -> bool {
        self.resources.hurry
            || !self.resources.deferred.is_empty()
            || !self.resources.service.wakes.is_empty()
    }

    /// Waits for at most `timeout`, then does all that has become possible. Returns whether the
    /// backend had any event.
    ///
    /// # Errors
    ///
    /// The backend or a listener is broken.
    pub(crate) fn turn(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        self.backend.wait(if self.has_work_ready() { Some(Duration::ZERO) } else { timeout })?;
        self.resources.hurry = false;
        if self.has_close_to_announce {
            self.announce_close();
        }
        let now = self.backend.now();
        self.resources.service.set_time(now);
        self.resources.service.counters.turns.add(1);
        if now >= self.next_second {
            self.renew_date(now);
        }
        let order = self.control.new_order(self.order);
        let begins_drain = order.is_some_and(|order| self.follow_order(order, now));
        // What this turn puts off belongs to the next, so that no connection can hold the loop.
        std::mem::swap(&mut self.due, &mut self.resources.deferred);

        let mut had_events = false;
        while let Some(event) = self.backend.next() {
            had_events = true;
            self.on_event(event)?;
            self.watch_memory();
        }
        if begins_drain {
            // The batch has reported the sends that were over, which a connection has to know.
            self.announce_drain();
        }
        if !self.due.is_empty() || !self.resources.service.wakes.is_empty() {
            self.run_due();
        }
        if now >= self.alarm {
            self.run_timers(now);
            self.watch_memory();
        }
        self.release.watch(&mut self.resources, now);
        if self.has_mail() {
            self.receive_mail();
        }
        self.regulate_accepting();
        self.set_alarm();
        Ok(had_events)
    }

    #[inline]
    fn set_alarm(&mut self) {
        let mut next =
            self.resources.timers.earliest().min(self.release.next_look.unwrap_or(Time::NEVER));
        if let Accepting::Paused { until, .. } = self.accepting {
            next = next.min(until);
        }
        if let Some(shedding) = &self.shedding {
            next = next.min(shedding.at);
        }
        if let RunState::Draining { until } = self.run_state {
            next = next.min(until);
        }
        if next < self.alarm {
            self.alarm = next;
            self.backend.set_alarm(next);
        }
    }

    #[inline(always)]
    fn on_event(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Received(conn) => self
                .with_slot(conn, |slot, backend, resources| slot.on_received(backend, resources)),
            Event::Sent(conn, output) => self.with_slot(conn, |slot, backend, resources| {
                slot.on_sent(output, backend, resources)
            }),
            Event::Readable(conn) => self.with_slot(conn, Slot::on_readable),
            Event::Ended(conn) => self.with_slot(conn, Slot::on_ended),
            Event::Stalled(conn) => self.with_slot(conn, Slot::on_stalled),
            Event::Truncated(conn) => self.with_slot(conn, Slot::on_truncated),
            Event::Failed(conn) => self.with_slot(conn, |slot, backend, _| slot.on_failed(backend)),
            Event::Incoming(listener) => return self.accept(listener),
        }
        Ok(())
    }

    /// Acts on a connection, if it is still there, and removes it if that has closed it.
    #[inline(always)]
    fn with_slot(&mut self, conn: ConnId, act: impl FnOnce(&mut Slot, &mut B, &mut Resources)) {
        if let Some(Some(slot)) = self.slots.get_mut(conn.index())
            && slot.id == conn
        {
            act(slot, &mut self.backend, &mut self.resources);
            if slot.is_closed() {
                self.remove(conn);
            }
        }
    }

    #[inline(never)]
    fn remove(&mut self, conn: ConnId) {
        let Some(slot) = self.slots[conn.index()].take() else { return };
        self.resources.service.counters.closed.add(1);
        self.open -= 1;
        self.note_close();
        self.release.note_close(self.open, &mut self.resources);
        if let Some(orphan) = slot.release(&mut self.resources)
            && self.orphans.adopt(orphan, &mut self.resources)
            && self.warnings.orphans.is_due(self.resources.service.now)
        {
            logging::warn!(
                "more handlers have outlived their clients than there may be connections, so the \
                 oldest are dropped; CORELANE_CANCEL_ON_CLOSE=on drops each when its client closes"
            );
        }
    }

    /// Looks at the connections that were put off, and at those that a future has woken.
    #[inline(never)]
    fn run_due(&mut self) {
        let mut due = std::mem::take(&mut self.due);
        if !self.resources.service.wakes.is_empty() {
            self.resources.service.wakes.drain_into(&mut due);
        }
        for tokens in due.chunks(DUE_PER_ROUND) {
            self.backend.hold_sends();
            for &token in tokens {
                let conn = ConnId::from_token(token);
                self.with_slot(conn, Slot::on_due);
                self.orphans.advance(conn, &mut self.resources);
                self.watch_memory();
            }
            while let Some((conn, output)) = self.backend.next_held_send() {
                self.with_slot(conn, |slot, backend, resources| {
                    slot.on_sent(output, backend, resources)
                });
                self.watch_memory();
            }
        }
        due.clear();
        self.due = due;
    }

    #[inline(never)]
    fn run_timers(&mut self, now: Time) {
        self.alarm = Time::NEVER;
        // An entry that is made again for a time that has passed belongs to the next turn.
        let due: Vec<_> = std::iter::from_fn(|| self.resources.timers.pop_due(now)).collect();
        for conn in due {
            self.with_slot(conn, Slot::on_timer);
            self.orphans.advance(conn, &mut self.resources);
        }
        self.warnings.report_write_timeouts(&self.resources.service);
        if matches!(self.accepting, Accepting::Paused { until, .. } if until <= now) {
            self.accepting = Accepting::No;
        }
        if matches!(self.run_state, RunState::Draining { until } if until <= now) {
            self.stop();
        }
        self.release.on_timer(&mut self.resources, now);
    }

    #[cold]
    fn renew_date(&mut self, now: Time) {
        let date = self.backend.date();
        let past = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        self.resources.service.reply.set_date(date);
        self.next_second = now + Duration::from_nanos((1_000_000_000 - past).into());
    }

    /// Returns whether the drain has begun with this order.
    #[cold]
    fn follow_order(&mut self, order: Order, now: Time) -> bool {
        let was_serving = self.run_state == RunState::Serving;
        self.order = order;
        let limits = &self.resources.service.limits;
        let timeout = if order == Order::HandOver {
            limits.handover_timeout
        } else {
            limits.shutdown_timeout
        };
        match &mut self.run_state {
            RunState::Serving => self.drain(now, now + timeout),
            RunState::Draining { until } => *until = (*until).min(now + timeout),
            RunState::Stopped => {}
        }
        if order == Order::Stop {
            self.stop();
        }
        was_serving
    }

    fn drain(&mut self, now: Time, until: Time) {
        self.run_state = RunState::Draining { until };
        self.resources.service.begin_drain(now);
        self.backend.stop_listening();
        if let Some(membership) = &self.membership {
            membership.leave();
        }
    }

    #[cold]
    fn announce_drain(&mut self) {
        for conn in self.ids() {
            self.with_slot(conn, Slot::on_drain);
        }
    }

    fn stop(&mut self) {
        self.run_state = RunState::Stopped;
        self.regulate_accepting();
        if self.open > 0 {
            logging::warn!("closing {} connections that did not finish in time", self.open);
        }
        for conn in self.ids() {
            self.resources.service.counters.timed_out(TimedOut::Shutdown);
            self.with_slot(conn, |slot, backend, _| slot.cut_off(backend));
        }
        self.orphans.clear(&mut self.resources);
    }

    fn ids(&self) -> Vec<ConnId> {
        self.slots.iter().flatten().map(|slot| slot.id).collect()
    }
}

/// What a runtime needs in order to run the loop as one of its tasks.
#[cfg(feature = "tokio")]
impl<B: Backend> Worker<B> {
    pub(crate) fn service(&mut self) -> &mut crate::service::Service {
        &mut self.resources.service
    }

    /// Starts what the turn has queued, and returns whether another is due at once.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        Ok(self.backend.flush()? || self.has_work_ready())
    }
}
