//! A request body on its way from the connection to an async handler.

use std::task::Waker;

use super::body_clock::BodyClock;
use super::decode::{Decoded, Decoder};
use super::refusal::Refusal;
use super::service::{CONTINUE, Shared};
use crate::buffer::Output;
use crate::handler::pipe::{self, Demand};
use crate::handler::{RequestBody, coding};
use crate::message::RequestHead;
use crate::router::Route;
use crate::sys::Time;

/// Reading this much of an unwanted body is cheaper than a new connection.
const WORTH_DISCARDING: u64 = 64 * 1024;

pub(super) struct Upload {
    decoder: Decoder,
    writer: pipe::Writer,
    /// The client holds the body back until it gets a 100.
    awaits_continue: bool,
    clock: BodyClock,
}

impl Upload {
    pub(super) fn new(
        head: &RequestHead,
        route: &Route,
        shared: &Shared,
    ) -> Result<(Self, RequestBody), Refusal> {
        let limit = shared.body_limit(route);
        let inflater = if route.decodes { coding::decoder(head.coding, limit)? } else { None };
        let decoder = Decoder::new(head.body, limit)?;
        let (writer, reader) = pipe::pipe(&shared.budget);
        let body = RequestBody::streaming(reader, decoder.remaining(), inflater, &shared.budget);
        let (awaits_continue, clock) = (head.expects_continue, BodyClock::new(route, shared));
        Ok((Self { decoder, writer, awaits_continue, clock }, body))
    }

    pub(super) fn deadline(&self, shared: &Shared) -> Time {
        self.clock.deadline(&shared.limits)
    }

    /// Moves body from the front of `input` to the handler, and returns whether it is now whole.
    /// `ended` says that no more input will come.
    pub(super) fn feed(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        waker: &Waker,
        shared: &Shared,
        out: &mut Output,
    ) -> Result<bool, Refusal> {
        let (demand, mut room) = self.writer.poll_room(waker);
        self.clock.note(demand, shared);
        if !input.is_empty() {
            (self.awaits_continue, self.clock.waiting_since) = (false, None);
        }
        if matches!(demand, Demand::Streaming | Demand::Buffering) {
            self.invite(out);
        }
        loop {
            match self.decoder.next(input, room, &shared.limits)? {
                Decoded::Data(data) if demand != Demand::Gone => {
                    self.writer.write(data);
                    // The reader may be emptying the pipe on another thread.
                    room -= data.len();
                    if room == 0 {
                        room = self.writer.poll_room(waker).1;
                    }
                }
                Decoded::Data(_) => {}
                Decoded::End(trailers) => {
                    self.writer.finish(Ok(trailers));
                    return Ok(true);
                }
                Decoded::NeedMore if ended && input.is_empty() => return Err(Refusal::CUT_SHORT),
                Decoded::NeedMore => break,
            }
        }
        // A client that is held up by the handler is not late.
        if room == 0 || self.awaits_continue {
            self.clock.waiting_since = None;
        } else {
            self.clock.waiting_since.get_or_insert(shared.now);
        }
        Ok(false)
    }

    fn invite(&mut self, out: &mut Output) {
        if std::mem::take(&mut self.awaits_continue) {
            out.push(CONTINUE);
        }
    }

    /// Called before the response's head goes out. Returns whether the rest of the body is to be
    /// read, which it must be for the connection to stay open.
    pub(super) fn goes_on(&mut self, waker: &Waker, out: &mut Output) -> bool {
        if self.writer.poll_room(waker).0 != Demand::Gone {
            // This is the last moment for a 100.
            self.invite(out);
            return true;
        }
        !self.awaits_continue && self.decoder.remaining().is_some_and(|len| len <= WORTH_DISCARDING)
    }

    /// Gives the handler `refusal` as its body's error.
    pub(super) fn fail(self, refusal: Refusal, shared: &Shared) {
        shared.count_refusal(&refusal);
        self.writer.finish(Err(refusal));
    }
}
