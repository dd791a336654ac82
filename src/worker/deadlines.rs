//! What a connection's timer is set to, and what happens when it goes off.

use std::time::Duration;

use super::resources::Resources;
use super::slot::{CloseCause, Probing, Reprieve, Slot, SlotState};
use crate::backend::Backend;
use crate::metrics::TimedOut;
use crate::proto::Ending;
use crate::service::{Limits, Service};
use crate::sys::Time;

/// A worker that comes late to a deadline has been stopped or blocked, and the peer may have been
/// waiting for it. The peer gets as long again to react, up to this.
const LONGEST_GRACE: Duration = Duration::from_secs(1);

/// How often a deadline waits for input that has come meanwhile. A TLS handshake and its first
/// request take three flights, and a peer that floods must not put it off for ever.
const MOST_REPRIEVES: u8 = 3;

const LONGEST_PROBE_INTERVAL: Duration = Duration::from_secs(30);

impl Slot {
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
    fn judged_at(&self) -> Time {
        let deadline = self.deadline();
        match self.reprieve.as_deref().filter(|reprieve| reprieve.deadline == deadline) {
            Some(reprieve) if self.reading && self.received < reprieve.received => Time::NEVER,
            Some(reprieve) => reprieve.grace_ends,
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
    pub(super) fn arm_timer(&mut self, resources: &mut Resources) {
        let at = self.judged_at().min(self.delivery.next_sample()).min(self.next_probe());
        if at < self.timer {
            resources.timers.set(self.id, &mut self.timer, at);
        }
    }

    pub(super) fn on_timer(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
        self.timer = Time::NEVER;
        let now = resources.service.now;
        if self.delivery.next_sample() <= now {
            self.check_delivery(backend, resources);
        }
        if self.has_request_under_way() {
            self.probe(backend, resources);
        }
        if self.judged_at() <= now && !self.grant_reprieve(backend, now) {
            self.expire(backend, resources);
        }
        if !self.is_closed() {
            self.arm_timer(resources);
        }
    }

    /// Returns whether the deadline, which has passed, has to wait.
    ///
    /// It always waits for one turn, since a backend may hold input that has left the socket.
    fn grant_reprieve(&mut self, backend: &impl Backend, now: Time) -> bool {
        let deadline = self.deadline();
        let earlier = self.reprieve.as_deref().filter(|reprieve| reprieve.deadline == deadline);
        let unread = if self.reading { backend.unread(self.id) } else { 0 };
        let waiting = unread.saturating_sub(self.cut_guard.held_len());
        let (count, due) = match earlier {
            None => (1, deadline),
            Some(it) if waiting > 0 && it.count < MOST_REPRIEVES => (it.count + 1, it.grace_ends),
            Some(_) => return false,
        };
        self.reprieve = Some(Box::new(Reprieve {
            deadline,
            received: self.received + waiting as u64,
            grace_ends: now + now.since(due).min(LONGEST_GRACE),
            count,
        }));
        true
    }

    fn expire(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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
        self.reprieve = None;
        #[cfg(feature = "http2")]
        if !self.reading {
            self.connection.note_input_is_waiting(service);
        }
        self.connection.expire(service);
        self.proceed(backend, resources);
    }

    /// Samples the output that waits for the peer, and applies the write timeout.
    pub(super) fn check_delivery(&mut self, backend: &mut impl Backend, resources: &mut Resources) {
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
    pub(super) fn watch_for_departure(&mut self, resources: &mut Resources) {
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

    fn probe(&mut self, backend: &mut impl Backend, resources: &Resources) {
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

    pub(super) fn may_have_left_unnoticed(&self) -> bool {
        self.probing == Probing::On && (self.has_read_fin || !self.reading)
    }
}

/// A peer that has gone is found within two of these, and so within the idle timeout.
pub(super) fn probe_interval(limits: &Limits) -> Duration {
    (limits.idle_timeout / 2).min(LONGEST_PROBE_INTERVAL)
}
