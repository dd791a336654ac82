//! The streams of one connection: their ids (RFC 9113, 5.1.1), and the turns that they take.

use std::cmp::Reverse;
use std::ops::Range;

use super::encode::{Blocked, SendHalf, Sender};
use super::frame::{ConnectionError, ErrorCode, fault};
use super::recv_half::RecvHalf;
use super::stream::{Stream, Turn};
use crate::buffer::StallJudge;
use crate::config::Limits;
use crate::proto::flood::{FloodGuard, Waste};
use crate::service::{ConnContext, Exchange};
use crate::state::{Wakeup, WorkerState};
use crate::sys::Time;

/// Whether the streams can still get data and credit from the client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Open,
    /// The client has closed its side of the connection.
    Ended,
    /// The client has broken the protocol, so its frames are not read.
    Discarded,
}

/// The place of an open stream in the list. It is valid until [`Streams::run`].
#[derive(Clone, Copy)]
pub(super) struct StreamIndex(usize);

pub(super) struct Streams {
    /// The requests that could not be finished at once, in the order of their ids.
    list: Vec<Stream>,
    /// How many streams in the list are closed, and yet to be removed.
    closed: usize,
    /// The highest id that the client has used.
    highest_id: u32,
    /// The ids that the client has most recently left out.
    skipped_ids: Range<u32>,
    /// The stream that sent last, or that spent the connection's time. The next round of turns starts behind it.
    last_sender: u32,
    /// When any stream last sent data.
    last_data: Time,
    /// How many of the streams that are collected get credit while input is short.
    favoured: u16,
    /// Made when the first stream has to wait.
    wakeup: Option<Wakeup>,
}

impl Streams {
    pub(super) fn new() -> Self {
        Self {
            list: Vec::new(),
            closed: 0,
            highest_id: 0,
            skipped_ids: 0..0,
            last_sender: 0,
            last_data: Time::ZERO,
            favoured: 1,
            wakeup: None,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline]
    pub(super) fn open_count(&self) -> usize {
        self.list.len() - self.closed
    }

    #[inline]
    pub(super) fn highest_id(&self) -> u32 {
        self.highest_id
    }

    #[inline]
    pub(super) fn is_new(&self, id: u32) -> bool {
        id > self.highest_id && !id.is_multiple_of(2)
    }

    pub(super) fn was_skipped(&self, id: u32) -> bool {
        self.skipped_ids.contains(&id)
    }

    /// Notes that the client has opened a new stream, whether or not it is served.
    #[inline]
    pub(super) fn note_opened(&mut self, id: u32) {
        if id > self.highest_id + 2 {
            self.skipped_ids = self.highest_id + 1..id;
        }
        self.highest_id = id;
    }

    /// Returns `None` for a stream that is closed, and fails for one that is idle (RFC 9113, 5.1).
    pub(super) fn find(&self, id: u32) -> Result<Option<StreamIndex>, ConnectionError> {
        if id == 0 || id > self.highest_id || id.is_multiple_of(2) {
            return Err(fault!(Protocol, "a frame names a stream that was never opened"));
        }
        let found = self.list.binary_search_by_key(&id, Stream::id).ok();
        Ok(found.filter(|&index| !self.list[index].is_closed()).map(StreamIndex))
    }

    /// Calls `change`, which may close the stream.
    pub(super) fn update<T>(
        &mut self,
        index: StreamIndex,
        change: impl FnOnce(&mut Stream) -> T,
    ) -> T {
        let stream = &mut self.list[index.0];
        let result = change(stream);
        self.closed += usize::from(stream.is_closed());
        result
    }

    /// The streams that are open. Closing one takes [`update`](Self::update).
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.list.iter_mut().filter(|stream| !stream.is_closed())
    }

    #[inline(never)]
    pub(super) fn add(
        &mut self,
        send: SendHalf,
        recv: Option<RecvHalf>,
        exchange: Option<Box<Exchange>>,
        sender: &Sender,
        context: &ConnContext<'_>,
    ) {
        let worker = context.worker;
        let wakeup = self.wakeup.get_or_insert_with(|| Wakeup::new(&worker.wakes, context.token));
        let stream = Stream::new(send, recv, exchange, sender, wakeup.waker(), worker);
        self.closed += usize::from(stream.is_closed());
        self.list.push(stream);
    }

    /// Has the connection called again in the next turn.
    pub(super) fn wake_connection(&self) {
        self.wakeup.iter().for_each(|wakeup| wakeup.waker().wake_by_ref());
    }

