//! A stream whose request could not be finished at once.

use std::task::Waker;

use http::HeaderMap;

use super::encode::{Blocked, Encoder, SendHalf, SendState, Sender};
use super::frame::{self, ErrorCode, MAX_PAYLOAD};
use super::recv_half::{Credit, RecvHalf};
use super::stream_tunnel::StreamTunnel;
use crate::buffer::{Backlog, Output, Stall, StallJudge};
use crate::config::Limits;
use crate::handler::TUNNEL_LOOKAHEAD;
use crate::message::Refusal;
use crate::metrics::TimedOut;
use crate::proto::stream_waker::StreamWaker;
use crate::service::{ConnContext, Exchange, Progress};
use crate::state::WorkerState;
use crate::sys::Time;

/// A client may have this much data yet to read, in its own socket's buffer and in the server's.
const MOST_UNREAD: u64 = 8 << 20;

/// A turn in which the windows let less than this through is not worth its work.
const LEAST_USEFUL_DATA: i64 = 64;

/// What a stream has sent in its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    NoData,
    Data,
    /// Next to no data, since a window allowed no more.
    Dribbled,
}

enum Work {
    Exchange(Box<Exchange>),
    Tunnel(Box<StreamTunnel>),
    /// The response is out, and nobody wants the rest of the request. RFC 9113, 8.1 allows a
    /// reset at once, but some clients then lose the response.
    Discarding {
        pause_ends: Time,
        all_ends: Time,
    },
    Closed,
}

pub(super) struct Stream {
    send: SendHalf,
    recv: Option<RecvHalf>,
    work: Work,
    /// Data that a tunnel has yet to take.
    tunnel_input: Option<Box<Backlog>>,
    waker: StreamWaker,
    /// Input or a deadline has come, so `work` has to be advanced.
    is_due: bool,
    /// Since when a shut window has held the stream up, or `Time::NEVER`.
    shut_since: Time,
    /// How much data the connection had sent when this stream last sent anything.
    sent_mark: u64,
    work_deadline: Time,
}

