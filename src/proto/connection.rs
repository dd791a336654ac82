//! A connection, whichever protocol it speaks.

use super::ending::Ending;
use super::first_request::first_request_deadline;
use super::h1::Http1;
use super::h2::{Http2, PREFACE_START};
use super::upgraded::Upgraded;
use crate::buffer::{Backlog, StallJudge};
use crate::handler::TUNNEL_LOOKAHEAD;
use crate::service::{ConnContext, Exchange};
use crate::state::WorkerState;
use crate::sys::Time;

/// A connection whose request has to wait still reads this far ahead, so that reading seldom has to
/// be stopped and resumed.
const READ_AHEAD: usize = 16 * 1024;

enum Protocol {
    Http1(Http1),
    /// No request has come yet, or too little of it to show the protocol.
    Undecided {
        deadline: Time,
        has_begun: bool,
        may_be_http2: bool,
    },
    Http2(Box<Http2>),
    /// What HTTP/1.1 has been upgraded to, such as WebSocket.
    Upgraded(Upgraded),
    Over(Ending),
}

/// The worker calls [`advance`](Self::advance) with each read. It calls it without input when the
/// connection is woken, when a full output has room again, when draining begins, and after each
/// method that says so. Then it sends the output, and looks at [`ending`](Self::ending),
/// [`deadline`](Self::deadline) and [`wants_input`](Self::wants_input).
pub(crate) struct Connection {
    protocol: Protocol,
    backlog: Option<Box<Backlog>>,
    /// The peer will send no more.
    ended: bool,
}

/// What a call of [`Connection::advance`] has added to the output, if it has added anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    /// Part of a reply, or of a tunnel's messages.
    Reply,
    /// Only what a peer can do without, such as a ping or a GOAWAY.
    Control,
}

/// What a call of one protocol has come to.
struct Step {
    /// The connection speaks another protocol now, which has yet to see the input.
    has_changed: bool,
    has_written_reply: bool,
}

impl Protocol {
    fn undecided(may_be_http2: bool, worker: &WorkerState) -> Self {
        let deadline = first_request_deadline(worker);
        Self::Undecided { deadline, has_begun: false, may_be_http2 }
    }
}

impl Connection {
    pub(crate) fn new(worker: &WorkerState) -> Self {
        let protocol = Protocol::undecided(worker.http2, worker);
        Self { protocol, backlog: None, ended: false }
    }

    /// Sets the protocol that TLS has agreed on by ALPN, before any input.
    pub(crate) fn negotiated(&mut self, http2: bool, worker: &WorkerState) {
        self.protocol = if http2 && worker.http2 {
            Protocol::Http2(Http2::new(worker))
        } else {
            Protocol::undecided(false, worker)
        };
    }

    /// When [`expire`](Self::expire) is due.
    #[inline(always)]
    pub(crate) fn deadline(&self) -> Time {
        if let Protocol::Http1(http1) = &self.protocol {
            return http1.deadline;
        }
        match &self.protocol {
            Protocol::Undecided { deadline, .. } => *deadline,
            Protocol::Http2(http2) => http2.deadline(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.deadline(),
            Protocol::Http1(_) | Protocol::Over(_) => Time::NEVER,
        }
    }

    #[inline(always)]
    pub(crate) fn ending(&self) -> Option<Ending> {
        if let Protocol::Over(ending) = self.protocol { Some(ending) } else { None }
    }

    /// Whether the connection has nothing to do until more input comes.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        let is_idle = match &self.protocol {
            Protocol::Http1(http1) => http1.is_idle(),
            Protocol::Undecided { .. } => true,
            Protocol::Http2(http2) => http2.is_idle(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.is_idle(),
            Protocol::Over(_) => false,
        };
        is_idle && self.backlog.is_none()
    }

    /// Whether one reply's bytes can hold up another's that was made later.
    pub(crate) fn is_multiplexed(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
    }

    pub(crate) fn wants_input(&self, worker: &WorkerState) -> bool {
        let Some(backlog) = &self.backlog else { return true };
        let needs_more = match &self.protocol {
            // One byte may be the start of an empty line.
            Protocol::Http1(http1) => http1.is_within_head() || backlog.unused().len() == 1,
            Protocol::Undecided { .. } => true,
            Protocol::Http2(http2) => http2.is_within_frame(),
            Protocol::Upgraded(_) => backlog.unused().len() < TUNNEL_LOOKAHEAD,
            Protocol::Over(_) => false,
        };
        needs_more || backlog.unused().len() < READ_AHEAD && !worker.memory.is_input_short()
    }

