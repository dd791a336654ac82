//! The connection's end of a WebSocket, and the state that it shares with the handler's.
//!
//! Either end may run tungstenite, over a bounded pipe in memory. So pings and closes are
//! answered while the handler is busy, and a handler reads a burst of messages without a pause.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use tungstenite::protocol::frame::Frame as RawFrame;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error, Message as Frame};

use super::pipe::Pipe;
use super::{Closed, Message, WebSocket};
use crate::buffer::{BodyChunk, Reservation};
use crate::metrics::TimedOut;
use crate::service::{ConnContext, Service, Tunnel};
use crate::sys::Time;

/// What the pipe holds in each direction, besides the message that crosses it.
const CAPACITY: usize = 64 * 1024;

/// What tungstenite takes at a time.
const READ_SIZE: usize = 4096;

/// The length of a masked ping or pong, besides its payload.
const CONTROL_HEADER: usize = 6;

pub(super) struct State {
    context: WebSocketContext,
    pipe: Pipe,
    pub(super) inbox: Option<Message>,
    /// Set as soon as either side begins to close.
    pub(super) closed: Option<Closed>,
    /// Nothing more is read: the connection ends when the output is out.
    is_over: bool,
    /// A message has been completed since the connection last looked.
    has_progressed: bool,
    pub(super) handler: Option<Waker>,
    connection: Option<Waker>,
}

impl State {
    pub(super) fn is_full(&self) -> bool {
        self.pipe.output.len() >= CAPACITY
    }

    pub(super) fn wake_connection(&mut self) {
        self.connection.take().into_iter().for_each(Waker::wake);
    }

    /// Reads frames until a message waits, the input runs out, or pongs have filled the output.
    pub(super) fn read(&mut self) {
        // After a close of ours, the client's is what is looked for, and messages are dropped.
        while !self.is_over && !self.is_full() && (self.inbox.is_none() || self.closed.is_some()) {
            let message = match self.context.read(&mut self.pipe) {
                Ok(Frame::Text(text)) => Message::Text(text.as_str().to_owned()),
                Ok(Frame::Binary(bytes)) => Message::Binary(bytes),
                Ok(Frame::Close(frame)) => return self.on_close(frame),
                Ok(control) => {
                    self.flush();
                    self.pipe.unfinished =
                        self.pipe.unfinished.saturating_sub(CONTROL_HEADER + control.len());
                    continue;
                }
                Err(Error::Io(_)) => return,
                Err(Error::Capacity(_)) => {
                    return self.fail(CloseCode::Size, "the message is too large");
                }
                Err(Error::Utf8(_)) => {
                    return self.fail(CloseCode::Invalid, "the text is not UTF-8");
                }
                Err(_) => return self.fail(CloseCode::Protocol, "a frame is not valid"),
            };
            let was_large = std::mem::take(&mut self.pipe.unfinished) > CAPACITY;
            self.has_progressed = true;
            if self.closed.is_none() {
                if was_large {
                    // Its buffer never shrinks.
                    let config = *self.context.get_config();
                    self.context = WebSocketContext::new(Role::Server, Some(config));
                }
                self.inbox = Some(message);
            }
        }
    }

    pub(super) fn write(&mut self, frame: Frame) {
        let kind = OpCode::Data(if frame.is_text() { Data::Text } else { Data::Binary });
        // The pipe takes everything, so this fails only once the socket is closed.
        let _ = if frame.is_text() || frame.is_binary() {
            // Not through the context, whose buffer would keep the size of the largest message.
            RawFrame::message(frame.into_data(), kind, true).format(&mut self.pipe.output)
        } else {
            self.context.write(&mut self.pipe, frame)
        };
        self.flush();
    }

    pub(super) fn close(&mut self, code: CloseCode, reason: &str, is_orderly: bool) {
        if self.closed.is_none() {
            self.closed = Some(Closed { code, reason: reason.to_owned(), is_orderly });
            self.write(Frame::Close(Some(CloseFrame { code, reason: reason.into() })));
        }
    }

    fn on_close(&mut self, frame: Option<CloseFrame>) {
        let (code, reason) =
            frame.map_or((CloseCode::Status, String::new()), |it| (it.code, it.reason.to_string()));
        self.closed.get_or_insert(Closed { code, reason, is_orderly: true });
        self.is_over = true;
        self.flush();
    }

    fn fail(&mut self, code: CloseCode, reason: &str) {
        self.close(code, reason, false);
        self.is_over = true;
    }

    fn flush(&mut self) {
        // It reports the end of the closing handshake as an error, which `is_over` knows already.
        let _ = self.context.flush(&mut self.pipe);
        self.wake_connection();
    }
}

#[derive(Clone)]
pub(super) struct Channel(Arc<Mutex<State>>);

