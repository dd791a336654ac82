//! A stream's request body on its way to the handler.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Response, StatusCode};

use crate::handler::pipe::{self, Demand};
use crate::handler::{BodyError, RequestBody, coding};
use crate::message::{BodyLength, RequestHead};
use crate::proto::h1::{BODY_TIMEOUT, BodyClock, Limits, Shared};
use crate::router::Route;
use crate::sys::Time;

pub(super) struct Intake {
    stream: RecvStream,
    state: State,
}

enum State {
    Delivering(Delivery),
    /// Nobody wants the rest. A reset would be legal, but some clients then lose the response.
    Discarding {
        pause_ends: Time,
        all_ends: Time,
    },
}

impl State {
    fn discarding(Shared { now, limits, .. }: &Shared) -> Self {
        let [pause_ends, all_ends] =
            [limits.linger_timeout, limits.linger_total_timeout].map(|time| *now + time);
        Self::Discarding { pause_ends, all_ends }
    }
}

impl Intake {
    pub(super) fn new(stream: RecvStream, delivery: Option<Delivery>, shared: &Shared) -> Self {
        Self {
            stream,
            state: delivery.map_or_else(|| State::discarding(shared), State::Delivering),
        }
    }

    pub(super) fn deadline(&self, limits: &Limits) -> Time {
        match &self.state {
            State::Delivering(delivery) => delivery.clock.deadline(limits),
            State::Discarding { pause_ends, all_ends } => *pause_ends.min(all_ends),
        }
    }

    /// Ready when the client has sent all that it will, or is no longer waited for.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        respond: &mut SendResponse<Bytes>,
        shared: &Shared,
        expired: Time,
    ) -> Poll<()> {
        if let State::Delivering(delivery) = &mut self.state {
            ready!(delivery.poll(&mut self.stream, cx, respond, shared, expired));
            self.state = State::discarding(shared);
        }
        while let Poll::Ready(data) = self.stream.poll_data(cx) {
            let (Some(Ok(data)), State::Discarding { pause_ends, .. }) = (data, &mut self.state)
            else {
                return Poll::Ready(());
            };
            *pause_ends = shared.now + shared.limits.linger_timeout;
            let _ = self.stream.flow_control().release_capacity(data.len());
        }
        if self.deadline(&shared.limits) <= expired { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// The way to a handler that wants the body.
pub(super) struct Delivery {
    writer: pipe::Writer,
    /// How much more the limit allows.
    allowed: u64,
    awaits_continue: bool,
    clock: BodyClock,
}

impl Delivery {
    pub(super) fn new(
        head: &RequestHead,
        route: &Route,
        shared: &Shared,
    ) -> Result<(Self, RequestBody), BodyError> {
        let allowed = shared.body_limit(route);
        let length = if let BodyLength::Exactly(length) = head.body { Some(length) } else { None };
        if length.is_some_and(|length| length > allowed) {
            return Err(BodyError::TOO_LARGE);
        }
        let decoder = if route.decodes { coding::decoder(head.coding, allowed)? } else { None };
        let (writer, reader) = pipe::pipe(&shared.budget);
        let (awaits_continue, clock) = (head.expects_continue, BodyClock::new(route, shared));
        let delivery = Self { writer, allowed, awaits_continue, clock };
        Ok((delivery, RequestBody::streaming(reader, length, decoder, &shared.budget)))
    }

    /// Ready when the body is whole, has failed or is no longer wanted.
    fn poll(
        &mut self,
        stream: &mut RecvStream,
        cx: &mut Context<'_>,
        respond: &mut SendResponse<Bytes>,
        shared: &Shared,
        expired: Time,
    ) -> Poll<()> {
        let result = match self.forward(stream, cx, respond, shared) {
            Poll::Pending if self.clock.deadline(&shared.limits) <= expired => Err(BODY_TIMEOUT),
            polled => ready!(polled),
        };
        if let Err(error) = result {
            shared.count_refusal(&error);
            self.writer.finish(Err(error));
        }
        Poll::Ready(())
    }

    fn forward(
        &mut self,
        stream: &mut RecvStream,
        cx: &mut Context<'_>,
        respond: &mut SendResponse<Bytes>,
        shared: &Shared,
    ) -> Poll<Result<(), BodyError>> {
        loop {
            let (demand, room) = self.writer.poll_room(cx.waker());
            if demand == Demand::Gone {
                return Poll::Ready(Ok(()));
            }
            self.clock.note(demand, shared);
            if demand != Demand::Unasked && std::mem::take(&mut self.awaits_continue) {
                let mut go_ahead = Response::new(());
                *go_ahead.status_mut() = StatusCode::CONTINUE;
                // It is too late only if the response has begun, and then the client needs none.
                let _ = respond.send_informational(go_ahead);
            }
            if room == 0 {
                return Poll::Pending;
            }
            if !self.awaits_continue {
                self.clock.waiting_since.get_or_insert(shared.now);
            }
            let Some(data) = ready!(stream.poll_data(cx)) else { break };
            let data = data.map_err(|_| BodyError::CUT_SHORT)?;
            // It fails only for more than was received.
            let _ = stream.flow_control().release_capacity(data.len());
            self.allowed =
                self.allowed.checked_sub(data.len() as u64).ok_or(BodyError::TOO_LARGE)?;
            self.clock.waiting_since = None;
            // Each of a connection's many streams has a pipe to fill.
            if data.len() > shared.budget.available() {
                return Poll::Ready(Err(BodyError::NO_MEMORY));
            }
            self.writer.write(&data);
        }
        let trailers = ready!(stream.poll_trailers(cx)).map_err(|_| BodyError::CUT_SHORT)?;
        self.writer.finish(Ok(trailers));
        Poll::Ready(Ok(()))
    }
}
