//! An HTTP/3 connection: it takes QUIC's events, starts the requests, and looks after its own
//! timers and its end.

use std::collections::VecDeque;
use std::time::Duration;

use quinn_proto::{Connection, ConnectionError, Dir, Event, StreamEvent, StreamId, VarInt};

use super::control::ControlStream;
use super::error::{Close, ErrorCode};
use super::goaway::GoAway;
use super::input::{Demand, FIRST_WINDOW, Input, Ration, stream_window};
use super::kept_queues::KeptQueues;
use super::peer_streams::{CRITICAL_STREAM_CLOSED, PeerStreams};
use super::qpack::RecentFields;
use super::sender::Sender;
use super::stream::{LONGEST_PAUSE, Link, Stream};
use super::streams::Streams;
use super::waiting_frames::WaitingFrames;
use crate::buffer::{Reservation, Stall, StallJudge};
use crate::metrics::{Refused, TimedOut};
use crate::proto::first_request::first_request_deadline;
use crate::proto::flood::{FloodGuard, Waste};
use crate::service::ConnContext;
use crate::state::WorkerState;
use crate::sys::Time;

/// The streams that a new connection may have. Each costs memory even while it is unused, so the
/// limit is raised only for a client that needs it. RFC 9114, 6.1 recommends no fewer.
pub(crate) const FIRST_STREAM_LIMIT: usize = 100;

/// What QUIC keeps for each stream that the limit allows, once a client has used it.
const HELD_PER_ALLOWED_STREAM: usize = 512;

/// QUIC ends a connection that is silent for as long as either side chooses, often 30 s. So while a
/// request is under way, a silent client is pinged this often.
const PING_INTERVAL: Duration = Duration::from_secs(5);

const FLOOD: Close = Close::new(ErrorCode::ExcessiveLoad, "too many frames that serve no request");

/// The worker calls [`advance`](Self::advance) when QUIC has had input, when the connection is
/// woken, at its [`deadline`](Self::deadline), when draining begins, and again if a call has spent
/// its slice. No request starts while the context has no room.
pub(crate) struct Http3 {
    control: ControlStream,
    peer_streams: PeerStreams,
    streams: Streams,
    /// How many request streams the client has opened.
    opened: u64,
    /// The frames of the streams that follow those. It is empty between two calls.
    ahead: VecDeque<WaitingFrames>,
    /// Covers the streams that are allowed beyond the first limit, once that has been raised.
    raised_limit: Option<Reservation>,
    input: Input,
    kept_queues: KeptQueues,
    recent_fields: RecentFields,
    sender: Sender,
    flood: FloodGuard,
    goaway: GoAway,
    /// The client has gone, and only handlers run on.
    is_lost: bool,
    /// When the client last took output or had none to take, and how much it had taken then.
    progress: (Time, u64),
    /// When the client last acknowledged a whole response.
    last_response: Time,
    next_ping: Time,
    /// Applies while there is no stream.
    idle_deadline: Time,
    deadline: Time,
}

impl Http3 {
    /// `quic` has finished its handshake.
    pub(crate) fn new(quic: &mut Connection, worker: &WorkerState) -> Result<Self, Close> {
        Ok(Self {
            control: ControlStream::open(quic)?,
            peer_streams: PeerStreams::default(),
            streams: Streams::default(),
            opened: 0,
            ahead: VecDeque::new(),
            raised_limit: None,
            input: Input::new(worker.now),
            kept_queues: KeptQueues::default(),
            recent_fields: RecentFields::default(),
            sender: Sender::default(),
            flood: FloodGuard::new(worker),
            goaway: GoAway::NotSent,
            is_lost: false,
            progress: (worker.now, 0),
            last_response: Time::ZERO,
            next_ping: Time::NEVER,
            idle_deadline: first_request_deadline(worker),
            deadline: Time::NEVER,
        })
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// Whether the client has gone. The connection is then over once it has no request.
    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.streams.is_empty()
    }

    /// If the connection has nothing to lose: when it is closed for being idle.
    pub(crate) fn idle_deadline(&self, quic: &mut Connection) -> Option<Time> {
        let is_idle = self.streams.is_empty() && unacknowledged_responses(quic) == 0;
        (is_idle && self.opened > 0).then_some(self.idle_deadline)
    }

