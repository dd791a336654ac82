//! The life of one WebSocket: its messages, its pings and its closing handshake.

use std::task::{Poll, Waker};

use super::close::{Closed, GOING_AWAY, INTERNAL_ERROR, NORMAL};
use super::endpoint::{Demand, Endpoint};
use super::fault::Fault;
use super::frame::{Opcode, write_frame};
use super::reader::{Read, Reader};
use crate::buffer::StallJudge;
use crate::handler::{Tunnel, TunnelContext};
use crate::metrics::{Refused, TimedOut};
use crate::state::WorkerState;
use crate::sys::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The endpoint has yet to be opened.
    Opening,
    Open,
    /// The client has been silent, and has until the deadline to answer a ping.
    Pinged,
    /// The close waits for the program's last answers. No more input is read.
    Answering,
    /// The server's close is out. Messages are dropped until the client's close (RFC 6455, 7.1.2).
    Closing,
    Over,
}

/// Why the reading of frames has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    OutOfInput,
    /// A frame waits, for which the endpoint had only this demand.
    HeldUp(Demand),
}

/// The close that waits in [`Phase::Answering`].
struct HeldClose {
    closed: Closed,
    /// The phase that follows once the close is sent.
    next: Phase,
    /// When the answers that the program still owes are given up.
    give_up_at: Time,
}

pub(crate) struct WebSocketTunnel<E: Endpoint> {
    endpoint: E,
    reader: Reader,
    phase: Phase,
    held_close: Option<Box<HeldClose>>,
    /// A fault in the input. It closes the socket once the program has seen the messages before it.
    fault: Option<Fault>,
    /// A deadline has passed, and the next call is to act on that.
    is_expired: bool,
    /// The length of the ping or the close that the latest call has written.
    control_len: u8,
    /// A call has written more than a ping or a close.
    has_written_data: bool,
    /// When the client's silence ends the phase.
    deadline: Time,
    /// When a drain stops waiting for the program to take the messages that have arrived.
    drain_deadline: Time,
}

impl<E: Endpoint> WebSocketTunnel<E> {
    pub(crate) fn new(endpoint: E, max_message_size: usize, worker: &WorkerState) -> Self {
        Self {
            endpoint,
            reader: Reader::new(max_message_size),
            phase: Phase::Opening,
            held_close: None,
            fault: None,
            is_expired: false,
            control_len: 0,
            has_written_data: false,
            deadline: worker.ping_deadline,
            drain_deadline: Time::NEVER,
        }
    }

