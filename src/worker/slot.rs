//! One connection as the worker holds it, and what each event means for it.

use std::time::Duration;

use super::cut_guard::{CutGuard, PEEK_SIZE, Peeked};
use super::delivery::Delivery;
use super::orphans::Orphan;
use super::resources::Resources;
use crate::backend::{ConnId, IoBackend, LARGE_SEND};
use crate::buffer::{Output, Reservation};
use crate::config::Limits;
use crate::logging;
use crate::message::ConnectionInfo;
use crate::metrics::TimedOut;
use crate::proto::{Connection, Ending, Written};
use crate::service::{ConnContext, Service};
use crate::sys::Time;
use crate::transport::{Layers, Transport};

/// A worker that comes late to a deadline has been stopped or blocked, and the peer may have been
/// waiting for it. The peer gets as long again to react, up to this.
const LONGEST_GRACE: Duration = Duration::from_secs(1);

/// How often a deadline waits for input that has come meanwhile. A TLS handshake and its first
/// request take three flights, and a peer that floods must not put it off for ever.
const MOST_EXTENSIONS: u8 = 3;

const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(30);

/// A connection that holds no more than this is never shed. Moving less is standing still.
const NEGLIGIBLE: usize = 16 * 1024;

/// Any peer takes some output at first, until its buffers are full. One that still does so after
/// this long is reading.
const BUFFERS_FILL_WITHIN: Duration = Duration::from_millis(250);
/// A reader that has stood still for this long is no longer taken for one.
const READER_PAUSES_FOR: Duration = Duration::from_secs(5);
/// How long the peer that has the largest reply may stand still before it has shown that it reads.
const TRIAL: Duration = Duration::from_secs(1);

/// The connection with the greatest rank is shed first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    peer: PeerKind,
    byte_milliseconds: u128,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PeerKind {
    Reading,
    /// It has only just got the reply that is exempt from the bound, and may turn out to read.
    OnTrial,
    Stuck,
}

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
    /// The connection was half-closed, and has given way to a new connection.
    Evicted,
    /// The connection held much and moved little, when the worker's memory was full.
    Shed,
    HandshakeTimeout,
    WriteTimeout,
    Shutdown,
}

/// A deadline that has passed, and is not judged until the input that was waiting has been read.
struct Grace {
    deadline: Time,
    /// The connection's count of received bytes, once that input is read.
    received: u64,
    ends: Time,
    count: u8,
}

/// How a connection that waits for a handler finds out that its peer has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probing {
    Off,
    Planned,
    /// The kernel sends probes. A Unix socket has none, and is looked at again and again.
    On,
}

/// The record of a connection that holds more than a little, or whose output waits for its peer.
struct Holding {
    buffers: Reservation,
    since: Time,
    /// The bytes received and written, and the time, when the connection had last moved.
    moved: u64,
    moved_at: Time,
}

