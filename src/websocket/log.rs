//! The messages of a broadcast that some subscriber has yet to get, and a cursor for each subscriber.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use super::message::QUEUE_OVERHEAD;
use crate::buffer::{BodyChunk, MemoryAccount, Reservation, SMALLEST_SPLICE};
use crate::proto::websocket::Opcode;

/// A connection that sends may get this far ahead of the workers that deliver.
const LEAD: usize = 64 * 1024;

/// What may wait for the workers, whatever the backlog, if the memory has room for it. It takes
/// the first messages of many senders at once, and bursts from senders that cannot be slowed down.
const MOST_UNDELIVERED: usize = 16 << 20;

/// What the allocator takes for a payload, besides its bytes.
const ALLOCATION_OVERHEAD: usize = 32;

/// An empty log keeps room for this many messages.
const USUAL_LEN: usize = 16;

/// Names a cursor.
pub(super) type Key = u32;

pub(super) struct Entry {
    pub(super) opcode: Opcode,
    pub(super) payload: Bytes,
    /// Orders the messages of all logs.
    pub(super) stamp: u64,
    /// The size of all the messages before this one.
    offset: u64,
    /// A large payload counts once, even while outputs hold it too.
    reservation: Option<Box<Reservation>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// The subscriber waits for nothing but its worker. Senders wait for such subscribers.
    KeepsUp,
    /// The subscriber waits for its client, and nobody waits for it.
    Behind,
}

struct Cursor {
    /// The index of the next message.
    next: u64,
    /// `None` if the cursor is free, or has fallen too far behind.
    pace: Option<Pace>,
    /// The key is in [`Log::asleep`]. This outlasts the subscriber.
    is_asleep: bool,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Log {
    max_backlog: usize,
    entries: VecDeque<Entry>,
    /// The index of the first entry.
    first: u64,
    /// The size of all the messages so far.
    end_offset: u64,
    cursors: Vec<Cursor>,
    free: Vec<Key>,
    /// The cursors that the next message wakes.
    asleep: Vec<Key>,
    /// How many of the cursors that keep up are at each index.
    keeping_up: BTreeMap<u64, usize>,
    behind: BTreeSet<(u64, Key)>,
    /// The senders that wait, each for the offset that is to be delivered.
    senders: VecDeque<(u64, Waker)>,
    /// The account of a subscriber's worker, and the log's share of it.
    memory: Option<(Arc<MemoryAccount>, Reservation)>,
    /// What the payloads take that have no reservation of their own.
    payload_bytes: usize,
}

impl Log {
    pub(super) fn new(max_backlog: usize) -> Self {
        Self { max_backlog, ..Self::default() }
    }

    /// The index of the next message that is sent.
    pub(super) fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub(super) fn get(&self, index: u64) -> Option<&Entry> {
        self.entries.get(index.checked_sub(self.first)? as usize)
    }

    fn offset_of(&self, index: u64) -> u64 {
        self.get(index.max(self.first)).map_or(self.end_offset, |entry| entry.offset)
    }

    /// The size of the messages from `index` on.
    pub(super) fn size_from(&self, index: u64) -> usize {
        (self.end_offset - self.offset_of(index)) as usize
    }

    /// How far all the subscribers that keep up have got.
    fn delivered(&self) -> u64 {
        self.keeping_up.keys().next().map_or(self.end_offset, |&index| self.offset_of(index))
    }

    /// Appends a message. If the sender is to wait, it returns the offset to wait for.
    pub(super) fn push(&mut self, opcode: Opcode, payload: Bytes, stamp: u64) -> Option<u64> {
        self.drop_laggards();
        let (len, offset) = (payload.len(), self.end_offset);
        let account = self.memory.as_ref().filter(|_| len >= SMALLEST_SPLICE);
        let reservation = account.map(|(account, _)| {
            Box::new(Reservation::for_chunk(&BodyChunk::Memory(payload.clone()), account))
        });
        let entry = Entry { opcode, payload, stamp, offset, reservation };
        self.payload_bytes += entry.unreserved_bytes();
        self.end_offset += (QUEUE_OVERHEAD + len) as u64;
        self.entries.push_back(entry);
        for key in self.asleep.drain(..) {
            let cursor = &mut self.cursors[key as usize];
            cursor.is_asleep = false;
            cursor.waker.iter().for_each(Waker::wake_by_ref);
        }
        self.trim();
        let awaited = self.end_offset.saturating_sub(LEAD.min(self.max_backlog / 4) as u64);
        (self.delivered() < awaited).then_some(awaited)
    }

