//! The loop that joins a backend to the transport and the protocols.

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::balancer::{Affinity, BalancerHandle};
use super::control::{Control, Order};
use super::cut_guard::CutGuard;
use super::idle::IdleConnections;
use super::orphans::Orphans;
use super::pressure::{self, Pressure};
use super::quic::QuicPorts;
use super::release::{self, MemoryRelease};
use super::reserve::ReserveUse;
use super::resources::Resources;
use super::served_address::{ServedAddress, Steered};
use super::slot::Slot;
use super::warnings::Warnings;
use crate::backend::{Accepted, ConnId, IoBackend, IoEvent, NewSocket, is_listener_dead};
use crate::buffer::Backlog;
use crate::buffer::{Shortage, StallJudge, Ticket};
use crate::handler::ResponseFuture;
use crate::logging;
use crate::metrics::TimedOut;
use crate::service::{HandlerTask, Tasks};
use crate::state::{Budget, SLICE};
use crate::sys::Time;

/// Connections that are due together make their output first and then send it, this many at a time.
const DUE_PER_ROUND: usize = 32;

/// How soon accepting is tried again when descriptors ran out and no connection has closed.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The worker tells how long a connection has waited from its deadline, so these timeouts need an end.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(100 * 365 * 24);

/// How a worker takes in new connections.
pub(crate) struct Intake<S> {
    /// One for each of the server's addresses.
    pub(crate) addresses: Vec<ServedAddress>,
    /// `None` if connections stay where the kernel puts them.
    pub(crate) balancer: Option<BalancerHandle<S>>,
    pub(crate) reserve: ReserveUse,
    /// Count the connections that arrive on this worker's CPU, at one system call each.
    pub(crate) counts_local: bool,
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
    /// it closes a connection.
    Paused {
        until: Time,
        /// The worker has asked the others for a descriptor, and also tries again when one of them
        /// closes a connection.
        has_asked: bool,
    },
}

pub(crate) struct EventLoop<B: IoBackend> {
    backend: B,
    /// Indexed like the backend's own table.
    slots: Vec<Option<Slot>>,
    orphans: Orphans,
    quic: QuicPorts,
    resources: Resources,
    intake: Intake<B::Socket>,
    control: Arc<Control>,
    /// The last order that was acted on.
    order: Order,
    run_state: RunState,
    open: usize,
    accepting: Accepting,
    /// When `Date` changes.
    next_second: Time,
    release: MemoryRelease,
    pressure: Pressure,
    idle: IdleConnections,
    warnings: Warnings,
    /// What the backend's alarm is set to.
    alarm: Time,
    /// When the sends that the backend holds are made, even if the turn goes on.
    sends_due: Time,
    /// The connections that the last turn deferred. The two lists swap, so that neither allocates.
    due: Vec<u64>,
}

impl<B: IoBackend> EventLoop<B> {
    /// A loop that accepts from its first turn on.
    pub(crate) fn new(
        backend: B,
        mut resources: Resources,
        intake: Intake<B::Socket>,
        quic: QuicPorts,
        control: Arc<Control>,
    ) -> Self {
        resources.worker.wakes.set_worker(control.waker());
        resources.worker.memory.set_waker(control.waker());
        resources.worker.budget = Budget::new(backend.clock(), backend.now());
        resources.service.spare_backlog = Some(Backlog::spare(&resources.worker.memory));
        resources.deferred.reserve(DUE_PER_ROUND);
        let worker = &resources.worker;
        if worker.observer.is_some() || worker.limits.max_queue_delay != Duration::MAX {
            worker.arrival.set_needed();
        }
        let limits = &mut resources.worker.limits;
        limits.idle_timeout = limits.idle_timeout.min(LONGEST_TIMEOUT);
        limits.head_timeout = limits.head_timeout.min(LONGEST_TIMEOUT);
        crate::sys::keep_spare_memory(resources.worker.memory.bound().worker_share());
        let mut event_loop = Self {
            backend,
            slots: Vec::with_capacity(crate::backend::FIRST_CAPACITY),
            orphans: Orphans::default(),
            quic,
            resources,
            intake,
            control,
            order: Order::Serve,
            run_state: RunState::Serving,
            open: 0,
            accepting: Accepting::No,
            next_second: Time::ZERO,
            release: MemoryRelease::default(),
            pressure: Pressure::default(),
            idle: IdleConnections::default(),
            warnings: Warnings::default(),
            alarm: Time::NEVER,
            sends_due: Time::NEVER,
            due: Vec::with_capacity(DUE_PER_ROUND),
        };
        event_loop.regulate_accepting();
        event_loop.set_alarm();
        event_loop
    }

