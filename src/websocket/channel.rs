//! The two bounded queues between a connection and the task that holds its [`WebSocket`].
//!
//! [`WebSocket`]: super::WebSocket

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::broadcast::Broadcast;
use super::log::Pace;
use super::message::{Message, QUEUE_OVERHEAD};
use super::subscriptions::Subscriptions;
use crate::buffer::{BodyChunk, Reservation, Ticket};
use crate::handler::TunnelContext;
use crate::proto::websocket::{Closed, Demand, Endpoint, NORMAL, Opcode, Payload, write_shared};
use crate::state::WorkerState;

/// What each queue holds, besides the message that takes it past this.
const CAPACITY: usize = 64 * 1024;

/// No more pings are read while this many answers wait.
const MOST_PONGS: u8 = 16;

/// A queue has a buffer only while it is in use. It starts with room for this many messages.
const FIRST_LEN: usize = 16;

/// The handler's end locks it too, perhaps on another thread.
#[derive(Default)]
pub(super) struct Channel(Mutex<Queues>);

impl Channel {
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How far the handler has got with the client's messages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Answering {
    #[default]
    NothingTaken,
    /// The handler has taken a message, and has neither sent nor asked for one since.
    Owed,
    /// More answers may follow: the handler may send several, or send from another task.
    Possible,
    /// The socket has begun to close, and takes the handler's messages until the handler lets go.
    Last {
        is_owed: bool,
    },
    Over,
}

#[derive(Default)]
pub(super) struct Queues {
    inbox: VecDeque<Message>,
    inbox_size: usize,
    outbox: VecDeque<(Opcode, Bytes)>,
    outbox_size: usize,
    pongs: u8,
    subscriptions: Option<Box<Subscriptions>>,
    /// Set as soon as either side begins to close.
    pub(super) closed: Option<Closed>,
    answering: Answering,
    receiver: Option<Waker>,
    sender: Option<Waker>,
    connection: Option<Waker>,
    /// The connection has been woken, and has yet to look.
    is_connection_due: bool,
}

