//! One connection as the worker holds it, and what each event means for it.

use super::cut_guard::{CutGuard, PEEK_SIZE, Peeked};
use super::delivery::Delivery;
use super::orphans::Orphan;
use super::resources::Resources;
use crate::backend::{Backend, ConnId};
use crate::buffer::{Output, Reservation};
use crate::logging;
use crate::message::ConnectionInfo;
use crate::proto::{Connection, Ending};
use crate::sys::Time;
use crate::transport::{Layers, Transport};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum SlotState {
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
pub(super) struct Linger {
    pub(super) pause_ends: Time,
    pub(super) all_ends: Time,
}

/// Why a socket was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CloseCause {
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
pub(super) struct Reprieve {
    pub(super) deadline: Time,
    /// The connection's count of received bytes, once that input is read.
    pub(super) received: u64,
    pub(super) grace_ends: Time,
    pub(super) count: u8,
}

/// How a connection that waits for a handler finds out that its peer has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probing {
    Off,
    Planned,
    /// The kernel sends probes. A Unix socket has none, and is looked at again and again.
    On,
}

/// The record of a connection that holds more than a little, or whose output waits for its peer.
pub(super) struct Holding {
    pub(super) buffers: Reservation,
    pub(super) since: Time,
    /// The bytes received and written, and the time, when the connection had last moved.
    pub(super) moved: u64,
    pub(super) moved_at: Time,
}

/// Every idle connection pays for each field, so what few of them need is in a box.
pub(super) struct Slot {
    pub(super) id: ConnId,
    pub(super) connection: Connection,
    pub(super) transport: Option<Box<Transport>>,
    pub(super) info: ConnectionInfo,
    pub(super) state: SlotState,
    /// Output that waits for the send under way.
    pub(super) out: Output,
    pub(super) holding: Option<Box<Holding>>,
    pub(super) delivery: Delivery,
    /// All the bytes that have been read.
    pub(super) received: u64,
    /// This connection's entry in the timers.
    pub(super) timer: Time,
    pub(super) reprieve: Option<Box<Reprieve>>,
    pub(super) probing: Probing,
    /// When `probing` has its next step.
    pub(super) probe_at: Time,
    pub(super) cut_guard: CutGuard,
    /// The send under way has had to wait for the peer.
    pub(super) stalled: bool,
    /// The protocol has stopped for lack of room in the output.
    pub(super) blocked: bool,
    /// The kernel has been told to queue little output.
    pub(super) is_paced: bool,
    /// The connection is in [`Resources::deferred`].
    pub(super) queued: bool,
    pub(super) reading: bool,
    /// The socket's input has ended. Under TLS, the connection's may end before that.
    pub(super) has_read_fin: bool,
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
            reprieve: None,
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

    /// Whether input still goes to the transport and to the protocol.
    #[inline(always)]
    pub(super) fn is_serving(&self) -> bool {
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
    pub(super) fn on_received(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        self.take_input(backend.received(), resources);
        self.settle(backend, resources);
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
    pub(super) fn on_readable(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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
                if self.connection.may_reply_until_close() {
                    // No event will announce what is behind this input.
                    self.defer(resources);
                } else {
                    self.cut_guard.stop_peeking(self.id, backend);
                }
                self.settle(backend, resources);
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
    pub(super) fn guard_against_cut(&mut self, backend: &mut impl Backend) {
        if self.cut_guard == CutGuard::HoldingByte && !self.needs_unread_byte() {
            self.cut_guard.release(self.id, backend);
        }
        let is_last_reply_stalled = self.stalled && self.connection.ending().is_some();
        if is_last_reply_stalled || self.connection.needs_reset_if_cut() {
            self.cut_guard.engage(self.id, backend);
        }
    }

    /// Has [`on_due`](Self::on_due) called in the next turn.
    pub(super) fn defer(&mut self, resources: &mut Resources) {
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

    pub(super) fn on_ended(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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

    pub(super) fn on_failed(&mut self, backend: &mut impl Backend) {
        let cause =
            if self.may_have_left_unnoticed() { CloseCause::Departed } else { CloseCause::Broken };
        self.close(backend, cause);
    }

    /// The reply is shorter than its head has said, which the client will see.
    pub(super) fn on_truncated(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        self.delivery.end_send();
        self.stalled = false;
        self.out.clear();
        self.state = SlotState::Finishing(Ending::Linger);
        self.settle(backend, resources);
    }

    #[inline(always)]
    pub(super) fn on_sent(
        &mut self,
        output: Output,
        backend: &mut impl Backend,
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
    fn resume(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        let was_stalled = std::mem::take(&mut self.stalled);
        if was_stalled {
            self.note_progress(backend, resources);
        }
        if self.blocked {
            self.proceed(backend, resources)
        } else {
            self.settle(backend, resources)
        }
    }

    pub(super) fn on_stalled(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        self.stalled = true;
        self.guard_against_cut(backend);
        self.note_progress(backend, resources);
        self.count_memory(&resources.service);
        self.arm_timer(resources);
    }

    /// The socket has taken output, and is full or nearly so.
    fn note_progress(&mut self, backend: &impl Backend, resources: &mut Resources) {
        let service = &resources.service;
        self.delivery.sample(self.unacknowledged(backend));
        // Not the turn's clock: the time that it took to make a large reply is not the peer's.
        self.delivery.restart_watch(backend.now(), service.limits.write_timeout);
        self.connection.note_peer_is_reading(service);
    }

    pub(super) fn on_due(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        self.queued = false;
        self.proceed(backend, resources);
        if self.cut_guard.is_peeking() && !self.is_closed() {
            self.guard_against_cut(backend);
            self.on_readable(backend, resources);
        }
    }

    pub(super) fn on_drain(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        // The socket's queue holds no goodbye yet, so it shows exactly whether a reply is left.
        self.is_reply_outstanding(self.unacknowledged(backend));
        self.connection.restart_idle_time(&resources.service);
        self.proceed(backend, resources);
    }

    /// Lets the protocol go on without new input.
    #[inline(never)]
    pub(super) fn proceed(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        if self.is_serving() {
            self.advance(&mut [], resources);
        }
        self.settle(backend, resources);
    }
}
