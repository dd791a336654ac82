//! One socket's part in broadcasts: what it has yet to get, and whether it has sent too fast.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::task::Waker;

use super::broadcast::{Broadcast, Group, next_stamp};
use super::log::{Entry, Key, Log, Pace};
use crate::buffer::{SMALLEST_SPLICE, Ticket};
use crate::handler::TunnelContext;
use crate::proto::websocket::{Closed, POLICY, write_frame, write_spliced};
use crate::sys::Time;

/// A socket whose output is full in so many of the worker's turns in a row waits for its client. One
/// that has room would have taken the output meanwhile.
const TRIES: u8 = 4;

/// A socket that closes may always copy this much of what waits for it.
const ALWAYS_FINISHED: usize = 64 * 1024;

/// Dropping it leaves the groups.
#[derive(Default)]
pub(super) struct Subscriptions {
    list: Vec<Subscription>,
    /// The socket has sent too fast, and is not read until this is due.
    ticket: Option<Box<Ticket>>,
    /// How many turns in a row have found the output full while messages waited, and when the last began.
    failed_tries: u8,
    last_try: Option<Time>,
}

struct Subscription {
    group: Arc<Group>,
    key: Key,
    /// If the socket has left, the index of the first message that is not for it.
    until: Option<u64>,
}

impl Subscriptions {
    /// A socket that nothing serves yet has to begin `Behind`, or senders would wait for it.
    pub(super) fn join(&mut self, Broadcast(group): &Broadcast, pace: Pace) {
        if self.find(group).is_none() {
            let key = group.lock().add_cursor(pace);
            group.subscribers.fetch_add(1, AcqRel);
            if self.list.is_empty() {
                self.list.reserve_exact(1);
            }
            self.list.push(Subscription { group: Arc::clone(group), key, until: None });
        }
    }

    pub(super) fn leave(&mut self, Broadcast(group): &Broadcast) {
        if let Some(subscription) = self.find(group) {
            subscription.leave();
        }
    }

    fn find(&mut self, group: &Arc<Group>) -> Option<&mut Subscription> {
        self.list.iter_mut().find(|joined| Arc::ptr_eq(&joined.group, group) && !joined.has_left())
    }

    /// Makes the socket wait for the broadcast that this thread has just sent to.
    pub(super) fn take_ticket(&mut self) {
        self.ticket = Ticket::take().map(Box::new);
    }

    #[inline]
    pub(super) fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    /// Whether the socket may be read. If not, `waker` is woken when it may.
    pub(super) fn may_read(&mut self, waker: &Waker) -> bool {
        self.ticket.take_if(|ticket| ticket.is_due(waker));
        self.ticket.is_none()
    }

