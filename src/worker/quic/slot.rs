//! One QUIC connection as the worker holds it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quinn_proto::{Connection, ConnectionError, ConnectionEvent, Event};

use crate::backend::ConnId;
use crate::buffer::{ALWAYS_GRANTED, Output, StallJudge, Ticket};
use crate::logging;
use crate::message::{ConnectionDetails, ConnectionInfo};
use crate::metrics::{Refused, TimedOut};
use crate::proto::h3::{Close, Http3, Ration};
use crate::service::ConnContext;
use crate::state::WorkerState;
use crate::sys::Time;
use crate::transport::QuicHandshake;
use crate::worker::holding::{Holding, NEGLIGIBLE, Rank};
use crate::worker::in_line::InLine;
use crate::worker::quic_quota::Place;
use crate::worker::resources::Resources;

enum SlotState {
    Handshaking {
        tls: QuicHandshake,
        deadline: Time,
    },
    Serving(Box<Http3>),
    /// The slot is dropped once its close is sent. QUIC would wait three probe timeouts with all
    /// its buffers, and the client can make those as long as it likes.
    Closed,
}

pub(super) struct QuicSlot {
    id: ConnId,
    pub(super) quic: Connection,
    state: SlotState,
    /// The peer is the one of the handshake. A later address may not have been proved yet.
    info: ConnectionInfo,
    /// When the first datagram arrived that HTTP/3 has yet to hear of.
    arrived: Option<Time>,
    /// The slot's entry in the timers.
    timer: Time,
    /// The slot is in its port's queue.
    pub(super) is_queued: bool,
    /// The slot is among the connections that wait for memory.
    awaits_memory: bool,
    holding: Option<Box<Holding>>,
    in_line: Option<Box<InLine>>,
    _place: Place,
}

impl QuicSlot {
    pub(super) fn new(
        id: ConnId,
        quic: Connection,
        tls: QuicHandshake,
        details: ConnectionDetails,
        place: Place,
        worker: &WorkerState,
    ) -> Box<Self> {
        let mut peer = quic.remote_address();
        peer.set_ip(peer.ip().to_canonical());
        Box::new(Self {
            id,
            quic,
            state: SlotState::Handshaking {
                tls,
                deadline: worker.now + worker.limits.head_timeout,
            },
            info: ConnectionInfo::new(Some(peer), Arc::new(details)),
            arrived: None,
            timer: Time::NEVER,
            is_queued: false,
            awaits_memory: false,
            holding: None,
            in_line: None,
            _place: place,
        })
    }

    pub(super) fn id(&self) -> ConnId {
        self.id
    }

