//! How a connection ends.
//!
//! Input that reaches a closed socket draws a reset, and a reset drops all the output that the
//! kernel still holds. So the socket stays open until the peer has acknowledged its replies. A mere
//! goodbye behind them, such as `close_notify` or GOAWAY, gets the linger timeout.

use super::resources::Resources;
use super::slot::{CloseCause, Linger, Slot, SlotState};
use crate::backend::Backend;
use crate::proto::Ending;

impl Slot {
    /// The socket has taken the last of the output.
    pub(super) fn finish(
        &mut self,
        ending: Ending,
        backend: &mut impl Backend,
        resources: &mut Resources,
    ) {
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

    pub(super) fn close_once_delivered(
        &mut self,
        ending: Ending,
        backend: &mut impl Backend,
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
    pub(super) fn on_flushed(
        &mut self,
        ending: Ending,
        backend: &mut impl Backend,
        resources: &Resources,
    ) {
        match ending {
            Ending::Abort => self.close(backend, CloseCause::Aborted),
            _ if self.has_read_fin => self.close(backend, CloseCause::Finished),
            // A slow client has yet to read the end, and may send while it does.
            _ => self.linger(resources),
        }
    }

    /// The bytes that the peer has yet to acknowledge, without our FIN.
    pub(super) fn unacknowledged(&self, backend: &impl Backend) -> usize {
        let has_sent_fin = match self.state {
            SlotState::Flushing(ending) => ending != Ending::Abort,
            SlotState::Lingering(_) => true,
            _ => false,
        };
        backend.unacknowledged(self.id).saturating_sub(has_sent_fin.into())
    }

    /// Whether the peer lacks part of a reply, if it has yet to acknowledge so many bytes.
    pub(super) fn is_reply_outstanding(&mut self, unacknowledged: usize) -> bool {
        if self.delivery.sending() > 0 || !self.out.is_empty() {
            // The socket has yet to get the end of the output, so its queue may end with anything.
            return unacknowledged > 0;
        }
        self.delivery.is_reply_outstanding(unacknowledged)
    }

    /// Closes a half-closed connection, to make room for a new one.
    pub(super) fn evict(&mut self, backend: &mut impl Backend) {
        self.close(backend, CloseCause::Evicted);
    }

    /// Closes at the end of a shutdown.
    pub(super) fn cut_off(&mut self, backend: &mut impl Backend) {
        self.close(backend, CloseCause::Shutdown);
    }

    pub(super) fn close(&mut self, backend: &mut impl Backend, cause: CloseCause) {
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
}