    /// The input and the output that the connection holds.
    pub(crate) fn held_bytes(&self) -> usize {
        let in_streams: usize = self.streams.iter().map(Stream::held_bytes).sum();
        in_streams + self.input.held_bytes() + self.sender.held_bytes()
    }

    /// The input that the connection holds of requests that have yet to become whole.
    pub(crate) fn arriving_bytes(&self) -> usize {
        self.streams.iter().map(Stream::arriving_bytes).sum::<usize>() + self.input.unread
    }

    /// All the input that has been read.
    pub(crate) fn received(&self) -> u64 {
        self.input.received
    }

    /// It applies from the next [`advance`](Self::advance) on.
    #[inline]
    pub(crate) fn set_ration(&mut self, ration: Ration) {
        self.input.ration = ration;
    }

    /// Whether a body waits for the shortage of input to end.
    #[inline]
    pub(crate) fn holds_back(&self) -> bool {
        self.streams.holds_back
    }

    /// If memory waits for the client: how much, and how far the client has come in all.
    pub(crate) fn held_for_client(&self) -> Option<(usize, u64)> {
        let (held, taken) = (self.held_bytes(), self.sender.taken());
        // Only the connection's end frees its queues, and one open request can put that off.
        if self.kept_queues.is_worth_replacing() && !self.holds_back() {
            return Some((held + self.kept_queues.held_bytes(), taken + self.received()));
        }
        (self.sender.held_bytes() > 0).then_some((held, taken))
    }

    /// Shows `judge` each request that waits for more from the client, and refuses those that it
    /// picks. Returns whether it picked any, and then [`advance`](Self::advance) has to follow.
    /// The client has been free to send for `read_for`.
    ///
    /// # Errors
    ///
    /// It has picked input behind the gaps of a control stream, which only a close can free.
    pub(crate) fn refuse_stalled(
        &mut self,
        judge: &mut StallJudge,
        read_for: Duration,
        quic: &mut Connection,
        worker: &WorkerState,
    ) -> Result<bool, Close> {
        let refuses_gaps = self.input.stall(worker.now).is_some_and(&mut *judge);
        if refuses_gaps && self.peer_streams.waiting_bytes(stream_window(worker)) > FIRST_WINDOW / 2
        {
            worker.counters.refused(Refused::NoMemory);
            return Err(Close::NO_MEMORY);
        }
        let (streams, mut link) = self.split(quic);
        if refuses_gaps {
            streams.iter_mut().for_each(|stream| stream.refuse_if_behind_gap(&mut link, worker));
        }
        let judge = &mut |stall: Stall| judge(stall.at_most(read_for));
        Ok(streams.iter_mut().fold(refuses_gaps, |any, stream| {
            stream.refuse_stalled(judge, &mut link, worker) | any
        }))
    }

    /// Tells the client at once that no request will be served which has yet to arrive.
    pub(crate) fn say_goodbye(&mut self, quic: &mut Connection, now: Time) {
        self.goaway.name_first_rejected(4 * self.opened, &mut self.control, now);
        self.control.flush(quic);
    }