    pub(super) fn is_handshaking(&self) -> bool {
        matches!(self.state, SlotState::Handshaking { .. })
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, SlotState::Closed)
    }

    /// If closing the connection would lose no request: when it is closed anyway. Handlers whose
    /// client has gone give way first.
    pub(super) fn idle_deadline(&mut self) -> Option<Time> {
        match &self.state {
            SlotState::Serving(http3) if http3.is_lost() => Some(Time::ZERO),
            SlotState::Serving(http3) if self.arrived.is_none() => {
                http3.idle_deadline(&mut self.quic)
            }
            _ => None,
        }
    }

    #[inline]
    pub(super) fn on_datagram(&mut self, event: ConnectionEvent, arrived: Time) {
        self.arrived.get_or_insert(arrived);
        self.quic.handle_event(event);
    }

    /// The slot's entry in the timers has been taken out.
    pub(super) fn on_timer(&mut self, worker: &WorkerState) {
        self.timer = Time::NEVER;
        self.quic.handle_timeout(worker.budget.now().to_instant());
    }

    pub(super) fn on_due(&mut self) {
        self.awaits_memory = false;
    }

    /// Lets the connection do all that it can within the slice.
    #[inline]
    pub(super) fn advance(&mut self, out: &mut Output, resources: &mut Resources) {
        if self.is_handshaking()
            && let Err(close) = self.continue_handshake(&resources.worker)
        {
            self.close(close, &resources.worker);
        }
        let SlotState::Serving(http3) = &mut self.state else { return };
        if resources.is_overfull && !std::mem::replace(&mut self.awaits_memory, true) {
            resources.awaiting_memory.push_back(self.id.token());
        }
        let is_short = resources.worker.memory.is_input_short();
        if is_short {
            http3.set_ration(wait_in_line(&mut self.in_line, self.id, http3, &resources.worker));
        } else {
            http3.set_ration(Ration::All);
        }
        let may_start = !resources.is_overfull && resources.held_back.may_read(self.id);
        let Resources { routes, worker, service, room, .. } = resources;
        let (room, info, token) = (if may_start { *room } else { 0 }, &self.info, self.id.token());
        let mut context =
            ConnContext { routes, worker, service, out, room, direct: false, info, token };
        match http3.advance(&mut self.quic, self.arrived.take(), &mut context) {
            Ok(()) if http3.is_lost() && !http3.has_requests() => self.state = SlotState::Closed,
            Ok(()) => {}
            Err(close) => {
                out.clear();
                self.close(close, worker);
            }
        }
        if is_short || self.in_line.is_some() {
            self.review_place(resources);
        }
        if Ticket::is_issued()
            && let Some(ticket) = Ticket::take()
        {
            resources.held_back.insert(self.id, ticket, &resources.worker);
        }
    }

    /// Leaves the line if the slice has made an end of the need.
    #[cold]
    fn review_place(&mut self, resources: &mut Resources) {
        match &self.state {
            SlotState::Serving(http3) if needs_input(http3, &resources.worker) => {}
            _ => self.in_line = None,
        }
        if matches!(&self.state, SlotState::Serving(http3) if http3.holds_back() || self.in_line.is_some())
        {
            resources.withholding_credit.insert(self.id.token());
        }
    }

    #[cold]
    fn continue_handshake(&mut self, worker: &WorkerState) -> Result<(), Close> {
        while let SlotState::Handshaking { tls, deadline } = &self.state {
            match self.quic.poll() {
                Some(Event::Connected) => {
                    let details = tls.finish(&self.quic).map_err(|error| {
                        logging::debug!("TLS failed: {error}");
                        worker.counters.refused(Refused::Tls);
                        Close::NOT_CERTIFIED
                    })?;
                    self.info.set_tls(details);
                    self.state = SlotState::Serving(Http3::new(&mut self.quic, worker)?.into());
                }
                Some(Event::ConnectionLost { reason }) => {
                    logging::debug!("QUIC failed: {reason}");
                    if matches!(
                        reason,
                        ConnectionError::TransportError(_) | ConnectionError::ConnectionClosed(_)
                    ) {
                        worker.counters.refused(Refused::Tls);
                    }
                    self.state = SlotState::Closed;
                }
                Some(_) => {}
                None if *deadline <= worker.now => {
                    worker.counters.timed_out(TimedOut::Handshake);
                    return Err(Close::LATE_HANDSHAKE);
                }
                None => break,
            }
        }
        Ok(())
    }

    /// Sends GOAWAY ahead of a close that comes at once.
    pub(super) fn say_goodbye(&mut self, now: Time) {
        if let SlotState::Serving(http3) = &mut self.state {
            http3.say_goodbye(&mut self.quic, now);
        }
    }

    /// Drops the requests, and tells the client.
    #[cold]
    pub(super) fn close(&mut self, close: Close, worker: &WorkerState) {
        if !close.reason.is_empty() {
            logging::debug!("HTTP/3 with {:?} ends: {}", self.info.peer, close.reason);
        }
        let reason = Bytes::from_static(close.reason.as_bytes());
        self.quic.close(worker.budget.now().to_instant(), close.code(), reason);
        self.state = SlotState::Closed;
    }

    /// Makes sure that the slot is called at its next deadline.
    #[inline]
    pub(super) fn set_timer(&mut self, resources: &mut Resources) {
        let own = match &self.state {
            SlotState::Handshaking { deadline, .. } => *deadline,
            SlotState::Serving(http3) => http3.deadline(),
            SlotState::Closed => Time::NEVER,
        };
        let deadline = self.quic.poll_timeout().map_or(Time::NEVER, Time::of_instant).min(own);
        if deadline < self.timer {
            resources.timers.set(self.id, &mut self.timer, deadline);
        }
    }

    pub(super) fn release(&mut self, resources: &mut Resources) {
        resources.timers.set(self.id, &mut self.timer, Time::NEVER);
        resources.held_back.remove(self.id);
        resources.withholding_credit.remove(&self.id.token());
    }

    /// Returns whether `judge` has picked anything, and then the slot has to be advanced.
    pub(super) fn refuse_stalled(
        &mut self,
        judge: &mut StallJudge,
        worker: &WorkerState,
    ) -> Result<bool, Close> {
        let SlotState::Serving(http3) = &mut self.state else { return Ok(false) };
        self.in_line.take_if(|place| place.is_idle(worker.now));
        let read_for = self.in_line.as_ref().map_or(Duration::MAX, |it| it.read_for(worker.now));
        http3.refuse_stalled(judge, read_for, &mut self.quic, worker)
    }

    /// How the connection stands, if it holds much that waits for its client.
    pub(super) fn rank(&mut self, worker: &WorkerState) -> Option<Rank> {
        let SlotState::Serving(http3) = &self.state else { return None };
        let Some((held, taken)) = http3.held_for_client().filter(|&(held, _)| held > NEGLIGIBLE)
        else {
            self.holding = None;
            return None;
        };
        let holding = self.holding.get_or_insert_with(|| Holding::new(worker));
        Some(holding.rank(held, taken, worker.budget.now(), worker))
    }
}

fn needs_input(http3: &Http3, worker: &WorkerState) -> bool {
    worker.memory.is_input_short() && !http3.is_lost() && http3.arriving_bytes() > ALWAYS_GRANTED
}

/// Takes, keeps or gives up a place in the line, while input is short.
#[cold]
fn wait_in_line(
    in_line: &mut Option<Box<InLine>>,
    conn: ConnId,
    http3: &Http3,
    worker: &WorkerState,
) -> Ration {
    let (held, received) = (http3.held_bytes(), http3.received());
    let needs_input = needs_input(http3, worker);
    in_line.take_if(|place| !needs_input || place.is_served(held, received, worker));
    // A window that stays shut can hold up all the streams, so that comes last.
    if in_line.is_none() && !(needs_input && worker.memory.is_input_nearly_full()) {
        return Ration::One;
    }
    let place = in_line.get_or_insert_with(|| InLine::new(conn, received, worker));
    if place.may_read(held, received, worker) { Ration::One } else { Ration::None }
}
