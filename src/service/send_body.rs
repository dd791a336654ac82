//! A response's body on its way to the protocol.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, StatusCode};
use http_body::Body as _;

use super::context::ConnContext;
use super::request_log::Summary;
use super::responder::Responder;
use crate::buffer::{BodyChunk, MemoryAccount, Reservation};
use crate::handler::{Body, BoxError, Demand};
use crate::message::ResponseHead;
use crate::state::SLICE;
use crate::sys::Time;

/// Empty frames fill no output, and a test client's clock stands still, so they are counted.
const MOST_EMPTY_FRAMES: usize = 256;

pub(super) struct SendBody {
    status: StatusCode,
    body: Body,
    /// When a drain ends the body, if it is an event stream. Such a stream has no end of its own.
    drain_deadline: Option<Time>,
    /// How much more the body has to yield, if its length was stated.
    owed: Option<u64>,
    /// The framing lets trailers follow the last byte that is owed.
    takes_trailers: bool,
    unsent: Option<Box<Unsent>>,
    /// The body has been asked for a frame and has not given it yet. It is polled until it does,
    /// room or not, since it may hold something that others wait for, such as a turn at the disk.
    is_asked: bool,
    sent: u64,
}

/// Data that waits for the window.
struct Unsent {
    chunk: BodyChunk,
    is_last: bool,
    reservation: Reservation,
}

impl Unsent {
    fn new(chunk: BodyChunk, is_last: bool, memory: &Arc<MemoryAccount>) -> Box<Self> {
        Box::new(Self { reservation: Reservation::for_chunk(&chunk, memory), chunk, is_last })
    }
}

impl SendBody {
    /// `head` is the one that has just been sent.
    #[inline]
    pub(super) fn streaming(
        head: &ResponseHead,
        body: Body,
        length: Option<u64>,
        takes_trailers: bool,
    ) -> Self {
        Self {
            status: head.status,
            body,
            drain_deadline: (length.is_none() && head.is_event_stream()).then_some(Time::NEVER),
            owed: length,
            takes_trailers,
            unsent: None,
            is_asked: false,
            sent: 0,
        }
    }

    pub(super) fn whole(
        head: &ResponseHead,
        chunk: BodyChunk,
        memory: &Arc<MemoryAccount>,
    ) -> Self {
        let unsent = Some(Unsent::new(chunk, true, memory));
        Self { unsent, ..Self::streaming(head, Body::empty(), Some(0), false) }
    }

    pub(super) fn summary(&self) -> Summary {
        Summary { status: self.status, body_bytes: self.sent }
    }

    /// When the body is cut off, as of the last [`poll`](Self::poll).
    pub(super) fn deadline(&self) -> Time {
        self.drain_deadline.unwrap_or(Time::NEVER)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.unsent.as_ref().map_or(0, |unsent| unsent.reservation.bytes()) + self.body.held_bytes()
    }

    /// Sends what it can. It is also pending, with no wake-up to come, when the responder has no
    /// room or no window.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> Poll<Result<(), BoxError>> {
        if let Some(deadline) = &mut self.drain_deadline {
            *deadline = context.worker.endless_deadline;
        }
        // A body has a slice of its own, so that a short one leaves with its head, whatever its
        // handler has taken.
        let budget = &context.worker.budget;
        let (ends, mut empty_frames) = (budget.now() + SLICE, 0);
        while budget.last_checked() < ends && empty_frames < MOST_EMPTY_FRAMES {
            if self.unsent.is_some() && ready!(self.send_unsent(responder, context)) {
                return Poll::Ready(Ok(()));
            }
            if !self.is_asked && !self.may_ask(responder, context) {
                return Poll::Pending;
            }
            let is_repeated = std::mem::replace(&mut self.is_asked, true);
            let demand = || Demand {
                takes_file: responder.takes_file(context),
                // Asking for a window that is shut would mark the stream as blocked.
                window: if is_repeated { 0 } else { responder.window(usize::MAX, context) },
            };
            let frame = ready!(self.body.poll_chunk(cx, demand));
            self.is_asked = false;
            budget.now();
            // What follows the stated length is dropped, since HTTP/1.1 never asks for it.
            let frame = frame.filter(|frame| frame.is_ok() || self.owed != Some(0));
            let chunk = match frame.transpose()?.map(http_body::Frame::into_data) {
                Some(Ok(chunk)) if chunk.len() == 0 => {
                    empty_frames += 1;
                    continue;
                }
                Some(Ok(chunk)) if self.owed != Some(0) => chunk,
                Some(Err(other)) => {
                    return Poll::Ready(self.end(other.trailers_ref(), responder, context));
                }
                Some(Ok(_)) | None => return Poll::Ready(self.end(None, responder, context)),
            };
            let len = chunk.len();
            if let Some(owed) = &mut self.owed {
                *owed = owed.checked_sub(len as u64).ok_or("it is longer than it said")?;
            }
            let is_last = match self.owed {
                Some(0) => !self.takes_trailers || self.body.is_end_stream(),
                Some(_) => false,
                None => self.body.is_end_stream(),
            };
            if responder.window(len, context) < len {
                self.unsent = Some(Unsent::new(chunk, is_last, &context.worker.memory));
                continue;
            }
            self.sent += len as u64;
            responder.send_chunk(chunk, is_last, context);
            if is_last {
                return Poll::Ready(Ok(()));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn may_ask(&self, responder: &mut impl Responder, context: &ConnContext<'_>) -> bool {
        match self.owed {
            Some(0) => true,
            // The body may be one piece that a layer has wrapped, and the account has to see it.
            Some(_) if self.sent == 0 && self.body.is_opaque() => true,
            _ if !responder.has_room(context) => false,
            // The next frame may be the end, which needs no window.
            None if !context.worker.memory.is_full() => true,
            _ => responder.window(1, context) > 0,
        }
    }

    /// Ready when the data that waited is sent, with whether it was the last.
    fn send_unsent(
        &mut self,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> Poll<bool> {
        while let Some(mut unsent) = self.unsent.take() {
            let len = unsent.chunk.len();
            let window = responder.window(len, context);
            if window == len {
                let Unsent { chunk, is_last, reservation } = *unsent;
                drop(reservation);
                self.sent += len as u64;
                responder.send_chunk(chunk, is_last, context);
                return Poll::Ready(is_last);
            }
            let (BodyChunk::Memory(bytes), 1..) = (&mut unsent.chunk, window) else {
                self.unsent = Some(unsent);
                break;
            };
            responder.send_data(&bytes[..window], false, context.out);
            bytes::Buf::advance(bytes, window);
            self.sent += window as u64;
            self.unsent = Some(unsent);
        }
        Poll::Pending
    }

    fn end(
        &self,
        trailers: Option<&HeaderMap>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> Result<(), BoxError> {
        if self.owed.is_some_and(|owed| owed > 0) {
            return Err("it is shorter than it said".into());
        }
        responder.end(trailers, context.out);
        Ok(())
    }
}