    fn drop_laggards(&mut self) {
        while let Some(&(next, key)) = self.behind.first()
            && self.size_from(next) > self.max_backlog
        {
            self.place(key, next, None);
            self.cursors[key as usize].waker.iter().for_each(Waker::wake_by_ref);
        }
        let affordable = self.memory.as_ref().map_or(usize::MAX, |(memory, _)| memory.limit() / 4);
        // The subscribers that needed these are awake, and will find the gap.
        while self.size_from(self.first) > self.max_backlog.max(MOST_UNDELIVERED.min(affordable)) {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.payload_bytes -= self.entries.pop_front().map_or(0, |entry| entry.unreserved_bytes());
        self.first += 1;
    }

    /// Drops the messages that all have got, and lets the senders go on whose turn has come.
    fn trim(&mut self) {
        let slowest = [self.keeping_up.keys().next(), self.behind.first().map(|(next, _)| next)];
        let needed = slowest.into_iter().flatten().min().copied().unwrap_or(self.end());
        while self.first < needed {
            self.pop();
        }
        if self.entries.capacity() > USUAL_LEN.max(4 * self.entries.len()) {
            self.entries.shrink_to(USUAL_LEN.max(2 * self.entries.len()));
        }
        if let Some((_, reservation)) = &mut self.memory {
            let table = self.entries.capacity().saturating_sub(USUAL_LEN) * size_of::<Entry>();
            reservation.set(table + self.payload_bytes);
        }
        while self.senders.front().is_some_and(|&(awaited, _)| awaited <= self.delivered()) {
            self.senders.pop_front().into_iter().for_each(|(_, sender)| sender.wake());
        }
    }

    /// Whether the messages up to `offset` are delivered. If not, `sender` is woken when they are.
    pub(super) fn has_delivered(&mut self, offset: u64, sender: Option<&Waker>) -> bool {
        let has_delivered = offset <= self.delivered();
        if !has_delivered && let Some(sender) = sender {
            let at = self.senders.partition_point(|&(awaited, _)| awaited <= offset);
            self.senders.insert(at, (offset, sender.clone()));
        }
        has_delivered
    }

    /// Makes a cursor at the end.
    pub(super) fn add_cursor(&mut self, pace: Pace) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.cursors.push(Cursor { next: 0, pace: None, is_asleep: false, waker: None });
            (self.cursors.len() - 1) as Key
        });
        self.place(key, self.end(), Some(pace));
        key
    }

    pub(super) fn remove_cursor(&mut self, key: Key) {
        self.place(key, 0, None);
        self.cursors[key as usize].waker = None;
        self.free.push(key);
        self.trim();
        if self.free.len() == self.cursors.len() {
            let Self { max_backlog, first, end_offset, .. } = *self;
            *self = Self { max_backlog, first, end_offset, ..Self::default() };
        }
    }

    /// The index of the cursor's next message, or `None` if it has missed one.
    pub(super) fn position(&self, key: Key) -> Option<u64> {
        let Cursor { next, pace, .. } = self.cursors[key as usize];
        (pace.is_some() && next >= self.first).then_some(next)
    }

    /// Moves a cursor that has not missed a message. `waker` is woken by the next message if the
    /// cursor is at the end, and if the cursor falls too far behind.
    pub(super) fn advance(&mut self, key: Key, next: u64, pace: Pace, waker: &Waker) {
        let is_at_end = next == self.end();
        let cursor = &mut self.cursors[key as usize];
        if !cursor.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            cursor.waker = Some(waker.clone());
        }
        if is_at_end && !std::mem::replace(&mut cursor.is_asleep, true) {
            self.asleep.push(key);
        }
        if (cursor.next, cursor.pace) != (next, Some(pace)) && self.place(key, next, Some(pace)) {
            self.trim();
        }
    }

    /// Returns whether the cursor was the last of its kind at its old place.
    fn place(&mut self, key: Key, next: u64, pace: Option<Pace>) -> bool {
        let cursor = &mut self.cursors[key as usize];
        let old = std::mem::replace(&mut cursor.next, next);
        let was_last = match std::mem::replace(&mut cursor.pace, pace) {
            Some(Pace::KeepsUp) => {
                let count = self.keeping_up.get_mut(&old).expect("the cursor is counted");
                *count -= 1;
                *count == 0 && self.keeping_up.remove(&old).is_some()
            }
            Some(Pace::Behind) => self.behind.remove(&(old, key)),
            None => false,
        };
        match pace {
            Some(Pace::KeepsUp) => *self.keeping_up.entry(next).or_default() += 1,
            Some(Pace::Behind) => _ = self.behind.insert((next, key)),
            None => {}
        }
        was_last
    }

    /// Has the log count in this account, unless it has one.
    pub(super) fn count_against(&mut self, memory: &Arc<MemoryAccount>) {
        self.memory.get_or_insert_with(|| (Arc::clone(memory), Reservation::for_queue(memory)));
    }
}

impl Entry {
    fn unreserved_bytes(&self) -> usize {
        if self.reservation.is_some() { 0 } else { ALLOCATION_OVERHEAD + self.payload.len() }
    }
}
