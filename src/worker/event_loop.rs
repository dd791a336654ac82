//! The loop that joins a backend to the transport and the protocols.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::balancer::BalancerHandle;
use super::control::{Control, Order};
use super::cut_guard::CutGuard;
use super::orphans::Orphans;
use super::release::MemoryRelease;
use super::reserve::ReserveUse;
use super::resources::Resources;
use super::served_address::{ServedAddress, Steered};
use super::slot::Slot;
use super::warnings::Warnings;
use crate::backend::{Accepted, ConnId, IoBackend, IoEvent, NewSocket, is_listener_dead};
use crate::logging;
use crate::metrics::TimedOut;
use crate::sys::Time;

/// Connections that are due together make their output first and then send it, this many at a time.
const DUE_PER_ROUND: usize = 32;

const ACCEPTS_PER_TURN: usize = 64;

/// How soon accepting is tried again when descriptors ran out and no connection has closed.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// An excess within the account's margin is borne for this long, since readers may clear it.
const PATIENCE: Duration = Duration::from_secs(1);

/// What sets a worker apart, besides its backend and its routes.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// One for each of the server's addresses.
    pub(crate) addresses: Vec<ServedAddress>,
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

pub(crate) struct EventLoop<B: IoBackend> {
    backend: B,
    /// Indexed like the backend's own table.
    slots: Vec<Option<Slot>>,
    orphans: Orphans,
    resources: Resources,
    options: Options,
    /// `None` if connections stay where the kernel puts them.
    balancer_handle: Option<BalancerHandle<B::Socket>>,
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

impl<B: IoBackend> EventLoop<B> {
    /// A worker that accepts from its first turn on.
    pub(crate) fn new(
        backend: B,
        resources: Resources,
        options: Options,
        balancer_handle: Option<BalancerHandle<B::Socket>>,
        control: Arc<Control>,
    ) -> Self {
        resources.service.wakes.set_worker(Arc::clone(&control.event_fd).into());
        crate::sys::keep_spare_memory();
        let mut worker = Self {
            backend,
            slots: Vec::with_capacity(crate::backend::FIRST_CAPACITY),
            orphans: Orphans::default(),
            resources,
            options,
            balancer_handle,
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
    pub(crate) fn has_mail(&self) -> bool {
        self.balancer_handle.as_ref().is_some_and(BalancerHandle::has_mail)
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
    fn on_event(&mut self, event: IoEvent) -> io::Result<()> {
        match event {
            IoEvent::Received(conn) => self
                .with_slot(conn, |slot, backend, resources| slot.on_received(backend, resources)),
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
        if let Some(balancer_handle) = &self.balancer_handle {
            balancer_handle.leave();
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
        self.slots.iter().flatten().map(Slot::id).collect()
    }

    // New connections.

    /// Takes what a listener has, as far as there is room.
    #[inline(never)]
    fn accept(&mut self, listener: usize) -> io::Result<()> {
        self.publish_load();
        for accepted in 0..ACCEPTS_PER_TURN {
            if self.accepting != Accepting::Yes || !self.has_room() {
                break;
            }
            match self.accept_one(listener) {
                Ok(None) => break,
                Ok(Some(arrival)) => self.assign(arrival),
                Err(error) if is_listener_dead(&error) => {
                    let message = format!("a listener is dead: {error}");
                    return Err(io::Error::new(error.kind(), message));
                }
                // accept(2) lacks a descriptor even when the queue is empty. Only the first call is
                // sure to have a connection to make room for. If another waits, the next turn says so.
                Err(_) if accepted > 0 => break,
                Err(error) => {
                    self.pause_accepting(&error);
                    self.free_a_descriptor();
                }
            }
        }
        Ok(())
    }

    fn accept_one(&mut self, listener: usize) -> io::Result<Option<Accepted<B::Socket>>> {
        match &self.options.reserve {
            ReserveUse::None => self.backend.accept(listener),
            ReserveUse::Respects(reserve) => {
                reserve.refill()?;
                self.backend.accept(listener)
            }
            ReserveUse::Draws(reserve) => reserve.lend_to_admin(|| self.backend.accept(listener)),
        }
    }

    /// Serves a new connection here, or posts it to a worker that has fewer.
    fn assign(&mut self, mut arrival: Accepted<B::Socket>) {
        let stays = self.balancer_handle.is_none()
            || self.run_state != RunState::Serving
            || self.is_steered(&arrival);
        if let Some(BalancerHandle { balancer, index, counted }) = &mut self.balancer_handle {
            balancer.wake_rescuer();
            if !stays {
                let chosen = balancer.claim_least_loaded(*index);
                if chosen == *index {
                    *counted += 1;
                } else if let Err(returned) = balancer.send(chosen, arrival) {
                    arrival = returned;
                } else {
                    return;
                }
            }
        }
        self.admit(arrival);
    }

    fn is_steered(&self, arrival: &Accepted<B::Socket>) -> bool {
        let may_be = match &self.options.addresses[arrival.address].steered {
            steered @ Steered::Remote(_) if steered.is_on() => {
                arrival.peer.is_some_and(|peer| !arrival.socket.is_from_this_host(peer.ip()))
            }
            steered => steered.is_on(),
        };
        // A connection that arrives on a CPU without a worker has come here by the kernel's hash.
        may_be && arrival.socket.arrives_on_this_cpu()
    }

    /// Takes the connections that others have accepted for this worker, as far as there is room.
    #[inline(never)]
    fn receive_mail(&mut self) {
        while self.has_room()
            && let Some(balancer_handle) = &mut self.balancer_handle
            && let Some(arrival) = balancer_handle.balancer.receive(balancer_handle.index)
        {
            balancer_handle.counted += 1;
            self.admit(arrival);
        }
    }

    fn admit(&mut self, Accepted { socket, address, peer }: Accepted<B::Socket>) {
        let limit = self.resources.service.limits.max_connections;
        if self.open >= limit {
            self.evict_half_closed();
        }
        let is_local = self.options.count_local && socket.arrives_on_this_cpu();
        let info = self.options.addresses[address].describe(&socket, peer);
        let conn = match self.backend.adopt(socket) {
            Ok(conn) => conn,
            Err(error) => return self.pause_accepting(&error),
        };
        let counters = &self.resources.service.counters;
        counters.accepted.add(1);
        counters.accepted_locally.add(is_local.into());
        if self.slots.len() <= conn.index() {
            self.slots.resize_with(conn.index() + 1, || None);
        }
        let served_address = &self.options.addresses[address];
        let cut_guard = match served_address.address {
            Some(_) => CutGuard::Off,
            None => CutGuard::start_peeking(conn, &mut self.backend),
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
        let service = &self.resources.service;
        service.counters.limit_reached.add(1);
        if self.warnings.connection_limit.is_due(service.now) {
            logging::warn!(
                "a worker has reached its limit of {} connections (CORELANE_MAX_CONNECTIONS): \
                 half-closed ones give way to new ones, and otherwise those wait",
                self.open
            );
        }
    }

    /// Descriptors belong to the whole process, so any worker's half-closed connection will do.
    fn free_a_descriptor(&mut self) {
        match &self.balancer_handle {
            Some(it) if self.resources.half_closed.is_empty() => it.balancer.ask_for_descriptor(),
            _ => self.evict_half_closed(),
        }
    }

    /// Closes the connection that has been half-closed and quiet for longest.
    fn evict_half_closed(&mut self) {
        if let Some(conn) = self.resources.half_closed.oldest() {
            self.resources.service.counters.evicted.add(1);
            self.with_slot(conn, |slot, backend, _| slot.evict(backend));
        }
    }

    /// The connections that cannot be made to give way.
    #[inline]
    fn load(&self) -> usize {
        self.open - self.resources.half_closed.len()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.load() < self.resources.service.limits.max_connections
            && self.run_state != RunState::Stopped
    }

    /// Brings the balancer and the listeners in line with the worker's connections.
    #[inline]
    fn regulate_accepting(&mut self) {
        if !self.resources.half_closed.is_empty()
            && self.balancer_handle.as_ref().is_some_and(|it| it.balancer.take_descriptor_request())
        {
            self.evict_half_closed();
        }
        if let Accepting::Paused { awaited_closes, .. } = self.accepting
            && self
                .balancer_handle
                .as_ref()
                .is_some_and(|it| it.balancer.awaited_closes() != awaited_closes)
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

    fn start_accepting(&mut self) {
        if let Some(balancer_handle) = &self.balancer_handle {
            // A request that nobody could meet must not cost a connection after the shortage.
            balancer_handle.balancer.take_descriptor_request();
        }
        match self.backend.set_accepting(true) {
            Ok(()) => self.accepting = Accepting::Yes,
            Err(error) => self.pause_accepting(&error),
        }
    }

    #[inline]
    fn publish_load(&mut self) {
        let load = self.load();
        if let Some(BalancerHandle { balancer, index, counted }) = &mut self.balancer_handle
            && *counted != load
        {
            balancer.add_load(*index, load as i32 - *counted as i32);
            *counted = load;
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
        if let ReserveUse::Draws(reserve) = &self.options.reserve {
            // If it stays short, the next close or accept tries again.
            let _ = reserve.refill();
        }
        if self.balancer_handle.as_ref().is_some_and(|it| it.balancer.take_awaited_close()) {
            self.has_close_to_announce = true;
            self.resources.hurry = true;
        }
    }

    #[cold]
    fn announce_close(&mut self) {
        self.has_close_to_announce = false;
        if let Some(balancer_handle) = &self.balancer_handle {
            balancer_handle.balancer.announce_close();
        }
    }

    #[cold]
    fn pause_accepting(&mut self, error: &io::Error) {
        let now = self.resources.service.now;
        if self.warnings.accept.is_due(now) {
            let cure = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the limit with `ulimit -n` or LimitNOFILE=",
                _ => "",
            };
            logging::warn!("new connections have to wait, with {} open: {error}{cure}", self.open);
        }
        let awaited_closes =
            self.balancer_handle.as_ref().map_or(0, |it| it.balancer.await_close());
        self.stop_accepting(Accepting::Paused { until: now + ACCEPT_RETRY, awaited_closes });
    }

    // Memory.

    #[inline(always)]
    fn watch_memory(&mut self) {
        if self.resources.service.memory.is_full() {
            self.relieve_memory();
        } else {
            self.shedding = None;
        }
    }

    #[cold]
    fn relieve_memory(&mut self) {
        let (memory, now) = (&self.resources.service.memory, self.resources.service.now);
        let (at, margin) = (now + PATIENCE, memory.margin());
        let due = self.shedding.get_or_insert(Shedding { at, at_excess: margin });
        if now < due.at && memory.excess() <= due.at_excess {
            return;
        }
        self.shed();
        // What is left is not the connections' to free. Do not search them again at each event.
        let excess = self.resources.service.memory.excess();
        self.shedding = (excess > 0).then_some(Shedding { at, at_excess: excess + margin });
    }

    fn shed(&mut self) {
        let service = &self.resources.service;
        let slots = self.slots.iter().flatten();
        let mut ranked: Vec<_> =
            slots.filter_map(|slot| Some((slot.rank(service)?, slot.id()))).collect();
        ranked.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let mut count = 0;
        while self.resources.service.memory.is_full()
            && let Some((_, conn)) = ranked.pop()
        {
            self.with_slot(conn, |slot, backend, _| slot.shed(backend));
            count += 1;
        }
        let service = &self.resources.service;
        service.counters.shed.add(count);
        if count > 0 && self.warnings.memory.is_due(service.now) {
            logging::warn!(
                "a worker has reached its bound of {} bytes of memory (CORELANE_MAX_MEMORY), and \
                 closes the connections that hold most and move least: {} so far",
                service.memory.limit(),
                service.counters.shed.get(),
            );
        }
    }
}

/// What a runtime needs in order to run the loop as one of its tasks.
#[cfg(feature = "tokio")]
impl<B: IoBackend> EventLoop<B> {
    pub(crate) fn service(&mut self) -> &mut crate::service::Service {
        &mut self.resources.service
    }

    /// Starts what the turn has queued, and returns whether another is due at once.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        Ok(self.backend.flush()? || self.has_work_ready())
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
        self.resources.service.memory.total()
    }

    /// For each slot, its unsent output, and whether it keeps a buffer without any.
    pub(crate) fn unsent(&self) -> impl Iterator<Item = (usize, bool)> {
        self.slots.iter().flatten().map(Slot::unsent)
    }

    pub(crate) fn has_timer(&mut self) -> bool {
        self.resources.timers.pop_due(Time::NEVER).is_some()
    }
}
