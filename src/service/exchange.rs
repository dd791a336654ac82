//! A request that could not be finished at once, up to its last byte in both directions.

use std::task::{Context, Poll, Waker};

use http::HeaderMap;

use super::context::ConnContext;
use super::dispatch::{PENDING_SIZE, Payload, dispatch};
use super::recv_body::RecvBody;
use super::request_log::{Logged, PendingLog};
use super::respond;
use super::responder::Responder;
use super::stage::Stage;
use crate::buffer::{Reservation, StallJudge};
use crate::handler::{Error, KeptLabel, Label, OpenTunnel, panic, report_broken_body};
use crate::message::Refusal;
use crate::metrics::TimedOut;
use crate::state::WorkerState;
use crate::sys::Time;

/// How far the request's body has got.
pub(super) enum Inbound {
    Receiving(Box<RecvBody>),
    Complete,
    /// The rest will not be read.
    Abandoned,
}

pub(crate) enum Progress {
    Pending,
    /// The response is complete or aborted, and no more of the request is wanted.
    Done,
    Upgrade(OpenTunnel),
}

/// A protocol gives the exchange its body through the `recv_` methods. It calls
/// [`advance`](Self::advance) after those, after [`expire`](Self::expire), on a wake-up, when the
/// responder has room again, and when a drain begins. Dropping the exchange drops the handler.
pub(crate) struct Exchange {
    stage: Stage,
    inbound: Inbound,
    cancels_on_close: bool,
    /// `None` once the request has been logged, or if the server logs no requests.
    log: Option<Box<PendingLog>>,
    /// Empty until the exchange is pending. Before that, the request is still in the input.
    label: KeptLabel,
    reservation: Option<Reservation>,
}

impl Exchange {
    #[inline(always)]
    pub(super) fn new(
        stage: Stage,
        inbound: Inbound,
        request: Logged<'_>,
        context: &ConnContext<'_>,
    ) -> Self {
        let (log, label) = (request.keep(context), KeptLabel::default());
        let mut exchange =
            Self { stage, inbound, cancels_on_close: false, log, label, reservation: None };
        exchange.note_stage(context.worker);
        exchange
    }

    /// Moves the exchange to the heap, and counts it against the worker's memory.
    pub(super) fn into_pending(
        mut self,
        head_len: usize,
        label: &Label<'_>,
        worker: &WorkerState,
    ) -> Box<Self> {
        self.label = label.keep();
        let for_logs = self.label.held_bytes() + self.log.as_ref().map_or(0, |log| log.size());
        let size = head_len + PENDING_SIZE + for_logs;
        self.reservation = Some(Reservation::for_input(size, &worker.memory));
        Box::new(self)
    }

