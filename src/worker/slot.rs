//! One connection as the worker holds it, and what each event means for it.

use std::time::Duration;

use super::cut_guard::{CutGuard, PEEK_SIZE, Peeked};
use super::delivery::Delivery;
use super::grace::Grace;
use super::holding::{Holding, NEGLIGIBLE, Rank};
use super::in_line::InLine;
use super::newcomers::FirstInput;
use super::orphans::Orphan;
use super::pressure::SHORT_PATIENCE;
use super::resources::Resources;
use crate::backend::{ConnId, IoBackend, LARGE_SEND};
use crate::buffer::{ALWAYS_GRANTED, Output, Stall, StallJudge};
use crate::config::Limits;
use crate::logging;
use crate::message::ConnectionInfo;
use crate::metrics::{Refused, TimedOut};
use crate::proto::{Connection, Ending, Written};
use crate::service::ConnContext;
use crate::state::WorkerState;
use crate::sys::Time;
use crate::transport::{Layers, Transport};

const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
enum SlotState {
    /// The PROXY header or the TLS handshake is not complete.
    Handshaking {
        deadline: Time,
    },
    Serving,
    /// The socket has yet to take the last of the output.
    Finishing(Ending),
    /// The peer has yet to acknowledge the last of the output. Input is discarded.
    Flushing(Ending),
    /// The write side is shut, and input is discarded until it pauses or ends.
    Lingering(Box<Linger>),
    Closed(CloseCause),
}

#[derive(Debug, PartialEq, Eq)]
struct Linger {
    pause_ends: Time,
    all_ends: Time,
}

/// Why a socket was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CloseCause {
    /// The protocol has ended the connection in good order.
    Finished,
    /// A body without framing has broken off.
    Aborted,
    /// The peer has reset the connection, or cannot be reached.
    Broken,
    /// A probe has found that the peer has closed.
    Departed,
    /// The connection was half-closed or idle, and has given way to a new connection.
    Evicted,
    /// The connection held much and moved little, when memory was short.
    Shed,
    HandshakeTimeout,
    WriteTimeout,
    Shutdown,
}

/// How a connection that waits for a handler finds out that its peer has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probing {
    Off,
    Planned,
    /// The kernel sends probes. A Unix socket has none, and is looked at again and again.
    On,
}

/// Whether a connection waits in one of the worker's queues.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queued {
    No,
    /// It is in [`Resources::deferred`].
    Deferred,
    /// It is there because it has spent its slice, and gets no other before its turn.
    OutOfTime,
    /// Its first input is in [`Resources::newcomers`].
    Newcomer,
    /// It is in [`Resources::awaiting_memory`].
    ForMemory,
}

/// A socket with its transport, its protocol, its output and its timer.
///
/// Every idle connection pays for each field, so what few connections need is in a box.
pub(super) struct Slot {
    id: ConnId,
    connection: Connection,
    transport: Option<Box<Transport>>,
    info: ConnectionInfo,
    state: SlotState,
    /// Output that waits for the send under way.
    out: Output,
    holding: Option<Box<Holding>>,
    delivery: Delivery,
    /// All the bytes that have been read.
    received: u64,
    /// This connection's entry in the timers.
    timer: Time,
    grace: Grace,
    probing: Probing,
    /// When `probing` has its next step.
    probe_at: Time,
    cut_guard: CutGuard,
    /// The send under way has had to wait for the peer.
    stalled: bool,
    /// The protocol has stopped for lack of room in the output, or of time.
    blocked: bool,
    /// The kernel has been told to queue little output.
    is_paced: bool,
    queued: Queued,
    reading: bool,
    /// The socket's input has ended. Under TLS, the connection's may end before that.
    has_read_fin: bool,
}

impl Slot {
    pub(super) fn new(
        id: ConnId,
        info: ConnectionInfo,
        layers: &Layers,
        cut_guard: CutGuard,
        resources: &mut Resources,
    ) -> Self {
        let worker = &resources.worker;
        let transport = Transport::new(layers, &worker.memory);
        let state = match transport {
            Some(_) => SlotState::Handshaking { deadline: worker.now + worker.limits.head_timeout },
            None => SlotState::Serving,
        };
        let mut slot = Self {
            id,
            connection: Connection::new(worker),
            transport,
            info,
            state,
            out: Output::default(),
            holding: None,
            delivery: Delivery::new(),
            received: 0,
            timer: Time::NEVER,
            grace: Grace::default(),
            probing: Probing::Off,
            probe_at: Time::NEVER,
            cut_guard,
            stalled: false,
            blocked: false,
            is_paced: false,
            queued: Queued::No,
            reading: true,
            has_read_fin: false,
        };
        slot.arm_timer(resources);
        slot
    }

    #[inline(always)]
    pub(super) fn id(&self) -> ConnId {
        self.id
    }

    /// The output that the socket has yet to take, and whether a buffer is kept without any.
    #[cfg(all(test, feature = "tokio"))]
    pub(super) fn unsent(&self) -> (usize, bool) {
        let keeps_buffer = self.out.is_empty() && self.out.buffer.capacity() > 0;
        (self.out.len() + self.delivery.sending(), keeps_buffer)
    }

    /// The capacity of the output buffers, if the account does not have it.
    #[cfg(all(test, feature = "tokio"))]
    pub(super) fn borrowed_bytes(&self) -> usize {
        let sending =
            if self.delivery.sending() > 0 { self.delivery.sending_buffered() } else { 0 };
        if self.stalled { 0 } else { sending + self.out.buffer.capacity() }
    }

