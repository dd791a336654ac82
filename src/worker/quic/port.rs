//! One UDP socket of a worker, with its QUIC endpoint and its connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, EndpointEvent, Incoming, Transmit};

use super::slot::QuicSlot;
use crate::backend::{ConnId, IoBackend};
use crate::buffer::{Output, Reservation};
use crate::logging;
use crate::message::ConnectionDetails;
use crate::metrics::Refused;
use crate::proto::h3::Close;
use crate::state::{SLICE, WorkerState};
use crate::sys::Time;
use crate::sys::udp::{Inbox, Message, Outbox};
use crate::transport::Acceptor;
use crate::worker::resources::Resources;
use crate::worker::served_address::QuicAddress;

/// The largest datagram that quinn-proto tells its peers that it takes.
const LARGEST_DATAGRAM: usize = 1472;

/// So many first packets may wait for their turn. Further ones are dropped, and their clients try again.
const MOST_WAITING: usize = 256;

/// What one of those takes, with the datagrams that may come behind it.
const WAITING_SIZE: usize = 12 * 1024;

/// While so many connections wait or are in their handshake, a client has to prove its address
/// first, by a Retry (RFC 9000, 8.1.2). So a flood from false addresses holds no more than these.
const MOST_UNPROVEN: usize = 128;

/// How soon a socket whose buffer was full is tried again.
const SEND_RETRY: Duration = Duration::from_millis(1);

/// Set in the low half of a token that stands for a QUIC connection. No TCP slot has such an index.
const QUIC_TOKEN: u64 = 1 << 31;

/// The port and the slot that `conn` stands for, unless it is a TCP connection.
#[inline]
pub(super) fn locate(conn: ConnId) -> Option<(usize, usize)> {
    let token = conn.token();
    (token & QUIC_TOKEN != 0)
        .then_some(((token >> 32) as usize, (token & (QUIC_TOKEN - 1)) as usize))
}

/// Whether new connections are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    Open,
    /// A drain has begun. The first packets that were in the socket then are still this worker's.
    Sweeping {
        since: Time,
    },
    /// A client that is ignored tries again, and then reaches the next process.
    Closed,
}

/// A connection that has yet to be accepted.
struct Waiting {
    incoming: Incoming,
    arrived: Time,
    _reservation: Reservation,
}

pub(super) struct Port {
    /// The index of the socket, among the backend's.
    index: usize,
    spec: QuicAddress,
    acceptor: Acceptor,
    endpoint: Endpoint,
    /// Indexed by the endpoint's handles.
    slots: Vec<Option<Box<QuicSlot>>>,
    /// The slots that have something to do.
    queue: VecDeque<usize>,
    waiting: VecDeque<Waiting>,
    /// How many slots are in their handshake, and how many there are in all.
    handshaking: usize,
    open: usize,
    intake: Intake,
    /// The socket may have datagrams.
    is_readable: bool,
    /// When the socket was last found empty.
    emptied_at: Time,
    outbox: Outbox,
    /// When the oldest message in the outbox was made.
    unsent_since: Time,
    /// When the socket is tried again, if it has not taken all of the outbox.
    blocked_until: Option<Time>,
}

impl Port {
    pub(super) fn new(
        index: usize,
        spec: QuicAddress,
        worker_index: u16,
        worker: &WorkerState,
    ) -> Result<Self, String> {
        let address = spec.address;
        let tls = spec.layers.tls.as_ref().ok_or_else(|| format!("{address} has no TLS"))?;
        let (acceptor, endpoint) =
            Acceptor::new(&spec.settings, tls, worker_index, MOST_WAITING, worker).map_err(
                |error| format!("the TLS configuration of {address} does not suit HTTP/3: {error}"),
            )?;
        Ok(Self {
            index,
            spec,
            acceptor,
            endpoint,
            slots: Vec::new(),
            queue: VecDeque::new(),
            waiting: VecDeque::new(),
            handshaking: 0,
            open: 0,
            intake: Intake::Open,
            is_readable: true,
            emptied_at: Time::ZERO,
            outbox: Outbox::new(),
            unsent_since: Time::NEVER,
            blocked_until: None,
        })
    }

    pub(super) fn open(&self) -> usize {
        self.open
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether there is work that no event will announce.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.blocked_until.is_none()
            && (self.is_readable || !self.queue.is_empty() || !self.waiting.is_empty())
    }

    pub(super) fn blocked_until(&self) -> Option<Time> {
        self.blocked_until
    }