impl Stream {
    /// `exchange` is `None` if the response is out already.
    pub(super) fn new(
        send: SendHalf,
        recv: Option<RecvHalf>,
        exchange: Option<Box<Exchange>>,
        sender: &Sender,
        connection: &Waker,
        worker: &WorkerState,
    ) -> Self {
        let mut stream = Self {
            send,
            recv,
            work: Work::Closed,
            tunnel_input: None,
            waker: StreamWaker::new(connection),
            is_due: true,
            shut_since: Time::NEVER,
            sent_mark: sender.sent_bytes(),
            work_deadline: Time::NEVER,
        };
        match exchange {
            Some(exchange) => stream.work = Work::Exchange(exchange),
            None => stream.finish_work(worker),
        }
        stream
    }

    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.send.id()
    }

    #[inline]
    pub(super) fn blocked(&self) -> Blocked {
        self.send.blocked()
    }

    pub(super) fn has_sent_head(&self) -> bool {
        self.send.state() != SendState::AwaitingHead
    }

    pub(super) fn change_send_window(&mut self, change: i64) -> Result<(), ErrorCode> {
        self.send.change_window(change)
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.work, Work::Closed)
    }

    pub(super) fn is_receiving(&self) -> bool {
        self.recv.is_some()
    }

    pub(super) fn has_handler_to_finish(&self) -> bool {
        matches!(&self.work, Work::Exchange(exchange) if exchange.has_handler_to_finish())
    }

    fn has_running_handler(&self) -> bool {
        matches!(&self.work, Work::Exchange(exchange) if exchange.has_running_handler())
    }

    pub(super) fn held_bytes(&self) -> usize {
        let held = match &self.work {
            Work::Exchange(exchange) => exchange.held_bytes(),
            Work::Tunnel(tunnel) => tunnel.held_bytes(),
            Work::Discarding { .. } | Work::Closed => 0,
        };
        let window = self.recv.as_ref().map_or(0, RecvHalf::reserved_bytes);
        held + window + self.tunnel_input.as_ref().map_or(0, |input| input.held_bytes())
    }

    pub(super) fn arriving_bytes(&self) -> usize {
        match &self.work {
            Work::Exchange(exchange) => exchange.arriving_bytes(),
            Work::Tunnel(tunnel) => tunnel.arriving_bytes(),
            Work::Discarding { .. } | Work::Closed => 0,
        }
    }

    /// Whether a body or a message is arriving that stays in memory until it is whole.
    pub(super) fn is_collected(&self) -> bool {
        match &self.work {
            Work::Exchange(exchange) => exchange.is_collecting(),
            _ => self.arriving_bytes() > 0,
        }
    }

    pub(super) fn is_turn_unfinished(&self) -> bool {
        self.send.owed().is_some()
    }

    pub(super) fn is_credit_withheld(&self) -> bool {
        self.recv.as_ref().is_some_and(|recv| recv.credit == Credit::Withheld)
    }

    /// Has the stream's next turn open a window that was kept shut for lack of memory.
    pub(super) fn release_credit(&mut self, now: Time) {
        if let Some(recv) = self.recv.as_mut().filter(|recv| recv.credit == Credit::Withheld) {
            recv.credit = Credit::Released;
            self.note_input_is_waiting(now);
            self.waker.waker().wake_by_ref();
        }
    }

    pub(super) fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        let Some(open_for) = self.recv.as_ref().map(|recv| recv.open_for(worker.now)) else {
            return false;
        };
        let judge = &mut |stall: Stall| judge(stall.at_most(open_for));
        let is_refused = match &mut self.work {
            Work::Exchange(exchange) => exchange.refuse_stalled(judge, worker),
            Work::Tunnel(tunnel) => tunnel.refuse_stalled(judge, worker),
            Work::Discarding { .. } | Work::Closed => false,
        };
        self.is_due |= is_refused;
        is_refused
    }

    pub(super) fn reset(&mut self, code: ErrorCode, sender: &mut Sender, out: &mut Output) {
        // A response that has ended is complete, and a reset must not suggest otherwise.
        let is_answered = self.send.state() == SendState::Ended;
        if !is_answered || self.is_receiving() {
            sender.reset(self.send.id(), code, out);
        }
        self.close();
    }

    /// Drops the handler. The connection removes the stream later.
    pub(super) fn close(&mut self) {
        self.work = Work::Closed;
        self.recv = None;
        self.tunnel_input = None;
        self.send.set_blocked(Blocked::No);
    }

    /// Counts a DATA frame of `len` bytes, of which `data_len` are not padding.
    pub(super) fn begin_data(&mut self, len: usize, data_len: usize) -> Result<(), ErrorCode> {
        self.recv.as_mut().ok_or(ErrorCode::StreamClosed)?.count_data(len, data_len)?;
        self.is_due = true;
        Ok(())
    }

    pub(super) fn recv_data(&mut self, data: &[u8], worker: &WorkerState) {
        self.is_due = true;
        match &mut self.work {
            Work::Discarding { pause_ends, .. } => {
                *pause_ends = worker.now + worker.limits.linger_timeout;
            }
            Work::Exchange(exchange) if !self.send.is_connect() => {
                exchange.recv_data(data, 0, worker)
            }
            Work::Exchange(_) | Work::Tunnel(_) => match &mut self.tunnel_input {
                Some(input) => _ = input.push(data),
                None => self.tunnel_input = Some(Backlog::new(data, &worker.memory)),
            },
            Work::Closed => {}
        }
    }

    /// The client has ended the stream, with these trailers or a fault in them.
    pub(super) fn recv_end(
        &mut self,
        end: Result<Option<HeaderMap>, Refusal>,
        worker: &WorkerState,
    ) -> Result<(), ErrorCode> {
        let Some(recv) = &self.recv else { return Ok(()) };
        let is_wanted = matches!(&self.work, Work::Exchange(exchange) if exchange.is_receiving());
        // A client that has seen its answer may stop early.
        if is_wanted && recv.is_short_of_its_length() {
            return Err(ErrorCode::Protocol);
        }
        self.end_input(end, worker);
        Ok(())
    }

    fn end_input(&mut self, end: Result<Option<HeaderMap>, Refusal>, worker: &WorkerState) {
        self.recv = None;
        self.is_due = true;
        match (&mut self.work, end) {
            (Work::Exchange(exchange), Ok(trailers)) => exchange.recv_end(trailers),
            (Work::Exchange(exchange), Err(refusal)) => exchange.recv_error(refusal, worker),
            (Work::Discarding { .. } | Work::Tunnel(_) | Work::Closed, _) => {}
        }
        // The client may open another stream in its very next frame.
        if self.send.state() == SendState::Ended {
            self.close();
        }
    }

    /// The client has closed its side of the connection, so neither data nor credit will come.
    pub(super) fn note_eof(&mut self, sender: &mut Sender, context: &mut ConnContext<'_>) {
        if self.is_receiving() {
            self.end_input(Err(Refusal::CUT_SHORT), context.worker);
        }
        if let Work::Exchange(exchange) = &self.work {
            exchange.note_close(context.worker);
        }
        let cancels = matches!(&self.work, Work::Exchange(exchange) if exchange.cancels_on_close());
        if !self.is_due && (self.is_waiting_for_credit(sender) || cancels) {
            self.reset(ErrorCode::Cancel, sender, context.out);
        }
    }

    pub(super) fn is_waiting_for_credit(&self, sender: &Sender) -> bool {
        self.send.blocked() == Blocked::Window && self.send.flow_window(sender) == 0
    }

    /// Whether the stream waits for nothing but its turn.
    pub(super) fn can_go_on(&self) -> bool {
        self.is_due || self.send.blocked() == Blocked::Turn
    }

    /// Whether the stream has anything to do. If so, [`advance`](Self::advance) has to follow.
    #[inline]
    pub(super) fn take_turn(&mut self, sender: &Sender, context: &ConnContext<'_>) -> bool {
        let can_send = match self.send.blocked() {
            Blocked::No => false,
            Blocked::Turn => !context.is_full(),
            Blocked::Window => !context.is_full() && self.send.flow_window(sender) > 0,
        };
        // A handler's deadline does not wait for the grace that the worker gives to a client's.
        self.is_due |= self.work_deadline <= context.worker.now && self.has_running_handler();
        self.waker.take_wake() | std::mem::take(&mut self.is_due) | can_send
    }

    /// Gives the stream one turn, in which it sends about one full frame.
    pub(super) fn advance(
        &mut self,
        other_streams: usize,
        sender: &mut Sender,
        context: &mut ConnContext<'_>,
    ) -> Turn {
        let (window_before, state_before) = (self.send.window(), self.send.state());
        self.send.set_blocked(Blocked::No);
        let waker = self.waker.waker();
        let quantum = self.send.owed().unwrap_or(MAX_PAYLOAD);
        let mut encoder = Encoder::new(sender, &mut self.send, quantum, other_streams);
        let mut is_done = false;
        if let Work::Exchange(exchange) = &mut self.work {
            match exchange.advance(waker, &mut encoder, context) {
                Progress::Pending => is_done = exchange.is_only_discarding(waker),
                Progress::Done => is_done = true,
                Progress::Upgrade(open) => {
                    self.work = Work::Tunnel(StreamTunnel::new(open, context.worker));
                }
            }
        }
        if let Work::Tunnel(tunnel) = &mut self.work {
            let mut input =
                self.tunnel_input.as_mut().map_or(&mut [][..], |input| input.unused_mut());
            let ended = self.recv.is_none();
            is_done = tunnel.advance(&mut input, ended, waker, &mut encoder, context).is_ready();
            match (input.len(), &mut self.tunnel_input) {
                (left @ 1.., Some(input)) => input.keep_last(left),
                _ => self.tunnel_input = None,
            }
        }
        if is_done {
            self.finish_work(context.worker);
        }
        self.give_credit(context);

        let sent = window_before - self.send.window();
        let has_sent = sent > 0;
        if has_sent {
            let is_cut_short = other_streams > 0 && self.send.blocked() == Blocked::Turn;
            self.send.set_owed(if is_cut_short {
                quantum.saturating_sub(sent as usize)
            } else {
                0
            });
        }
        if has_sent || self.send.state() != state_before {
            self.sent_mark = sender.sent_bytes();
        }
        self.shut_since = match self.send.blocked() {
            Blocked::Window if has_sent => context.worker.now,
            Blocked::Window => self.shut_since.min(context.worker.now),
            Blocked::No | Blocked::Turn => Time::NEVER,
        };
        self.work_deadline = match &self.work {
            Work::Exchange(exchange) => exchange.deadline(),
            Work::Tunnel(tunnel) => tunnel.deadline(),
            Work::Discarding { pause_ends, all_ends } => *pause_ends.min(all_ends),
            Work::Closed => Time::NEVER,
        };
        match sent {
            0 => Turn::NoData,
            ..LEAST_USEFUL_DATA if self.send.flow_window(sender) == 0 && !self.is_closed() => {
                Turn::Dribbled
            }
            _ => Turn::Data,
        }
    }

    fn finish_work(&mut self, worker: &WorkerState) {
        debug_assert!(matches!(self.send.state(), SendState::Ended | SendState::Reset));
        if self.send.state() == SendState::Reset || !self.is_receiving() {
            return self.close();
        }
        self.tunnel_input = None;
        self.work = Work::Discarding {
            pause_ends: worker.now + worker.limits.linger_timeout,
            all_ends: worker.now + worker.limits.linger_total_timeout,
        };
    }

    /// Opens the client's window again, unless earlier data is still waiting for its reader.
    fn give_credit(&mut self, context: &mut ConnContext<'_>) {
        let has_to_ask = context.worker.memory.is_input_short() && self.is_collected();
        let Some(recv) = &mut self.recv else { return };
        recv.release_used_window(&context.worker.limits);
        if !recv.is_half_used() {
            return;
        }
        let is_reader_behind = match &self.work {
            Work::Exchange(exchange) if exchange.is_receiving() => {
                exchange.recv_capacity(self.waker.waker()) == 0
            }
            _ => self
                .tunnel_input
                .as_ref()
                .is_some_and(|input| input.unused().len() >= TUNNEL_LOOKAHEAD),
        };
        let may_widen = !matches!(self.work, Work::Discarding { .. });
        if has_to_ask && recv.credit != Credit::Released {
            recv.credit = Credit::Withheld;
        } else if !is_reader_behind && let credit @ 1.. = recv.reopen(may_widen, context.worker) {
            frame::write_window_update(self.send.id(), credit, &mut context.out.buffer);
        }
    }

    /// `last_data` is when the connection last sent data on any stream.
    pub(super) fn deadline(&self, last_data: Time, limits: &Limits) -> Time {
        self.work_deadline.min(self.write_deadline(last_data, limits))
    }

    fn write_deadline(&self, last_data: Time, limits: &Limits) -> Time {
        match self.send.blocked() {
            Blocked::Window if self.send.window() <= 0 => self.shut_since + limits.write_timeout,
            // The client is reading as long as any stream gets some of the connection's window.
            Blocked::Window => self.shut_since.max(last_data) + limits.write_timeout,
            Blocked::No | Blocked::Turn => Time::NEVER,
        }
    }

    /// Acts on the deadlines that have passed.
    pub(super) fn expire(
        &mut self,
        last_data: Time,
        sender: &mut Sender,
        context: &mut ConnContext<'_>,
    ) {
        let worker = context.worker;
        if self.write_deadline(last_data, &worker.limits) <= worker.now {
            if self.send.flow_window(sender) > 0 {
                // The stream waits only for room in the output, which the connection's own timeout covers.
                self.send.set_blocked(Blocked::Turn);
            } else {
                worker.counters.timed_out(TimedOut::Write);
                return self.reset(ErrorCode::Cancel, sender, context.out);
            }
        }
        if self.work_deadline > worker.now {
            return;
        }
        self.is_due = true;
        if self.is_credit_withheld() && self.recv.as_ref().is_some_and(RecvHalf::is_shut) {
            // The client is not late. Its body goes on out of turn, and is refused if it cannot fit.
            return self.release_credit(worker.now);
        }
        match &mut self.work {
            Work::Exchange(exchange) => exchange.expire(worker),
            Work::Tunnel(tunnel) => tunnel.expire(worker.now),
            Work::Discarding { .. } => self.reset(ErrorCode::NoError, sender, context.out),
            Work::Closed => {}
        }
    }

    /// Restarts the write timeout, if the client may not have reached this stream's last frame yet.
    pub(super) fn note_peer_is_reading(&mut self, sender: &Sender, worker: &WorkerState) {
        let may_be_unread = sender.sent_bytes() - self.sent_mark < MOST_UNREAD;
        if self.send.blocked() == Blocked::Window && may_be_unread {
            self.shut_since = worker.now;
        }
        match &mut self.work {
            Work::Tunnel(tunnel) => {
                tunnel.note_peer_is_reading(worker);
                self.is_due = true;
            }
            // The client has yet to see the response that would make it stop.
            Work::Discarding { .. } if may_be_unread => {
                self.finish_work(worker);
                self.is_due = true;
            }
            Work::Discarding { .. } | Work::Exchange(_) | Work::Closed => {}
        }
    }

    /// The server has left input unread, so a pause in this stream's body is not the client's.
    pub(super) fn note_input_is_waiting(&mut self, now: Time) {
        if let Work::Exchange(exchange) = &mut self.work {
            exchange.excuse_pause(now);
            self.work_deadline = exchange.deadline();
            self.is_due = true;
        }
    }

    pub(super) fn note_drain(&mut self) {
        self.is_due |= matches!(self.work, Work::Exchange(_) | Work::Tunnel(_));
    }
}
