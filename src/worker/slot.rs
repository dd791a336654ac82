//! One connection as the worker holds it, and what each event means for it.

use std::net::SocketAddr;

use super::drive::Common;
use crate::backend::{Backend, ConnId};
use crate::h1::{Connection, Ending, Link};
use crate::handler::Output;
use crate::metrics::TimedOut;
use crate::sys::Time;
use crate::transport::{Layers, Transport};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Serving,
    /// The last of the output is on its way.
    Finishing(Ending),
    /// The write side is shut, and input is discarded.
    Lingering,
    Closed,
}

pub(super) struct Slot {
    pub(super) id: ConnId,
    pub(super) http: Connection,
    pub(super) transport: Option<Box<Transport>>,
    pub(super) peer: Option<SocketAddr>,
    pub(super) stage: Stage,
    /// Output that waits for the send under way.
    pub(super) out: Output,
    /// The length of the send under way, or zero.
    pub(super) sending: usize,
    /// When that send times out, or when lingering ends for lack of input.
    pub(super) pause_deadline: Time,
    /// When the handshake or the lingering ends, whatever the peer does.
    pub(super) stage_deadline: Time,
    /// This connection's entry in the timers.
    pub(super) timer: Time,
    /// The send under way has had to wait for the peer.
    pub(super) stalled: bool,
    /// HTTP has stopped for lack of room in the output.
    pub(super) blocked: bool,
    /// It is in the list for the next turn.
    pub(super) queued: bool,
    pub(super) reading: bool,
    pub(super) ended: bool,
}

impl Slot {
    pub(super) fn new(
        id: ConnId,
        peer: Option<SocketAddr>,
        layers: &Layers,
        common: &mut Common,
    ) -> Self {
        let shared = &common.service.shared;
        let transport = Transport::new(layers);
        let handshake = transport.as_ref().map(|_| shared.now + shared.limits.head_timeout);
        let mut slot = Self {
            id,
            http: Connection::new(shared),
            transport,
            peer,
            stage: Stage::Serving,
            out: Output::default(),
            sending: 0,
            pause_deadline: Time::NEVER,
            stage_deadline: handshake.unwrap_or(Time::NEVER),
            timer: Time::NEVER,
            stalled: false,
            blocked: false,
            queued: false,
            reading: true,
            ended: false,
        };
        slot.arm_timer(common);
        slot
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    pub(super) fn close(&mut self, backend: &mut impl Backend, abort: bool) {
        backend.close(self.id, abort);
        self.stage = Stage::Closed;
    }

    /// Closes, with a reset if a reply is unfinished: that cannot pass for its end, and it frees
    /// what the kernel holds for a peer that does not read.
    pub(super) fn cut_off(&mut self, backend: &mut impl Backend) {
        let is_replying = self.stage == Stage::Serving && !self.http.is_idle();
        self.close(backend, is_replying || self.stalled);
    }

    pub(super) fn release(mut self, common: &mut Common) {
        common.timers.set(self.id, &mut self.timer, Time::NEVER);
        common.pool.put(self.out);
    }

    #[inline(always)]
    pub(super) fn on_received(&mut self, backend: &mut impl Backend, common: &mut Common) {
        let input = backend.received();
        common.service.shared.counters.bytes_received.add(input.len() as u64);
        if self.stage == Stage::Serving {
            self.advance(input, common);
        } else {
            self.discard_input(common);
        }
        self.settle(backend, common);
    }

    #[cold]
    fn discard_input(&mut self, common: &Common) {
        match self.stage {
            Stage::Lingering => {
                let shared = &common.service.shared;
                self.pause_deadline = shared.now + shared.limits.linger_timeout;
            }
            // The peer has not stopped after all.
            Stage::Finishing(Ending::Close) => self.stage = Stage::Finishing(Ending::Linger),
            Stage::Serving | Stage::Finishing(_) | Stage::Closed => {}
        }
    }

    pub(super) fn on_ended(&mut self, backend: &mut impl Backend, common: &mut Common) {
        self.ended = true;
        self.http.end_input();
        self.proceed(backend, common);
    }

    #[inline(always)]
    pub(super) fn on_sent(
        &mut self,
        output: Output,
        backend: &mut impl Backend,
        common: &mut Common,
    ) {
        common.service.shared.counters.bytes_sent.add(self.sending as u64);
        common.pool.put(output);
        (self.sending, self.pause_deadline) = (0, Time::NEVER);
        if self.stalled || self.is_waiting_for_send() {
            self.resume(backend, common);
        }
    }

    #[inline(never)]
    fn resume(&mut self, backend: &mut impl Backend, common: &mut Common) {
        if std::mem::take(&mut self.stalled) {
            self.http.restart_idle_time(&common.service.shared);
        }
        if self.blocked { self.proceed(backend, common) } else { self.settle(backend, common) }
    }

    pub(super) fn on_stalled(&mut self, backend: &mut impl Backend, common: &mut Common) {
        // Not the turn's clock: the time that it took to make a large reply is not the peer's.
        let deadline = backend.now() + common.service.shared.limits.write_timeout;
        (self.stalled, self.pause_deadline) = (true, deadline);
        self.arm_timer(common);
    }

    pub(super) fn on_due(&mut self, backend: &mut impl Backend, common: &mut Common) {
        self.queued = false;
        self.proceed(backend, common);
    }

    pub(super) fn on_drain(&mut self, backend: &mut impl Backend, common: &mut Common) {
        self.http.restart_idle_time(&common.service.shared);
        self.proceed(backend, common);
    }

    pub(super) fn on_timer(&mut self, backend: &mut impl Backend, common: &mut Common) {
        self.timer = Time::NEVER;
        let shared = &mut common.service.shared;
        if self.pause_deadline.min(self.stage_deadline) <= shared.now {
            if self.stage != Stage::Lingering {
                let is_write = self.pause_deadline <= shared.now;
                shared.counters.timed_out(if is_write {
                    TimedOut::Write
                } else {
                    TimedOut::Handshake
                });
            }
            return self.close(backend, self.stalled);
        }
        if self.http_deadline() > shared.now {
            return self.arm_timer(common);
        }
        common.pool.fill(&mut self.out);
        let out = if self.transport.is_some() { &mut common.plain_out } else { &mut self.out };
        self.http.expire(
            shared,
            &mut Link { out, room: 0, direct: false, peer: &self.peer, token: self.id.token() },
        );
        self.proceed(backend, common);
    }

    /// Lets HTTP go on without new input.
    #[inline(never)]
    fn proceed(&mut self, backend: &mut impl Backend, common: &mut Common) {
        if self.stage == Stage::Serving {
            self.advance(&[], common);
        }
        self.settle(backend, common);
    }

    /// A connection whose peer is still reading its last reply is not idle.
    #[inline(always)]
    fn http_deadline(&self) -> Time {
        let counts = self.stage == Stage::Serving && !(self.stalled && self.http.is_idle());
        if counts { self.http.deadline() } else { Time::NEVER }
    }

    #[inline(always)]
    pub(super) fn arm_timer(&mut self, common: &mut Common) {
        let deadline = self.http_deadline().min(self.pause_deadline).min(self.stage_deadline);
        if deadline < self.timer {
            common.timers.set(self.id, &mut self.timer, deadline);
        }
    }
}
