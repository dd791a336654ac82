//! Receiving.
//!
//! A connection has a multishot recv into small buffers. That has no back-pressure, and would let
//! one fast sender take every buffer in every turn. So a connection that fills a buffer moves to
//! *bulk*: one recv into a large buffer per turn, until its reads are small again.
//!
//! The first recv is a single one too. A connection that closes after one request then has nothing
//! to cancel.

use io_uring::squeue::Flags;
use io_uring::{cqueue, opcode};

use super::ring::{Completion, Op};
use super::{Conn, RingState};
use crate::backend::write::StalledSend;
use crate::backend::{ConnId, Event};

/// The two buffer groups.
pub(super) const SMALL: usize = 0;
pub(super) const LARGE: usize = 1;

/// This many small reads in a row end bulk mode. One alone may be just the tail of a large request.
const SMALL_READS_TO_END_BULK: u8 = 2;

/// The buffer that the latest event lends to the worker.
#[derive(Clone, Copy)]
pub(super) struct LentBuffer {
    pub(super) group: usize,
    pub(super) id: u16,
    pub(super) len: usize,
}

impl Conn {
    fn wanted_recv(&self) -> Option<Op> {
        (self.reading && !self.ended).then_some(match self.bulk_reads_left {
            _ if !self.has_received => Op::FirstRecv,
            0 => Op::Recv,
            _ => Op::BulkRecv,
        })
    }
}

/// The group that a recv of this kind takes its buffer from.
fn group_of(recv: Op) -> usize {
    if recv == Op::BulkRecv { LARGE } else { SMALL }
}

impl RingState {
    /// Queues the connection for the next call of [`arm_receives`](Self::arm_receives).
    pub(super) fn arm_later(&mut self, conn: ConnId) {
        if let Some(state) = self.conns.get_mut(conn).filter(|state| !state.needs_arming) {
            state.needs_arming = true;
            self.to_arm.push(conn);
        }
    }

    /// Submits or cancels operations, so that each queued connection has those that it needs.
    #[inline(never)]
    pub(super) fn arm_receives(&mut self) {
        // To arm more than there are buffers for would only starve them again, in every turn.
        for group in [SMALL, LARGE] {
            for _ in 0..self.buffers[group].count() {
                let Some(conn) = self.starved[group].pop_front() else { break };
                if let Some(state) = self.conns.get_mut(conn) {
                    state.starved = false;
                }
                self.arm(conn);
            }
        }
        let mut to_arm = std::mem::take(&mut self.to_arm);
        for conn in to_arm.drain(..) {
            if let Some(state) = self.conns.get_mut(conn) {
                state.needs_arming = false;
            }
            self.arm(conn);
        }
        self.to_arm = to_arm;
    }

    fn arm(&mut self, conn: ConnId) {
        let Some((fd, state)) = self.conns.get_mut(conn).and_then(Conn::open) else { return };
        let index = conn.index();
        let wanted = state.wanted_recv();
        let needs_watch = wanted.is_none() || state.stalled.is_some();
        if needs_watch && !state.watching {
            state.watching = true;
            // A multishot poll reports edges. A single one would report a half-close again and again.
            let input = if state.is_manual { libc::POLLIN | libc::POLLRDHUP } else { 0 };
            let events = (libc::POLLOUT | libc::POLLERR | input) as u32;
            let watch = opcode::PollAdd::new(fd, events).multi(true).build();
            // SAFETY: a poll points to no memory.
            unsafe { self.ring.push(&watch.user_data(Op::Watch.on(index))) };
        }
        match (state.recv, wanted) {
            (None, Some(op)) if !state.starved => {
                state.recv = wanted;
                let entry = if op == Op::Recv {
                    opcode::RecvMulti::new(fd, SMALL as u16).build()
                } else {
                    let recv = opcode::Recv::new(fd, std::ptr::null_mut(), 0);
                    recv.buf_group(group_of(op) as u16).build().flags(Flags::BUFFER_SELECT)
                };
                // SAFETY: the buffers are not freed until every slot's recv is over.
                unsafe { self.ring.push(&entry.user_data(op.on(index))) };
            }
            (Some(Op::Recv), _) if wanted != state.recv && !state.cancelling => {
                state.cancelling = true;
                self.ring.cancel(Op::Recv.on(index));
            }
            _ => {}
        }
    }

    /// Takes the next completion if it is a small read that changes nothing for its connection.
    #[inline(always)]
    pub(super) fn next_usual_recv(&mut self) -> Option<ConnId> {
        let completion =
            self.batch.get(self.cursor).filter(|it| it.op == Op::Recv && !it.is_last())?;
        let len =
            Some(completion.result as usize).filter(|&len| len < self.buffers[SMALL].size())?;
        let (conn, _) = self.conns.at(completion.index).filter(|(_, it)| it.socket.is_some())?;
        self.lent =
            Some(LentBuffer { group: SMALL, id: cqueue::buffer_select(completion.flags)?, len });
        self.cursor += 1;
        Some(conn)
    }

    pub(super) fn on_recv(&mut self, completion: Completion) -> Option<Event> {
        let group = group_of(completion.op);
        let len = completion.result.max(0) as usize;
        self.lent = cqueue::buffer_select(completion.flags).map(|id| LentBuffer { group, id, len });
        let (conn, state) = self.conns.at(completion.index)?;
        if completion.is_last() {
            state.recv = None;
            state.cancelling = false;
        }
        if state.socket.is_none() {
            self.release_if_unused(conn);
            return None;
        }
        let event = match completion.result {
            len @ 1.. => {
                state.has_received = true;
                let is_large = len as usize >= self.buffers[SMALL].size();
                state.bulk_reads_left = if is_large {
                    SMALL_READS_TO_END_BULK
                } else {
                    state.bulk_reads_left.saturating_sub(1)
                };
                Some(Event::Received(conn))
            }
            0 => {
                state.ended = true;
                Some(Event::Ended(conn))
            }
            error if error == -libc::ENOBUFS => {
                state.starved = true;
                self.starved[group].push_back(conn);
                None
            }
            error if matches!(-error, libc::ECANCELED | libc::EINTR | libc::EAGAIN) => None,
            _ => Some(Event::Failed(conn)),
        };
        self.arm_later(conn);
        event
    }

    pub(super) fn on_watch(&mut self, completion: Completion) -> Option<Event> {
        let (conn, state) = self.conns.at(completion.index)?;
        if completion.is_last() {
            state.watching = false;
        }
        let Some(socket) = &state.socket else {
            self.release_if_unused(conn);
            return None;
        };
        if completion.result == -libc::ECANCELED {
            self.arm_later(conn);
            return None;
        }
        // The kernel also reports a half-close, which is no failure.
        if completion.result < 0 || completion.result & i32::from(libc::POLLERR) != 0 {
            return Some(Event::Failed(conn));
        }
        let input = i32::from(libc::POLLIN | libc::POLLRDHUP | libc::POLLHUP);
        if state.is_manual && completion.result & input != 0 {
            self.deferred.push(Event::Readable(conn));
        }
        let event = StalledSend::resume(&mut state.stalled, socket, conn);
        if completion.is_last() {
            self.arm_later(conn);
        }
        event
    }
}