    /// Whether input still goes to the transport and to the protocol.
    #[inline(always)]
    fn is_serving(&self) -> bool {
        matches!(self.state, SlotState::Handshaking { .. } | SlotState::Serving)
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, SlotState::Closed(_))
    }

    /// Gives back what a closed connection holds. Returns an orphan if a handler is to run on.
    pub(super) fn release(mut self, resources: &mut Resources) -> Option<Orphan> {
        resources.timers.set(self.id, &mut self.timer, Time::NEVER);
        resources.half_closed.remove(self.id);
        resources.held_back.remove(self.id);
        resources.withholding_credit.remove(&self.id.token());
        self.leave_newcomers(resources);
        let Self { id, mut connection, info, state, out, .. } = self;
        resources.pool.put(out);
        logging::debug!("the connection of {:?} has ended: {state:?}", info.peer);
        let has_left =
            matches!(state, SlotState::Closed(CloseCause::Departed | CloseCause::Evicted));
        (has_left && connection.has_handler_to_finish()).then(|| {
            connection.end_input();
            Orphan::new(id, connection, info)
        })
    }

    #[inline(always)]
    pub(super) fn on_received(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let is_new = self.is_new();
        let arrived = resources.lag.date_input(self.id, is_new, backend, &resources.worker);
        self.note_arrival(arrived, backend, resources);
        if is_new && self.wait_as_newcomer(backend.received(), resources) {
            return;
        }
        self.take_input(backend.received(), resources);
        self.flush_and_rearm(backend, resources);
        if is_new {
            charge_newcomer(resources);
        }
    }

    /// Says what the next slice has to know in order to shed requests.
    #[inline(always)]
    fn note_arrival(&self, at: Time, backend: &impl IoBackend, resources: &Resources) {
        let worker = &resources.worker;
        worker.arrival.begin_input(at);
        if resources.lag.is_overloaded(worker.budget.last_checked()) {
            self.look_for_departure(backend, resources);
        }
    }

    #[cold]
    fn look_for_departure(&self, backend: &impl IoBackend, resources: &Resources) {
        if self.delivery.is_watched() {
            // A client that had gone would have answered the output that waits with a reset.
            return;
        }
        if self.has_read_fin
            || self.connection.has_input_ended()
            || backend.has_peer_shut_down(self.id)
        {
            let Resources { worker, lag, .. } = resources;
            let is_overloaded = lag.is_overloaded(worker.budget.last_checked());
            worker.arrival.set_closed(is_overloaded);
            if is_overloaded {
                worker.budget.watch();
            }
        }
    }

    /// Whether the connection has yet to get past its first input.
    #[inline(always)]
    fn is_new(&self) -> bool {
        self.delivery.written() == 0
            && (self.received == 0 || matches!(self.state, SlotState::Handshaking { .. }))
    }

    /// Returns whether a new connection's `input` has to wait for its turn, and has been kept.
    #[inline(never)]
    fn wait_as_newcomer(&mut self, input: &[u8], resources: &mut Resources) -> bool {
        let Resources { newcomers, worker, .. } = resources;
        let has_to_wait = match self.queued {
            Queued::No => self.is_serving() && !newcomers.has_time(),
            Queued::Newcomer => true,
            Queued::Deferred | Queued::OutOfTime | Queued::ForMemory => false,
        };
        if has_to_wait && newcomers.keep(self.id, input, worker) {
            self.queued = Queued::Newcomer;
            return true;
        }
        if let Some(mut kept) = self.leave_newcomers(resources) {
            self.take_input(kept.bytes.unused_mut(), resources);
        }
        resources.worker.budget.begin_slice();
        false
    }

    fn leave_newcomers(&mut self, resources: &mut Resources) -> Option<FirstInput> {
        if self.queued != Queued::Newcomer {
            return None;
        }
        self.queued = Queued::No;
        resources.newcomers.take(self.id)
    }

    /// Serves the input that has waited among the newcomers.
    pub(super) fn on_first_turn(
        &mut self,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        let Some(mut kept) = self.leave_newcomers(resources) else { return };
        self.note_arrival(kept.arrived, backend, resources);
        self.take_input(kept.bytes.unused_mut(), resources);
        if self.cut_guard.is_peeking() {
            self.peek(true, backend, resources);
        }
        if self.has_read_fin && !self.is_closed() {
            self.on_ended(backend, resources);
        } else if !self.is_closed() {
            self.flush_and_rearm(backend, resources);
        }
        charge_newcomer(resources);
    }

    #[inline(always)]
    fn take_input(&mut self, input: &mut [u8], resources: &mut Resources) {
        self.received += input.len() as u64;
        resources.worker.counters.bytes_received.add(input.len() as u64);
        if self.is_serving() {
            self.advance(input, resources);
        } else {
            self.discard_input(resources);
        }
    }

    /// Reads a Unix socket that the [`CutGuard`] peeks at.
    #[inline(never)]
    pub(super) fn on_readable(
        &mut self,
        is_end_ahead: bool,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        self.note_arrival(resources.worker.now, backend, resources);
        let is_new = self.is_new();
        if is_new && self.wait_as_newcomer(&[], resources) {
            return;
        }
        self.peek(is_end_ahead, backend, resources);
        if is_new {
            charge_newcomer(resources);
        }
    }

    fn peek(
        &mut self,
        is_end_ahead: bool,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        if !self.cut_guard.is_peeking() || !self.reading || self.has_read_fin {
            return;
        }
        let mut buffer = std::mem::take(&mut resources.peeked_input);
        buffer.resize(PEEK_SIZE, 0);
        let size = resources.read_limit.min(PEEK_SIZE);
        match self.cut_guard.peek(self.id, backend, &mut buffer[..size]) {
            Peeked::Input(input) => {
                let len = input.len();
                self.take_input(input, resources);
                let holds_byte = self.needs_unread_byte();
                self.cut_guard.consume(len, holds_byte, self.id, backend, &mut buffer);
                if !self.connection.may_reply_until_close() {
                    self.cut_guard.stop_peeking(self.id, backend);
                } else if is_end_ahead || len + 1 >= size {
                    // No event will announce what is behind this input.
                    self.defer(resources);
                }
                self.flush_and_rearm(backend, resources);
            }
            Peeked::Nothing => {}
            Peeked::End => self.on_ended(backend, resources),
            Peeked::Failure => self.on_failed(backend),
        }
        resources.peeked_input = buffer;
    }

    /// Whether a reply is under way that only a byte in the socket can guard. That byte takes up
    /// the peer's send buffer, so none is held while the request needs more input.
    fn needs_unread_byte(&self) -> bool {
        self.connection.may_reply_until_close()
            && match self.state {
                SlotState::Serving => self.connection.has_input_for_request(),
                SlotState::Finishing(_) | SlotState::Flushing(Ending::Abort) => true,
                _ => false,
            }
    }

    /// Makes a close reset the connection for as long as it could pass for the end of a reply.
    fn guard_against_cut(&mut self, backend: &mut impl IoBackend) {
        if self.cut_guard == CutGuard::HoldingByte && !self.needs_unread_byte() {
            self.cut_guard.release(self.id, backend);
        }
        let is_last_reply_stalled = self.stalled && self.connection.ending().is_some();
        if is_last_reply_stalled || self.connection.needs_reset_if_cut() {
            self.cut_guard.engage(self.id, backend);
        }
    }

    /// Has [`on_due`](Self::on_due) called in the next turn.
    fn defer(&mut self, resources: &mut Resources) {
        if self.queued == Queued::No {
            self.queued = Queued::Deferred;
            resources.deferred.push(self.id.token());
        }
    }

    #[cold]
    fn discard_input(&mut self, resources: &Resources) {
        let worker = &resources.worker;
        match &mut self.state {
            SlotState::Lingering(linger) => {
                linger.pause_ends = worker.now + worker.limits.linger_timeout;
            }
            // The peer is still sending, so a close now would draw a reset.
            SlotState::Finishing(ending @ (Ending::Requested | Ending::Close)) => {
                *ending = Ending::Linger;
            }
            _ => {}
        }
    }

    pub(super) fn on_ended(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.has_read_fin = true;
        if self.queued == Queued::Newcomer {
            return;
        }
        self.connection.end_input();
        match self.state {
            SlotState::Flushing(_) => self.check_delivery(backend, resources),
            SlotState::Lingering(_) => self.close_once_delivered(Ending::Close, backend, resources),
            _ => {}
        }
        if !self.is_closed() {
            self.proceed(backend, resources);
        }
    }

    pub(super) fn on_failed(&mut self, backend: &mut impl IoBackend) {
        let cause =
            if self.may_have_left_unnoticed() { CloseCause::Departed } else { CloseCause::Broken };
        self.close(backend, cause);
    }

    /// The reply is shorter than its head has said, which the client will see.
    pub(super) fn on_truncated(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.delivery.end_send();
        self.stalled = false;
        self.out.clear();
        self.state = SlotState::Finishing(Ending::Linger);
        self.flush_and_rearm(backend, resources);
    }

    #[inline(always)]
    pub(super) fn on_sent(
        &mut self,
        output: Output,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        resources.worker.counters.bytes_sent.add(self.delivery.end_send() as u64);
        resources.pool.put(output);
        let is_unusual =
            self.stalled || self.holding.is_some() || self.connection.has_input_ended();
        if is_unusual || self.is_waiting_for_send() {
            self.resume(backend, resources);
        }
    }

    /// Like [`on_sent`](Self::on_sent), for a send that was made early. A connection that has more
    /// to send waits for its turn, or it would get one after each of the others.
    pub(super) fn on_sent_early(
        &mut self,
        output: Output,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        if self.blocked {
            self.wait_for_turn(resources);
        }
        self.on_sent(output, backend, resources);
    }

    fn wait_for_turn(&mut self, resources: &mut Resources) {
        self.defer(resources);
        if self.queued == Queued::Deferred {
            self.queued = Queued::OutOfTime;
        }
    }

    #[inline(never)]
    fn resume(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let was_stalled = std::mem::take(&mut self.stalled);
        if was_stalled {
            self.note_progress(backend, resources);
        }
        if self.blocked && self.queued != Queued::OutOfTime {
            self.proceed(backend, resources)
        } else {
            self.flush_and_rearm(backend, resources)
        }
    }

    pub(super) fn on_stalled(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.stalled = true;
        resources.note_stall();
        self.guard_against_cut(backend);
        self.note_progress(backend, resources);
        self.count_memory(&resources.worker);
        self.arm_timer(resources);
    }

    /// The socket has taken output, and is full or nearly so.
    fn note_progress(&mut self, backend: &impl IoBackend, resources: &mut Resources) {
        let worker = &resources.worker;
        self.delivery.sample(self.unacknowledged(backend));
        // Reads the clock anew: the time that a large reply took to make must not count against the peer.
        self.delivery.restart_watch(backend.now(), worker.limits.write_timeout);
        self.connection.note_peer_is_reading(worker);
    }

    /// Gives a connection that was deferred its turn.
    pub(super) fn on_due(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.queued = Queued::No;
        self.on_woken(backend, resources);
        if self.cut_guard.is_peeking() && !self.is_closed() {
            self.peek(true, backend, resources);
        }
    }

    pub(super) fn on_woken(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        if self.queued == Queued::OutOfTime {
            return;
        }
        self.proceed(backend, resources);
        if self.cut_guard.is_peeking() && !self.is_closed() {
            self.guard_against_cut(backend);
        }
    }

    pub(super) fn on_drain(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        // The socket's queue holds no goodbye yet, so it shows exactly whether a reply is left.
        self.is_reply_outstanding(self.unacknowledged(backend));
        self.connection.restart_idle_time(&resources.worker);
        self.proceed(backend, resources);
    }

    /// Lets the protocol go on without new input.
    #[inline(never)]
    fn proceed(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        if self.is_serving() {
            self.note_arrival(resources.worker.budget.now(), backend, resources);
            if self.connection.has_input_ended() {
                self.look_for_departure(backend, resources);
            }
            self.advance(&mut [], resources);
        }
        self.flush_and_rearm(backend, resources);
    }

    // Input and output.

    /// How much more output the connection may make now.
    #[inline(always)]
    fn room(&self, resources: &Resources) -> usize {
        if self.stalled && resources.worker.memory.is_full() {
            return 0;
        }
        resources.room.saturating_sub(self.delivery.sending())
    }

    /// Gives the protocol this input, a slice of time, and as much room for output as the limits
    /// leave.
    #[inline(always)]
    fn advance(&mut self, input: &mut [u8], resources: &mut Resources) {
        resources.pool.fill(&mut self.out);
        if self.queued == Queued::OutOfTime
            || resources.is_overfull && self.wait_for_memory(resources)
        {
            resources.worker.budget.deny_slice();
        } else {
            resources.worker.budget.begin_slice();
        }
        if self.transport.is_some() {
            self.advance_through_transport(input, resources);
        } else {
            self.advance_directly(input, resources);
        }
        if !resources.worker.budget.has_time() {
            self.on_slice_spent(resources);
        }
        resources.lag.end_slice(&resources.worker);
    }

    #[cold]
    fn on_slice_spent(&mut self, resources: &mut Resources) {
        resources.worker.budget.watch();
        if self.blocked {
            self.wait_for_turn(resources);
        }
    }

    #[inline(always)]
    fn advance_directly(&mut self, input: &mut [u8], resources: &mut Resources) {
        let start = self.out.buffer.len();
        let mut context = ConnContext {
            room: self.room(resources),
            routes: &resources.routes,
            worker: &resources.worker,
            service: &mut resources.service,
            out: &mut self.out,
            direct: true,
            info: &self.info,
            token: self.id.token(),
        };
        let written = self.connection.advance(input, &mut context);
        self.blocked = context.is_full();
        self.delivery.note_output(written, self.out.buffer.len() - start);
        if let Some(ending) = self.connection.ending() {
            self.state = SlotState::Finishing(ending);
        }
    }

    #[inline(never)]
    fn advance_through_transport(&mut self, input: &mut [u8], resources: &mut Resources) {
        let room = self.room(resources);
        let Resources { routes, worker, service, plain_input, pool, .. } = resources;
        let is_hello = !input.is_empty() && self.delivery.written() == 0;
        let Some(transport) = &mut self.transport else { return };
        if is_hello
            && transport.is_tls()
            && worker.arrival.is_overdue(worker.budget.now(), worker.limits.max_queue_delay)
        {
            // Only a handshake could bring this client a 503, and that is the work to be saved.
            worker.counters.refused(Refused::Overload);
            self.state = SlotState::Finishing(Ending::Abort);
            self.transport = None;
            return;
        }
        let start = self.out.len();
        let plain = match transport.receive(input, plain_input, &mut self.info.peer, &mut self.out)
        {
            Ok(plain) => plain,
            Err(reason) => {
                worker.counters.refused(reason);
                self.delivery.note_output(Written::Reply, self.out.len() - start);
                self.state = SlotState::Finishing(Ending::Linger);
                // The input that was refused must not be held while the connection lingers.
                self.transport = None;
                return;
            }
        };
        if plain.ended {
            self.connection.end_input();
        }
        if matches!(self.state, SlotState::Handshaking { .. }) && !transport.is_handshaking() {
            self.state = SlotState::Serving;
            transport.describe(&mut self.info);
            if let Some(http2) = transport.chose_http2() {
                self.connection.negotiated(http2, worker);
            }
        }

        let has_unencrypted = transport.has_unencrypted();
        pool.fill(&mut transport.plain_output);
        // A connection whose keys are running out ends as it would in a drain of the whole worker.
        let is_worker_draining = worker.draining;
        worker.draining |= transport.must_drain();
        service.draft.head.http3_port = transport.http3_port;
        let mut context = ConnContext {
            routes,
            worker,
            service,
            out: &mut transport.plain_output,
            room: if has_unencrypted { 0 } else { room.saturating_sub(self.out.len()) },
            direct: false,
            info: &self.info,
            token: self.id.token(),
        };
        let written = self.connection.advance(plain.bytes, &mut context);
        self.blocked = context.is_full();
        worker.draining = is_worker_draining;
        service.draft.head.http3_port = None;
        let has_reply = has_unencrypted || written == Written::Reply && transport.has_unencrypted();
        if transport.encrypt(room, &mut self.out).is_err() {
            self.state = SlotState::Finishing(Ending::Abort);
            self.transport = None;
            return;
        }
        let written = if has_reply { Written::Reply } else { Written::Control };
        self.delivery.note_output(written, self.out.len() - start);
        if transport.has_unencrypted() {
            self.blocked = true;
            return;
        }
        pool.put(transport.plain_output.take());

        if let Some(ending) = self.connection.ending() {
            if ending != Ending::Abort {
                let start = self.out.len();
                transport.close(&mut self.out);
                self.delivery.note_output(Written::Control, self.out.len() - start);
            }
            // A TLS client still sends `close_notify`, whatever it has said in HTTP.
            let ending = if ending == Ending::Requested { Ending::Close } else { ending };
            self.state = SlotState::Finishing(ending);
        }
        self.transport.take_if(|transport| transport.is_transparent());
    }

    /// Whether anything has to happen as soon as the send under way is finished.
    #[inline(always)]
    fn is_waiting_for_send(&self) -> bool {
        self.blocked || !matches!(self.state, SlotState::Serving) || !self.out.is_empty()
    }

    /// Sends what there is, and brings reading and the timer in line with the connection's state.
    #[inline(always)]
    fn flush_and_rearm(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        if self.out.is_empty() {
            resources.pool.put(self.out.take());
        } else if self.delivery.sending() == 0 {
            let (len, buffered) = (self.out.len(), self.out.buffer.capacity());
            self.delivery.add_written(len);
            let sent = if matches!(self.state, SlotState::Finishing(Ending::Requested)) {
                std::hint::cold_path();
                backend.send_last(self.id, self.out.take())
            } else {
                backend.send(self.id, self.out.take())
            };
            match sent {
                Some(output) => {
                    resources.worker.counters.bytes_sent.add(len as u64);
                    resources.pool.put(output);
                }
                None => self.delivery.begin_send(len, buffered),
            }
        }
        let holds_much = self.holding.is_some() || self.delivery.sending() > LARGE_SEND;
        if self.is_waiting_for_send() || holds_much || !self.reading || !self.connection.is_idle() {
            self.rearm(backend, resources);
        } else if self.connection.deadline() < self.timer {
            self.arm_timer(resources);
        }
    }

    #[inline(never)]
    fn rearm(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        match self.state {
            _ if self.delivery.sending() > 0 => {
                // A half-closed connection gives way to new ones only once its send is finished.
                let is_awaited = self.is_waiting_for_send() || self.connection.has_input_ended();
                resources.must_not_sleep |= !self.stalled && is_awaited;
            }
            // A large reply has filled the output, but nothing waits behind it.
            SlotState::Serving if self.blocked && self.awaits_plain_request() => {
                self.blocked = false
            }
            SlotState::Handshaking { .. } | SlotState::Serving if self.blocked => {
                self.defer(resources);
            }
            SlotState::Finishing(ending) => self.finish(ending, backend, resources),
            _ => {}
        }
        if self.is_closed() {
            return;
        }
        self.guard_against_cut(backend);
        self.count_memory(&resources.worker);
        if self.blocked && !self.is_paced && self.connection.is_multiplexed() {
            // A small reply must not queue behind megabytes of another's in the kernel.
            self.is_paced = true;
            backend.limit_untransmitted(self.id);
        }
        // Even TLS records can draw answers, so reading stops while the peer takes no output.
        let is_jammed = self.stalled && self.out.len() > resources.worker.limits.max_unsent;
        let wants_input = !self.is_serving()
            || self.connection.wants_input(&resources.worker)
                && !is_jammed
                && resources.held_back.may_read(self.id);
        let reading = if resources.worker.memory.is_alerted() || self.in_line().is_some() {
            self.wait_in_line(wants_input, resources)
        } else {
            wants_input
        };
        if std::mem::replace(&mut self.reading, reading) != reading {
            if self.cut_guard.is_peeking() {
                self.defer(resources);
            } else {
                backend.set_reading(self.id, reading);
            }
        }
        if !reading || self.connection.has_input_ended() {
            self.watch_for_departure(resources);
        }
        self.arm_timer(resources);
    }

    /// Whether only new input can give this plain HTTP/1.1 connection more to do.
    fn awaits_plain_request(&self) -> bool {
        self.queued == Queued::No
            && self.transport.is_none()
            && self.connection.idle_deadline().is_some()
            && !self.connection.is_multiplexed()
            && !self.connection.has_input_ended()
    }

    // Deadlines.

    /// When the peer is late with its input, or a handler with its answer.
    #[inline]
    fn deadline(&self) -> Time {
        match self.state {
            SlotState::Handshaking { deadline } => deadline.min(self.connection.deadline()),
            // A connection whose peer is still reading its last reply is not idle.
            SlotState::Serving if self.delivery.is_watched() && self.connection.is_idle() => {
                Time::NEVER
            }
            SlotState::Serving => self.connection.deadline(),
            SlotState::Lingering(ref linger) => linger.pause_ends.min(linger.all_ends),
            SlotState::Finishing(_) | SlotState::Flushing(_) | SlotState::Closed(_) => Time::NEVER,
        }
    }

    /// When the deadline takes effect, which a grace may put off.
    fn expires_at(&self) -> Time {
        self.grace.expiry(self.deadline(), self.reading.then_some(self.received))
    }

    fn next_probe(&self) -> Time {
        if self.has_request_under_way() { self.probe_at } else { Time::NEVER }
    }

    fn has_request_under_way(&self) -> bool {
        matches!(self.state, SlotState::Serving) && !self.connection.is_idle()
    }

    #[inline(never)]
    fn arm_timer(&mut self, resources: &mut Resources) {
        let at = self.expires_at().min(self.delivery.next_sample()).min(self.next_probe());
        if at < self.timer {
            resources.timers.set(self.id, &mut self.timer, at);
        }
    }

    pub(super) fn on_timer(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.timer = Time::NEVER;
        if self.queued == Queued::Newcomer {
            // The peer has sent in time. The connection's first turn arms the timer again.
            return;
        }
        let now = resources.worker.now;
        if self.delivery.next_sample() <= now {
            self.check_delivery(backend, resources);
        }
        if self.has_request_under_way() {
            self.probe(backend, resources);
        }
        if self.expires_at() <= now
            && let Some(in_line) = self.in_line().filter(|in_line| in_line.is_waiting())
        {
            // The peer is not late. Its input goes on out of turn, and is refused if it cannot fit.
            in_line.let_through();
            self.rearm(backend, resources);
        }
        if self.expires_at() <= now {
            if !self.grant_grace(backend, now) {
                self.expire(backend, resources);
            } else if self.has_request_under_way() {
                // A handler's deadline needs no grace, and takes effect when the handler is polled.
                self.proceed(backend, resources);
            }
        }
        if !self.is_closed() {
            self.arm_timer(resources);
        }
    }

    /// Returns whether the deadline, which has passed, has to wait.
    fn grant_grace(&mut self, backend: &impl IoBackend, now: Time) -> bool {
        let unread = if self.reading { backend.unread(self.id) } else { 0 };
        let queued = unread.saturating_sub(self.cut_guard.held_len());
        self.grace.grant(self.deadline(), self.received, queued, now)
    }

    fn expire(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let worker = &resources.worker;
        match self.state {
            SlotState::Handshaking { deadline } if deadline <= worker.now => {
                worker.counters.timed_out(TimedOut::Handshake);
                return self.close(backend, CloseCause::HandshakeTimeout);
            }
            SlotState::Lingering(_) => {
                return self.close_once_delivered(Ending::Close, backend, resources);
            }
            _ => {}
        }
        if !self.delivery.is_watched() {
            let unacknowledged = self.unacknowledged(backend);
            let has_moved = self.delivery.sample(unacknowledged);
            if self.is_reply_outstanding(unacknowledged) && has_moved {
                // The peer may only seem silent because it is still reading. A deadline that is not
                // about silence stays as it is, and takes effect in the next turn.
                self.delivery.restart_watch(worker.now, worker.limits.write_timeout);
                self.connection.note_peer_is_reading(worker);
                return self.proceed(backend, resources);
            }
        }
        self.grace = Grace::default();
        if !self.reading {
            self.connection.note_input_is_waiting(worker);
        }
        self.connection.expire(worker);
        self.proceed(backend, resources);
    }

    /// Samples the output that waits for the peer, and applies the write timeout.
    fn check_delivery(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let worker = &resources.worker;
        let unacknowledged = self.unacknowledged(backend);
        let has_moved = self.delivery.sample(unacknowledged);
        let is_delivered = !self.stalled && !self.is_reply_outstanding(unacknowledged);
        if is_delivered {
            self.delivery.end_watch();
        } else if !self.delivery.keep_waiting(has_moved, worker.now, worker.limits.write_timeout) {
            worker.counters.timed_out(TimedOut::Write);
            return self.close(backend, CloseCause::WriteTimeout);
        }
        match self.state {
            SlotState::Flushing(ending) if is_delivered => {
                self.on_flushed(ending, backend, resources)
            }
            SlotState::Serving if has_moved || is_delivered => {
                self.connection.note_peer_is_reading(worker);
                self.proceed(backend, resources);
            }
            _ => {}
        }
    }

    /// The peer has half-closed, or is not being read. Either way its close would go unnoticed.
    fn watch_for_departure(&mut self, resources: &mut Resources) {
        let worker = &resources.worker;
        self.plan_probes(worker);
        // A connection with output on its way is not evicted: that output shows whether the peer is there.
        let gives_way = self.connection.has_input_ended()
            && self.has_request_under_way()
            && self.delivery.sending() == 0
            && !self.blocked;
        if gives_way {
            resources.half_closed.insert(self.id, worker.now);
        } else {
            resources.half_closed.remove(self.id);
        }
    }

    fn plan_probes(&mut self, worker: &WorkerState) {
        if self.probing == Probing::Off {
            self.probing = Probing::Planned;
            self.probe_at = worker.now + probe_interval(&worker.limits);
        }
    }

    fn probe(&mut self, backend: &mut impl IoBackend, resources: &Resources) {
        let worker = &resources.worker;
        let interval = probe_interval(&worker.limits);
        match self.probing {
            Probing::Off => return self.plan_probes(worker),
            _ if worker.now < self.probe_at => return,
            Probing::Planned => backend.start_probes(self.id, interval),
            Probing::On => {}
        }
        self.probing = Probing::On;
        self.probe_at = worker.now + interval;
        if self.may_have_left_unnoticed() && backend.has_hung_up(self.id) {
            self.close(backend, CloseCause::Departed);
        }
    }

    fn may_have_left_unnoticed(&self) -> bool {
        self.probing == Probing::On && (self.has_read_fin || !self.reading)
    }

    // Closing.
    //
    // Input that reaches a closed socket draws a reset, and a reset drops all the output that the
    // kernel still holds. So the socket stays open until the peer has acknowledged its replies. A
    // mere goodbye behind them, such as `close_notify` or GOAWAY, gets the linger timeout.

    /// The socket has taken the last of the output.
    fn finish(&mut self, ending: Ending, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.blocked = false;
        if ending != Ending::Abort {
            self.cut_guard.release(self.id, backend);
        }
        match ending {
            // Waiting for the acknowledgement would cost each short connection one more wake-up.
            // No reset threatens, since this client sends no more. If its reply is on the wire,
            // the kernel can do the rest, unless the process and its network are about to go.
            Ending::Requested
                if !resources.worker.draining
                    && backend.has_transmitted(self.id, self.delivery.written()) =>
            {
                self.close(backend, CloseCause::Finished);
            }
            Ending::Linger if !self.has_read_fin => {
                backend.shutdown(self.id);
                self.linger(resources);
            }
            _ => self.close_once_delivered(ending, backend, resources),
        }
    }

    fn linger(&mut self, resources: &Resources) {
        let worker = &resources.worker;
        self.state = SlotState::Lingering(Box::new(Linger {
            pause_ends: worker.now + worker.limits.linger_timeout,
            all_ends: worker.now + worker.limits.linger_total_timeout,
        }));
    }

    fn close_once_delivered(
        &mut self,
        ending: Ending,
        backend: &mut impl IoBackend,
        resources: &Resources,
    ) {
        let unacknowledged = self.unacknowledged(backend);
        let needs_shutdown =
            ending != Ending::Abort && matches!(self.state, SlotState::Finishing(_));
        if !self.is_reply_outstanding(unacknowledged) {
            if unacknowledged > 0 && needs_shutdown && !self.has_read_fin {
                backend.shutdown(self.id);
                return self.linger(resources);
            }
            let cause =
                if ending == Ending::Abort { CloseCause::Aborted } else { CloseCause::Finished };
            return self.close(backend, cause);
        }
        if needs_shutdown {
            backend.shutdown(self.id);
        }
        self.state = SlotState::Flushing(ending);
        let worker = &resources.worker;
        if self.delivery.sample(unacknowledged) {
            self.delivery.end_watch();
        }
        self.delivery.watch_closely(worker.now);
    }

    /// The peer has acknowledged all that a close was waiting for.
    fn on_flushed(&mut self, ending: Ending, backend: &mut impl IoBackend, resources: &Resources) {
        match ending {
            Ending::Abort => self.close(backend, CloseCause::Aborted),
            _ if self.has_read_fin => self.close(backend, CloseCause::Finished),
            // A slow client has yet to read the end, and may send while it does.
            _ => self.linger(resources),
        }
    }

    /// The bytes that the peer has yet to acknowledge, without our FIN.
    fn unacknowledged(&self, backend: &impl IoBackend) -> usize {
        let has_sent_fin = match self.state {
            SlotState::Flushing(ending) => ending != Ending::Abort,
            SlotState::Lingering(_) => true,
            _ => false,
        };
        backend.unacknowledged(self.id).saturating_sub(has_sent_fin.into())
    }

    /// Whether the peer lacks part of a reply, if it has yet to acknowledge so many bytes.
    fn is_reply_outstanding(&mut self, unacknowledged: usize) -> bool {
        if self.delivery.sending() > 0 || !self.out.is_empty() {
            // The socket has yet to get the end of the output, so its queue may end with anything.
            return unacknowledged > 0;
        }
        self.delivery.is_reply_outstanding(unacknowledged)
    }

    /// Closes a half-closed connection, to make room for a new one.
    pub(super) fn evict(&mut self, backend: &mut impl IoBackend) {
        self.close(backend, CloseCause::Evicted);
    }

    /// If the connection waits for a request: when it is closed for that, and whether it has had one.
    pub(super) fn idle_deadline(&self) -> Option<(Time, bool)> {
        let is_waiting = match self.state {
            SlotState::Handshaking { .. } => self.received == 0,
            SlotState::Serving => !self.delivery.is_watched(),
            _ => false,
        };
        let is_at_rest = self.queued == Queued::No && self.delivery.sending() == 0;
        self.connection.idle_deadline().filter(|_| is_waiting && is_at_rest && self.out.is_empty())
    }

    /// Whether the socket has no input, and no part of a reply, which a close would lose.
    pub(super) fn has_nothing_to_lose(&mut self, backend: &impl IoBackend) -> bool {
        backend.unread(self.id) == 0 && !self.is_reply_outstanding(self.unacknowledged(backend))
    }

    /// Closes an idle connection, to make room for a new one. Its goodbye gets no time to arrive.
    pub(super) fn evict_idle(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        match &mut self.transport {
            _ if self.state != SlotState::Serving => {}
            Some(transport) => {
                self.connection.end_idle(&mut transport.plain_output.buffer);
                self.advance_through_transport(&mut [], resources);
            }
            None => self.connection.end_idle(&mut self.out.buffer),
        }
        if !self.out.is_empty() {
            backend.send_last(self.id, self.out.take());
        }
        self.close(backend, CloseCause::Evicted);
    }

    /// Closes a connection because the memory is full.
    pub(super) fn shed(&mut self, backend: &mut impl IoBackend) {
        self.close(backend, CloseCause::Shed);
    }

    /// Closes at the end of a shutdown.
    pub(super) fn cut_off(&mut self, backend: &mut impl IoBackend) {
        self.close(backend, CloseCause::Shutdown);
    }

    fn close(&mut self, backend: &mut impl IoBackend, cause: CloseCause) {
        // A reset cannot pass for the end of a reply, and it frees what the kernel holds for a
        // peer that does not read.
        let reset = match cause {
            CloseCause::Aborted | CloseCause::Shed | CloseCause::WriteTimeout => true,
            CloseCause::Evicted => self.connection.needs_reset_if_cut(),
            CloseCause::Shutdown => match self.state {
                SlotState::Finishing(Ending::Abort) | SlotState::Flushing(Ending::Abort) => true,
                _ => self.stalled || self.is_serving() && !self.connection.is_idle(),
            },
            CloseCause::HandshakeTimeout => self.stalled,
            CloseCause::Finished | CloseCause::Broken | CloseCause::Departed => false,
        };
        if cause == CloseCause::Evicted && !reset {
            self.cut_guard.release(self.id, backend);
        }
        backend.close(self.id, reset);
        self.state = SlotState::Closed(cause);
    }

    // Memory.

    /// Stops reading, because a handler has filled a queue too fast.
    pub(super) fn on_held_back(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.rearm(backend, resources);
    }

    /// Returns whether the connection has to wait until memory has been freed.
    #[cold]
    fn wait_for_memory(&mut self, resources: &mut Resources) -> bool {
        let has_to_wait = self.connection.can_wait_for_memory();
        if has_to_wait && self.queued == Queued::No {
            self.queued = Queued::ForMemory;
            // A client that has taken a reply before goes ahead of a crowd that may take none.
            if self.connection.has_had_request() {
                resources.awaiting_memory.push_front(self.id.token());
            } else {
                resources.awaiting_memory.push_back(self.id.token());
            }
        }
        has_to_wait
    }

    fn in_line(&self) -> Option<&InLine> {
        self.holding.as_ref()?.in_line.as_deref()
    }

    /// Takes, keeps or gives up a place in the line for input. Returns whether to read.
    #[cold]
    fn wait_in_line(&mut self, wants_input: bool, resources: &mut Resources) -> bool {
        let worker = &resources.worker;
        let arriving = match (&self.state, &self.transport) {
            (SlotState::Handshaking { .. }, Some(transport)) => transport.held_bytes(),
            (SlotState::Serving, _) => self.connection.arriving_bytes(),
            _ => 0,
        };
        if self.connection.withholds_credit() {
            resources.withholding_credit.insert(self.id.token());
        }
        let place = self.holding.as_mut().and_then(|holding| holding.in_line.take());
        // One that pauses for its reader keeps its place, or all bodies would grow in turns.
        let needs_place = wants_input || place.is_some();
        if !needs_place || arriving <= ALWAYS_GRANTED || !worker.memory.is_input_short() {
            return wants_input;
        }
        let held = arriving.max(self.connection.held_bytes());
        let place = place.filter(|place| !place.is_served(held, self.received, worker));
        // Windows slow a stream down by itself, where a pause would hold up all the others.
        if place.is_none()
            && self.connection.is_multiplexed()
            && !worker.memory.is_input_nearly_full()
        {
            return wants_input;
        }
        let place = place.unwrap_or_else(|| InLine::new(self.id, self.received, worker));
        let holding = self.holding.get_or_insert_with(|| Holding::new(worker));
        holding.in_line.insert(place).may_read(held, self.received, worker) && wants_input
    }

    /// Shows `judge` the input that waits for more from the peer, and refuses what it picks.
    pub(super) fn refuse_stalled(
        &mut self,
        judge: &mut StallJudge,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        let (id, worker) = (self.id, &resources.worker);
        if let Some(holding) = &mut self.holding {
            holding.in_line.take_if(|place| place.is_idle(worker.now));
        }
        let is_waiting = self.in_line().is_some_and(InLine::is_waiting);
        if !self.reading && !is_waiting || self.queued != Queued::No {
            return;
        }
        let read_for = self.in_line().map_or(Duration::MAX, |place| place.read_for(worker.now));
        // Input that waits in the socket may be another stream's, so it only earns more time.
        let is_shared = self.connection.is_multiplexed() && !is_waiting;
        let mut judge = |stall: Stall| match stall.at_most(read_for) {
            stall if stall.still_for < SHORT_PATIENCE || backend.unread(id) == 0 => judge(stall),
            stall => is_shared && judge(stall.at_most(stall.still_for / 4)),
        };
        match (&self.state, &self.transport) {
            (SlotState::Handshaking { deadline }, Some(transport)) => {
                let still_for =
                    worker.limits.head_timeout.saturating_sub(deadline.since(worker.now));
                if judge(Stall { bytes: transport.held_bytes(), still_for }) {
                    worker.counters.refused(Refused::NoMemory);
                    self.shed(backend);
                }
            }
            (SlotState::Serving, _) if self.connection.refuse_stalled(&mut judge, worker) => {
                self.proceed(backend, resources);
            }
            _ => {}
        }
    }

    /// Brings the account in line with the output that waits.
    fn count_memory(&mut self, worker: &WorkerState) {
        let is_waiting =
            self.delivery.sending() > 0 && (self.stalled || self.delivery.sending() > LARGE_SEND);
        if !is_waiting && self.held_bytes() <= NEGLIGIBLE && self.in_line().is_none() {
            self.holding = None;
            return;
        }
        let sending = if is_waiting { self.delivery.sending_buffered() } else { 0 };
        let unencrypted =
            self.transport.as_ref().map_or(0, |transport| transport.plain_output.buffer.capacity());
        let holding = self.holding.get_or_insert_with(|| Holding::new(worker));
        holding.count(sending + self.out.buffer.capacity() + unencrypted);
    }

    fn held_bytes(&self) -> usize {
        let transport = self.transport.as_ref().map_or(0, |transport| transport.held_bytes());
        self.delivery.sending() + self.out.len() + transport + self.connection.held_bytes()
    }

    /// Returns `None` if the connection holds little, or not for lack of the peer's taking it.
    pub(super) fn rank(&mut self, backend: &impl IoBackend, worker: &WorkerState) -> Option<Rank> {
        if self.holding.is_none() && !self.connection.is_multiplexed() {
            return None;
        }
        let held = self.held_bytes().max(self.holding.as_deref().map_or(0, Holding::counted));
        // Credit may be among the input that waits in line.
        let is_read = !self.in_line().is_some_and(InLine::is_waiting);
        let waits_for_peer = self.stalled || is_read && self.connection.is_waiting_for_credit();
        if held <= NEGLIGIBLE || !waits_for_peer || self.queued == Queued::ForMemory {
            self.holding.iter_mut().for_each(|holding| holding.excuse());
            return None;
        }
        let unsent = self.delivery.sending().saturating_sub(backend.stalled_offset(self.id));
        let untaken = (unsent + self.unacknowledged(backend)) as u64;
        let taken = self.delivery.written().saturating_sub(untaken);
        let holding = self.holding.get_or_insert_with(|| Holding::new(worker));
        Some(holding.rank(held, taken, worker.budget.now(), worker))
    }
}

/// Counts the slice that has just ended as one of the newcomers'.
#[inline(never)]
fn charge_newcomer(resources: &mut Resources) {
    let budget = &resources.worker.budget;
    resources.newcomers.charge(budget.now().since(budget.slice_began()));
}

/// A peer that has gone is found within two intervals, and so within the idle timeout.
fn probe_interval(limits: &Limits) -> Duration {
    (limits.idle_timeout / 2).min(LONGEST_PROBE_INTERVAL)
}