    /// Serves until the drain is over, and sleeps in the backend. It calls `after_turn` after each
    /// turn.
    pub(crate) fn run(&mut self, mut after_turn: impl FnMut()) -> io::Result<()> {
        while !self.is_finished() {
            self.turn(None)?;
            after_turn();
        }
        Ok(())
    }

    pub(crate) fn is_finished(&self) -> bool {
        match self.run_state {
            RunState::Serving => false,
            RunState::Draining { .. } => {
                self.open == 0
                    && self.orphans.is_empty()
                    && self.quic.is_drained()
                    && !self.backend.is_listening()
                    && !self.has_mail()
            }
            RunState::Stopped => true,
        }
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.intake.balancer.as_ref().is_some_and(BalancerHandle::has_mail)
    }

    /// Whether there is work that no event will announce.
    #[inline]
    fn has_work_ready(&self) -> bool {
        self.resources.must_not_sleep
            || !self.resources.deferred.is_empty()
            || !self.resources.worker.wakes.is_empty()
            || !self.resources.newcomers.is_empty()
            || self.quic.has_work()
    }

    /// Waits for at most `timeout`, then does all that has become possible. Returns whether the
    /// backend had any event.
    ///
    /// # Errors
    ///
    /// The backend or a listener is broken.
    pub(crate) fn turn(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        self.backend.wait(if self.has_work_ready() { Some(Duration::ZERO) } else { timeout })?;
        self.resources.must_not_sleep = false;
        let now = self.backend.now();
        let mut busy_until = self.resources.worker.budget.last_checked();
        if let Some(tasks) = &self.resources.service.tasks {
            let taken = tasks.begin_slice();
            self.resources.lag.note_work(taken);
            busy_until = busy_until + taken;
        }
        self.resources.lag.note_rest(busy_until, now);
        self.resources.lag.begin_turn(now);
        self.resources.worker.set_time(now);
        self.resources.worker.counters.turns.add(1);
        self.sends_due = now + SLICE;
        self.resources.newcomers.begin_turn();
        if now >= self.next_second {
            self.renew_date(now);
        }
        let order = self.control.check_in(self.order);
        let begins_drain = order.is_some_and(|order| self.follow_order(order, now));
        // What this turn puts off belongs to the next, so that no connection can hold the loop.
        std::mem::swap(&mut self.due, &mut self.resources.deferred);

        if Ticket::is_issued() {
            // A task has left it between two turns, and no connection is to blame.
            Ticket::take();
        }

        let mut events = 0;
        while let Some(event) = self.backend.next() {
            events += 1;
            self.on_event(event)?;
            self.end_step()?;
        }
        if begins_drain {
            // The batch has reported the sends that were over, which a connection has to know.
            self.announce_drain();
        }
        if self.quic.is_on() {
            self.quic.receive(&mut self.backend, &self.resources.worker);
        }
        if !self.due.is_empty() || !self.resources.worker.wakes.is_empty() {
            self.run_due(events)?;
        } else if events > 0 {
            self.resources.share_room(events);
            self.release.note_work(now);
        }
        if now >= self.alarm {
            self.run_timers(now)?;
        }
        if self.quic.is_on() {
            self.serve_quic()?;
        }
        if !self.resources.newcomers.is_empty() {
            self.serve_newcomers()?;
        }
        if self.resources.worker.memory.is_alerted() {
            self.relieve_memory();
        }
        if self.has_mail() {
            self.receive_mail();
        }
        self.regulate_accepting();
        self.set_alarm();
        let end = self.resources.worker.budget.last_checked();
        if end >= now + SLICE {
            self.resources.lag.note_work(end.since(now));
            self.backend.catch_up();
        }
        self.warnings.report_overload(&self.resources.worker);
        Ok(events > 0)
    }

    /// Follows each piece of work in a turn.
    #[inline(always)]
    fn end_step(&mut self) -> io::Result<()> {
        self.watch_memory();
        if self.resources.worker.budget.last_checked() >= self.sends_due {
            self.send_early()?;
        }
        Ok(())
    }

    /// Lets the replies that are finished leave, since the turn is taking long.
    #[cold]
    fn send_early(&mut self) -> io::Result<()> {
        self.backend.release_sends()?;
        while let Some((conn, output)) = self.backend.next_held_send() {
            self.with_slot(conn, |slot, backend, resources| {
                slot.on_sent_early(output, backend, resources)
            });
        }
        self.sends_due = self.resources.worker.budget.now() + SLICE;
        Ok(())
    }