    #[inline]
    fn split<'a>(&'a mut self, quic: &'a mut Connection) -> (&'a mut Streams, Link<'a>) {
        let Self { streams, input, sender, flood, recent_fields, .. } = self;
        let other_streams = streams.len();
        (streams, Link { quic, input, sender, flood, recent_fields, other_streams })
    }

    /// Does all that can be done now. `arrived` is when the first datagram since the last call did.
    ///
    /// # Errors
    ///
    /// The connection has to be closed, and its requests dropped.
    pub(crate) fn advance(
        &mut self,
        quic: &mut Connection,
        arrived: Option<Time>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let outcome = self.try_advance(quic, arrived, context);
        if outcome.is_err_and(Close::is_breach) {
            context.worker.counters.refused(Refused::Malformed);
        }
        outcome
    }

    #[inline]
    fn try_advance(
        &mut self,
        quic: &mut Connection,
        arrived: Option<Time>,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        if arrived.is_some() {
            self.next_ping = worker.now + PING_INTERVAL;
        }
        let arrived = arrived.unwrap_or(worker.now);
        self.flood.end_pause_if_due(worker.now);
        self.sender.begin(quic, context);
        if !self.has_output(quic) {
            self.progress.0 = worker.now;
        }
        while let Some(event) = quic.poll() {
            self.handle_event(event, quic, arrived, context)?;
        }
        if self.is_lost {
            return self.run_orphans(quic, context);
        }
        if self.peer_streams.is_readable && self.flood.pause_ends().is_none() {
            self.peer_streams.read(quic, &mut self.input, &mut self.flood, worker)?;
        }
        self.start_requests(quic, arrived, context)?;
        if worker.draining && !self.goaway.is_sent() {
            self.begin_drain(quic, worker);
        }
        if self.input.ration != Ration::All || self.streams.holds_back {
            self.streams.share_input(self.input.ration, worker.now);
        }
        if !self.streams.is_empty() {
            let (streams, mut link) = self.split(quic);
            streams.run(&mut link, context)?;
            self.idle_deadline = worker.idle_deadline;
        }
        self.review_memory(quic, worker);
        self.handle_timeouts(quic, worker)?;
        self.control.flush(quic);
        Ok(())
    }

    #[inline]
    fn handle_event(
        &mut self,
        event: Event,
        quic: &mut Connection,
        arrived: Time,
        context: &ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        match event {
            Event::Stream(StreamEvent::Finished { .. }) => {
                (self.last_response, self.progress.0) = (worker.now, worker.now);
                self.idle_deadline = worker.idle_deadline;
            }
            Event::Stream(StreamEvent::Opened { dir: Dir::Uni }) => {
                self.peer_streams.is_readable = true
            }
            Event::Stream(StreamEvent::Readable { id }) => {
                self.note_frame(id, quic, arrived, worker)
            }
            Event::Stream(StreamEvent::Writable { id }) => {
                self.streams
                    .find(id)
                    .into_iter()
                    .for_each(|stream| stream.note_writable(worker.now));
            }
            Event::Stream(StreamEvent::Stopped { id, .. }) => {
                self.handle_stop(id, quic, arrived, context)?
            }
            Event::ConnectionLost { reason } => self.handle_loss(&reason, quic, worker),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn note_frame(
        &mut self,
        id: StreamId,
        quic: &mut Connection,
        arrived: Time,
        worker: &WorkerState,
    ) {
        let waiting = if id.dir() == Dir::Uni {
            self.peer_streams.note_readable(id, quic)
        } else if let Some(place) = id.index().checked_sub(self.opened).map(|it| it as usize) {
            // The limit on streams bounds the place.
            self.ahead.resize(self.ahead.len().max(place + 1), WaitingFrames::OPENING);
            self.ahead.get_mut(place)
        } else {
            self.streams.find(id).map(|stream| {
                stream.note_readable(arrived);
                &mut stream.waiting
            })
        };
        if let Some(waiting) = waiting {
            waiting.note_frame(&mut self.kept_queues, worker);
        }
    }

    /// The client wants no more of a response, which may be before the server has seen the request.
    #[cold]
    fn handle_stop(
        &mut self,
        id: StreamId,
        quic: &mut Connection,
        arrived: Time,
        context: &ConnContext<'_>,
    ) -> Result<(), Close> {
        if id == self.control.id() {
            return Err(CRITICAL_STREAM_CLOSED);
        }
        while self.opened <= id.index()
            && let Some(stream) = self.accept(quic, arrived, context.worker)
        {
            self.streams.add(stream, context);
        }
        let (streams, mut link) = self.split(quic);
        match streams.find(id) {
            Some(stream) => stream.cancel(&mut link, context.worker),
            // QUIC may still hold the response. This fails only if it does not.
            None => _ = quic.send_stream(id).reset(ErrorCode::RequestCancelled.into()),
        }
        Ok(())
    }

    #[cold]
    fn handle_loss(
        &mut self,
        reason: &ConnectionError,
        quic: &mut Connection,
        worker: &WorkerState,
    ) {
        match reason {
            ConnectionError::TimedOut => worker.counters.timed_out(TimedOut::Idle),
            ConnectionError::TransportError(_) => worker.counters.refused(Refused::Malformed),
            _ => {}
        }
        self.is_lost = true;
        let (streams, mut link) = self.split(quic);
        streams.iter_mut().for_each(|stream| stream.note_loss(&mut link, worker));
        streams.retain(|stream| !stream.is_awaiting_head());
    }

    /// Lets the handlers finish that outlive their client.
    #[cold]
    fn run_orphans(
        &mut self,
        quic: &mut Connection,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let (streams, mut link) = self.split(quic);
        if !streams.is_empty() {
            streams.run(&mut link, context)?;
        }
        streams.retain(Stream::has_handler_to_finish);
        self.deadline = self.deadline_of_streams(context.worker);
        Ok(())
    }

    /// The next stream that the client has opened. It is closed if it comes behind a final GOAWAY.
    #[inline]
    fn accept(
        &mut self,
        quic: &mut Connection,
        arrived: Time,
        worker: &WorkerState,
    ) -> Option<Stream> {
        let id = quic.streams().accept(Dir::Bi)?;
        self.opened += 1;
        let mut stream =
            Stream::new(id, self.ahead.pop_front().unwrap_or(WaitingFrames::OPENING), arrived);
        if self.goaway.rejects(id.into()) {
            self.flood.charge_waste(Waste::Request, worker);
            stream.reset(ErrorCode::RequestRejected, &mut self.split(quic).1);
        }
        Some(stream)
    }

    /// Gives each new stream its first turn, while there is time. The others join the streams that wait.
    #[inline]
    fn start_requests(
        &mut self,
        quic: &mut Connection,
        arrived: Time,
        context: &mut ConnContext<'_>,
    ) -> Result<(), Close> {
        let worker = context.worker;
        let is_waiting = |stream: &Stream| stream.is_awaiting_head() && stream.has_unread_input();
        let has_queue = self.streams.iter().any(is_waiting);
        while let Some(mut stream) = self.accept(quic, arrived, worker) {
            self.idle_deadline = worker.idle_deadline;
            let (streams, mut link) = self.split(quic);
            if stream.is_awaiting_head()
                && !has_queue
                && link.may_start(context)
                && worker.budget.allows_step()
            {
                stream.start(&mut link, context)?;
            }
            if !stream.is_closed() {
                streams.add(stream, context);
            }
        }
        self.ahead = VecDeque::new();
        Ok(())
    }

    #[cold]
    fn begin_drain(&mut self, quic: &Connection, worker: &WorkerState) {
        if self.opened == 0 {
            // Many clients fail their first request if a GOAWAY comes before it.
            self.idle_deadline = self.idle_deadline.min(first_request_deadline(worker));
        } else {
            self.goaway.announce(&mut self.control, quic, worker);
            self.streams.iter_mut().for_each(Stream::note_drain);
        }
    }

    #[inline]
    fn review_memory(&mut self, quic: &mut Connection, worker: &WorkerState) {
        let mut demand = Demand::default();
        if !self.streams.is_empty() || self.peer_streams.has_waiting_frames {
            let window = stream_window(worker);
            demand.behind_gaps = self.peer_streams.waiting_bytes(window);
            self.streams.iter().for_each(|stream| stream.add_demand(window, &mut demand));
        }
        self.input.review(demand, quic, worker);
        let used = self.opened.min(FIRST_STREAM_LIMIT.min(worker.limits.http2_max_streams) as u64);
        self.kept_queues.count_streams(used as usize, worker);
        if self.kept_queues.is_worth_replacing()
            && worker.memory.is_full()
            && !self.goaway.is_sent()
        {
            self.goaway.announce(&mut self.control, quic, worker);
        }
        let streams = unacknowledged_responses(quic);
        self.sender.count_streams(streams, &worker.memory);
        if streams > FIRST_STREAM_LIMIT / 2 && self.raised_limit.is_none() {
            self.raise_stream_limit(quic, worker);
        }
    }

    #[cold]
    fn raise_stream_limit(&mut self, quic: &mut Connection, worker: &WorkerState) {
        // QUIC allocates for every stream that it allows, so the limit cannot be lifted altogether.
        let limit = worker.limits.http2_max_streams.min(u16::MAX.into());
        let held = limit.saturating_sub(FIRST_STREAM_LIMIT) * HELD_PER_ALLOWED_STREAM;
        if held <= worker.memory.spare() {
            self.raised_limit = Some(Reservation::for_output(held, &worker.memory));
            quic.set_max_concurrent_streams(Dir::Bi, VarInt::from_u32(limit as u32));
        }
    }

    /// Acts on the connection's own deadlines, and finds the next one.
    #[inline]
    fn handle_timeouts(
        &mut self,
        quic: &mut Connection,
        worker: &WorkerState,
    ) -> Result<(), Close> {
        let WorkerState { now, ref limits, ref counters, .. } = *worker;
        let mut deadline = Time::NEVER;
        let has_output = self.has_output(quic);
        if self.sender.taken() != self.progress.1 {
            self.progress = (now, self.sender.taken());
        }
        if has_output {
            deadline = self.progress.0 + limits.write_timeout;
            if deadline <= now {
                counters.timed_out(TimedOut::Write);
                return Err(Close::new(ErrorCode::RequestCancelled, "the client takes no output"));
            }
        }
        if !self.streams.is_empty() {
            if self.next_ping <= now {
                quic.ping();
                self.next_ping = now + PING_INTERVAL;
            }
            if self.streams.holds_back {
                // The body that has gone ahead may stop, or may have just become whole.
                let is_next_due =
                    self.input.ration == Ration::One && !self.streams.has_favoured(now);
                deadline = deadline.min(if is_next_due { now } else { now + LONGEST_PAUSE });
            }
            deadline = deadline.min(self.next_ping).min(self.deadline_of_streams(worker));
        } else if !self.goaway.is_sent() && self.idle_deadline > now {
            deadline = deadline.min(self.idle_deadline);
        } else if !self.goaway.is_sent() {
            if !worker.draining {
                counters.timed_out(TimedOut::Idle);
            }
            self.goaway.announce(&mut self.control, quic, worker);
        }
        if self.flood.is_out_of_tokens() && !self.goaway.is_sent() {
            counters.refused(Refused::Flood);
            self.say_goodbye(quic, now);
        }
        if self.goaway.is_sent() {
            deadline = deadline.min(self.go_away(has_output, worker)?);
        }
        let is_ready = self.peer_streams.is_readable.then_some(now);
        self.deadline = deadline.min(self.flood.pause_ends().or(is_ready).unwrap_or(Time::NEVER));
        Ok(())
    }

    /// Whether QUIC has output that the client has yet to acknowledge.
    #[inline]
    fn has_output(&self, quic: &mut Connection) -> bool {
        self.sender.in_flight() > 0 || unacknowledged_responses(quic) > self.streams.len()
    }

    fn deadline_of_streams(&self, worker: &WorkerState) -> Time {
        self.streams
            .iter()
            .map(|stream| stream.deadline(&worker.limits))
            .fold(Time::NEVER, Time::min)
    }

    /// Takes the steps from the first GOAWAY to the close, and returns when the next is due.
    #[cold]
    fn go_away(&mut self, has_output: bool, worker: &WorkerState) -> Result<Time, Close> {
        if self.goaway.grace_ends() <= worker.now {
            self.goaway.name_first_rejected(4 * self.opened, &mut self.control, worker.now);
        }
        if has_output || !self.streams.is_empty() {
            return Ok(self.goaway.grace_ends());
        } else if self.flood.is_out_of_tokens() {
            return Err(FLOOD);
        }
        // At a close, some clients drop what they have acknowledged and their program has yet to read.
        let mut linger = worker.limits.linger_timeout;
        if worker.draining && self.sender.taken() > FIRST_WINDOW as u64 {
            linger = linger.max(worker.longest_tunnel_pause);
        }
        let close_at = self.goaway.allows_close_at().max(self.last_response + linger);
        if close_at <= worker.now {
            Err(Close::GRACEFUL)
        } else {
            Ok(close_at.min(self.goaway.grace_ends()))
        }
    }
}

/// The request streams whose responses are not made yet, or not acknowledged.
#[inline]
fn unacknowledged_responses(quic: &mut Connection) -> usize {
    // One is the control stream.
    quic.streams().send_streams().saturating_sub(1)
}