    /// Notes that the peer will send no more. [`advance`](Self::advance) has to follow.
    pub(crate) fn end_input(&mut self) {
        self.ended = true;
    }

    /// Whether the peer has said that it will send no more.
    pub(crate) fn has_input_ended(&self) -> bool {
        self.ended
    }

    /// Whether a handler has yet to return, and is to go on if its client has left.
    pub(crate) fn has_handler_to_finish(&self) -> bool {
        match &self.protocol {
            Protocol::Http1(http1) => http1.exchange().is_some_and(Exchange::has_handler_to_finish),
            Protocol::Http2(http2) => http2.has_handler_to_finish(),
            _ => false,
        }
    }

    /// Whether a close now would pass for the end of a body.
    pub(crate) fn needs_reset_if_cut(&self) -> bool {
        matches!(&self.protocol, Protocol::Http1(http1) if http1.needs_reset_if_cut())
    }

    /// Whether a reply might yet come whose end only the close marks, as in HTTP/1.0. A proxy may
    /// send such a request on a connection that has spoken HTTP/1.1 so far.
    pub(crate) fn may_reply_until_close(&self) -> bool {
        !matches!(self.protocol, Protocol::Http2(_) | Protocol::Upgraded(_))
    }

    /// Whether a request has begun, and can go on without more input than has been read.
    pub(crate) fn has_input_for_request(&self) -> bool {
        let Protocol::Http1(http1) = &self.protocol else { return self.ending().is_some() };
        match http1.exchange() {
            Some(exchange) => !exchange.is_receiving() || self.backlog.is_some(),
            None => !http1.is_within_head() && self.backlog.is_some(),
        }
    }

    /// The input and the response bodies that the connection holds.
    pub(crate) fn held_bytes(&self) -> usize {
        let held = match &self.protocol {
            Protocol::Http1(http1) => http1.exchange().map_or(0, Exchange::held_bytes),
            Protocol::Http2(http2) => http2.held_bytes(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.held_bytes(),
            _ => 0,
        };
        held + self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes())
    }

