//! Moves a connection's input through the transport and HTTP, and its output to the backend.

use std::collections::BTreeSet;

use super::slot::{Slot, SlotState};
use super::timers::Timers;
use crate::backend::Backend;
use crate::buffer::{Output, Pool};
use crate::proto::h1::{Ending, Link, Service};
use crate::sys::Time;

/// All of a worker that its connections use.
pub(super) struct Common {
    pub(super) service: Service,
    pub(super) timers: Timers,
    pub(super) pool: Pool,
    /// The connections that give way to new ones, by the time since when they would.
    pub(super) half_closed: BTreeSet<(Time, u64)>,
    /// Connections that have more to do in the next turn.
    pub(super) again: Vec<u64>,
    /// Something waits for a send that will finish without a wake-up, so the next turn must not sleep.
    pub(super) hurry: bool,
    /// Both sides of a transport, for the length of one call.
    plain_in: Vec<u8>,
    pub(super) plain_out: Output,
}

impl Common {
    pub(super) fn new(service: Service) -> Self {
        Self {
            service,
            timers: Timers::new(),
            pool: Pool::default(),
            half_closed: BTreeSet::new(),
            again: Vec::new(),
            hurry: false,
            plain_in: Vec::new(),
            plain_out: Output::default(),
        }
    }
}

impl Slot {
    /// Gives HTTP this input, and as much room for output as the limit leaves.
    #[inline(always)]
    pub(super) fn advance(&mut self, input: &[u8], common: &mut Common) {
        common.pool.fill(&mut self.out);
        if self.transport.is_some() {
            return self.advance_through_transport(input, common);
        }
        let room = common.service.shared.limits.max_unsent.saturating_sub(self.sending);
        let mut link = Link {
            out: &mut self.out,
            room,
            direct: true,
            peer: &self.peer,
            token: self.id.token(),
        };
        self.http.advance(input, &mut common.service, &mut link);
        self.blocked = link.is_full();
        if let Some(ending) = self.http.ending() {
            self.state = SlotState::Finishing(ending);
        }
    }

    #[inline(never)]
    fn advance_through_transport(&mut self, input: &[u8], common: &mut Common) {
        let Some(transport) = &mut self.transport else { return };
        let Common { service, plain_in, plain_out, pool, .. } = common;
        let plain = match transport.receive(input, plain_in, &mut self.peer, &mut self.out) {
            Ok(plain) => plain,
            Err(reason) => {
                service.shared.counters.refused(reason);
                self.state = SlotState::Finishing(Ending::Linger);
                return plain_out.clear();
            }
        };
        if plain.ended {
            self.http.end_input();
        }
        if matches!(self.state, SlotState::Handshaking { .. }) && !transport.is_handshaking() {
            self.state = SlotState::Serving;
            #[cfg(feature = "http2")]
            if let Some(http2) = transport.chose_http2() {
                self.http.negotiated(http2, &service.shared, self.id.token());
            }
        }
        let room = service.shared.limits.max_unsent.saturating_sub(self.sending + self.out.len());
        pool.fill(plain_out);
        let mut link =
            Link { out: plain_out, room, direct: false, peer: &self.peer, token: self.id.token() };
        self.http.advance(plain.bytes, service, &mut link);
        self.blocked = link.is_full();
        let ending = self.http.ending();
        transport.send(plain_out, ending.is_some_and(|it| it != Ending::Abort), &mut self.out);
        pool.put(plain_out.take());
        self.transport.take_if(|transport| transport.is_transparent());
        match ending {
            // A TLS client has its own last word to send, whatever it has said in HTTP.
            Some(Ending::Requested) => self.state = SlotState::Finishing(Ending::Close),
            Some(ending) => self.state = SlotState::Finishing(ending),
            None => {}
        }
    }

    /// Whether anything has to happen as soon as the send under way is finished.
    #[inline(always)]
    pub(super) fn is_waiting_for_send(&self) -> bool {
        self.blocked || !matches!(self.state, SlotState::Serving) || !self.out.is_empty()
    }

    /// Sends what there is, and brings reading and the timer in line with the connection's state.
    #[inline(always)]
    pub(super) fn settle(&mut self, backend: &mut impl Backend, common: &mut Common) {
        if self.out.is_empty() {
            common.pool.put(self.out.take());
        } else if self.sending == 0 {
            let len = self.out.len();
            self.delivery.add_written(len);
            let sent = if matches!(self.state, SlotState::Finishing(Ending::Requested)) {
                std::hint::cold_path();
                backend.send_last(self.id, self.out.take())
            } else {
                backend.send(self.id, self.out.take())
            };
            match sent {
                Some(output) => {
                    common.service.shared.counters.bytes_sent.add(len as u64);
                    common.pool.put(output);
                }
                None => self.sending = len,
            }
        }
        if self.is_waiting_for_send() || !self.reading || !self.http.is_idle() {
            self.settle_the_rest(backend, common);
        } else if self.http.deadline() < self.timer {
            self.arm_timer(common);
        }
    }

    #[inline(never)]
    fn settle_the_rest(&mut self, backend: &mut impl Backend, common: &mut Common) {
        match self.state {
            _ if self.sending > 0 => {
                // A half-closed connection gives way to new ones only once its send is finished.
                let is_awaited = self.is_waiting_for_send() || self.http.has_input_ended();
                common.hurry |= !self.stalled && is_awaited;
            }
            SlotState::Handshaking { .. } | SlotState::Serving if self.blocked && !self.queued => {
                self.queued = true;
                common.again.push(self.id.token());
            }
            SlotState::Finishing(ending) => self.finish(ending, backend, common),
            _ => {}
        }
        if self.is_closed() {
            return;
        }
        // Input can make output below HTTP too, so a peer that reads nothing is not read either.
        let is_jammed = self.stalled && self.out.len() > common.service.shared.limits.max_unsent;
        let reading = !self.is_serving() || self.http.wants_input() && !is_jammed;
        if std::mem::replace(&mut self.reading, reading) != reading {
            backend.set_reading(self.id, reading);
        }
        if !reading || self.http.has_input_ended() {
            self.watch_for_departure(common);
        }
        self.arm_timer(common);
    }
}