impl Queues {
    #[inline]
    pub(super) fn poll_recv(&mut self, cx: &Context<'_>) -> Poll<Result<Option<Message>, Closed>> {
        if (Ticket::is_issued() || self.subscriptions.is_some()) && self.is_held_back(cx) {
            self.receiver = Some(cx.waker().clone());
            return Poll::Pending;
        }
        if let Some(message) = self.inbox.pop_front() {
            self.inbox_size -= message.queued_size();
            self.set_owed(true);
            if self.inbox.is_empty() {
                self.inbox = VecDeque::new();
                self.wake_connection();
            }
            return Poll::Ready(Ok(Some(message)));
        }
        self.set_owed(false);
        match &self.closed {
            Some(closed) if closed.is_orderly => Poll::Ready(Ok(None)),
            Some(closed) => Poll::Ready(Err(closed.clone())),
            None => {
                self.receiver = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// Whether the handler has sent to a broadcast too fast, and has to wait for its next message.
    #[inline(never)]
    fn is_held_back(&mut self, cx: &Context<'_>) -> bool {
        let subscriptions = self.subscriptions.get_or_insert_default();
        if Ticket::is_issued() {
            subscriptions.take_ticket();
        }
        !self.inbox.is_empty() && !subscriptions.may_read(cx.waker())
    }

    pub(super) fn subscribe(&mut self, broadcast: &Broadcast) {
        if self.closed.is_none() {
            let pace = if self.connection.is_some() { Pace::KeepsUp } else { Pace::Behind };
            self.subscriptions.get_or_insert_default().join(broadcast, pace);
            self.wake_connection();
        }
    }

    pub(super) fn unsubscribe(&mut self, broadcast: &Broadcast) {
        if let Some(subscriptions) = &mut self.subscriptions {
            subscriptions.leave(broadcast);
            self.wake_connection();
        }
    }

    #[inline]
    fn set_owed(&mut self, is_owed: bool) {
        self.answering = match self.answering {
            Answering::NothingTaken | Answering::Possible if is_owed => Answering::Owed,
            Answering::Owed if !is_owed => Answering::Possible,
            Answering::Last { .. } => {
                self.wake_connection();
                Answering::Last { is_owed }
            }
            same => same,
        };
    }

    /// Ready when the outbox has room.
    #[inline]
    pub(super) fn poll_room(&mut self, cx: &Context<'_>) -> Poll<Result<(), Closed>> {
        self.check_open()?;
        if self.outbox_size >= CAPACITY {
            self.sender = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), Closed> {
        match &self.closed {
            Some(closed) if !matches!(self.answering, Answering::Last { .. }) => {
                Err(closed.clone())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn send(&mut self, frame: (Opcode, Bytes)) {
        self.queue(frame);
        self.set_owed(false);
        self.wake_connection();
    }

    #[inline]
    fn queue(&mut self, (opcode, payload): (Opcode, Bytes)) {
        if self.outbox.capacity() == 0 {
            self.outbox = VecDeque::with_capacity(FIRST_LEN);
        }
        self.outbox_size += QUEUE_OVERHEAD + payload.len();
        self.outbox.push_back((opcode, payload));
    }

    /// Does nothing if the socket is closed already.
    pub(super) fn close(&mut self, closed: Closed) {
        if self.check_open().is_ok() {
            // Dropping the socket after the client's close does not change why it is closed.
            if self.closed.is_none() || closed.code() != NORMAL {
                self.closed = Some(closed);
            }
            self.answering = Answering::Over;
            self.wake_connection();
            wake(&mut self.receiver);
            wake(&mut self.sender);
        }
    }

    #[inline]
    fn wake_connection(&mut self) {
        if !std::mem::replace(&mut self.is_connection_due, true)
            && let Some(connection) = &self.connection
        {
            connection.wake_by_ref();
        }
    }

    /// Moves the oldest frame of the outbox to the output, and returns whether there was one.
    #[inline]
    fn write_next(&mut self, context: &mut TunnelContext<'_>) -> bool {
        let Some((opcode, payload)) = self.outbox.pop_front() else {
            self.outbox = VecDeque::new();
            return false;
        };
        self.outbox_size -= QUEUE_OVERHEAD + payload.len();
        self.pongs -= u8::from(opcode == Opcode::Pong);
        write_shared(opcode, payload, context.out, &context.worker.memory);
        true
    }

    #[inline]
    fn reserve_large_message(&self, worker: &WorkerState) -> Option<Box<Reservation>> {
        if self.outbox_size < CAPACITY {
            return None;
        }
        let (_, payload) = self.outbox.iter().rfind(|(_, payload)| payload.len() >= CAPACITY)?;
        Some(Box::new(Reservation::for_chunk(&BodyChunk::Memory(payload.clone()), &worker.memory)))
    }

    #[inline]
    fn demand(&self, worker: &WorkerState) -> Demand {
        match self.inbox_size {
            0 if self.pongs < MOST_PONGS => Demand::Anything,
            0 => Demand::OnlyData,
            size if size < CAPACITY && size < worker.memory.available() => Demand::OnlyData,
            _ => Demand::Nothing,
        }
    }
}

#[inline]
fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

/// The connection's end of a [`Channel`].
pub(super) struct TaskEndpoint {
    channel: Arc<Channel>,
    /// As of the last time that the channel was locked.
    demand: Demand,
    is_subscribed: bool,
    inbox: Reservation,
    outbox: Reservation,
    /// The message that takes the outbox past its capacity. Many sockets may share it.
    large_message: Option<Box<Reservation>>,
}

impl TaskEndpoint {
    pub(super) fn new(channel: Arc<Channel>, worker: &WorkerState) -> Self {
        let inbox = Reservation::for_input(0, &worker.memory);
        let outbox = Reservation::for_output(0, &worker.memory);
        Self {
            channel,
            demand: Demand::Anything,
            is_subscribed: false,
            inbox,
            outbox,
            large_message: None,
        }
    }
}

impl Endpoint for TaskEndpoint {
    fn open(&mut self, _: &mut TunnelContext<'_>) -> Result<(), Closed> {
        Ok(())
    }

    #[inline]
    fn demand(&self, _: &TunnelContext<'_>) -> Demand {
        self.demand
    }

    #[inline]
    fn deliver(
        &mut self,
        message: Payload<'_>,
        context: &mut TunnelContext<'_>,
    ) -> Result<(), Closed> {
        let message = Message::from_payload(message);
        let mut queues = self.channel.lock();
        queues.check_open()?;
        if queues.inbox.capacity() == 0 {
            queues.inbox = VecDeque::with_capacity(FIRST_LEN);
        }
        queues.inbox_size += message.queued_size();
        queues.inbox.push_back(message);
        self.demand = queues.demand(context.worker);
        Ok(())
    }

    fn send_pong(&mut self, payload: &[u8], context: &mut TunnelContext<'_>) {
        let mut queues = self.channel.lock();
        queues.pongs += 1;
        queues.queue((Opcode::Pong, Bytes::copy_from_slice(payload)));
        self.demand = queues.demand(context.worker);
    }

    #[inline]
    fn flush(&mut self, waker: &Waker, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        let mut queues = self.channel.lock();
        queues.check_open()?;
        while (queues.outbox.is_empty() || !context.is_full()) && queues.write_next(context) {}
        self.is_subscribed = queues.subscriptions.is_some();
        if let Some(subscriptions) = &mut queues.subscriptions {
            subscriptions.flush(waker, context)?;
        }
        if queues.outbox_size < CAPACITY {
            wake(&mut queues.sender);
        }
        if !queues.inbox.is_empty() {
            wake(&mut queues.receiver);
        }
        queues.is_connection_due = false;
        match &mut queues.connection {
            Some(connection) => connection.clone_from(waker),
            none => *none = Some(waker.clone()),
        }
        self.inbox.set(queues.inbox_size);
        self.large_message = queues.reserve_large_message(context.worker);
        let large_len = self.large_message.as_ref().map_or(0, |it| it.bytes());
        self.outbox.set(queues.outbox_size - large_len);
        self.demand = queues.demand(context.worker);
        Ok(())
    }

    fn end_input(&mut self, closed: &Closed) -> bool {
        let mut queues = self.channel.lock();
        let is_owed = match queues.answering {
            Answering::Owed => true,
            Answering::Possible => false,
            Answering::NothingTaken | Answering::Last { .. } | Answering::Over => return false,
        };
        queues.answering = Answering::Last { is_owed };
        queues.closed = Some(closed.clone());
        wake(&mut queues.receiver);
        true
    }

    fn owes_answer(&self) -> bool {
        self.channel.lock().answering == Answering::Last { is_owed: true }
    }

    fn close(&mut self, mut closed: Closed, context: Option<&mut TunnelContext<'_>>) -> Closed {
        let mut queues = self.channel.lock();
        queues.connection = None;
        let subscriptions = queues.subscriptions.take();
        if let Some(context) = context {
            while queues.write_next(context) {}
            if let Some(Err(incomplete)) = subscriptions.map(|joined| joined.finish(context)) {
                closed = incomplete;
            }
        }
        queues.outbox = VecDeque::new();
        queues.close(closed.clone());
        self.outbox.set(0);
        self.large_message = None;
        closed
    }

    fn needs_waker(&self) -> bool {
        true
    }

    #[inline]
    fn held_bytes(&self) -> usize {
        let large_len = self.large_message.as_ref().map_or(0, |it| it.bytes());
        let behind = match self.is_subscribed {
            true => {
                self.channel.lock().subscriptions.as_deref().map_or(0, Subscriptions::held_bytes)
            }
            false => 0,
        };
        self.inbox.bytes() + self.outbox.bytes() + large_len + behind
    }
}

impl Drop for TaskEndpoint {
    fn drop(&mut self) {
        // The task is spawned before the endpoint is opened, and has to end even if it never is.
        self.close(Closed::lost(), None);
    }
}