    #[inline(always)]
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Pinged)
    }

    /// Delivers messages and sends answers, as far as possible. An error says that the program
    /// wants the socket closed.
    #[inline(always)]
    fn read_and_flush(
        &mut self,
        input: &mut &mut [u8],
        waker: &Waker,
        context: &mut TunnelContext<'_>,
    ) -> Result<Stop, Closed> {
        if self.phase == Phase::Opening {
            self.phase = Phase::Open;
            self.endpoint.open(context)?;
        }
        loop {
            let len = input.len();
            let stop = self.read(input, context)?;
            if !self.is_open() {
                return Ok(stop);
            }
            if input.len() < len {
                self.note_heard(context.worker);
            }
            self.endpoint.flush(waker, context)?;
            let may_go_on =
                matches!(stop, Stop::HeldUp(demand) if demand != self.endpoint.demand(context));
            if !may_go_on || context.worker.budget.is_spent() {
                return Ok(stop);
            }
        }
    }

    #[inline(always)]
    fn read(
        &mut self,
        input: &mut &mut [u8],
        context: &mut TunnelContext<'_>,
    ) -> Result<Stop, Closed> {
        while !input.is_empty() && self.fault.is_none() {
            if !context.worker.budget.allows_step() {
                return Ok(Stop::HeldUp(Demand::Nothing));
            }
            let demand = self.endpoint.demand(context);
            match self.reader.next(input, demand, context.worker) {
                Ok(Read::Message(message)) => self.endpoint.deliver(message, context)?,
                Ok(Read::Ping(payload)) => self.endpoint.send_pong(payload, context),
                Ok(Read::Progress) => {}
                Ok(Read::NeedMore) => break,
                Ok(Read::HeldUp) => return Ok(Stop::HeldUp(demand)),
                Ok(Read::Close(closed)) => {
                    self.close_after_answers(closed, Phase::Over, context);
                    break;
                }
                Err(fault) => self.note_fault(fault, context.worker),
            }
        }
        Ok(Stop::OutOfInput)
    }

    #[inline(always)]
    fn note_heard(&mut self, worker: &WorkerState) {
        self.phase = Phase::Open;
        self.deadline = worker.ping_deadline;
    }

    #[cold]
    fn note_fault(&mut self, fault: Fault, worker: &WorkerState) {
        match fault {
            Fault::BadFrame | Fault::BadText => worker.counters.refused(Refused::Malformed),
            Fault::TooLarge => worker.counters.refused(Refused::BodyTooLarge),
            Fault::NoRoom => worker.counters.refused(Refused::NoMemory),
            Fault::Late => worker.counters.timed_out(TimedOut::Body),
        }
        self.fault = Some(fault);
        self.reader.clear();
    }

    /// Closes when the program has answered the messages that it has taken. RFC 6455, 5.5.1 lets
    /// an endpoint delay its close.
    #[cold]
    fn close_after_answers(
        &mut self,
        closed: Closed,
        next: Phase,
        context: &mut TunnelContext<'_>,
    ) {
        if !self.endpoint.end_input(&closed) {
            return self.close(closed, next, context);
        }
        let give_up_at = context.worker.now + context.worker.limits.linger_total_timeout;
        self.held_close = Some(Box::new(HeldClose { closed, next, give_up_at }));
        self.phase = Phase::Answering;
        self.deadline = Time::NEVER;
        if next == Phase::Over {
            self.reader.clear();
        }
    }

    /// Sends the close that is held, once the program has let go of the socket or is out of time.
    #[cold]
    fn await_answers(&mut self, waker: &Waker, context: &mut TunnelContext<'_>) {
        let mut held = self.held_close.take().expect("a close is held in this phase");
        let flushed = self.endpoint.flush(waker, context);
        let WorkerState { now, limits, draining, .. } = context.worker;
        if *draining {
            self.drain_deadline = self.drain_deadline.min(*now + limits.drain_grace);
        }
        let (is_first_owed, is_full) = (self.endpoint.owes_answer(), context.is_full());
        // A full output shows that the program has more to say, perhaps without end.
        let owes_answer = is_first_owed || is_full;
        if is_first_owed && is_full {
            // The first answer waits for the client, which has the write timeout.
            self.deadline = Time::NEVER;
            held.give_up_at = *now + limits.linger_total_timeout;
        } else if owes_answer {
            self.deadline = held.give_up_at;
        } else {
            self.deadline = self.deadline.min(*now + limits.linger_timeout);
        }
        let is_late = self.is_expired && self.deadline.min(self.drain_deadline) <= *now;
        let closed = match flushed {
            Ok(()) if !is_late => return self.held_close = Some(held),
            // Echoing the client's code would tell it that all went well.
            Ok(()) if owes_answer && held.next == Phase::Over && held.closed.is_orderly => {
                Closed::failed(INTERNAL_ERROR, "the handler did not answer in time")
            }
            Err(own) if own.code() != NORMAL && held.closed.is_orderly => own,
            Ok(()) | Err(_) => held.closed,
        };
        self.close(closed, held.next, context);
    }

    /// Sends the close frame, behind all that the program has sent.
    #[cold]
    fn close(&mut self, closed: Closed, next: Phase, context: &mut TunnelContext<'_>) {
        debug_assert!(self.is_open() || self.phase == Phase::Answering);
        self.phase = if self.fault.is_some() { Phase::Over } else { next };
        self.deadline = context.worker.now + context.worker.limits.linger_timeout;
        self.drain_deadline = Time::NEVER;
        let closed = self.endpoint.close(closed, Some(context));
        self.write_control(&mut context.out.buffer, |out| closed.write_frame(out));
    }

    /// Writes a frame that the end of the connection does not have to wait for.
    fn write_control(&mut self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write(out);
        self.control_len += (out.len() - start) as u8;
    }

    /// Acts on a fault, the end of the input, a drain and the deadlines.
    #[inline(never)]
    fn close_or_ping_if_due(&mut self, stop: Stop, ended: bool, context: &mut TunnelContext<'_>) {
        let worker = context.worker;
        let (now, is_expired) = (worker.now, self.is_expired);
        let has_passed = |deadline: Time| is_expired && deadline <= now;
        let is_held_up = stop != Stop::OutOfInput;
        let is_caught_up = !is_held_up && self.endpoint.demand(context) == Demand::Anything;
        if has_passed(self.reader.deadline()) {
            if is_held_up {
                self.reader.restart_deadline(worker);
            } else {
                self.note_fault(Fault::Late, worker);
            }
        }
        if worker.draining {
            self.drain_deadline = self.drain_deadline.min(now + worker.limits.drain_grace);
        }
        let is_silent = self.phase == Phase::Pinged && has_passed(self.deadline) && !is_held_up;
        let must_end = is_caught_up || is_silent || has_passed(self.drain_deadline);
        match self.fault {
            Some(fault) if must_end => self.close_after_answers(fault.into(), Phase::Over, context),
            _ if ended && must_end => {
                self.close_after_answers(Closed::lost(), Phase::Over, context);
            }
            _ if worker.draining && must_end => {
                let closed = Closed::orderly(GOING_AWAY, "the server is shutting down");
                self.close_after_answers(closed, Phase::Closing, context);
            }
            _ if is_silent => {
                worker.counters.timed_out(TimedOut::Idle);
                let closed = Closed::failed(GOING_AWAY, "no answer to a ping");
                self.close(closed, Phase::Over, context);
            }
            // A client whose frames wait for the program is not silent. It is still pinged, since
            // that is what shows whether it has left.
            _ if has_passed(self.deadline) => {
                self.phase = Phase::Pinged;
                self.deadline = worker.ping_deadline;
                let ping = |out: &mut Vec<u8>| write_frame(Opcode::Ping, &[], out);
                self.write_control(&mut context.out.buffer, ping);
            }
            _ => {}
        }
    }

    #[cold]
    fn await_close(&mut self, input: &mut &mut [u8], ended: bool, worker: &WorkerState) {
        while !input.is_empty() && self.phase == Phase::Closing {
            match self.reader.next(input, Demand::Anything, worker) {
                Ok(Read::Close(_)) | Err(_) => self.phase = Phase::Over,
                Ok(Read::NeedMore) => break,
                Ok(_) => {}
            }
        }
        if ended || self.is_expired && self.deadline() <= worker.now {
            self.phase = Phase::Over;
        }
    }
}