    /// Does all that can be done now.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> Progress {
        let kept = std::mem::take(&mut self.label);
        let label = kept.get();
        context.service.draft.set_request_id(label.id);
        self.respond_safely(waker, &label, responder, context);
        self.label = kept;
        match (&self.stage, &mut self.inbound) {
            (Stage::Aborted(_), _)
            | (Stage::Sent(_), Inbound::Complete | Inbound::Abandoned)
            | (Stage::Upgrading(..), Inbound::Abandoned) => Progress::Done,
            // The tunnel's input begins behind the request's body.
            (Stage::Upgrading(..), Inbound::Complete) => {
                let sent = Stage::Sent(self.stage.summary());
                match std::mem::replace(&mut self.stage, sent) {
                    Stage::Upgrading(_, open) => Progress::Upgrade(open),
                    _ => unreachable!("the stage has just been matched"),
                }
            }
            (_, Inbound::Receiving(body)) => {
                body.follow_reader(waker, context.worker.now, responder, context.out);
                Progress::Pending
            }
            _ => Progress::Pending,
        }
    }

    /// Polls a handler whose request is whole. Most finish so, without ever needing a waker.
    /// Returns whether the exchange is over.
    #[inline]
    pub(super) fn try_finish(
        &mut self,
        label: &Label<'_>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) -> bool {
        if matches!((&self.stage, &self.inbound), (Stage::Calling(_), Inbound::Complete)) {
            self.respond_safely(Waker::noop(), label, responder, context);
        }
        matches!(self.stage, Stage::Sent(_) | Stage::Aborted(_))
    }

    /// [`respond`](Self::respond), safe from panics in the handler and in its body.
    fn respond_safely(
        &mut self,
        waker: &Waker,
        label: &Label<'_>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let Err(panic) = panic::contain(|| self.respond(waker, label, responder, context)) else {
            return;
        };
        if let Stage::Calling(call) = &mut self.stage {
            call.fail(Error::panicked(panic));
            self.respond(waker, label, responder, context);
        } else if !self.stage.is_last() {
            self.abort(responder, context);
            report_broken_body(Err(panic), label);
        }
    }

    fn respond(
        &mut self,
        waker: &Waker,
        label: &Label<'_>,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let cx = &mut Context::from_waker(waker);
        if matches!(self.stage, Stage::Collected(..)) {
            self.dispatch_collected(responder, context);
        }
        if let Stage::Calling(call) = &mut self.stage {
            let mut result = loop {
                if let Poll::Ready(result) = call.poll(cx, context) {
                    break result;
                }
                call.check_deadline(context.worker);
                if call.is_running() {
                    return;
                }
                // The handler's task holds the body until the runtime drops it, but reads no more.
                if matches!(self.inbound, Inbound::Receiving(_)) {
                    self.inbound = Inbound::Abandoned;
                }
            };
            self.inbound.settle_before_head(waker, responder, context);
            let stage = match result {
                Ok(ref mut response) => {
                    respond::send_response(response, &call.terms, label, responder, context)
                }
                Err(error) => respond::send_failure(error, &call.terms, label, responder, context),
            };
            self.enter(stage, context.worker);
        }
        if let Stage::Sending(body) = &mut self.stage {
            match body.poll(cx, responder, context) {
                Poll::Ready(Ok(())) => {
                    self.enter(Stage::Sent(self.stage.summary()), context.worker)
                }
                Poll::Ready(Err(cause)) => {
                    self.abort(responder, context);
                    report_broken_body(Ok(cause), label);
                }
                Poll::Pending if body.deadline() <= context.worker.now => {
                    context.worker.counters.timed_out(TimedOut::Shutdown);
                    self.abort(responder, context);
                }
                Poll::Pending => {}
            }
        }
    }

    #[inline(never)]
    fn dispatch_collected(
        &mut self,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        let Stage::Collected(collector, refusal) = &self.stage else { return };
        let (body, trailers) = collector.body();
        let payload = refusal.as_ref().map_or(Payload::Whole(body, trailers), Payload::Refused);
        let request = collector.request(context.info);
        let stage = dispatch(collector.route(), &request, payload, responder, context);
        self.enter(stage, context.worker);
    }

    fn abort(&mut self, responder: &mut impl Responder, context: &mut ConnContext<'_>) {
        responder.abort(context.out);
        self.enter(Stage::Aborted(self.stage.summary()), context.worker);
    }

    #[inline]
    fn enter(&mut self, stage: Stage, worker: &WorkerState) {
        // A future or a body runs the program's code when it is dropped, too.
        let _ = panic::contain(|| self.stage = stage);
        self.note_stage(worker);
    }

    #[inline(always)]
    fn note_stage(&mut self, worker: &WorkerState) {
        if let Stage::Calling(call) = &self.stage {
            self.cancels_on_close = call.terms.route.cancels_on_close(worker);
        } else if let Some(log) = self.log.take_if(|_| self.stage.is_last()) {
            log.log(self.stage.summary());
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let response = match &self.stage {
            Stage::Calling(call) => call.deadline(),
            Stage::Sending(body) => body.deadline(),
            _ => Time::NEVER,
        };
        match &self.inbound {
            Inbound::Receiving(body) => body.deadline().min(response),
            _ => response,
        }
    }

    /// Acts on a [deadline](Self::deadline) that has passed.
    pub(crate) fn expire(&mut self, worker: &WorkerState) {
        match &self.stage {
            // The next call of `advance` ends the handler unless it has finished, or cuts the body off.
            Stage::Calling(call) if call.deadline() <= worker.now => {}
            Stage::Sending(body) if body.deadline() <= worker.now => {}
            // The pause has been excused.
            _ if self.deadline() > worker.now => {}
            _ => self.recv_error(Refusal::BODY_TIMEOUT, worker),
        }
    }

    /// Whether the exchange takes more of the request's body.
    pub(crate) fn is_receiving(&self) -> bool {
        matches!(self.inbound, Inbound::Receiving(_))
    }

    /// Says that the client has closed its side, to an exchange that is not being advanced.
    #[cfg_attr(not(feature = "http2"), expect(dead_code))]
    pub(crate) fn note_close(&self, worker: &WorkerState) {
        if let Stage::Calling(call) = &self.stage {
            call.note_close(worker);
        }
    }

    /// Whether the exchange is to be dropped when the client closes.
    pub(crate) fn cancels_on_close(&self) -> bool {
        self.cancels_on_close
    }

    /// Whether the handler has yet to return, and is to go on if its client has left.
    pub(crate) fn has_handler_to_finish(&self) -> bool {
        self.has_running_handler() && !self.cancels_on_close
    }

    pub(crate) fn has_running_handler(&self) -> bool {
        matches!(&self.stage, Stage::Calling(call) if call.is_running())
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let own = self.reservation.as_ref().map_or(0, Reservation::bytes);
        let response = match &self.stage {
            Stage::Calling(call) => call.held_bytes(),
            Stage::Sending(body) => body.held_bytes(),
            _ => 0,
        };
        own + self.arriving_bytes() + response
    }

    /// What the exchange holds of a body that has yet to become whole.
    pub(crate) fn arriving_bytes(&self) -> usize {
        if let Inbound::Receiving(body) = &self.inbound { body.held_bytes() } else { 0 }
    }

    /// Whether the body is still arriving, and stays in memory until it is whole.
    pub(crate) fn is_collecting(&self) -> bool {
        matches!(&self.inbound, Inbound::Receiving(body) if body.is_collected())
    }

    /// Refuses the body if it has stalled and `judge` says so. Returns whether it did.
    pub(crate) fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        let Inbound::Receiving(body) = &self.inbound else { return false };
        let is_refused = body.stall(worker.now).is_some_and(judge);
        if is_refused {
            self.recv_error(Refusal::NO_MEMORY, worker);
        }
        is_refused
    }

    /// Whether the response is out, and nobody reads the body that is still coming.
    pub(crate) fn is_only_discarding(&self, waker: &Waker) -> bool {
        let Inbound::Receiving(body) = &self.inbound else { return false };
        matches!(self.stage, Stage::Sent(_)) && body.is_unwanted(waker)
    }

    /// How much more body the handler has room for. `waker` is woken when that stops being zero.
    pub(crate) fn recv_capacity(&self, waker: &Waker) -> usize {
        if let Inbound::Receiving(body) = &self.inbound { body.poll_demand(waker).1 } else { 0 }
    }

    /// Takes body, which may be empty if only framing has come. `announced` is how much more the
    /// framing has promised.
    pub(crate) fn recv_data(&mut self, data: &[u8], announced: u64, worker: &WorkerState) {
        if let Inbound::Receiving(body) = &mut self.inbound {
            body.note_input();
            if let Err(refusal) = body.push(data, announced) {
                self.recv_error(refusal, worker);
            }
        }
    }

    /// Starts the body's timeout anew, because the server itself has not been reading.
    pub(crate) fn excuse_pause(&mut self, now: Time) {
        if let Inbound::Receiving(body) = &mut self.inbound {
            body.excuse_pause(now);
        }
    }

    pub(crate) fn recv_end(&mut self, trailers: Option<HeaderMap>) {
        self.stop_receiving(Ok(trailers));
    }

    /// Fails the body. An async handler gets `refusal` as its error, and otherwise it is the answer.
    pub(crate) fn recv_error(&mut self, refusal: Refusal, worker: &WorkerState) {
        // The dispatch counts the refusal of a body that is collected.
        if self.is_receiving() && !matches!(self.stage, Stage::Collecting) {
            worker.counters.count_refusal(&refusal);
        }
        self.stop_receiving(Err(refusal));
    }

    fn stop_receiving(&mut self, end: Result<Option<HeaderMap>, Refusal>) {
        if !self.is_receiving() {
            return;
        }
        let next = if end.is_ok() { Inbound::Complete } else { Inbound::Abandoned };
        if let Inbound::Receiving(body) = std::mem::replace(&mut self.inbound, next)
            && let Some((collector, refusal)) = body.finish(end)
        {
            self.stage = Stage::Collected(collector, refusal);
        }
    }
}

impl Drop for Exchange {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Sent(_)) {
            let summary = self.stage.summary();
            let _ = panic::contain(|| self.stage = Stage::Aborted(summary));
            if let Some(log) = &self.log {
                log.log(summary);
            }
        }
    }
}

impl Inbound {
    /// Decides whether the rest of the body is still read. The response's head has to say so.
    #[inline]
    fn settle_before_head(
        &mut self,
        waker: &Waker,
        responder: &mut impl Responder,
        context: &mut ConnContext<'_>,
    ) {
        if let Self::Receiving(body) = self
            && !body.keep_reading_after_response(waker, responder, context.out)
        {
            *self = Self::Abandoned;
        }
        if matches!(self, Self::Abandoned) {
            responder.abandon_request_body();
        }
    }
}