    /// Whether a drain has nothing left to do here.
    pub(super) fn is_drained(&self) -> bool {
        self.intake == Intake::Closed && self.open == 0 && self.waiting.is_empty()
    }

    pub(super) fn slots_mut(&mut self) -> impl Iterator<Item = &mut QuicSlot> {
        self.slots.iter_mut().flatten().map(|slot| &mut **slot)
    }

    pub(super) fn slot_mut(&mut self, index: usize) -> Option<&mut QuicSlot> {
        self.slots.get_mut(index)?.as_deref_mut()
    }

    pub(super) fn note_readable(&mut self) {
        self.is_readable = true;
    }

    /// Gives the slot a turn, and returns it.
    #[inline]
    pub(super) fn wake(&mut self, index: usize) -> Option<&mut QuicSlot> {
        let slot = self.slots.get_mut(index)?.as_deref_mut()?;
        if !std::mem::replace(&mut slot.is_queued, true) {
            self.queue.push_back(index);
        }
        Some(slot)
    }

    pub(super) fn begin_drain(&mut self, now: Time) {
        (self.intake, self.is_readable) = (Intake::Sweeping { since: now }, true);
        for index in 0..self.slots.len() {
            self.wake(index);
        }
    }

    /// Reads until the socket is empty or a slice is spent, so that replies and acknowledgements
    /// can share packets.
    pub(super) fn receive(
        &mut self,
        inbox: &mut Inbox,
        backend: &mut impl IoBackend,
        worker: &WorkerState,
    ) {
        if self.blocked_until.is_some_and(|until| until <= worker.now) {
            self.flush(backend, worker);
        }
        worker.budget.begin_slice();
        while self.is_readable && self.blocked_until.is_none() {
            self.is_readable = backend.receive_datagrams(self.index, inbox);
            let (now, date) = (worker.budget.now(), backend.date());
            for (message, stamp) in &inbox.messages {
                let age =
                    stamp.and_then(|stamp| date.duration_since(stamp).ok()).unwrap_or_default();
                // The time of day may have been set meanwhile.
                let arrived = (now - age).max(self.emptied_at);
                if matches!(self.intake, Intake::Sweeping { since } if arrived > since) {
                    self.intake = Intake::Closed;
                }
                worker.counters.bytes_received.add(message.bytes.len() as u64);
                for datagram in inbox.buffer[message.bytes.clone()].chunks(message.segment) {
                    self.handle_datagram(datagram, message, arrived, worker);
                }
                if self.outbox.is_full() {
                    self.flush(backend, worker);
                }
            }
            if !self.is_readable {
                self.emptied_at = now;
            }
            if !worker.budget.has_time() {
                break;
            }
        }
        if matches!(self.intake, Intake::Sweeping { .. }) && !self.is_readable {
            self.intake = Intake::Closed;
        }
    }

