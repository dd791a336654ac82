//! The requests of one connection that could not be finished at once, and the turns that they take.

use std::cmp::Reverse;

use quinn_proto::StreamId;

use super::error::Close;
use super::input::Ration;
use super::stream::{Link, Stream};
use crate::proto::stream_waker::StreamWaker;
use crate::service::ConnContext;
use crate::state::Wakeup;
use crate::sys::Time;

#[derive(Default)]
pub(super) struct Streams {
    /// In the order of their ids.
    list: Vec<(Stream, StreamWaker)>,
    /// The next round of turns starts with this stream, or the one behind it.
    next_turn: u64,
    /// Made when the first stream has to wait.
    wakeup: Option<Wakeup>,
    /// Some body is not read, because input is short.
    pub(super) holds_back: bool,
}

impl Streams {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.list.iter().map(|(stream, _)| stream)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.list.iter_mut().map(|(stream, _)| stream)
    }

    #[inline]
    pub(super) fn find(&mut self, id: StreamId) -> Option<&mut Stream> {
        let index = self.list.binary_search_by_key(&id, |(stream, _)| stream.id()).ok()?;
        Some(&mut self.list[index].0)
    }

    /// `stream` has a higher id than all the others.
    #[inline(never)]
    pub(super) fn add(&mut self, stream: Stream, context: &ConnContext<'_>) {
        let wakeup =
            self.wakeup.get_or_insert_with(|| Wakeup::new(&context.worker.wakes, context.token));
        self.list.push((stream, StreamWaker::new(wakeup.waker())));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Stream) -> bool) {
        self.list.retain(|(stream, _)| is_kept(stream));
        if self.list.is_empty() {
            // An idle connection owns no buffer.
            self.list = Vec::new();
        }
    }

    /// Decides which of the bodies that grow in memory are read.
    #[cold]
    pub(super) fn share_input(&mut self, ration: Ration, now: Time) {
        let growing = self.iter().filter(|stream| stream.is_growing(now));
        let largest = growing.max_by_key(|stream| (stream.arriving_bytes(), Reverse(stream.id())));
        let favoured = largest.map(Stream::id).filter(|_| ration == Ration::One);
        self.holds_back = false;
        for (stream, _) in &mut self.list {
            let waits =
                ration != Ration::All && stream.is_growing(now) && Some(stream.id()) != favoured;
            stream.set_held_back(waits);
            self.holds_back |= waits;
        }
    }

    /// Whether the bodies that are held back wait for one that is growing.
    pub(super) fn has_favoured(&self, now: Time) -> bool {
        self.iter().any(|stream| stream.is_growing(now) && !stream.is_held_back)
    }

    /// Lets the streams do all that they can while there is time, and removes those that are closed.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let wakeup = self.wakeup.take().expect("the wakeup is made with the first stream");
        let budget = &context.worker.budget;
        let mut fault = None;
        // A client that keeps sending requests must not starve the streams that are open.
        budget.extend_for(|| {
            fault = wakeup.run(budget, |_| {
                loop {
                    match self.run_round(link, context) {
                        Ok(true) => {}
                        outcome => break outcome.err(),
                    }
                }
            });
        });
        self.wakeup = Some(wakeup);
        self.retain(|stream| !stream.is_closed());
        fault.map_or(Ok(()), Err)
    }

    /// Gives one turn to each stream that can use it, while there is time. Returns whether any
    /// wants another.
    fn run_round(
        &mut self,
        link: &mut Link<'_>,
        context: &mut ConnContext<'_>,
    ) -> Result<bool, Close> {
        let worker = context.worker;
        link.other_streams = self.list.len() - 1;
        let first = self.list.partition_point(|(stream, _)| stream.id().index() < self.next_turn);
        let (before, after) = self.list.split_at_mut(first);
        let mut wants_more = false;
        for (stream, waker) in after.iter_mut().chain(before) {
            if worker.budget.is_spent() {
                return Ok(false);
            }
            let must_wait =
                stream.is_awaiting_head() && stream.has_unread_input() && !link.may_start(context);
            if must_wait
                || stream.is_closed()
                || !(waker.take_wake() | stream.wants_turn(link.sender, worker))
            {
                continue;
            }
            let in_flight = link.sender.in_flight();
            stream.advance(waker.waker(), link, context)?;
            if !worker.budget.has_time() || link.sender.in_flight() > in_flight {
                self.next_turn = stream.id().index() + 1;
            }
            wants_more |= stream.wants_turn(link.sender, worker);
        }
        Ok(wants_more)
    }
}
