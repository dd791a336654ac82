//! A request's body on its way from the protocol to the handler: its limit, its deadlines, and
//! the `100 Continue` that asks for it.

use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use http::HeaderMap;

use super::collector::Collector;
use super::responder::Responder;
use crate::buffer::{Output, Stall};
use crate::compression::decoder::{self, DECODER_SIZE};
use crate::handler::pipe::{self, Demand};
use crate::handler::{ParsedRequest, RequestBody};
use crate::message::{BodyLength, Refusal};
use crate::router::Route;
use crate::state::WorkerState;
use crate::sys::Time;

/// Reading this much of an unwanted body is cheaper than a new connection.
const WORTH_DISCARDING: u64 = 64 * 1024;

/// A client that has sent less than this has not moved.
const PROGRESS: usize = 4096;

/// Where the body goes.
pub(super) enum Sink {
    /// To memory, for an inline handler.
    Collector(Box<Collector>),
    /// To an async handler, which reads it as it comes.
    Pipe(pipe::Writer),
}

pub(super) struct RecvBody {
    sink: Sink,
    /// How much more the limit allows.
    allowed: u64,
    /// How much more is to come, if that is known.
    remaining: Option<u64>,
    /// The client holds the body back until it gets a 100.
    awaits_continue: bool,
    timeout: Duration,
    total_timeout: Duration,
    /// Since when the server has been waiting for the client, if it is.
    waiting_since: Option<Time>,
    /// The reader wants the whole body in memory.
    is_collected: bool,
    /// The end of the time for the whole body, once it is being collected.
    total_deadline: Time,
    /// Like `waiting_since`, but a trickle does not start it anew.
    still_since: Time,
    /// What has come since then.
    trickled: usize,
}

impl RecvBody {
    /// Also returns the handler's end of the body, if the route streams.
    pub(super) fn new(
        route: &Rc<Route>,
        request: &ParsedRequest<'_>,
        worker: &WorkerState,
    ) -> Result<(Box<Self>, Option<RequestBody>), Refusal> {
        let head = request.head;
        let (limit, memory) = (route.max_body(&worker.limits), &worker.memory);
        let decoder =
            if route.kind.decodes() { decoder::for_coding(head.coding, limit)? } else { None };
        let remaining = match head.body {
            BodyLength::Exactly(len) if len > limit => return Err(Refusal::TOO_LARGE),
            BodyLength::Exactly(len) => Some(len),
            BodyLength::Unknown => None,
        };
        if decoder.is_some() && !memory.admits(0, DECODER_SIZE) {
            return Err(Refusal::NO_MEMORY);
        }
        let (sink, reader) = if route.kind.streams() {
            let (writer, reader) = pipe::pipe(memory);
            if route.kind.is_tower() {
                writer.count_lent_chunks(memory);
            }
            (Sink::Pipe(writer), Some(RequestBody::streaming(reader, remaining, decoder, memory)))
        } else {
            (Sink::Collector(Collector::new(route, request, limit, decoder, worker)?), None)
        };
        let body = Self {
            sink,
            allowed: limit,
            remaining,
            awaits_continue: head.expects_continue,
            timeout: route.body_timeout.unwrap_or(worker.limits.body_timeout),
            total_timeout: route.body_total_timeout.unwrap_or(worker.limits.body_total_timeout),
            waiting_since: None,
            is_collected: false,
            total_deadline: Time::NEVER,
            still_since: Time::NEVER,
            trickled: 0,
        };
        Ok((Box::new(body), reader))
    }

    pub(super) fn deadline(&self) -> Time {
        let pause_ends = self.waiting_since.map_or(Time::NEVER, |since| since + self.timeout);
        pause_ends.min(self.total_deadline)
    }

    pub(super) fn held_bytes(&self) -> usize {
        match &self.sink {
            Sink::Collector(collector) => collector.held_bytes(),
            Sink::Pipe(writer) => writer.held_bytes(),
        }
    }

    pub(super) fn is_collected(&self) -> bool {
        self.is_collected
    }