    /// What the logs keep because the client does not read.
    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        if self.failed_tries < TRIES { 0 } else { self.waiting_bytes() }
    }

    fn waiting_bytes(&self) -> usize {
        let waiting = |Subscription { group, key, .. }: &Subscription| {
            let log = group.lock();
            log.position(*key).map_or(0, |next| log.size_from(next))
        };
        self.list.iter().map(waiting).sum()
    }

    /// Moves messages to the output, as far as that has room.
    pub(super) fn flush(
        &mut self,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
    ) -> Result<(), Closed> {
        let has_room = !context.out.is_full(context.room);
        let is_new_turn = self.last_try.replace(context.worker.now) != Some(context.worker.now);
        self.failed_tries =
            if has_room { 0 } else { TRIES.min(self.failed_tries + u8::from(is_new_turn)) };
        let pace = if self.failed_tries < TRIES { Pace::KeepsUp } else { Pace::Behind };
        if self.write(pace, waker, context, |context| {
            !context.is_full() && context.worker.budget.allows_step()
        })? {
            self.failed_tries = 0;
        } else if pace == Pace::KeepsUp {
            // Senders wait for this socket, so it has to find out soon whether its client reads.
            waker.wake_by_ref();
        }
        Ok(())
    }

    /// Leaves the groups, and moves all that waits to the output if there is memory for that.
    pub(super) fn finish(mut self, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        self.list.iter_mut().for_each(Subscription::leave);
        if self.waiting_bytes() > ALWAYS_FINISHED.max(context.worker.memory.spare()) {
            return Err(fallen_behind());
        }
        self.write(Pace::Behind, Waker::noop(), context, |_| true).map(drop)
    }

    /// Writes messages in the order in which they were sent. Returns whether none is left.
    fn write(
        &mut self,
        pace: Pace,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
        has_room: impl Fn(&TunnelContext<'_>) -> bool,
    ) -> Result<bool, Closed> {
        while self.list.len() > 1
            && has_room(context)
            && let Some((oldest, horizon)) = self.oldest()
        {
            self.list[oldest].write(pace, waker, context, |entry, context| {
                entry.stamp < horizon && has_room(context)
            })?;
        }
        let (is_alone, mut result) = (self.list.len() == 1, Ok(true));
        self.list.retain(|subscription| {
            let may_write = |_: &Entry, context: &TunnelContext<'_>| is_alone && has_room(context);
            match subscription.write(pace, waker, context, may_write) {
                Ok(true) => return !subscription.has_left(),
                _ if result.is_err() => {}
                unfinished => result = unfinished,
            }
            true
        });
        result
    }

    /// The subscription that has the oldest message, and the stamp up to which no other has one.
    fn oldest(&self) -> Option<(usize, u64)> {
        let mut horizon = next_stamp();
        let mut oldest = None;
        for (index, subscription) in self.list.iter().enumerate() {
            let log = subscription.group.lock();
            let next = log.position(subscription.key)?;
            let Some(&Entry { stamp, .. }) = subscription.entry(&log, next) else { continue };
            match oldest {
                Some((_, first)) if first < stamp => horizon = horizon.min(stamp),
                _ => {
                    horizon = oldest.map_or(horizon, |(_, first)| horizon.min(first));
                    oldest = Some((index, stamp));
                }
            }
        }
        oldest.map(|(index, _)| (index, horizon))
    }
}

impl Subscription {
    fn has_left(&self) -> bool {
        self.until.is_some()
    }

    fn leave(&mut self) {
        if !self.has_left() {
            self.until = Some(self.group.lock().end());
            self.group.subscribers.fetch_sub(1, AcqRel);
        }
    }

    /// The message at `index`, if it is for this socket.
    fn entry<'a>(&self, log: &'a Log, index: u64) -> Option<&'a Entry> {
        log.get(index).filter(|_| self.until.is_none_or(|until| index < until))
    }

    /// Returns whether no message is left.
    fn write(
        &self,
        pace: Pace,
        waker: &Waker,
        context: &mut TunnelContext<'_>,
        may_write: impl Fn(&Entry, &TunnelContext<'_>) -> bool,
    ) -> Result<bool, Closed> {
        let mut log = self.group.lock();
        log.count_against(&context.worker.memory);
        let mut next = log.position(self.key).ok_or_else(fallen_behind)?;
        while let Some(entry) = self.entry(&log, next).filter(|entry| may_write(entry, context)) {
            let Entry { opcode, payload, .. } = entry;
            if payload.len() < SMALLEST_SPLICE {
                write_frame(*opcode, payload, &mut context.out.buffer);
            } else {
                write_spliced(*opcode, payload.clone(), context.out, &context.worker.memory);
            }
            next += 1;
        }
        let is_finished = self.entry(&log, next).is_none();
        log.advance(self.key, next, if is_finished { Pace::KeepsUp } else { pace }, waker);
        Ok(is_finished)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.leave();
        self.group.lock().remove_cursor(self.key);
    }
}

fn fallen_behind() -> Closed {
    Closed::failed(POLICY, "the client has fallen too far behind")
}