impl Channel {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Session {
    channel: Channel,
    /// For the message that is arriving or waiting, which is at most `limit` bytes long.
    reservation: Reservation,
    limit: usize,
    /// When that message has to be whole.
    message_deadline: Time,
    last_heard: Time,
    pinged_at: Option<Time>,
    leave_at: Time,
    closing_since: Option<Time>,
    deadline: Time,
    expired: Time,
}

impl Session {
    pub(super) fn new(limit: usize, service: &Service) -> (Self, WebSocket) {
        let config = WebSocketConfig::default().read_buffer_size(READ_SIZE).write_buffer_size(0);
        let config = config.max_message_size(Some(limit)).max_frame_size(Some(limit.max(125)));
        let channel = Channel(Arc::new(Mutex::new(State {
            context: WebSocketContext::new(Role::Server, Some(config)),
            pipe: Pipe::default(),
            inbox: None,
            closed: None,
            is_over: false,
            has_progressed: false,
            handler: None,
            connection: None,
        })));
        let session = Self {
            channel: channel.clone(),
            reservation: Reservation::for_input(0, &service.memory),
            limit,
            message_deadline: Time::NEVER,
            last_heard: service.now,
            pinged_at: None,
            leave_at: Time::NEVER,
            closing_since: None,
            deadline: Time::NEVER,
            expired: Time::ZERO,
        };
        (session, WebSocket(channel))
    }
}

impl Tunnel for Session {
    fn advance(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        waker: &Waker,
        context: &mut ConnContext<'_>,
    ) -> Poll<()> {
        let state = &mut *self.channel.lock();
        let Service { now, limits, counters, memory, draining, .. } = &*context.service;
        let expired = self.expired;
        state.connection = None;
        let was_full = state.is_full();

        let room = CAPACITY.saturating_sub(state.pipe.input.len());
        let taken = input.split_off(..room.min(input.len())).unwrap_or_default();
        state.pipe.input.extend(taken);
        state.read();
        // A client whose frames wait for us is not silent. It is still pinged in between: that
        // is what shows whether it has left.
        let is_held_up =
            !state.pipe.input.is_empty() && self.last_heard + limits.idle_timeout <= *now;
        if !taken.is_empty() || state.has_progressed || is_held_up {
            self.last_heard = *now;
            self.pinged_at = None;
        }
        let waiting = match &state.inbox {
            Some(Message::Text(text)) => text.len(),
            Some(Message::Binary(bytes)) => bytes.len(),
            None => 0,
        };
        self.reservation.set(state.pipe.unfinished.min(self.limit) + waiting);
        if std::mem::take(&mut state.has_progressed) || state.pipe.unfinished == 0 {
            self.message_deadline = Time::NEVER;
        }
        if state.pipe.unfinished > READ_SIZE {
            self.message_deadline = self.message_deadline.min(*now + limits.body_total_timeout);
        }
        if self.message_deadline <= expired {
            counters.timed_out(TimedOut::Body);
            state.fail(CloseCode::Policy, "the message did not arrive in time");
        } else if memory.available() == 0 && state.pipe.unfinished > CAPACITY {
            state.fail(CloseCode::Again, "the server has no room for this message now");
        }

        // A message that has arrived gets a moment to be answered.
        if *draining {
            self.leave_at = self.leave_at.min(*now + limits.drain_grace);
        }
        if *draining && (state.inbox.is_none() || self.leave_at <= expired) {
            state.close(CloseCode::Away, "the server is shutting down", true);
        } else if self.pinged_at.is_some_and(|at| at + limits.idle_timeout / 2 <= expired)
            && state.closed.is_none()
        {
            counters.timed_out(TimedOut::Idle);
            state.fail(CloseCode::Away, "no answer to a ping");
        } else if self.last_heard + limits.idle_timeout / 2 <= *now && self.pinged_at.is_none() {
            // The ping may be late, after a pause. The client still has half of the time to answer.
            self.pinged_at = Some(*now);
            state.write(Frame::Ping(Default::default()));
        }

        let is_read_out = state.pipe.input.is_empty() && state.inbox.is_none() && !state.is_full();
        let closing = state.closed.as_ref().map(|_| *self.closing_since.get_or_insert(*now));
        self.deadline = match closing {
            Some(since) => since + limits.linger_timeout,
            None => self
                .leave_at
                .min(self.message_deadline)
                .min(self.pinged_at.unwrap_or(self.last_heard) + limits.idle_timeout / 2),
        };
        let is_over = state.is_over
            || closing.is_some() && self.deadline <= expired
            || ended && input.is_empty() && is_read_out;
        if is_over || !context.is_full() {
            let is_stuck = state.is_full();
            let output = std::mem::take(&mut state.pipe.output);
            context.out.push_chunk(BodyChunk::Memory(output.into()), memory);
            if is_stuck || !input.is_empty() && state.pipe.input.len() < CAPACITY {
                waker.wake_by_ref();
            }
        }
        state.pipe.input.shrink_to(if state.pipe.input.is_empty() { 0 } else { CAPACITY });
        if state.inbox.is_some() || state.closed.is_some() || was_full && !state.is_full() {
            state.handler.take().into_iter().for_each(Waker::wake);
        }
        state.connection = Some(waker.clone());
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    }

    fn deadline(&self) -> Time {
        self.deadline
    }

    fn expire(&mut self, now: Time) {
        self.expired = now;
    }

    fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    fn note_peer_is_reading(&mut self, now: Time) {
        for since in [&mut self.pinged_at, &mut self.closing_since].into_iter().flatten() {
            *since = now;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut state = self.channel.lock();
        let reason = "the connection was lost".to_owned();
        state.closed.get_or_insert(Closed { code: CloseCode::Abnormal, reason, is_orderly: false });
        (state.is_over, state.pipe) = (true, Pipe::default());
        state.handler.take().into_iter().for_each(Waker::wake);
    }
}