    pub(super) fn has_handler_to_finish(&self) -> bool {
        self.list.iter().any(Stream::has_handler_to_finish)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.list.iter().map(Stream::held_bytes).sum()
    }

    pub(super) fn arriving_bytes(&self) -> usize {
        self.list.iter().map(Stream::arriving_bytes).sum()
    }

    pub(super) fn withholds_credit(&self) -> bool {
        self.list.iter().any(Stream::is_credit_withheld)
    }

    /// Returns whether `judge` has picked any stream.
    pub(super) fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        let refuse = |any, stream: &mut Stream| stream.refuse_stalled(judge, worker) | any;
        let has_refused = self.iter_mut().fold(false, refuse);
        if has_refused {
            // The others may stand still too, which shows only once they have credit.
            self.favoured = self.favoured.saturating_mul(2);
        }
        has_refused
    }

    /// Lets streams go on whose credit is withheld: all if input is no longer short, and otherwise
    /// those that hold most, so that some body becomes whole.
    #[cold]
    fn release_credit(&mut self, worker: &WorkerState) {
        let favoured = if worker.memory.is_input_short() {
            self.favoured.into()
        } else {
            self.favoured = 1;
            usize::MAX
        };
        let mut collected: Vec<_> = self.iter_mut().filter(|it| it.is_collected()).collect();
        collected.sort_by_cached_key(|stream| Reverse(stream.arriving_bytes()));
        collected.into_iter().take(favoured).for_each(|stream| stream.release_credit(worker.now));
    }

    #[inline]
    pub(super) fn deadline(&self, limits: &Limits) -> Time {
        let deadlines = self.list.iter().map(|stream| stream.deadline(self.last_data, limits));
        deadlines.fold(Time::NEVER, Time::min)
    }

    /// Acts on the deadlines that have passed. [`run`](Self::run) has to follow.
    pub(super) fn expire(&mut self, sender: &mut Sender, context: &mut ConnContext<'_>) {
        for stream in &mut self.list {
            stream.expire(self.last_data, sender, context);
        }
    }

    /// Lets the streams do all that they can, and removes those that are closed.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        input: Input,
        sender: &mut Sender,
        flood: &mut FloodGuard,
        context: &mut ConnContext<'_>,
    ) {
        let wakeup = self.wakeup.take().expect("the wakeup is made with the first stream");
        let budget = &context.worker.budget;
        // A client that keeps sending requests must not starve the streams that are open.
        budget.extend_for(|| {
            wakeup.run(budget, |_| {
                while self.run_round(input, sender, flood, context) && !context.is_full() {}
                None::<()>
            });
        });
        self.wakeup = Some(wakeup);
        if input != Input::Open {
            for stream in &mut self.list {
                if input == Input::Ended {
                    stream.note_eof(sender, context);
                } else if stream.is_receiving() || stream.is_waiting_for_credit(sender) {
                    stream.reset(ErrorCode::Cancel, sender, context.out);
                }
            }
        }
        self.list.retain(|stream| !stream.is_closed());
        self.closed = 0;
        if self.list.is_empty() {
            // An idle connection owns no buffer.
            self.list = Vec::new();
        } else if self.withholds_credit() {
            self.release_credit(context.worker);
        }
    }

    /// Gives one turn to each stream that can use it, while there is time. Returns whether any wants another.
    #[inline]
    fn run_round(
        &mut self,
        input: Input,
        sender: &mut Sender,
        flood: &mut FloodGuard,
        context: &mut ConnContext<'_>,
    ) -> bool {
        let other_streams = self.list.len() - 1;
        let first = self.list.partition_point(|stream| stream.id() <= self.last_sender);
        let (before, after) = self.list.split_at_mut(first);
        let mut wants_more = false;
        let budget = &context.worker.budget;
        for stream in after.iter_mut().chain(before) {
            if budget.is_spent() {
                break;
            }
            if input == Input::Ended {
                stream.note_eof(sender, context);
            }
            if stream.is_closed() || !stream.take_turn(sender, context) {
                continue;
            }
            let turn = stream.advance(other_streams, sender, context);
            if turn != Turn::NoData {
                self.last_sender = stream.id() - u32::from(stream.is_turn_unfinished());
                self.last_data = context.worker.now;
            }
            if turn == Turn::Dribbled {
                flood.charge_waste(Waste::Frame, context.worker);
            }
            if !budget.has_time() {
                self.last_sender = stream.id();
            }
            wants_more |= stream.blocked() == Blocked::Turn;
        }
        wants_more
    }
}
