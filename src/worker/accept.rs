//! New connections: accepting them, choosing their worker, and making room for them.

use std::io;
use std::time::Duration;

use super::balancer::Membership;
use super::cut_guard::CutGuard;
use super::endpoint::Steered;
use super::reserve::ReserveUse;
use super::slot::Slot;
use super::{Accepting, RunState, Worker};
use crate::backend::{Arrival, Backend, NewSocket, is_listener_dead};
use crate::logging;

const ACCEPTS_PER_TURN: usize = 64;

/// How soon accepting is tried again when descriptors ran out and no connection has closed.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

impl<B: Backend> Worker<B> {
    /// Takes what a listener has, as far as there is room.
    #[inline(never)]
    pub(super) fn accept(&mut self, listener: usize) -> io::Result<()> {
        self.publish_load();
        for accepted in 0..ACCEPTS_PER_TURN {
            if self.accepting != Accepting::Yes || !self.has_room() {
                break;
            }
            match self.accept_one(listener) {
                Ok(None) => break,
                Ok(Some(arrival)) => self.assign(arrival),
                Err(error) if is_listener_dead(&error) => {
                    let message = format!("a listener is dead: {error}");
                    return Err(io::Error::new(error.kind(), message));
                }
                // accept(2) lacks a descriptor even when the queue is empty. Only the first call is
                // sure to have a connection to make room for. If another waits, the next turn says so.
                Err(_) if accepted > 0 => break,
                Err(error) => {
                    self.pause_accepting(&error);
                    self.free_a_descriptor();
                }
            }
        }
        Ok(())
    }

    fn accept_one(&mut self, listener: usize) -> io::Result<Option<Arrival<B::Socket>>> {
        match &self.options.reserve {
            ReserveUse::None => self.backend.accept(listener),
            ReserveUse::Respects(reserve) => {
                reserve.refill()?;
                self.backend.accept(listener)
            }
            ReserveUse::Draws(reserve) => reserve.lend_to_admin(|| self.backend.accept(listener)),
        }
    }

    /// Serves a new connection here, or posts it to a worker that has fewer.
    fn assign(&mut self, mut arrival: Arrival<B::Socket>) {
        let stays = self.membership.is_none()
            || self.run_state != RunState::Serving
            || self.is_steered(&arrival);
        if let Some(Membership { balancer, index, counted }) = &mut self.membership {
            balancer.wake_rescuer();
            if !stays {
                let chosen = balancer.claim_least_loaded(*index);
                if chosen == *index {
                    *counted += 1;
                } else if let Err(returned) = balancer.send(chosen, arrival) {
                    arrival = returned;
                } else {
                    return;
                }
            }
        }
        self.admit(arrival);
    }

    fn is_steered(&self, arrival: &Arrival<B::Socket>) -> bool {
        let may_be = match &self.options.endpoints[arrival.address].steered {
            steered @ Steered::Remote(_) if steered.is_on() => {
                arrival.peer.is_some_and(|peer| !arrival.socket.is_from_this_host(peer.ip()))
            }
            steered => steered.is_on(),
        };
        // A connection that arrives on a CPU without a worker has come here by the kernel's hash.
        may_be && arrival.socket.arrives_on_this_cpu()
    }

    /// Takes the connections that others have accepted for this worker, as far as there is room.
    #[inline(never)]
    pub(super) fn receive_mail(&mut self) {
        while self.has_room()
            && let Some(membership) = &mut self.membership
            && let Some(arrival) = membership.balancer.receive(membership.index)
        {
            membership.counted += 1;
            self.admit(arrival);
        }
    }

    fn admit(&mut self, Arrival { socket, address, peer }: Arrival<B::Socket>) {
        let limit = self.resources.service.limits.max_connections;
        if self.open >= limit {
            self.evict_half_closed();
        }
        let is_local = self.options.count_local && socket.arrives_on_this_cpu();
        let info = self.options.endpoints[address].describe(&socket, peer);
        let conn = match self.backend.adopt(socket) {
            Ok(conn) => conn,
            Err(error) => return self.pause_accepting(&error),
        };
        let counters = &self.resources.service.counters;
        counters.accepted.add(1);
        counters.accepted_locally.add(is_local.into());
        if self.slots.len() <= conn.index() {
            self.slots.resize_with(conn.index() + 1, || None);
        }
        let endpoint = &self.options.endpoints[address];
        let cut_guard = match endpoint.address {
            Some(_) => CutGuard::Off,
            None => CutGuard::start_peeking(conn, &mut self.backend),
        };
        let slot = Slot::new(conn, info, &endpoint.layers, cut_guard, &mut self.resources);
        self.slots[conn.index()] = Some(slot);
        self.open += 1;
        debug_assert!(self.open <= limit, "a connection was admitted without room");
        if self.open == limit {
            self.note_limit_reached();
        }
    }

