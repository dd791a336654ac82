//! How a protocol gives an exchange its request's body.

use std::task::Waker;

use http::HeaderMap;

use super::{Exchange, Inbound, Stage};
use crate::message::Refusal;
use crate::service::collector::Collector;
use crate::service::state::Service;

impl Exchange {
    /// Whether the response is out, and nobody reads the body that is still coming.
    #[cfg(feature = "http2")]
    pub(crate) fn is_only_discarding(&self, waker: &Waker) -> bool {
        let Inbound::Receiving(body) = &self.inbound else { return false };
        matches!(self.stage, Stage::Sent) && body.is_unwanted(waker)
    }

    /// How much more body the handler has room for. `waker` is woken when that stops being zero.
    pub(crate) fn recv_capacity(&self, waker: &Waker) -> usize {
        if let Inbound::Receiving(body) = &self.inbound { body.poll_demand(waker).1 } else { 0 }
    }

    /// Takes body, which may be empty if only framing has come. `announced` is how much more the
    /// framing has promised.
    pub(crate) fn recv_data(&mut self, data: &[u8], announced: u64, service: &Service) {
        if let Inbound::Receiving(body) = &mut self.inbound {
            body.note_input();
            if let Err(refusal) = body.push(data, announced) {
                self.recv_error(refusal, service);
            }
        }
    }

    /// Starts the body's timeout anew, because the server itself has not been reading.
    #[cfg(feature = "http2")]
    pub(crate) fn excuse_pause(&mut self, now: crate::sys::Time) {
        if let Inbound::Receiving(body) = &mut self.inbound {
            body.excuse_pause(now);
        }
    }

    pub(crate) fn recv_end(&mut self, trailers: Option<HeaderMap>) {
        if let Some(mut collector) = self.stop_receiving(Inbound::Complete, &Ok(trailers)) {
            self.stage = match collector.finish() {
                Ok(()) => Stage::Collected(collector),
                Err(refusal) => {
                    self.inbound = Inbound::Abandoned;
                    Stage::Refused(refusal, Some(collector))
                }
            };
        }
    }

    /// Fails the body. An async handler gets `refusal` as its error, and otherwise it is the answer.
    pub(crate) fn recv_error(&mut self, refusal: Refusal, service: &Service) {
        if !self.is_receiving() {
            return;
        }
        match self.stop_receiving(Inbound::Abandoned, &Err(refusal.clone())) {
            Some(collector) => self.stage = Stage::Refused(refusal, Some(collector)),
            None => service.counters.count_refusal(&refusal),
        }
    }

    fn stop_receiving(
        &mut self,
        next: Inbound,
        end: &Result<Option<HeaderMap>, Refusal>,
    ) -> Option<Box<Collector>> {
        match std::mem::replace(&mut self.inbound, next) {
            Inbound::Receiving(body) => body.finish(end),
            stopped => {
                self.inbound = stopped;
                None
            }
        }
    }
}