impl<E: Endpoint> Tunnel for WebSocketTunnel<E> {
    fn advance(
        &mut self,
        input: &mut &mut [u8],
        ended: bool,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
    ) -> Poll<()> {
        let start = context.out.len();
        self.control_len = 0;
        if !matches!(self.phase, Phase::Answering | Phase::Closing) {
            match self.read_and_flush(input, waker, context) {
                Ok(stop) => {
                    let is_unusual = ended || self.is_expired || context.worker.draining;
                    if (is_unusual || self.fault.is_some()) && self.is_open() {
                        self.close_or_ping_if_due(stop, ended, context);
                    }
                }
                Err(closed) => self.close(closed, Phase::Closing, context),
            }
        }
        if self.phase == Phase::Answering {
            self.await_answers(waker, context);
        }
        if self.phase == Phase::Closing {
            self.await_close(input, ended, context.worker);
        }
        if self.fault.is_some() {
            *input = &mut [];
        }
        self.is_expired = false;
        self.has_written_data |= context.out.len() > start + usize::from(self.control_len);
        if self.phase == Phase::Over { Poll::Ready(()) } else { Poll::Pending }
    }

    fn deadline(&self) -> Time {
        let message =
            if self.phase == Phase::Answering { Time::NEVER } else { self.reader.deadline() };
        self.deadline.min(self.drain_deadline).min(message)
    }

    fn expire(&mut self, _: Time) {
        self.is_expired = true;
    }

    fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        match self.phase {
            Phase::Pinged => self.deadline = worker.ping_deadline,
            Phase::Closing => self.deadline = worker.now + worker.limits.linger_timeout,
            Phase::Opening | Phase::Open | Phase::Answering | Phase::Over => {}
        }
    }

    fn held_bytes(&self) -> usize {
        self.reader.held_bytes() + self.endpoint.held_bytes()
    }

    fn arriving_bytes(&self) -> usize {
        self.reader.held_bytes()
    }

    fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        let is_refused = self.is_open() && self.reader.stall(worker.now).is_some_and(judge);
        if is_refused {
            self.note_fault(Fault::NoRoom, worker);
        }
        is_refused
    }

    fn needs_waker(&self) -> bool {
        self.endpoint.needs_waker()
    }

    fn take_has_written_data(&mut self) -> bool {
        std::mem::take(&mut self.has_written_data)
    }

    fn is_idle(&self) -> bool {
        self.phase == Phase::Open
            && !self.reader.is_within_message()
            && self.drain_deadline == Time::NEVER
            && self.endpoint.held_bytes() == 0
    }
}

impl<E: Endpoint> Drop for WebSocketTunnel<E> {
    fn drop(&mut self) {
        if self.is_open() || self.phase == Phase::Answering {
            self.endpoint.close(Closed::lost(), None);
        }
    }
}
