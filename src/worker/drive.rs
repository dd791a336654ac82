//! Moves a connection's input through the transport and the protocol, and its output to the backend.

use super::resources::Resources;
use super::slot::{Slot, SlotState};
use crate::backend::{Backend, LARGE_SEND};
use crate::proto::{Ending, Written};
use crate::service::{ConnContext, Service};

impl Slot {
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
    pub(super) fn advance(&mut self, input: &mut [u8], resources: &mut Resources) {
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
            #[cfg(feature = "http2")]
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
    pub(super) fn is_waiting_for_send(&self) -> bool {
        self.blocked || !matches!(self.state, SlotState::Serving) || !self.out.is_empty()
    }

    /// Sends what there is, and brings reading and the timer in line with the connection's state.
    #[inline(always)]
    pub(super) fn settle(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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
            self.settle_the_rest(backend, resources);
        } else if self.connection.deadline() < self.timer {
            self.arm_timer(resources);
        }
    }

    #[inline(never)]
    fn settle_the_rest(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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
}