    #[inline]
    fn handle_datagram(
        &mut self,
        datagram: &[u8],
        message: &Message,
        arrived: Time,
        worker: &WorkerState,
    ) {
        if datagram.len() > LARGEST_DATAGRAM {
            return;
        }
        // Input that QUIC holds keeps its whole buffer in memory, so each datagram has its own.
        let (now, bytes) = (worker.budget.last_checked().to_instant(), BytesMut::from(datagram));
        match self.endpoint.handle(
            now,
            message.peer,
            message.local,
            None,
            bytes,
            &mut self.outbox.draft,
        ) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(slot) = self.wake(handle.0) {
                    slot.on_datagram(event, arrived);
                }
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                self.handle_first_packet(incoming, arrived, worker)
            }
            Some(DatagramEvent::Response(transmit)) => self.queue_draft(&transmit, worker),
            None => {}
        }
    }

    #[inline(never)]
    fn handle_first_packet(&mut self, incoming: Incoming, arrived: Time, worker: &WorkerState) {
        let is_proven = incoming.remote_address_validated();
        let is_crowded = self.handshaking + self.waiting.len() >= MOST_UNPROVEN
            || self.open >= worker.limits.max_connections
            || self.spec.quota.is_half_used()
            || worker.memory.spare() == 0;
        // A client that comes back from a Retry has this process's id, and can reach no other.
        if !is_proven && self.intake == Intake::Closed
            || worker.memory.available() < WAITING_SIZE && !self.waiting.is_empty()
        {
            self.endpoint.ignore(incoming);
        } else if !is_proven && is_crowded {
            worker.counters.quic_retries.add(1);
            match self.endpoint.retry(incoming, &mut self.outbox.draft) {
                Ok(transmit) => self.queue_draft(&transmit, worker),
                Err(error) => self.endpoint.ignore(error.into_incoming()),
            }
        } else {
            let _reservation = Reservation::for_input(WAITING_SIZE, &worker.memory);
            self.waiting.push_back(Waiting { incoming, arrived, _reservation });
        }
    }

    /// Starts the handshake of the connection that has waited longest. Returns whether one has waited.
    pub(super) fn accept_next(
        &mut self,
        out: &mut Output,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) -> bool {
        if self.blocked_until.is_some() {
            return false;
        }
        let Some(Waiting { incoming, arrived, .. }) = self.waiting.pop_front() else {
            self.waiting = VecDeque::new();
            return false;
        };
        let worker = &resources.worker;
        let waited = worker.budget.now().since(arrived);
        if waited > worker.limits.head_timeout {
            // The datagram may have come while no process read this socket.
            self.endpoint.ignore(incoming);
        } else if waited > worker.limits.max_queue_delay {
            worker.counters.refused(Refused::Overload);
            self.refuse(incoming, worker);
        } else if !self.make_room(backend, resources) {
            resources.worker.counters.limit_reached.add(1);
            self.refuse(incoming, &resources.worker);
        } else if let Some(index) = self.accept(incoming, &resources.worker) {
            self.serve(index, out, backend, resources);
        }
        true
    }

    /// A client that is refused turns to TCP.
    fn refuse(&mut self, incoming: Incoming, worker: &WorkerState) {
        let transmit = self.endpoint.refuse(incoming, &mut self.outbox.draft);
        self.queue_draft(&transmit, worker);
    }

    /// Returns whether there is a place for a new connection. At a limit, the one that has been
    /// idle longest gives way.
    fn make_room(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) -> bool {
        if self.open < resources.worker.limits.max_connections && !self.spec.quota.is_used_up() {
            return true;
        }
        let rank = |(index, slot): (usize, &mut Option<Box<QuicSlot>>)| {
            Some((slot.as_mut()?.idle_deadline()?, index))
        };
        let Some((_, index)) = self.slots.iter_mut().enumerate().filter_map(rank).min() else {
            return false;
        };
        resources.worker.counters.evicted.add(1);
        self.cut_off(index, Close::GRACEFUL, backend, resources);
        true
    }

    fn accept(&mut self, incoming: Incoming, worker: &WorkerState) -> Option<usize> {
        let local = incoming.local_ip().unwrap_or(self.spec.address.ip()).to_canonical();
        let Ok((config, tls)) = self.acceptor.begin_handshake() else {
            self.refuse(incoming, worker);
            return None;
        };
        let now = worker.budget.last_checked().to_instant();
        let (handle, quic) =
            match self.endpoint.accept(incoming, now, &mut self.outbox.draft, Some(config)) {
                Ok(accepted) => accepted,
                Err(error) => {
                    logging::debug!("QUIC failed: {}", error.cause);
                    worker.counters.refused(Refused::Tls);
                    error.response.iter().for_each(|transmit| self.queue_draft(transmit, worker));
                    return None;
                }
            };
        let details = ConnectionDetails {
            listener: self.spec.layers.name.clone(),
            local: Some(SocketAddr::new(local, self.spec.address.port())),
            proxies: self.spec.proxies.clone(),
            ..ConnectionDetails::default()
        };
        let id = ConnId::from_token((self.index as u64) << 32 | QUIC_TOKEN | handle.0 as u64);
        if self.slots.len() <= handle.0 {
            self.slots.resize_with(handle.0 + 1, || None);
        }
        let place = self.spec.quota.take(&worker.memory);
        self.slots[handle.0] = Some(QuicSlot::new(id, quic, tls, details, place, worker));
        (self.handshaking, self.open) = (self.handshaking + 1, self.open + 1);
        worker.counters.accepted.add(1);
        Some(handle.0)
    }

    /// Gives the next slot in the queue its slice. Returns whether there was one.
    pub(super) fn serve_next(
        &mut self,
        out: &mut Output,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) -> bool {
        if self.blocked_until.is_some() {
            return false;
        }
        let Some(index) = self.queue.pop_front() else { return false };
        if let Some(slot) = self.slot_mut(index) {
            slot.is_queued = false;
            self.serve(index, out, backend, resources);
        }
        true
    }

    #[inline]
    fn serve(
        &mut self,
        index: usize,
        out: &mut Output,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        let Some(mut slot) = self.slots[index].take() else { return };
        resources.worker.budget.now();
        resources.worker.budget.begin_slice();
        resources.worker.arrival.begin_input(resources.worker.budget.last_checked());
        self.change(&mut slot, resources, |slot, resources| slot.advance(out, resources));
        resources.lag.end_slice(&resources.worker);
        let worker = &resources.worker;
        let mut has_more = !worker.budget.has_time();
        if has_more {
            worker.budget.watch();
        }
        // After the end of a connection, its last event frees its handle. That has to wait for the slot.
        while !slot.quic.is_drained()
            && let Some(event) = slot.quic.poll_endpoint_events()
        {
            if let Some(answer) = self.endpoint.handle_event(ConnectionHandle(index), event) {
                slot.quic.handle_event(answer);
            }
        }
        worker.budget.extend_for(|| has_more |= self.transmit(&mut slot, backend, worker));
        if self.unsent_since + SLICE <= worker.budget.last_checked() {
            self.flush(backend, worker);
        }
        if slot.is_closed() {
            return self.remove(index, slot, resources);
        }
        slot.set_timer(resources);
        self.slots[index] = Some(slot);
        if has_more {
            self.wake(index);
        }
    }

    /// Calls `change`, and counts the step that the slot has taken in it.
    #[inline]
    fn change(
        &mut self,
        slot: &mut QuicSlot,
        resources: &mut Resources,
        change: impl FnOnce(&mut QuicSlot, &mut Resources),
    ) {
        let was_handshaking = slot.is_handshaking();
        change(slot, resources);
        self.handshaking -= usize::from(was_handshaking && !slot.is_handshaking());
    }

    /// Returns whether the slot has more to send than there was time or room for.
    #[inline]
    fn transmit(
        &mut self,
        slot: &mut QuicSlot,
        backend: &mut impl IoBackend,
        worker: &WorkerState,
    ) -> bool {
        loop {
            let now = worker.budget.last_checked().to_instant();
            let Some(transmit) =
                slot.quic.poll_transmit(now, self.outbox.most_segments(), &mut self.outbox.draft)
            else {
                return false;
            };
            self.queue_draft(&transmit, worker);
            if self.outbox.is_full() {
                self.flush(backend, worker);
                if self.blocked_until.is_some() || !worker.budget.has_time() {
                    return true;
                }
            }
        }
    }

    /// Closes a connection, so that its memory is free.
    #[cold]
    pub(super) fn cut_off(
        &mut self,
        index: usize,
        close: Close,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        let Some(mut slot) = self.slots.get_mut(index).and_then(Option::take) else { return };
        if slot.idle_deadline().is_some() {
            slot.say_goodbye(resources.worker.now);
            self.transmit(&mut slot, backend, &resources.worker);
        }
        self.change(&mut slot, resources, |slot, resources| slot.close(close, &resources.worker));
        self.transmit(&mut slot, backend, &resources.worker);
        self.remove(index, slot, resources);
    }

    /// If the client has missed the close, its next packet draws a stateless reset.
    fn remove(&mut self, index: usize, mut slot: Box<QuicSlot>, resources: &mut Resources) {
        self.open -= 1;
        resources.worker.counters.closed.add(1);
        slot.release(resources);
        self.endpoint.handle_event(ConnectionHandle(index), EndpointEvent::drained());
    }

    /// Closes all the connections.
    pub(super) fn stop(&mut self, backend: &mut impl IoBackend, resources: &mut Resources) {
        self.intake = Intake::Closed;
        while let Some(waiting) = self.waiting.pop_front() {
            self.endpoint.ignore(waiting.incoming);
        }
        for index in 0..self.slots.len() {
            self.cut_off(index, Close::SHUT_DOWN, backend, resources);
        }
        self.flush(backend, &resources.worker);
    }

    #[inline]
    fn queue_draft(&mut self, transmit: &Transmit, worker: &WorkerState) {
        worker.counters.bytes_sent.add(transmit.size as u64);
        self.unsent_since = self.unsent_since.min(worker.budget.last_checked());
        self.outbox.draft.truncate(transmit.size);
        self.outbox.queue_draft(
            transmit.destination,
            transmit.src_ip,
            transmit.segment_size.unwrap_or(transmit.size),
        );
    }

    /// Sends the outbox. If the socket is full, the port waits.
    pub(super) fn flush(&mut self, backend: &mut impl IoBackend, worker: &WorkerState) {
        if !self.outbox.messages.is_empty() {
            backend.send_datagrams(self.index, &mut self.outbox);
            self.unsent_since = Time::NEVER;
        }
        self.blocked_until =
            (!self.outbox.messages.is_empty()).then(|| worker.budget.now() + SEND_RETRY);
    }
}
