//! Sending one message to many sockets, on any worker.

use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use bytes::Bytes;

use super::log::Log;
use super::message::Message;
use crate::buffer::{Queue, SMALLEST_SPLICE, Ticket};

const DEFAULT_MAX_BACKLOG: usize = 4 << 20;

/// The stamp of the next message in any group. It is taken under that group's lock.
static NEXT_STAMP: AtomicU64 = AtomicU64::new(0);

/// A group of sockets, on any workers, to which a message can be sent at once: a chat room, or a
/// feed. Its clones are the same group, and any thread may send.
///
/// A socket joins by [`InlineSocket::subscribe`](super::InlineSocket::subscribe) or
/// [`WebSocket::subscribe`](super::WebSocket::subscribe), and leaves when it closes. All subscribers
/// get the messages in the same order, and none misses one while it is open. Sending never waits for
/// a client: one that falls too far behind is closed with 1008.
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
pub struct Broadcast(pub(super) Arc<Group>);

pub(super) struct Group {
    log: Mutex<Log>,
    pub(super) subscribers: AtomicUsize,
}

impl Broadcast {
    /// A group whose subscribers may fall 4 MiB behind.
    pub fn new() -> Self {
        Self::with_max_backlog(DEFAULT_MAX_BACKLOG)
    }

    /// A group that closes a subscriber whose client has yet to take more than `bytes` when another
    /// message comes.
    pub fn with_max_backlog(bytes: usize) -> Self {
        Self(Arc::new(Group { log: Mutex::new(Log::new(bytes)), subscribers: 0.into() }))
    }

    /// Queues `message` for every subscriber. They share one copy of it.
    ///
    /// It never blocks. If the workers deliver more slowly than a connection's handler sends, that
    /// connection is not read until they have caught up.
    pub fn send(&self, message: Message) {
        let (opcode, mut payload) = message.into_frame();
        if payload.len() < SMALLEST_SPLICE {
            // A small payload may keep a much larger buffer alive.
            payload = Bytes::copy_from_slice(&payload);
        }
        let mut log = self.0.lock();
        let awaited = log.push(opcode, payload, NEXT_STAMP.fetch_add(1, Ordering::AcqRel));
        drop(log);
        if let Some(offset) = awaited {
            Ticket::issue(Arc::<Group>::downgrade(&self.0), offset);
        }
    }

    /// How many sockets are subscribed.
    pub fn subscriber_count(&self) -> usize {
        self.0.subscribers.load(Ordering::Acquire)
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

impl Group {
    pub(super) fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue for Group {
    fn has_reached(&self, position: u64, waker: Option<&Waker>) -> bool {
        self.lock().has_delivered(position, waker)
    }
}

/// Whoever locks a group after this call finds all its messages with a lower stamp.
pub(super) fn next_stamp() -> u64 {
    NEXT_STAMP.load(Ordering::Acquire)
}
