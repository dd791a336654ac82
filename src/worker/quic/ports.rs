//! All of a worker's UDP sockets, as its loop sees them.

use super::port::{Port, locate};
use crate::backend::{ConnId, IoBackend};
use crate::buffer::{Output, StallJudge};
use crate::metrics::TimedOut;
use crate::proto::h3::Close;
use crate::state::{SLICE, WorkerState};
use crate::sys::Time;
use crate::sys::udp::{Inbox, LARGEST_MESSAGE};
use crate::worker::holding::Rank;
use crate::worker::resources::Resources;
use crate::worker::served_address::QuicAddress;

/// In each turn the loop calls [`receive`](Self::receive), then [`step`](Self::step) until that
/// returns `false`, and then [`flush`](Self::flush).
#[derive(Default)]
pub(crate) struct QuicPorts(Option<Box<Ports>>);

struct Ports {
    list: Vec<Port>,
    inbox: Inbox,
    /// Where a stream's frames are made. It is empty between two turns of streams.
    out: Output,
    /// For each port, how many of its queued slots belong to this turn.
    due: Vec<usize>,
    /// Until when new connections are accepted in this turn, once that has begun.
    accepts_until: Option<Time>,
    /// Which port accepts first, so that none starves the others.
    next_to_accept: usize,
}

impl QuicPorts {
    /// `specs` are in the order of the backend's UDP sockets.
    pub(crate) fn new(
        specs: Vec<QuicAddress>,
        worker_index: u16,
        worker: &WorkerState,
    ) -> Result<Self, String> {
        if specs.is_empty() {
            return Ok(Self(None));
        }
        let new_port = |(index, spec)| Port::new(index, spec, worker_index, worker);
        let list: Vec<Port> =
            specs.into_iter().enumerate().map(new_port).collect::<Result<_, _>>()?;
        let bound = worker.memory.bound();
        let inbox = Inbox::new(bound.worker_share());
        bound.set_aside_for_worker(inbox.buffer.len());
        bound.set_aside_for_worker((3 * list.len() + 1) * LARGEST_MESSAGE);
        let (out, due) = (Output::default(), vec![0; list.len()]);
        Ok(Self(Some(Box::new(Ports {
            list,
            inbox,
            out,
            due,
            accepts_until: None,
            next_to_accept: 0,
        }))))
    }

    #[inline(always)]
    fn ports(&self) -> &[Port] {
        self.0.as_ref().map_or(&[], |ports| &ports.list)
    }

    #[inline(always)]
    fn ports_mut(&mut self) -> &mut [Port] {
        self.0.as_mut().map_or(&mut [], |ports| &mut ports.list)
    }

    #[inline(always)]
    fn find(&mut self, conn: ConnId) -> Option<(&mut Port, usize)> {
        let (port, index) = locate(conn)?;
        Some((self.ports_mut().get_mut(port)?, index))
    }

    #[inline(always)]
    pub(in crate::worker) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(in crate::worker) fn open(&self) -> usize {
        self.ports().iter().map(Port::open).sum()
    }

    /// Whether there is work that no event will announce.
    #[inline(always)]
    pub(in crate::worker) fn has_work(&self) -> bool {
        self.is_on() && self.ports().iter().any(Port::has_work)
    }

    /// When a socket that was full is tried again.
    #[inline(always)]
    pub(in crate::worker) fn deadline(&self) -> Time {
        self.ports().iter().filter_map(Port::blocked_until).fold(Time::NEVER, Time::min)
    }

    pub(in crate::worker) fn is_drained(&self) -> bool {
        self.ports().iter().all(Port::is_drained)
    }

    pub(in crate::worker) fn on_readable(&mut self, port: usize) {
        self.ports_mut().get_mut(port).into_iter().for_each(Port::note_readable);
    }

    /// Gives `conn` a turn, if it is a QUIC connection.
    #[inline(always)]
    pub(in crate::worker) fn on_due(&mut self, conn: ConnId) {
        if let Some(slot) = self.find(conn).and_then(|(port, index)| port.wake(index)) {
            slot.on_due();
        }
    }

