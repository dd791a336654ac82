//! A tunnel whose bytes travel in one stream's DATA frames (RFC 8441).

use std::task::{Poll, Waker};

use super::encode::Encoder;
use super::frame::MAX_PAYLOAD;
use crate::buffer::{Output, Reservation, StallJudge};
use crate::handler::{OpenTunnel, Tunnel, TunnelContext};
use crate::service::{ConnContext, Responder};
use crate::state::WorkerState;
use crate::sys::Time;

/// About what an idle tunnel holds, with its stream and its task. A connection can have hundreds.
const IDLE_SIZE: usize = 2048;

pub(super) struct StreamTunnel {
    /// `None` once the tunnel has ended, while its last output waits.
    tunnel: Option<Box<dyn Tunnel>>,
    /// What the tunnel has written, of which `sent` bytes are in frames.
    out: Output,
    sent: usize,
    reservation: Reservation,
}

impl StreamTunnel {
    pub(super) fn new(open: OpenTunnel, worker: &WorkerState) -> Box<Self> {
        let reservation = Reservation::for_output(IDLE_SIZE, &worker.memory);
        Box::new(Self { tunnel: Some(open(worker)), out: Output::default(), sent: 0, reservation })
    }

    pub(super) fn held_bytes(&self) -> usize {
        IDLE_SIZE + self.out.len() + self.tunnel.as_ref().map_or(0, |tunnel| tunnel.held_bytes())
    }

    pub(super) fn arriving_bytes(&self) -> usize {
        self.tunnel.as_ref().map_or(0, |tunnel| tunnel.arriving_bytes())
    }

    pub(super) fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        self.tunnel.as_mut().is_some_and(|tunnel| tunnel.refuse_stalled(judge, worker))
    }

    pub(super) fn deadline(&self) -> Time {
        self.tunnel.as_ref().map_or(Time::NEVER, |tunnel| tunnel.deadline())
    }

    pub(super) fn expire(&mut self, now: Time) {
        if let Some(tunnel) = &mut self.tunnel {
            tunnel.expire(now);
        }
    }

    pub(super) fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        if let Some(tunnel) = &mut self.tunnel {
            tunnel.note_peer_is_reading(worker);
        }
    }

    /// Ready when the tunnel has ended, and so has the stream's sending half.
    pub(super) fn advance(
        &mut self,
        input: &mut &mut [u8],
        ended: bool,
        waker: &Waker,
        encoder: &mut Encoder<'_>,
        context: &mut ConnContext<'_>,
    ) -> Poll<()> {
        let mut has_written_reply = encoder.has_written_reply() || !self.out.is_empty();
        let room = if self.flush(encoder, context) { MAX_PAYLOAD } else { 0 };
        let mut inner = TunnelContext { worker: context.worker, out: &mut self.out, room };
        self.tunnel.take_if(|tunnel| {
            let has_ended = tunnel.advance(input, ended, waker, &mut inner).is_ready();
            has_written_reply |= tunnel.take_has_written_data();
            has_ended
        });
        let was_full = inner.is_full();
        let is_flushed = self.flush(encoder, context);
        self.reservation.set(IDLE_SIZE + self.out.buffer.capacity());
        let is_over = is_flushed && self.tunnel.is_none();
        if is_over {
            encoder.end(None, context.out);
        } else if is_flushed && was_full {
            waker.wake_by_ref();
        }
        // A tunnel's pings and its close travel as data, but are no part of a reply.
        encoder.set_has_written_reply(has_written_reply);
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Returns whether all the tunnel's output is in frames.
    fn flush(&mut self, encoder: &mut Encoder<'_>, context: &mut ConnContext<'_>) -> bool {
        while let Some(part) = self.out.parts(self.sent).into_iter().find(|part| !part.is_empty()) {
            let len = encoder.window(part.len(), context);
            if len == 0 {
                return false;
            }
            encoder.send_data(&part[..len], false, context.out);
            self.sent += len;
        }
        self.out = Output::default();
        self.sent = 0;
        true
    }
}