    #[inline]
    fn set_alarm(&mut self) {
        let mut next = self
            .resources
            .timers
            .earliest()
            .min(self.release.deadline())
            .min(self.pressure.deadline())
            .min(self.quic.deadline());
        match self.accepting {
            Accepting::Yes => {}
            Accepting::Paused { until, .. } => next = next.min(until),
            Accepting::No if self.needs_idle() => next = next.min(self.idle.next_search()),
            Accepting::No => {}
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
    fn on_event(&mut self, event: IoEvent) -> io::Result<()> {
        match event {
            // The send has to be inlined too, since the CPU mispredicts a return after a system call.
            IoEvent::Received(conn) => self.with_slot(
                conn,
                #[inline(always)]
                |slot, backend, resources| slot.on_received(backend, resources),
            ),
            IoEvent::Sent(conn, output) => self.with_slot(conn, |slot, backend, resources| {
                slot.on_sent(output, backend, resources)
            }),
            IoEvent::Readable { conn, is_end_ahead } => self
                .with_slot(conn, |slot, backend, resources| {
                    slot.on_readable(is_end_ahead, backend, resources)
                }),
            IoEvent::Ended(conn) => self.with_slot(conn, Slot::on_ended),
            IoEvent::Stalled(conn) => self.with_slot(conn, Slot::on_stalled),
            IoEvent::Truncated(conn) => self.with_slot(conn, Slot::on_truncated),
            IoEvent::Failed(conn) => {
                self.with_slot(conn, |slot, backend, _| slot.on_failed(backend))
            }
            IoEvent::Datagrams(port) => self.quic.on_readable(port),
            IoEvent::Incoming(listener) => return self.accept(listener),
        }
        Ok(())
    }

    /// Acts on a connection, if it is still there, and removes it if that has closed it.
    #[inline(always)]
    fn with_slot(&mut self, conn: ConnId, act: impl FnOnce(&mut Slot, &mut B, &mut Resources)) {
        if let Some(Some(slot)) = self.slots.get_mut(conn.index())
            && slot.id() == conn
        {
            act(slot, &mut self.backend, &mut self.resources);
            if slot.is_closed() {
                self.remove(conn);
            } else if Ticket::is_issued() {
                self.hold_back(conn);
            }
        }
    }

    /// Stops reading a connection until the queue that its handler has just filled is worked off.
    #[cold]
    fn hold_back(&mut self, conn: ConnId) {
        let Some(ticket) = Ticket::take() else { return };
        self.resources.held_back.insert(conn, ticket, &self.resources.worker);
        self.with_slot(conn, Slot::on_held_back);
    }

    #[inline(never)]
    fn remove(&mut self, conn: ConnId) {
        let Some(slot) = self.slots[conn.index()].take() else { return };
        self.resources.worker.counters.closed.add(1);
        self.open -= 1;
        self.note_close();
        self.release.note_close(self.open, self.resources.worker.now);
        if let Some(orphan) = slot.release(&mut self.resources)
            && self.orphans.adopt(orphan, &mut self.resources)
            && self.warnings.orphans.is_due(self.resources.worker.now)
        {
            logging::warn!(
                "more handlers have outlived their clients than there may be connections, so the \
                 oldest are dropped; CORELANE_CANCEL_ON_CLOSE=on drops each when its client closes"
            );
        }
        if Ticket::is_issued() {
            Ticket::take();
        }
    }

    /// Looks at the connections that were put off, and at those that a future has woken.
    #[inline(never)]
    fn run_due(&mut self, events: usize) -> io::Result<()> {
        let mut due = std::mem::take(&mut self.due);
        let mut deferred = due.len();
        if !self.resources.worker.wakes.is_empty() {
            self.resources.worker.wakes.drain_into(&mut due);
        }
        self.resources.share_room(events + due.len());
        self.release.note_work(self.resources.worker.now);
        for tokens in due.chunks(DUE_PER_ROUND) {
            self.backend.hold_sends();
            for &token in tokens {
                let conn = ConnId::from_token(token);
                if deferred > 0 {
                    deferred -= 1;
                    self.with_slot(conn, Slot::on_due);
                } else {
                    self.with_slot(conn, Slot::on_woken);
                }
                self.orphans.advance(conn, &mut self.resources);
                self.quic.on_due(conn);
                self.end_step()?;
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
        Ok(())
    }

    #[inline(never)]
    fn serve_quic(&mut self) -> io::Result<()> {
        if let due @ 1.. = self.quic.begin_steps() {
            self.resources.share_room(due);
            self.release.note_work(self.resources.worker.now);
        }
        while self.quic.step(&mut self.backend, &mut self.resources) {
            self.end_step()?;
        }
        self.quic.flush(&mut self.backend, &self.resources.worker);
        Ok(())
    }

    #[inline(never)]
    fn serve_newcomers(&mut self) -> io::Result<()> {
        loop {
            let Resources { worker, newcomers, .. } = &mut self.resources;
            let Some(conn) = newcomers.next(worker.budget.now().since(worker.now)) else { break };
            self.with_slot(conn, Slot::on_first_turn);
            self.end_step()?;
        }
        self.resources.newcomers.shrink();
        Ok(())
    }

    #[inline(never)]
    fn run_timers(&mut self, now: Time) -> io::Result<()> {
        self.alarm = Time::NEVER;
        // Collected first, so that a timer which is set anew for the past waits for the next turn.
        let due: Vec<_> = std::iter::from_fn(|| self.resources.timers.pop_due(now)).collect();
        for conn in due {
            self.with_slot(conn, Slot::on_timer);
            self.quic.on_timer(conn, &self.resources.worker);
            self.orphans.advance(conn, &mut self.resources);
            self.end_step()?;
        }
        self.warnings.report_write_timeouts(&self.resources.worker);
        if matches!(self.accepting, Accepting::Paused { until, .. } if until <= now) {
            self.withdraw_descriptor_request();
            self.accepting = Accepting::No;
        }
        if matches!(self.run_state, RunState::Draining { until } if until <= now) {
            self.stop();
        }
        self.release.on_timer(self.open, &mut self.backend, &mut self.resources, now);
        self.watch_memory();
        Ok(())
    }

    #[cold]
    fn renew_date(&mut self, now: Time) {
        let date = self.backend.date();
        let past = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        self.resources.service.draft.set_date(date);
        self.next_second = now + Duration::from_nanos((1_000_000_000 - past).into());
    }

    /// Returns whether the drain has begun with this order.
    #[cold]
    fn follow_order(&mut self, order: Order, now: Time) -> bool {
        let was_serving = self.run_state == RunState::Serving;
        self.order = order;
        let limits = &self.resources.worker.limits;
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
        self.resources.worker.begin_drain(now, until);
        self.backend.stop_listening();
        if let Some(balancer) = &self.intake.balancer {
            balancer.leave();
        }
    }

    #[cold]
    fn announce_drain(&mut self) {
        self.quic.on_drain(self.resources.worker.now);
        for conn in self.ids() {
            self.with_slot(conn, Slot::on_drain);
        }
    }

    fn stop(&mut self) {
        self.run_state = RunState::Stopped;
        self.regulate_accepting();
        if let open @ 1.. = self.open + self.quic.open() {
            logging::warn!("closing {open} connections that did not finish in time");
        }
        self.quic.stop(&mut self.backend, &mut self.resources);
        for conn in self.ids() {
            self.resources.worker.counters.timed_out(TimedOut::Shutdown);
            self.with_slot(conn, |slot, backend, _| slot.cut_off(backend));
        }
        self.orphans.clear(&mut self.resources);
    }

    fn ids(&self) -> Vec<ConnId> {
        self.slots.iter().flatten().map(Slot::id).collect()
    }

    // New connections.

    /// Takes what a listener has, as far as there is room and time.
    #[inline(never)]
    fn accept(&mut self, listener: usize) -> io::Result<()> {
        self.publish_load();
        self.resources.worker.budget.begin_slice();
        for taken in 0.. {
            if self.accepting != Accepting::Yes
                || !self.may_take_in(taken)
                || !self.make_sure_of_room()
            {
                break;
            }
            match self.accept_one(listener) {
                Ok(None) => break,
                Ok(Some(accepted)) => self.assign(accepted),
                Err(error) if is_listener_dead(&error) => {
                    let message = format!("a listener is dead: {error}");
                    return Err(io::Error::new(error.kind(), message));
                }
                // accept(2) fails for lack of a descriptor even when the queue is empty. Only the first
                // call is sure to have a connection to make room for; the next turn reports any other.
                Err(_) if taken > 0 => break,
                Err(error) => {
                    self.pause_accepting(&error);
                    self.free_a_descriptor();
                }
            }
        }
        Ok(())
    }

    /// Whether a slice that has `taken` so many new connections may take another.
    fn may_take_in(&mut self, taken: usize) -> bool {
        let Resources { worker, newcomers, lag, .. } = &mut self.resources;
        // The kernel does not date a Unix socket's input, so its connections have to wait here.
        let has_place =
            taken < newcomers.room() || self.intake.addresses.iter().any(ServedAddress::is_unix);
        let may_take = has_place && (taken == 0 || worker.budget.has_time());
        if !newcomers.is_empty() || !may_take && worker.arrival.is_needed() {
            lag.suspect_new_connections(worker);
        }
        may_take
    }

    fn accept_one(&mut self, listener: usize) -> io::Result<Option<Accepted<B::Socket>>> {
        match &self.intake.reserve {
            ReserveUse::None => self.backend.accept(listener),
            ReserveUse::Respects(reserve) => {
                reserve.refill()?;
                self.backend.accept(listener)
            }
            ReserveUse::Draws(reserve) => reserve.lend_to_admin(|| self.backend.accept(listener)),
        }
    }

    /// Serves a new connection here, or posts it to a worker that has fewer.
    fn assign(&mut self, accepted: Accepted<B::Socket>) {
        let may_move = self.intake.balancer.is_some() && self.run_state == RunState::Serving;
        let affinity = if may_move { self.affinity(&accepted) } else { Affinity::Fixed };
        let kept = match &mut self.intake.balancer {
            Some(balancer) => balancer.assign(accepted, affinity),
            None => Some(accepted),
        };
        if let Some(accepted) = kept {
            self.admit(accepted);
        }
    }

    fn affinity(&self, accepted: &Accepted<B::Socket>) -> Affinity {
        let steered = &self.intake.addresses[accepted.address].steered;
        let may_be_steered = match steered {
            Steered::Remote(_) if steered.is_on() => {
                accepted.peer.is_some_and(|peer| !accepted.socket.is_from_this_host(peer.ip()))
            }
            _ => steered.is_on(),
        };
        // A connection that arrives on a CPU without a worker has come here by the kernel's hash.
        let is_steered = may_be_steered && accepted.socket.arrives_on_this_cpu();
        if is_steered { Affinity::of(steered) } else { Affinity::None }
    }

    /// Takes the connections that others have accepted for this worker, as far as there is room
    /// and time.
    #[inline(never)]
    fn receive_mail(&mut self) {
        self.resources.worker.budget.begin_slice();
        if self.resources.worker.arrival.is_needed() {
            // The mail may have waited for a worker that is blocked.
            self.resources.lag.suspect_new_connections(&self.resources.worker);
        }
        let mut taken = 0;
        while self.has_mail() && self.make_sure_of_room() {
            if !self.may_take_in(taken) {
                self.resources.must_not_sleep = true;
                return;
            }
            if let Some(accepted) = self.intake.balancer.as_mut().and_then(BalancerHandle::receive)
            {
                self.admit(accepted);
            }
            taken += 1;
        }
    }

    fn admit(&mut self, Accepted { socket, address, peer }: Accepted<B::Socket>) {
        let limit = self.resources.worker.limits.max_connections;
        if self.load() >= limit {
            self.evict_idle();
        } else if self.open >= limit {
            self.evict_half_closed();
        }
        let is_local = self.intake.counts_local && socket.arrives_on_this_cpu();
        let info = self.intake.addresses[address].describe(&socket, peer);
        let conn = match self.backend.adopt(socket) {
            Ok(conn) => conn,
            Err(error) => return self.pause_accepting(&error),
        };
        let counters = &self.resources.worker.counters;
        counters.accepted.add(1);
        counters.accepted_locally.add(is_local.into());
        if self.slots.len() <= conn.index() {
            self.slots.resize_with(conn.index() + 1, || None);
        }
        let served_address = &self.intake.addresses[address];
        let cut_guard = if served_address.is_unix() {
            CutGuard::start_peeking(conn, &mut self.backend)
        } else {
            CutGuard::Off
        };
        let slot = Slot::new(conn, info, &served_address.layers, cut_guard, &mut self.resources);
        self.slots[conn.index()] = Some(slot);
        self.open += 1;
        debug_assert!(self.open <= limit, "a connection was admitted without room");
        if self.open == limit {
            self.note_limit_reached();
        }
    }

    #[cold]
    fn note_limit_reached(&mut self) {
        let worker = &self.resources.worker;
        worker.counters.limit_reached.add(1);
        if self.warnings.connection_limit.is_due(worker.now) {
            logging::warn!(
                "a worker has reached its limit of {} connections (CORELANE_MAX_CONNECTIONS): \
                 half-closed and idle ones give way to new ones, and otherwise those wait",
                self.open
            );
        }
    }

    /// Descriptors belong to the whole process, so any worker's half-closed connection will do.
    fn free_a_descriptor(&mut self) {
        match (&self.intake.balancer, &mut self.accepting) {
            (Some(balancer), Accepting::Paused { has_asked, .. })
                if self.resources.half_closed.is_empty() =>
            {
                *has_asked = true;
                balancer.request_descriptor();
            }
            _ => self.evict_half_closed(),
        }
    }

    /// Closes the connection that has been half-closed and quiet for longest.
    fn evict_half_closed(&mut self) {
        if let Some(conn) = self.resources.half_closed.oldest() {
            self.resources.worker.counters.evicted.add(1);
            self.with_slot(conn, |slot, backend, _| slot.evict(backend));
        }
    }

    /// Closes the connection that [`make_sure_of_room`](Self::make_sure_of_room) has found.
    #[cold]
    fn evict_idle(&mut self) {
        if let Some(conn) = self.idle.pop() {
            self.resources.worker.counters.evicted.add(1);
            self.with_slot(conn, Slot::evict_idle);
        }
    }

    /// The connections that are not half-closed.
    #[inline]
    fn load(&self) -> usize {
        self.open - self.resources.half_closed.len()
    }

    /// Whether a new connection can have no place but that of an idle one.
    #[inline]
    fn needs_idle(&self) -> bool {
        self.load() >= self.resources.worker.limits.max_connections
            && self.run_state == RunState::Serving
    }

    /// Whether there seems to be room for a new connection. It makes no system call.
    #[inline]
    fn has_room(&mut self) -> bool {
        if self.load() < self.resources.worker.limits.max_connections {
            return self.run_state != RunState::Stopped;
        }
        self.needs_idle() && self.find_idle()
    }

    #[cold]
    fn find_idle(&mut self) -> bool {
        if self.idle.next_search() <= self.resources.worker.now {
            let slots = self.slots.iter().flatten();
            let idle = slots.filter_map(|slot| Some((slot.id(), slot.idle_deadline()?)));
            self.idle.search(idle, &self.resources.worker);
            // A connection may wait in the mailbox, and no event would say so.
            self.resources.must_not_sleep |= self.has_mail() && self.idle.longest_idle().is_some();
        }
        self.idle.longest_idle().is_some()
    }

    /// Whether a new connection can be admitted now.
    fn make_sure_of_room(&mut self) -> bool {
        while self.has_room() {
            let Some((deadline, conn)) = self.idle.longest_idle().filter(|_| self.needs_idle())
            else {
                return true;
            };
            if let Some(slot) = self.slots[conn.index()].as_mut().filter(|slot| slot.id() == conn)
                && slot.idle_deadline().is_some_and(|(at, _)| at == deadline)
                && slot.has_nothing_to_lose(&self.backend)
            {
                return true;
            }
            self.idle.pop();
        }
        false
    }

    /// Brings the balancer and the listeners in line with the worker's connections.
    #[inline]
    fn regulate_accepting(&mut self) {
        let has_half_closed = !self.resources.half_closed.is_empty();
        if let Some(balancer) = &mut self.intake.balancer {
            balancer.publish_can_free_descriptor(has_half_closed);
        }
        if has_half_closed && self.end_descriptor_request() {
            self.evict_half_closed();
        }
        if matches!(self.accepting, Accepting::Paused { has_asked: true, .. })
            && !self.intake.balancer.as_ref().is_some_and(BalancerHandle::is_descriptor_wanted)
        {
            self.accepting = Accepting::No;
        }
        self.publish_load();
        match (self.accepting, self.has_room()) {
            (Accepting::Yes, false) => self.stop_accepting(Accepting::No),
            (Accepting::No, true) => self.start_accepting(),
            _ => {}
        }
    }

    fn end_descriptor_request(&self) -> bool {
        self.intake.balancer.as_ref().is_some_and(BalancerHandle::end_descriptor_request)
    }

    fn withdraw_descriptor_request(&self) {
        if let Some(balancer) = &self.intake.balancer {
            balancer.withdraw_descriptor_request();
        }
    }

    fn start_accepting(&mut self) {
        self.resources.lag.suspect_new_connections(&self.resources.worker);
        match self.backend.set_accepting(true) {
            Ok(()) => self.accepting = Accepting::Yes,
            Err(error) => self.pause_accepting(&error),
        }
    }

    #[inline]
    fn publish_load(&mut self) {
        let load = self.load();
        if let Some(balancer) = &mut self.intake.balancer {
            balancer.publish_load(load);
        }
    }

    fn stop_accepting(&mut self, state: Accepting) {
        self.accepting = state;
        // Only a start can fail.
        let _ = self.backend.set_accepting(false);
    }

    /// A descriptor has become free.
    fn note_close(&mut self) {
        if let Accepting::Paused { .. } = self.accepting {
            self.accepting = Accepting::No;
        }
        if let ReserveUse::Draws(reserve) = &self.intake.reserve {
            // If it stays short, the next close or accept tries again.
            let _ = reserve.refill();
        }
        self.end_descriptor_request();
    }

    #[cold]
    fn pause_accepting(&mut self, error: &io::Error) {
        let now = self.resources.worker.now;
        if self.warnings.accept.is_due(now) {
            let cure = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the limit with `ulimit -n` or LimitNOFILE=",
                _ => "",
            };
            logging::warn!("new connections have to wait, with {} open: {error}{cure}", self.open);
        }
        self.stop_accepting(Accepting::Paused { until: now + ACCEPT_RETRY, has_asked: false });
    }

    // Memory.

    #[inline(always)]
    fn watch_memory(&mut self) {
        if self.resources.worker.memory.is_alerted() {
            self.regulate_requests();
            if self.pressure.is_emergency(&self.resources.worker.memory) {
                self.shed();
            }
        }
    }

    /// Makes new requests wait while the excess is large, and lets them go on afterwards.
    #[cold]
    fn regulate_requests(&mut self) {
        let Resources { worker, is_overfull, awaiting_memory, deferred, .. } = &mut self.resources;
        *is_overfull = if worker.memory.review_alert() {
            self.pressure.update(&worker.memory, worker.budget.now())
        } else {
            self.pressure.end();
            false
        };
        if !*is_overfull && !awaiting_memory.is_empty() {
            deferred.extend(std::mem::take(awaiting_memory));
        }
        let read_limit = pressure::read_limit(&worker.memory, self.open);
        if read_limit == usize::MAX {
            self.resources.deferred.extend(std::mem::take(&mut self.resources.withholding_credit));
        }
        if std::mem::replace(&mut self.resources.read_limit, read_limit) != read_limit {
            self.backend.limit_reads(read_limit);
        }
    }

    /// Frees memory, if a survey is due. It ends a turn, so that all input has been seen.
    #[cold]
    fn relieve_memory(&mut self) {
        self.regulate_requests();
        let began = self.resources.worker.budget.now();
        if self.pressure.deadline() > began {
            return;
        }
        if self.resources.worker.memory.is_full() {
            release::shrink_pools(&mut self.resources);
            let memory = &self.resources.worker.memory;
            memory.bound().shrink_caches(memory.excess());
        }
        let has_stalls = self.resources.worker.memory.is_input_short() && self.refuse_stalled();
        let has_holders = self.resources.worker.memory.is_full() && self.shed();
        release::release_if_wanted(&mut self.resources);
        self.pressure.plan_survey(
            has_stalls || has_holders,
            began,
            self.resources.worker.budget.now(),
        );
        self.regulate_requests();
    }

    /// Refuses the largest requests that stand still, until there is room for new ones. Returns
    /// whether any stands still.
    fn refuse_stalled(&mut self) -> bool {
        let (memory, now) = (Arc::clone(&self.resources.worker.memory), self.resources.worker.now);
        let weigh = self.pressure.stall_scale(&memory, now);
        let (mut stalls, mut has_found_any) = (Vec::new(), false);
        for conn in [self.ids(), self.quic.ids()].concat() {
            let mut note = |stall| {
                has_found_any = true;
                stalls.extend(weigh(stall).map(|weight| (weight, conn)));
                false
            };
            self.judge_stalls(conn, &mut note);
        }
        stalls.sort_unstable_by_key(|&(weight, _)| weight);
        let rival = memory.rival_claim(Shortage::Input, now);
        // What an async handler has collected is freed only when the handler runs.
        let mut wanted = memory.excess_input();
        while wanted.min(memory.excess_input()) > 0
            && let Some((weight, conn)) = stalls.pop_if(|(weight, _)| *weight >= rival / 2)
        {
            let mut is_found = false;
            let mut pick = |stall| {
                let is_picked = !is_found && weigh(stall) == Some(weight);
                is_found |= is_picked;
                wanted = wanted.saturating_sub(if is_picked { stall.bytes } else { 0 });
                is_picked
            };
            self.judge_stalls(conn, &mut pick);
            if is_found {
                self.pressure.note_shedding(now);
            }
        }
        memory.call_up_line();
        let heaviest = stalls.last().map_or(0, |&(weight, _)| weight);
        memory.claim(Shortage::Input, heaviest, pressure::claim_expiry(now));
        has_found_any
    }

    fn judge_stalls(&mut self, conn: ConnId, judge: &mut StallJudge) {
        self.with_slot(conn, |slot, backend, resources| {
            slot.refuse_stalled(judge, backend, resources)
        });
        self.quic.refuse_stalled(conn, judge, &mut self.backend, &mut self.resources);
    }

    /// Closes the connections that hold most and move least, until the memory is no longer full.
    /// Returns whether any holds output for its peer.
    #[cold]
    fn shed(&mut self) -> bool {
        let (worker, backend) = (&self.resources.worker, &self.backend);
        let slots = self.slots.iter_mut().flatten();
        let mut ranked: Vec<_> =
            slots.filter_map(|slot| Some((slot.rank(backend, worker)?, slot.id()))).collect();
        ranked.extend(self.quic.ranks(worker));
        ranked.sort_unstable_by_key(|(rank, _)| std::cmp::Reverse(rank.weight));
        let (memory, now) = (Arc::clone(&worker.memory), worker.budget.now());
        let rival = memory.rival_claim(Shortage::Total, now);
        let may_shed = self.pressure.may_shed(&memory, now);
        let is_emergency = self.pressure.is_emergency(&memory);
        let (mut count, mut heaviest) = (0, 0);
        for &(rank, conn) in &ranked {
            if memory.is_full() && may_shed(rank) && (is_emergency || rank.matches(rival)) {
                self.with_slot(conn, |slot, backend, _| slot.shed(backend));
                self.quic.shed(conn, &mut self.backend, &mut self.resources);
                count += 1;
            } else {
                heaviest = rank.weight.max(heaviest);
            }
        }
        memory.claim(Shortage::Total, heaviest, pressure::claim_expiry(now));
        self.pressure.review_wait(heaviest.max(rival) > 0, &memory, now);
        if count > 0 {
            self.note_shedding(count, now);
        }
        !ranked.is_empty()
    }

    fn note_shedding(&mut self, count: u64, now: Time) {
        self.pressure.note_shedding(now);
        let worker = &self.resources.worker;
        worker.counters.shed.add(count);
        if self.warnings.memory.is_due(now) {
            logging::warn!(
                "the server has reached its bound of {} bytes of memory (CORELANE_MAX_MEMORY), and \
                 closes the connections that hold most and move least: {} on this worker so far",
                worker.memory.limit(),
                worker.counters.shed.get(),
            );
        }
    }
}

/// What a runtime needs in order to share the thread with the loop.
#[cfg(feature = "tokio")]
impl<B: IoBackend> EventLoop<B> {
    /// A waker that makes the loop turn.
    pub(crate) fn waker(&self) -> Waker {
        self.control.waker()
    }

    #[cfg(test)]
    pub(crate) fn state(&self) -> &crate::state::WorkerState {
        &self.resources.worker
    }

    /// Lets a runtime host the loop. `waker` is the loop's own, and `spawn` makes a handler's task.
    pub(crate) fn host(&mut self, waker: Waker, spawn: fn(HandlerTask) -> ResponseFuture) {
        self.resources.worker.wakes.set_worker(waker.clone());
        self.resources.service.tasks = Some(Tasks::new(spawn, waker));
    }

    /// Starts what the turn has queued, and returns whether another is due at once.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        let has_queued_tasks =
            self.resources.service.tasks.as_deref().is_some_and(Tasks::has_queue);
        Ok(self.backend.flush()? || self.has_work_ready() || has_queued_tasks)
    }
}

/// What the simulation looks at between two turns.
#[cfg(all(test, feature = "tokio"))]
impl<B: IoBackend> EventLoop<B> {
    pub(crate) fn backend(&self) -> &B {
        &self.backend
    }

    pub(crate) fn backend_mut(&mut self) -> &mut B {
        &mut self.backend
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.open
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.resources.worker.memory.own()
    }

    /// The capacity of the buffers that wait for their next use, or for a send that has not stalled.
    pub(crate) fn spare_bytes(&self) -> usize {
        let borrowed: usize = self.slots.iter().flatten().map(Slot::borrowed_bytes).sum();
        borrowed + self.resources.pool.bytes() + self.resources.service.draft.body.capacity()
    }

    /// For each slot, its unsent output, and whether it keeps a buffer without any.
    pub(crate) fn unsent(&self) -> impl Iterator<Item = (usize, bool)> {
        self.slots.iter().flatten().map(Slot::unsent)
    }

    #[cfg(feature = "http3")]
    pub(crate) fn has_quic_work(&self) -> bool {
        self.quic.has_work()
    }

    pub(crate) fn has_timer(&mut self) -> bool {
        self.resources.timers.pop_due(Time::NEVER).is_some()
    }
}
