//! The connection's end of a tunnel whose bytes only the service understands.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::socket::{CAPACITY, Input, Link, Queues, wake};
use crate::buffer::{BodyChunk, Reservation};
use crate::handler::{Tunnel, TunnelContext};
use crate::state::WorkerState;
use crate::sys::Time;

/// An empty inbox takes this much even if the worker's memory is full, so that the tunnel moves.
const LEAST_INPUT: usize = 4096;

/// Dropping it breaks the service's socket off, even if the tunnel was never opened.
pub(super) struct Relay(Arc<Link>);

impl Relay {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self(link)
    }

    /// Whether the service has let go of its socket without a word.
    pub(super) fn is_abandoned(&self) -> bool {
        let queues = self.0.lock();
        queues.is_closed && queues.outbox.is_empty()
    }

    pub(super) fn open(self, is_websocket: bool, worker: &WorkerState) -> impl Tunnel + use<> {
        OpenRelay {
            relay: self,
            is_websocket,
            inbox: Reservation::for_input(0, &worker.memory),
            outbox: Reservation::for_output(0, &worker.memory),
            leave_at: Time::NEVER,
            has_to_leave: false,
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let mut queues = self.0.lock();
        if queues.input == Input::More {
            queues.input = Input::Reset;
        }
        queues.is_closed = true;
        queues.outbox = Vec::new();
        queues.connection = None;
        wake(&mut queues.reader);
        wake(&mut queues.writer);
    }
}

/// It has no idle timeout: only the service knows whether its protocol may be silent.
struct OpenRelay {
    relay: Relay,
    /// A drain ends a WebSocket even while it is busy, so that its client moves on. Any other
    /// tunnel may carry a transfer, and ends only once it has been quiet for a while.
    is_websocket: bool,
    inbox: Reservation,
    outbox: Reservation,
    /// The end of the grace, once the server drains.
    leave_at: Time,
    has_to_leave: bool,
}

impl Tunnel for OpenRelay {
    fn advance(
        &mut self,
        input: &mut &mut [u8],
        ended: bool,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
    ) -> Poll<()> {
        let worker = context.worker;
        let queues = &mut *self.relay.0.lock();
        if !self.is_websocket && (!input.is_empty() || !queues.outbox.is_empty()) {
            (self.leave_at, self.has_to_leave) = (Time::NEVER, false);
        }
        take_input(queues, input, ended, worker);
        if !queues.outbox.is_empty() && (self.has_to_leave || !context.is_full()) {
            let bytes = BodyChunk::Memory(std::mem::take(&mut queues.outbox).into());
            context.out.push_chunk(bytes, &context.worker.memory);
            wake(&mut queues.writer);
        }
        self.inbox.set(queues.inbox.capacity());
        self.outbox.set(queues.outbox.capacity());
        if self.has_to_leave || queues.is_closed && queues.outbox.is_empty() {
            queues.input = Input::End;
            queues.is_closed = true;
            return Poll::Ready(());
        }
        let is_held_up = !input.is_empty() || !queues.outbox.is_empty();
        if worker.draining && (self.is_websocket || !is_held_up) {
            let grace = if self.is_websocket {
                worker.limits.drain_grace
            } else {
                worker.longest_tunnel_pause
            };
            self.leave_at = self.leave_at.min(worker.now + grace);
        }
        queues.connection = Some(waker.clone());
        Poll::Pending
    }

    fn deadline(&self) -> Time {
        self.leave_at
    }

    fn expire(&mut self, now: Time) {
        self.has_to_leave = self.leave_at <= now;
    }

    fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        if !self.is_websocket && self.leave_at != Time::NEVER {
            self.leave_at = worker.now + worker.longest_tunnel_pause;
        }
    }

    fn held_bytes(&self) -> usize {
        self.inbox.bytes() + self.outbox.bytes()
    }
}

/// Moves as much as fits from the front of `input` to the inbox.
fn take_input(queues: &mut Queues, input: &mut &mut [u8], ended: bool, worker: &WorkerState) {
    let least = if queues.inbox.is_empty() { LEAST_INPUT } else { 0 };
    let room = (CAPACITY - queues.inbox.len()).min(worker.memory.available()).max(least);
    let len = input.len().min(room);
    queues.inbox.extend_from_slice(&input[..len]);
    *input = &mut std::mem::take(input)[len..];
    if ended && input.is_empty() {
        queues.input = Input::End;
    }
    if len > 0 || queues.input == Input::End {
        wake(&mut queues.reader);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::buffer::Output;
    use crate::config::Limits;

    #[test]
    fn a_handover_lets_a_tunnel_pause_for_longer_than_a_stop_does() {
        for (drain, is_websocket, pause) in [(25, false, 1), (3600, false, 25), (3600, true, 1)] {
            let mut worker = WorkerState::new(Limits::new(), Arc::default(), Time::ZERO);
            worker.begin_drain(Time::ZERO, Time::ZERO + Duration::from_secs(drain));
            let mut tunnel = Relay::new(Arc::default()).open(is_websocket, &worker);
            let mut context =
                TunnelContext { worker: &worker, out: &mut Output::default(), room: 1 };
            assert!(
                tunnel.advance(&mut &mut [][..], false, Waker::noop(), &mut context).is_pending()
            );
            assert_eq!(tunnel.deadline(), Time::ZERO + Duration::from_secs(pause));
        }
    }
}