    /// The part that has been collected, if only the client keeps the rest from coming.
    pub(super) fn stall(&self, now: Time) -> Option<Stall> {
        (self.is_collected && self.still_since < now)
            .then(|| Stall { bytes: self.held_bytes(), still_for: now.since(self.still_since) })
    }

    /// What the reader does, and how much more fits. `waker` is woken when either changes.
    pub(super) fn poll_demand(&self, waker: &Waker) -> (Demand, usize) {
        match &self.sink {
            Sink::Collector(_) => (Demand::Buffering, usize::MAX),
            Sink::Pipe(writer) => writer.poll_room(waker),
        }
    }

    pub(super) fn is_unwanted(&self, waker: &Waker) -> bool {
        self.poll_demand(waker).0 == Demand::Gone
    }

    /// The client has sent something of the body, if only framing.
    pub(super) fn note_input(&mut self) {
        self.awaits_continue = false;
        self.waiting_since = None;
    }

    pub(super) fn excuse_pause(&mut self, now: Time) {
        self.waiting_since = None;
        if self.total_deadline <= now {
            self.total_deadline = now + self.timeout.min(self.total_timeout);
        }
    }

    /// Asks the client for the body once the reader does, and starts or stops the clocks.
    pub(super) fn follow_reader(
        &mut self,
        waker: &Waker,
        now: Time,
        responder: &mut impl Responder,
        out: &mut Output,
    ) {
        let (demand, room) = self.poll_demand(waker);
        if matches!(demand, Demand::Streaming | Demand::Buffering) {
            self.send_100_continue(responder, out);
        }
        if demand == Demand::Buffering {
            self.is_collected = true;
            self.total_deadline = self.total_deadline.min(now + self.total_timeout);
        } else if demand == Demand::Streaming {
            self.is_collected = false;
            self.total_deadline = Time::NEVER;
        }
        // A client that is held up by the handler is not late.
        if room == 0 || self.awaits_continue {
            self.waiting_since = None;
            self.still_since = Time::NEVER;
        } else {
            self.waiting_since.get_or_insert(now);
            if self.still_since == Time::NEVER || self.trickled >= PROGRESS {
                (self.still_since, self.trickled) = (now, 0);
            }
        }
    }

    fn send_100_continue(&mut self, responder: &mut impl Responder, out: &mut Output) {
        if std::mem::take(&mut self.awaits_continue) {
            responder.send_continue(out);
        }
    }

    /// Called before the response's head goes out. Returns whether the rest is still to be read.
    pub(super) fn keep_reading_after_response(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        out: &mut Output,
    ) -> bool {
        if self.is_unwanted(waker) {
            return !self.awaits_continue
                && self.remaining.is_some_and(|len| len <= WORTH_DISCARDING);
        }
        // This is the last moment for a 100.
        self.send_100_continue(responder, out);
        true
    }

    /// `announced` is how much more the framing has promised behind `data`.
    pub(super) fn push(&mut self, data: &[u8], announced: u64) -> Result<(), Refusal> {
        let len = data.len() as u64;
        if len.saturating_add(announced) > self.allowed {
            return Err(Refusal::TOO_LARGE);
        }
        self.allowed -= len;
        self.trickled += data.len();
        if let Some(remaining) = &mut self.remaining {
            debug_assert!(len <= *remaining, "the protocol holds a body to its length");
            *remaining -= len;
        }
        match &mut self.sink {
            Sink::Collector(collector) => collector.push(data),
            Sink::Pipe(writer) => writer.write(data),
        }
    }

    /// Ends the body. A reader gets `end`. A collector is returned, with why its body is refused.
    pub(super) fn finish(
        self,
        end: Result<Option<HeaderMap>, Refusal>,
    ) -> Option<(Box<Collector>, Option<Refusal>)> {
        match self.sink {
            Sink::Collector(mut collector) => {
                let refusal = end.and_then(|trailers| collector.finish(trailers)).err();
                Some((collector, refusal))
            }
            Sink::Pipe(writer) => {
                writer.finish(end);
                None
            }
        }
    }
}