    #[cold]
    fn note_limit_reached(&mut self) {
        let service = &self.resources.service;
        service.counters.limit_reached.add(1);
        if self.warnings.connection_limit.is_due(service.now) {
            logging::warn!(
                "a worker has reached its limit of {} connections (CORELANE_MAX_CONNECTIONS): \
                 half-closed ones give way to new ones, and otherwise those wait",
                self.open
            );
        }
    }

    /// Descriptors belong to the whole process, so any worker's half-closed connection will do.
    fn free_a_descriptor(&mut self) {
        match &self.membership {
            Some(it) if self.resources.half_closed.is_empty() => it.balancer.ask_for_descriptor(),
            _ => self.evict_half_closed(),
        }
    }

    /// Closes the connection that has been half-closed and quiet for longest.
    fn evict_half_closed(&mut self) {
        if let Some(conn) = self.resources.half_closed.oldest() {
            self.resources.service.counters.evicted.add(1);
            self.with_slot(conn, |slot, backend, _| slot.evict(backend));
        }
    }

    /// The connections that cannot be made to give way.
    #[inline]
    fn load(&self) -> usize {
        self.open - self.resources.half_closed.len()
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.load() < self.resources.service.limits.max_connections
            && self.run_state != RunState::Stopped
    }

    /// Brings the balancer and the listeners in line with the worker's connections.
    #[inline]
    pub(super) fn regulate_accepting(&mut self) {
        if !self.resources.half_closed.is_empty()
            && self.membership.as_ref().is_some_and(|it| it.balancer.take_descriptor_request())
        {
            self.evict_half_closed();
        }
        if let Accepting::Paused { awaited_closes, .. } = self.accepting
            && self
                .membership
                .as_ref()
                .is_some_and(|it| it.balancer.awaited_closes() != awaited_closes)
        {
            self.accepting = Accepting::No;
        }
        self.publish_load();
        match (self.accepting, self.has_room()) {
            (Accepting::Yes, false) => self.stop_accepting(Accepting::No),
            (Accepting::No, true) => self.start_accepting(),
            _ => {}
        }
    }

    fn start_accepting(&mut self) {
        if let Some(membership) = &self.membership {
            // A request that nobody could meet must not cost a connection after the shortage.
            membership.balancer.take_descriptor_request();
        }
        match self.backend.set_accepting(true) {
            Ok(()) => self.accepting = Accepting::Yes,
            Err(error) => self.pause_accepting(&error),
        }
    }

    #[inline]
    fn publish_load(&mut self) {
        let load = self.load();
        if let Some(Membership { balancer, index, counted }) = &mut self.membership
            && *counted != load
        {
            balancer.add_load(*index, load as i32 - *counted as i32);
            *counted = load;
        }
    }

    fn stop_accepting(&mut self, state: Accepting) {
        self.accepting = state;
        // Only a start can fail.
        let _ = self.backend.set_accepting(false);
    }

    /// A descriptor has become free.
    pub(super) fn note_close(&mut self) {
        if let Accepting::Paused { .. } = self.accepting {
            self.accepting = Accepting::No;
        }
        if let ReserveUse::Draws(reserve) = &self.options.reserve {
            // If it stays short, the next close or accept tries again.
            let _ = reserve.refill();
        }
        if self.membership.as_ref().is_some_and(|it| it.balancer.take_awaited_close()) {
            self.has_close_to_announce = true;
            self.resources.hurry = true;
        }
    }

    #[cold]
    pub(super) fn announce_close(&mut self) {
        self.has_close_to_announce = false;
        if let Some(membership) = &self.membership {
            membership.balancer.announce_close();
        }
    }

    #[cold]
    fn pause_accepting(&mut self, error: &io::Error) {
        let now = self.resources.service.now;
        if self.warnings.accept.is_due(now) {
            let cure = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the limit with `ulimit -n` or LimitNOFILE=",
                _ => "",
            };
            logging::warn!("new connections have to wait, with {} open: {error}{cure}", self.open);
        }
        let awaited_closes = self.membership.as_ref().map_or(0, |it| it.balancer.await_close());
        self.stop_accepting(Accepting::Paused { until: now + ACCEPT_RETRY, awaited_closes });
    }
}