    /// What the connection holds of heads, bodies and messages that have yet to become whole.
    pub(crate) fn arriving_bytes(&self) -> usize {
        let backlog = self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes());
        match &self.protocol {
            Protocol::Http1(http1) if http1.is_within_head() => backlog,
            Protocol::Http1(http1) => http1.exchange().map_or(0, Exchange::arriving_bytes),
            Protocol::Http2(http2) => http2.arriving_bytes() + backlog,
            Protocol::Upgraded(upgraded) => upgraded.tunnel.arriving_bytes(),
            Protocol::Undecided { .. } | Protocol::Over(_) => 0,
        }
    }

    /// Whether going on might start a request, and would free little.
    pub(crate) fn can_wait_for_memory(&self) -> bool {
        match &self.protocol {
            Protocol::Http1(http1) => http1.is_idle(),
            Protocol::Undecided { .. } => true,
            Protocol::Http2(http2) => http2.can_wait_for_memory(),
            Protocol::Upgraded(_) | Protocol::Over(_) => false,
        }
    }

    pub(crate) fn has_had_request(&self) -> bool {
        match &self.protocol {
            Protocol::Undecided { .. } => false,
            Protocol::Http2(http2) => http2.idle_deadline().is_none_or(|(_, is_kept)| is_kept),
            _ => true,
        }
    }

    /// Whether output waits for a flow-control window that the peer keeps shut.
    pub(crate) fn is_waiting_for_credit(&mut self) -> bool {
        let Protocol::Http2(http2) = &mut self.protocol else { return false };
        http2.is_waiting_for_credit()
    }

    /// Whether a window is kept shut for lack of memory. If so, [`advance`](Self::advance) has to
    /// follow the end of the shortage.
    pub(crate) fn withholds_credit(&self) -> bool {
        matches!(&self.protocol, Protocol::Http2(http2) if http2.withholds_credit())
    }

    /// Shows `judge` each request that waits for more from the peer, and refuses those that it
    /// picks. Returns whether it picked any, and then [`advance`](Self::advance) has to follow.
    pub(crate) fn refuse_stalled(&mut self, judge: &mut StallJudge, worker: &WorkerState) -> bool {
        let unused = self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes());
        match &mut self.protocol {
            Protocol::Http1(http1) => http1.refuse_stalled(unused, judge, worker),
            Protocol::Http2(http2) => http2.refuse_stalled(judge, worker),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.refuse_stalled(judge, worker),
            Protocol::Undecided { .. } | Protocol::Over(_) => false,
        }
    }

    /// If the connection waits for a request: when it is closed for that, and whether it has had one.
    pub(crate) fn idle_deadline(&self) -> Option<(Time, bool)> {
        match &self.protocol {
            _ if !self.is_idle() => None,
            Protocol::Http1(http1) => Some((http1.deadline, true)),
            Protocol::Undecided { deadline, .. } => Some((*deadline, false)),
            Protocol::Http2(http2) => http2.idle_deadline(),
            Protocol::Upgraded(_) | Protocol::Over(_) => None,
        }
    }

    /// Ends a connection that is idle, with what the protocol has to say about that.
    pub(crate) fn end_idle(&mut self, out: &mut Vec<u8>) {
        if let Protocol::Http2(http2) = &mut self.protocol {
            http2.say_goodbye(out);
        }
        self.protocol = Protocol::Over(Ending::Close);
    }

    /// Notes that the peer is taking output that was made earlier, and so is not silent.
    /// [`advance`](Self::advance) has to follow.
    pub(crate) fn note_peer_is_reading(&mut self, worker: &WorkerState) {
        match &mut self.protocol {
            Protocol::Http2(http2) => http2.note_peer_is_reading(worker),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.note_peer_is_reading(worker),
            _ => self.restart_idle_time(worker),
        }
    }

    /// Starts the idle time anew: a slow reader has only now got its reply, or draining has begun.
    pub(crate) fn restart_idle_time(&mut self, worker: &WorkerState) {
        if self.is_idle() {
            match &mut self.protocol {
                Protocol::Http1(http1) => http1.deadline = worker.idle_deadline,
                Protocol::Undecided { deadline, .. } => {
                    *deadline = first_request_deadline(worker);
                }
                _ => {}
            }
        }
    }

    /// Acts on the deadline, which has passed. [`advance`](Self::advance) has to follow.
    pub(crate) fn expire(&mut self, worker: &WorkerState) {
        match &mut self.protocol {
            Protocol::Http1(http1) => http1.expire(worker),
            &mut Protocol::Undecided { deadline, has_begun, .. } => {
                let mut http1 =
                    if has_begun { Http1::within_head(deadline) } else { Http1::new(worker) };
                http1.expire(worker);
                self.protocol = Protocol::Http1(http1);
            }
            Protocol::Http2(http2) => http2.expire(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.expire(worker.now),
            Protocol::Over(_) => {}
        }
    }

    /// Notes that the socket is not being read, so the bodies that requests wait for are not late.
    pub(crate) fn note_input_is_waiting(&mut self, worker: &WorkerState) {
        match &mut self.protocol {
            Protocol::Http1(http1) => http1.note_input_is_waiting(worker),
            Protocol::Http2(http2) => http2.note_input_is_waiting(worker),
            Protocol::Undecided { .. } | Protocol::Upgraded(_) | Protocol::Over(_) => {}
        }
    }

    /// Takes new input, which may be none, and answers all that it can.
    #[inline(always)]
    pub(crate) fn advance(&mut self, input: &mut [u8], context: &mut ConnContext<'_>) -> Written {
        let mut written = Written::Control;
        let mut backlog = self.backlog.take();
        let mut rest = match &mut backlog {
            Some(backlog) => {
                context.worker.arrival.join_backlog(&mut backlog.times, input.len());
                backlog.push(input)
            }
            None => &mut *input,
        };
        let left = loop {
            if let Protocol::Http1(http1) = &mut self.protocol {
                let left = http1.advance(rest, self.ended, context).len();
                written = Written::Reply;
                if http1.is_idle() {
                    break left;
                }
                let used = rest.len() - left;
                rest = &mut rest[used..];
            }
            // A copy lets `rest` stay in registers.
            let mut unused = rest;
            let Step { has_changed, has_written_reply } = self.advance_other(&mut unused, context);
            if has_written_reply {
                written = Written::Reply;
            }
            rest = unused;
            if !has_changed {
                break rest.len();
            }
        };
        if left > 0 {
            let fresh = || new_backlog(&input[input.len() - left..], context);
            let backlog = self.backlog.insert(backlog.unwrap_or_else(fresh));
            backlog.keep_last(left);
            backlog.times = context.worker.arrival.end_input(left);
        } else if let Some(backlog) = backlog {
            end_backlog(backlog, context);
        }
        written
    }

    /// Does all but HTTP/1.1's own work.
    #[inline(never)]
    fn advance_other(&mut self, input: &mut &mut [u8], context: &mut ConnContext<'_>) -> Step {
        let ended = self.ended;
        let mut has_written_reply = false;
        let next = match &mut self.protocol {
            Protocol::Http1(http1) => match http1.take_upgrade() {
                Some(open) => Some(Protocol::Upgraded(Upgraded::new(open(context.worker)))),
                None => http1.ending().map(Protocol::Over),
            },
            Protocol::Undecided { deadline, has_begun, may_be_http2 } => {
                let worker = context.worker;
                if !*has_begun {
                    // RFC 9112, 2.2: empty lines before a request are ignored.
                    let blank = leading_empty_lines(input);
                    *may_be_http2 &= blank == 0;
                    *input = &mut std::mem::take(input)[blank..];
                }
                if !input.is_empty() && !*has_begun {
                    *has_begun = true;
                    *deadline = worker.now + worker.limits.head_timeout;
                }
                decide(*deadline, *may_be_http2, input, ended, worker)
            }
            Protocol::Http2(http2) => {
                let mut rest = &**input;
                let ending = http2.advance(&mut rest, ended, context);
                has_written_reply = http2.take_has_written_reply();
                let used = input.len() - rest.len();
                *input = &mut std::mem::take(input)[used..];
                ending.map(Protocol::Over)
            }
            Protocol::Upgraded(upgraded) => {
                let has_ended = upgraded.advance(input, ended, context).is_ready();
                has_written_reply = upgraded.tunnel.take_has_written_data();
                has_ended.then_some(Protocol::Over(Ending::Linger))
            }
            Protocol::Over(_) => {
                *input = &mut [];
                None
            }
        };
        let has_changed = next.map(|next| self.protocol = next).is_some();
        Step { has_changed, has_written_reply }
    }
}