    pub(in crate::worker) fn on_timer(&mut self, conn: ConnId, worker: &WorkerState) {
        if let Some(slot) = self.find(conn).and_then(|(port, index)| port.wake(index)) {
            slot.on_timer(worker);
        }
    }

    pub(in crate::worker) fn on_drain(&mut self, now: Time) {
        self.ports_mut().iter_mut().for_each(|port| port.begin_drain(now));
    }

    pub(in crate::worker) fn receive(
        &mut self,
        backend: &mut impl IoBackend,
        worker: &WorkerState,
    ) {
        let Some(ports) = &mut self.0 else { return };
        ports.list.iter_mut().for_each(|port| port.receive(&mut ports.inbox, backend, worker));
    }

    /// Fixes which connections have a slice in this turn, and returns how many do.
    pub(in crate::worker) fn begin_steps(&mut self) -> usize {
        let Some(ports) = &mut self.0 else { return 0 };
        ports.accepts_until = None;
        ports.due.iter_mut().zip(&ports.list).for_each(|(due, port)| *due = port.queued());
        ports.due.iter().sum()
    }

    /// Serves one connection, and returns whether it did. Established ones come first. New ones
    /// then get one slice, and an eighth of what the turn has taken.
    pub(in crate::worker) fn step(
        &mut self,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) -> bool {
        let Some(ports) = &mut self.0 else { return false };
        let Ports { list, out, due, accepts_until, next_to_accept, .. } = &mut **ports;
        for (port, due) in list.iter_mut().zip(due) {
            if *due > 0 && port.serve_next(out, backend, resources) {
                *due -= 1;
                return true;
            }
        }
        let (began, now) = (resources.worker.now, resources.worker.budget.now());
        if now >= *accepts_until.get_or_insert(now + SLICE + now.since(began) / 8) {
            return false;
        }
        (0..list.len()).any(|_| {
            *next_to_accept = (*next_to_accept + 1) % list.len();
            list[*next_to_accept].accept_next(out, backend, resources)
        })
    }

    pub(in crate::worker) fn flush(&mut self, backend: &mut impl IoBackend, worker: &WorkerState) {
        for port in self.ports_mut().iter_mut().filter(|port| port.blocked_until().is_none()) {
            port.flush(backend, worker);
        }
    }

    /// Closes all the connections.
    pub(in crate::worker) fn stop(
        &mut self,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        for port in self.ports_mut() {
            (0..port.open()).for_each(|_| resources.worker.counters.timed_out(TimedOut::Shutdown));
            port.stop(backend, resources);
        }
    }

    pub(in crate::worker) fn ids(&mut self) -> Vec<ConnId> {
        self.ports_mut().iter_mut().flat_map(Port::slots_mut).map(|slot| slot.id()).collect()
    }

    /// Shows `judge` each of the connection's requests that stands still, and refuses those that it picks.
    pub(in crate::worker) fn refuse_stalled(
        &mut self,
        conn: ConnId,
        judge: &mut StallJudge,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        let Some((port, index)) = self.find(conn) else { return };
        match port.slot_mut(index).map(|slot| slot.refuse_stalled(judge, &resources.worker)) {
            Some(Ok(true)) => _ = port.wake(index),
            Some(Err(close)) => port.cut_off(index, close, backend, resources),
            Some(Ok(false)) | None => {}
        }
    }

    /// The connections that hold much for their clients.
    pub(in crate::worker) fn ranks(
        &mut self,
        worker: &WorkerState,
    ) -> impl Iterator<Item = (Rank, ConnId)> {
        let slots = self.ports_mut().iter_mut().flat_map(Port::slots_mut);
        slots.filter_map(|slot| Some((slot.rank(worker)?, slot.id())))
    }

    pub(in crate::worker) fn shed(
        &mut self,
        conn: ConnId,
        backend: &mut impl IoBackend,
        resources: &mut Resources,
    ) {
        if let Some((port, index)) = self.find(conn) {
            port.cut_off(index, Close::NO_MEMORY, backend, resources);
        }
    }
}
