//! Sending one message to many sockets, on any worker.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use bytes::Bytes;

use super::message::{Message, QUEUE_OVERHEAD};
use crate::buffer::{BodyChunk, MemoryAccount, Reservation};
use crate::handler::TunnelContext;
use crate::proto::websocket::{Closed, Opcode, POLICY, write_shared};

const DEFAULT_MAX_BACKLOG: usize = 4 << 20;

/// A payload of this size counts once in a worker's memory, however many sockets wait for it.
const COUNTED_ONCE: usize = 4096;

/// A group of sockets, on any workers, to which a message can be sent at once: a chat room, or a
/// feed. Its clones are the same group, and any thread may send.
///
/// A socket joins by [`InlineSocket::subscribe`](super::InlineSocket::subscribe), and leaves when it
/// closes. All subscribers get the messages in the same order, and none misses one while it is
/// open. Sending never waits for a client: one that falls too far behind is closed with 1008.
///
/// ```
/// use corelane::Router;
/// use corelane::websocket::{Broadcast, Event, Message, Upgrade};
///
/// // Make it once, and clone it into each worker's router.
/// let room = Broadcast::new();
/// let router = Router::new().get("/room", move |req, reply| {
///     let room = room.clone();
///     Upgrade::new_inline(req)?.accept_inline(reply, move |socket, event| match event {
///         Event::Open => socket.subscribe(&room),
///         Event::Text(text) => room.send(Message::Text(text.to_owned())),
///         _ => {}
///     })
/// });
/// ```
#[derive(Clone)]
pub struct Broadcast(Arc<Group>);

struct Group {
    max_backlog: usize,
    /// By the mailbox's address.
    subscribers: Mutex<HashMap<usize, Arc<Mailbox>, foldhash::fast::RandomState>>,
}

impl Broadcast {
    /// A group whose subscribers may fall 4 MiB behind.
    pub fn new() -> Self {
        Self::with_max_backlog(DEFAULT_MAX_BACKLOG)
    }

    /// A group that closes a subscriber for which more than `bytes` are still waiting when another
    /// message comes.
    pub fn with_max_backlog(bytes: usize) -> Self {
        Self(Arc::new(Group { max_backlog: bytes, subscribers: Mutex::default() }))
    }

    /// Queues `message` for every subscriber. They share one copy of it.
    pub fn send(&self, message: Message) {
        let (opcode, payload) = message.into_frame();
        for mailbox in lock(&self.0.subscribers).values() {
            mailbox.post(opcode, &payload, self.0.max_backlog);
        }
    }

    /// How many sockets are subscribed.
    pub fn subscriber_count(&self) -> usize {
        lock(&self.0.subscribers).len()
    }
}

impl Default for Broadcast {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Broadcast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broadcast").field("subscribers", &self.subscriber_count()).finish()
    }
}

/// Where the messages for one socket wait.
struct Mailbox {
    memory: Arc<MemoryAccount>,
    mail: Mutex<Mail>,
}

#[derive(Default)]
struct Mail {
    frames: VecDeque<Frame>,
    size: usize,
    /// The part of `size` that the frames' own reservations cover.
    shared_size: usize,
    /// The socket has fallen too far behind, and gets nothing more.
    has_overflowed: bool,
    waker: Option<Waker>,
}

struct Frame {
    opcode: Opcode,
    payload: Bytes,
    reservation: Option<Box<Reservation>>,
}

impl Mailbox {
    fn post(&self, opcode: Opcode, payload: &Bytes, max_backlog: usize) {
        let mut mail = lock(&self.mail);
        if mail.has_overflowed || mail.size > max_backlog {
            *mail = Mail { has_overflowed: true, waker: mail.waker.take(), ..Mail::default() };
        } else {
            let reservation = (payload.len() >= COUNTED_ONCE).then(|| {
                mail.shared_size += payload.len();
                Box::new(Reservation::for_chunk(&BodyChunk::Memory(payload.clone()), &self.memory))
            });
            mail.size += QUEUE_OVERHEAD + payload.len();
            mail.frames.push_back(Frame { opcode, payload: payload.clone(), reservation });
        }
        if let Some(waker) = &mail.waker {
            waker.wake_by_ref();
        }
    }
}

/// The groups that one socket is in. Dropping it leaves them.
pub(super) struct Subscriptions {
    mailbox: Arc<Mailbox>,
    groups: Vec<Broadcast>,
    /// For the small frames that wait.
    reservation: Reservation,
    held_bytes: usize,
}

impl Subscriptions {
    pub(super) fn new(memory: &Arc<MemoryAccount>) -> Box<Self> {
        Box::new(Self {
            mailbox: Arc::new(Mailbox { memory: Arc::clone(memory), mail: Mutex::default() }),
            groups: Vec::new(),
            reservation: Reservation::for_output(0, memory),
            held_bytes: 0,
        })
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.mailbox).addr()
    }

    pub(super) fn join(&mut self, group: &Broadcast) {
        if lock(&group.0.subscribers).insert(self.key(), Arc::clone(&self.mailbox)).is_none() {
            self.groups.push(group.clone());
        }
    }

    pub(super) fn leave(&mut self, group: &Broadcast) {
        lock(&group.0.subscribers).remove(&self.key());
        self.groups.retain(|joined| !Arc::ptr_eq(&joined.0, &group.0));
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Moves frames to the output, as far as that has room.
    pub(super) fn flush(
        &mut self,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
    ) -> Result<(), Closed> {
        let mut mail = lock(&self.mailbox.mail);
        mail.check_is_complete()?;
        while !context.is_full() && mail.write_next(context) {}
        if mail.frames.is_empty() {
            mail.frames = VecDeque::new();
        }
        if !mail.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            mail.waker = Some(waker.clone());
        }
        self.reservation.set(mail.size - mail.shared_size);
        self.held_bytes = mail.size;
        Ok(())
    }

    /// Leaves the groups, and moves all that waits to the output.
    pub(super) fn finish(self, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        let mailbox = Arc::clone(&self.mailbox);
        drop(self);
        let mut mail = lock(&mailbox.mail);
        while mail.write_next(context) {}
        mail.check_is_complete()
    }
}

impl Mail {
    fn check_is_complete(&self) -> Result<(), Closed> {
        if self.has_overflowed {
            return Err(Closed::failed(POLICY, "the client has fallen too far behind"));
        }
        Ok(())
    }

    /// Moves the oldest frame to the output, and returns whether there was one.
    fn write_next(&mut self, context: &mut TunnelContext<'_>) -> bool {
        let Some(Frame { opcode, payload, reservation }) = self.frames.pop_front() else {
            return false;
        };
        self.size -= QUEUE_OVERHEAD + payload.len();
        if reservation.is_some() {
            self.shared_size -= payload.len();
        }
        write_shared(opcode, payload, context.out, &context.worker.memory);
        true
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for group in &self.groups {
            lock(&group.0.subscribers).remove(&self.key());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