/// Every idle connection pays for each field, so what few of them need is in a box.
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
    grace: Option<Box<Grace>>,
    probing: Probing,
    /// When `probing` has its next step.
    probe_at: Time,
    cut_guard: CutGuard,
    /// The send under way has had to wait for the peer.
    stalled: bool,
    /// The protocol has stopped for lack of room in the output.
    blocked: bool,
    /// The kernel has been told to queue little output.
    is_paced: bool,
    /// The connection is in [`Resources::deferred`].
    queued: bool,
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
        let service = &resources.service;
        let transport = Transport::new(layers, &service.memory);
        let state = match transport {
            Some(_) => {
                SlotState::Handshaking { deadline: service.now + service.limits.head_timeout }
            }
            None => SlotState::Serving,
        };
        let mut slot = Self {
            id,
            connection: Connection::new(service),
            transport,
            info,
            state,
            out: Output::default(),
            holding: None,
            delivery: Delivery::new(),
            received: 0,
            timer: Time::NEVER,
            grace: None,
            probing: Probing::Off,
            probe_at: Time::NEVER,
            cut_guard,
            stalled: false,
            blocked: false,
            is_paced: false,
            queued: false,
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

    /// Whether input still goes to the transport and to the protocol.
    #[inline(always)]
    fn is_serving(&self) -> bool {
        matches!(self.state, SlotState::Handshaking { .. } | SlotState::Serving)
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, SlotState::Closed(_))
    }

    /// Gives back what a closed connection holds. Returns what is to outlive it, if anything.
    pub(super) fn release(mut self, resources: &mut Resources) -> Option<Orphan> {
        resources.timers.set(self.id, &mut self.timer, Time::NEVER);
        resources.half_closed.remove(self.id);
        let Self { id, mut connection, info, state, out, .. } = self;
        resources.pool.put(out);
        logging::debug!("the connection of {:?} has ended: {state:?}", info.peer);
        let has_left =
            matches!(state, SlotState::Closed(CloseCause::Departed | CloseCause::Evicted));
        (has_left && connection.has_handler_to_finish()).then(|| {
            connection.end_input();
            Orphan { id, connection, info, timer: Time::NEVER }
        })
    }

    #[inline(always)]
    pub(super) fn on_received(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.take_input(backend.received(), resources);
        self.flush_and_rearm(backend, resources);
    }

    #[inline(always)]
    fn take_input(&mut self, input: &mut [u8], resources: &mut Resources) {
        self.received += input.len() as u64;
        resources.service.counters.bytes_received.add(input.len() as u64);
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
        if !self.cut_guard.is_peeking() || !self.reading || self.has_read_fin {
            return;
        }
        let mut buffer = std::mem::take(&mut resources.peeked_input);
        buffer.resize(PEEK_SIZE, 0);
        match self.cut_guard.peek(self.id, backend, &mut buffer) {
            Peeked::Input(input) => {
                let len = input.len();
                self.take_input(input, resources);
                let holds_byte = self.needs_unread_byte();
                self.cut_guard.consume(len, holds_byte, self.id, backend, &mut buffer);
                if !self.connection.may_reply_until_close() {
                    self.cut_guard.stop_peeking(self.id, backend);
                } else if is_end_ahead || len + 1 >= PEEK_SIZE {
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
        if !std::mem::replace(&mut self.queued, true) {
            resources.deferred.push(self.id.token());
        }
    }

    #[cold]
    fn discard_input(&mut self, resources: &Resources) {
        let service = &resources.service;
        match &mut self.state {
            SlotState::Lingering(linger) => {
                linger.pause_ends = service.now + service.limits.linger_timeout;
            }
            // The peer has not stopped after all.
            SlotState::Finishing(ending @ (Ending::Requested | Ending::Close)) => {
                *ending = Ending::Linger;
            }
            _ => {}
        }
    }

    pub(super) fn on_ended(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.has_read_fin = true;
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
        resources.service.counters.bytes_sent.add(self.delivery.end_send() as u64);
        resources.pool.put(output);
        let is_unusual =
            self.stalled || self.holding.is_some() || self.connection.has_input_ended();
        if is_unusual || self.is_waiting_for_send() {
            self.resume(backend, resources);
        }
    }

    #[inline(never)]
    fn resume(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let was_stalled = std::mem::take(&mut self.stalled);
        if was_stalled {
            self.note_progress(backend, resources);
        }
        if self.blocked {
            self.proceed(backend, resources)
        } else {
            self.flush_and_rearm(backend, resources)
        }
    }

    pub(super) fn on_stalled(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.stalled = true;
        self.guard_against_cut(backend);
        self.note_progress(backend, resources);
        self.count_memory(&resources.service);
        self.arm_timer(resources);
    }

    /// The socket has taken output, and is full or nearly so.
    fn note_progress(&mut self, backend: &impl IoBackend, resources: &mut Resources) {
        let service = &resources.service;
        self.delivery.sample(self.unacknowledged(backend));
        // Not the turn's clock: the time that it took to make a large reply is not the peer's.
        self.delivery.restart_watch(backend.now(), service.limits.write_timeout);
        self.connection.note_peer_is_reading(service);
    }

    pub(super) fn on_due(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let was_deferred = std::mem::take(&mut self.queued);
        self.proceed(backend, resources);
        if self.cut_guard.is_peeking() && !self.is_closed() {
            self.guard_against_cut(backend);
            if was_deferred {
                self.on_readable(true, backend, resources);
            }
        }
    }

    pub(super) fn on_drain(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        // The socket's queue holds no goodbye yet, so it shows exactly whether a reply is left.
        self.is_reply_outstanding(self.unacknowledged(backend));
        self.connection.restart_idle_time(&resources.service);
        self.proceed(backend, resources);
    }

    /// Lets the protocol go on without new input.
    #[inline(never)]
    fn proceed(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        if self.is_serving() {
            self.advance(&mut [], resources);
        }
        self.flush_and_rearm(backend, resources);
    }

    // Input and output.

    /// How much more output the connection may make now.
    #[inline(always)]
    fn room(&self, service: &Service) -> usize {
        if self.stalled && service.memory.is_full() {
            return 0;
        }
        service.limits.max_unsent.saturating_sub(self.delivery.sending())
    }

    /// Gives the protocol this input, and as much room for output as the limits leave.
    #[inline(always)]
    fn advance(&mut self, input: &mut [u8], resources: &mut Resources) {
        resources.pool.fill(&mut self.out);
        if self.transport.is_some() {
            return self.advance_through_transport(input, resources);
        }
        let start = self.out.buffer.len();
        let mut context = ConnContext {
            room: self.room(&resources.service),
            routes: &resources.routes,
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
        let Resources { routes, service, plain_input, pool, .. } = resources;
        let room = self.room(service);
        let Some(transport) = &mut self.transport else { return };
        let start = self.out.len();
        let plain = match transport.receive(input, plain_input, &mut self.info.peer, &mut self.out)
        {
            Ok(plain) => plain,
            Err(reason) => {
                service.counters.refused(reason);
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
                self.connection.negotiated(http2, service);
            }
        }

        let has_unencrypted = transport.has_unencrypted();
        pool.fill(&mut transport.plain_output);
        // A connection whose keys are running out ends as it would in a drain of the whole worker.
        let is_worker_draining = service.draining;
        service.draining |= transport.must_drain();
        let mut context = ConnContext {
            routes,
            service,
            out: &mut transport.plain_output,
            room: if has_unencrypted { 0 } else { room.saturating_sub(self.out.len()) },
            direct: false,
            info: &self.info,
            token: self.id.token(),
        };
        let written = self.connection.advance(plain.bytes, &mut context);
        self.blocked = context.is_full();
        service.draining = is_worker_draining;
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
            // A TLS client has its own last word to send, whatever it has said in HTTP.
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
            let (len, buffered) = (self.out.len(), self.out.buffer.len());
            self.delivery.add_written(len);
            let sent = if matches!(self.state, SlotState::Finishing(Ending::Requested)) {
                std::hint::cold_path();
                backend.send_last(self.id, self.out.take())
            } else {
                backend.send(self.id, self.out.take())
            };
            match sent {
                Some(output) => {
                    resources.service.counters.bytes_sent.add(len as u64);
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
                resources.hurry |= !self.stalled && is_awaited;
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
        self.count_memory(&resources.service);
        if self.blocked && !self.is_paced && self.connection.is_multiplexed() {
            // A small reply must not queue behind megabytes of another's in the kernel.
            self.is_paced = true;
            backend.limit_untransmitted(self.id);
        }
        // Input can make output below HTTP too, so a peer that reads nothing is not read either.
        let is_jammed = self.stalled && self.out.len() > resources.service.limits.max_unsent;
        let reading =
            !self.is_serving() || self.connection.wants_input(&resources.service) && !is_jammed;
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

    /// When the deadline may be judged. It is never while input has yet to be read for it.
    fn expires_at(&self) -> Time {
        let deadline = self.deadline();
        match self.grace.as_deref().filter(|grace| grace.deadline == deadline) {
            Some(grace) if self.reading && self.received < grace.received => Time::NEVER,
            Some(grace) => grace.ends,
            None => deadline,
        }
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
        let now = resources.service.now;
        if self.delivery.next_sample() <= now {
            self.check_delivery(backend, resources);
        }
        if self.has_request_under_way() {
            self.probe(backend, resources);
        }
        if self.expires_at() <= now && !self.grant_grace(backend, now) {
            self.expire(backend, resources);
        }
        if !self.is_closed() {
            self.arm_timer(resources);
        }
    }

    /// Returns whether the deadline, which has passed, has to wait.
    ///
    /// It always waits for one turn, since a backend may hold input that has left the socket.
    fn grant_grace(&mut self, backend: &impl IoBackend, now: Time) -> bool {
        let deadline = self.deadline();
        let earlier = self.grace.as_deref().filter(|grace| grace.deadline == deadline);
        let unread = if self.reading { backend.unread(self.id) } else { 0 };
        let waiting = unread.saturating_sub(self.cut_guard.held_len());
        let (count, due) = match earlier {
            None => (1, deadline),
            Some(it) if waiting > 0 && it.count < MOST_EXTENSIONS => (it.count + 1, it.ends),
            Some(_) => return false,
        };
        self.grace = Some(Box::new(Grace {
            deadline,
            received: self.received + waiting as u64,
            ends: now + now.since(due).min(LONGEST_GRACE),
            count,
        }));
        true
    }

    fn expire(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let service = &resources.service;
        match self.state {
            SlotState::Handshaking { deadline } if deadline <= service.now => {
                service.counters.timed_out(TimedOut::Handshake);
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
                // The peer may only seem silent because it is still reading. If the deadline is
                // of another kind, it stays, and is judged in the next turn.
                self.delivery.restart_watch(service.now, service.limits.write_timeout);
                self.connection.note_peer_is_reading(service);
                return self.proceed(backend, resources);
            }
        }
        self.grace = None;
        if !self.reading {
            self.connection.note_input_is_waiting(service);
        }
        self.connection.expire(service);
        self.proceed(backend, resources);
    }

    /// Samples the output that waits for the peer, and applies the write timeout.
    fn check_delivery(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        let service = &resources.service;
        let unacknowledged = self.unacknowledged(backend);
        let has_moved = self.delivery.sample(unacknowledged);
        let is_delivered = !self.stalled && !self.is_reply_outstanding(unacknowledged);
        if is_delivered {
            self.delivery.end_watch();
        } else if !self.delivery.keep_waiting(has_moved, service.now, service.limits.write_timeout)
        {
            service.counters.timed_out(TimedOut::Write);
            return self.close(backend, CloseCause::WriteTimeout);
        }
        match self.state {
            SlotState::Flushing(ending) if is_delivered => {
                self.on_flushed(ending, backend, resources)
            }
            SlotState::Serving if has_moved || is_delivered => {
                self.connection.note_peer_is_reading(service);
                self.proceed(backend, resources);
            }
            _ => {}
        }
    }

    /// The peer has half-closed, or is not being read. Either way its close would go unnoticed.
    fn watch_for_departure(&mut self, resources: &mut Resources) {
        let service = &resources.service;
        self.plan_probes(service);
        // Output that is on its way shows by itself whether the peer is there.
        let gives_way = self.connection.has_input_ended()
            && self.has_request_under_way()
            && self.delivery.sending() == 0
            && !self.blocked;
        if gives_way {
            resources.half_closed.insert(self.id, service.now);
        } else {
            resources.half_closed.remove(self.id);
        }
    }

    fn plan_probes(&mut self, service: &Service) {
        if self.probing == Probing::Off {
            self.probing = Probing::Planned;
            self.probe_at = service.now + probe_interval(&service.limits);
        }
    }

    fn probe(&mut self, backend: &mut impl IoBackend, resources: &Resources) {
        let service = &resources.service;
        let interval = probe_interval(&service.limits);
        match self.probing {
            Probing::Off => return self.plan_probes(service),
            _ if service.now < self.probe_at => return,
            Probing::Planned => backend.start_probes(self.id, interval),
            Probing::On => {}
        }
        self.probing = Probing::On;
        self.probe_at = service.now + interval;
        if self.may_have_left_unnoticed() && backend.has_hung_up(self.id) {
            self.close(backend, CloseCause::Departed);
        }
    }

    fn may_have_left_unnoticed(&self) -> bool {
        self.probing == Probing::On && (self.has_read_fin || !self.reading)
    }

    // Closing.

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
                if !resources.service.draining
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
        let service = &resources.service;
        self.state = SlotState::Lingering(Box::new(Linger {
            pause_ends: service.now + service.limits.linger_timeout,
            all_ends: service.now + service.limits.linger_total_timeout,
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
        let service = &resources.service;
        if self.delivery.sample(unacknowledged) {
            self.delivery.end_watch();
        }
        self.delivery.watch_closely(service.now);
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

    /// Closes a connection because the worker's memory is full.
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

    /// Brings the account in line with the output that waits.
    fn count_memory(&mut self, service: &Service) {
        let is_waiting =
            self.delivery.sending() > 0 && (self.stalled || self.delivery.sending() > LARGE_SEND);
        if !is_waiting && self.held_bytes() <= NEGLIGIBLE {
            self.holding = None;
            return;
        }
        let (now, moved) = (service.now, self.received + self.delivery.written());
        let holding = self.holding.get_or_insert_with(|| {
            let buffers = Reservation::for_output(0, &service.memory);
            Box::new(Holding { buffers, since: now, moved, moved_at: now })
        });
        if moved - holding.moved >= NEGLIGIBLE as u64 {
            holding.moved = moved;
            holding.moved_at = now;
        }
        let sending = if is_waiting { self.delivery.sending_buffered() } else { 0 };
        let unsealed = self.transport.as_ref().map_or(0, |it| it.plain_output.buffer.len());
        holding.buffers.set(sending + self.out.buffer.len() + unsealed);
    }

    fn held_bytes(&self) -> usize {
        let transport = self.transport.as_ref().map_or(0, |transport| transport.held_bytes());
        self.delivery.sending() + self.out.len() + transport + self.connection.held_bytes()
    }

    /// Returns `None` if the connection is not to be shed.
    pub(super) fn rank(&self, service: &Service) -> Option<Rank> {
        let holding = self.holding.as_ref()?;
        let held = self.held_bytes();
        let moved_at = holding.moved_at.max(self.delivery.moved_at().unwrap_or(Time::ZERO));
        let still_for = service.now.max(moved_at).since(moved_at);
        let has_read = moved_at >= holding.since + BUFFERS_FILL_WITHIN;
        let peer = if has_read && still_for < READER_PAUSES_FOR {
            PeerKind::Reading
        } else if still_for < TRIAL && service.memory.covers_largest_reply(held) {
            PeerKind::OnTrial
        } else {
            PeerKind::Stuck
        };
        // Beyond a point, size must not outweigh movement: a reader may get a reply of any size.
        let weight = held.min(service.memory.margin().max(NEGLIGIBLE)) as u128;
        let byte_milliseconds = weight * (still_for.as_millis() + 1);
        (held > NEGLIGIBLE).then_some(Rank { peer, byte_milliseconds })
    }
}

/// A peer that has gone is found within two of these, and so within the idle timeout.
fn probe_interval(limits: &Limits) -> Duration {
    (limits.idle_timeout / 2).min(LONGEST_PROBE_INTERVAL)
}