#[inline(never)]
fn new_backlog(rest: &[u8], context: &mut ConnContext<'_>) -> Box<Backlog> {
    let ConnContext { worker, service, .. } = context;
    let suits = |spare: &mut Box<Backlog>| worker.budget.is_spent() && spare.fits(rest.len());
    let Some(mut spare) = service.spare_backlog.take_if(suits) else {
        return Backlog::new(rest, &worker.memory);
    };
    spare.push(rest);
    spare
}

#[inline(never)]
fn end_backlog(backlog: Box<Backlog>, context: &mut ConnContext<'_>) {
    context.worker.arrival.end_input(0);
    if context.service.spare_backlog.is_none() {
        context.service.spare_backlog = backlog.into_spare();
    }
}

/// Looks for HTTP/2's preface, and returns the protocol once it is known.
fn decide(
    deadline: Time,
    may_be_http2: bool,
    input: &[u8],
    ended: bool,
    worker: &WorkerState,
) -> Option<Protocol> {
    if input.is_empty() && !ended {
        return None;
    }
    if may_be_http2 && input.starts_with(PREFACE_START) {
        return Some(Protocol::Http2(Http2::new(worker)));
    } else if may_be_http2 && PREFACE_START.starts_with(input) && !ended {
        return None;
    }
    // A head that began like the preface has been under way since its first byte.
    let may_have_waited = may_be_http2 && input.starts_with(b"P");
    let http1 = if may_have_waited { Http1::within_head(deadline) } else { Http1::new(worker) };
    Some(Protocol::Http1(http1))
}

fn leading_empty_lines(input: &[u8]) -> usize {
    let mut rest = input;
    while let [b'\r', b'\n', after @ ..] | [b'\n', after @ ..] = rest {
        rest = after;
    }
    input.len() - rest.len()
}
