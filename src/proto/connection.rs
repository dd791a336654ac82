//! A connection, whichever protocol it speaks.

use super::ending::Ending;
use super::h1::Http1;
#[cfg(feature = "http2")]
use super::h2::{Http2, PREFACE_START};
use super::upgraded::Upgraded;
use crate::buffer::Backlog;
use crate::service::{ConnContext, Exchange, Service, TUNNEL_LOOKAHEAD};
use crate::sys::Time;

/// A connection that has to wait still reads this far ahead, which spares most a pause.
const READ_AHEAD: usize = 16 * 1024;

enum Protocol {
    Http1(Http1),
    /// The first bytes have yet to show whether the client speaks HTTP/2.
    #[cfg(feature = "http2")]
    Undecided {
        deadline: Time,
        has_begun: bool,
    },
    #[cfg(feature = "http2")]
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

impl Connection {
    pub(crate) fn new(service: &Service) -> Self {
        let protocol = match service {
            #[cfg(feature = "http2")]
            Service { http2: true, .. } => {
                Protocol::Undecided { deadline: service.idle_deadline, has_begun: false }
            }
            _ => Protocol::Http1(Http1::new(service)),
        };
        Self { protocol, backlog: None, ended: false }
    }

    /// Takes TLS's word for the protocol, before any input.
    #[cfg(feature = "http2")]
    pub(crate) fn negotiated(&mut self, http2: bool, service: &Service) {
        self.protocol = if http2 && service.http2 {
            Protocol::Http2(Http2::new(service))
        } else {
            Protocol::Http1(Http1::new(service))
        };
    }

    /// When [`expire`](Self::expire) is due.
    #[inline(always)]
    pub(crate) fn deadline(&self) -> Time {
        if let Protocol::Http1(http1) = &self.protocol {
            return http1.deadline;
        }
        match &self.protocol {
            #[cfg(feature = "http2")]
            Protocol::Undecided { deadline, .. } => *deadline,
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.deadline(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.deadline(),
            Protocol::Http1(_) | Protocol::Over(_) => Time::NEVER,
        }
    }

    #[inline(always)]
    pub(crate) fn ending(&self) -> Option<Ending> {
        if let Protocol::Over(ending) = self.protocol { Some(ending) } else { None }
    }

    /// Whether it has nothing to do until more input comes.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        let is_idle = match &self.protocol {
            Protocol::Http1(http1) => http1.is_idle(),
            #[cfg(feature = "http2")]
            Protocol::Undecided { .. } => true,
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.is_idle(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.is_idle(),
            Protocol::Over(_) => false,
        };
        is_idle && self.backlog.is_none()
    }

    /// Whether one reply's bytes can hold up another's that was made later.
    pub(crate) fn is_multiplexed(&self) -> bool {
        match self.protocol {
            #[cfg(feature = "http2")]
            Protocol::Http2(_) => true,
            _ => false,
        }
    }

    pub(crate) fn wants_input(&self, service: &Service) -> bool {
        let Some(backlog) = &self.backlog else { return true };
        let needs_more = match &self.protocol {
            // One byte may be the start of an empty line.
            Protocol::Http1(http1) => http1.is_within_head() || backlog.unused().len() == 1,
            #[cfg(feature = "http2")]
            Protocol::Undecided { .. } => true,
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.is_within_frame(),
            Protocol::Upgraded(_) => backlog.unused().len() < TUNNEL_LOOKAHEAD,
            Protocol::Over(_) => false,
        };
        needs_more || backlog.unused().len() < READ_AHEAD && service.memory.available() > 0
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
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.has_handler_to_finish(),
            _ => false,
        }
    }

    /// Whether a close now would pass for the end of a body.
    pub(crate) fn needs_reset_if_cut(&self) -> bool {
        matches!(&self.protocol, Protocol::Http1(http1) if http1.needs_reset_if_cut())
    }

    /// The input and the response bodies that it holds.
    pub(crate) fn held_bytes(&self) -> usize {
        let held = match &self.protocol {
            Protocol::Http1(http1) => http1.exchange().map_or(0, Exchange::held_bytes),
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.held_bytes(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.held_bytes(),
            _ => 0,
        };
        held + self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes())
    }

    /// Notes that the peer is taking output that was made earlier, and so is not silent.
    /// [`advance`](Self::advance) has to follow.
    pub(crate) fn note_peer_is_reading(&mut self, service: &Service) {
        match &mut self.protocol {
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.note_peer_is_reading(service),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.note_peer_is_reading(service),
            _ => self.restart_idle_time(service),
        }
    }

    /// Starts the idle time anew: a slow reader has only now got its reply, or draining has begun.
    pub(crate) fn restart_idle_time(&mut self, service: &Service) {
        if self.is_idle() {
            match &mut self.protocol {
                Protocol::Http1(http1) => http1.deadline = service.idle_deadline,
                #[cfg(feature = "http2")]
                Protocol::Undecided { deadline, .. } => *deadline = service.idle_deadline,
                _ => {}
            }
        }
    }

    /// Acts on the deadline, which has passed. [`advance`](Self::advance) has to follow.
    pub(crate) fn expire(&mut self, service: &Service) {
        match &mut self.protocol {
            Protocol::Http1(http1) => http1.expire(service),
            #[cfg(feature = "http2")]
            &mut Protocol::Undecided { deadline, has_begun } => {
                let mut http1 =
                    if has_begun { Http1::within_head(deadline) } else { Http1::new(service) };
                http1.expire(service);
                self.protocol = Protocol::Http1(http1);
            }
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => http2.expire(),
            Protocol::Upgraded(upgraded) => upgraded.tunnel.expire(service.now),
            Protocol::Over(_) => {}
        }
    }

    /// Notes that the socket is not being read, so the bodies that streams wait for are not late.
    #[cfg(feature = "http2")]
    pub(crate) fn note_input_is_waiting(&mut self, service: &Service) {
        if let Protocol::Http2(http2) = &mut self.protocol {
            http2.note_input_is_waiting(service);
        }
    }

    /// Takes new input, which may be none, and answers all that it can.
    #[inline(always)]
    pub(crate) fn advance(&mut self, input: &mut [u8], context: &mut ConnContext<'_>) {
        let mut backlog = self.backlog.take();
        let mut rest = match &mut backlog {
            Some(backlog) => backlog.push(input),
            None => &mut *input,
        };
        let left = loop {
            if let Protocol::Http1(http1) = &mut self.protocol {
                let left = http1.advance(rest, self.ended, context).len();
                if http1.is_idle() {
                    break left;
                }
                let used = rest.len() - left;
                rest = &mut rest[used..];
            }
            // A copy lets `rest` stay in registers.
            let mut unused = rest;
            let has_changed = self.advance_other(&mut unused, context);
            rest = unused;
            if !has_changed {
                break rest.len();
            }
        };
        if left > 0 {
            let fresh = || Backlog::new(&input[input.len() - left..], &context.service.memory);
            self.backlog.insert(backlog.unwrap_or_else(fresh)).keep_last(left);
        }
    }

    /// Does all but HTTP/1.1's own work. Returns whether the protocol has changed.
    #[inline(never)]
    fn advance_other(&mut self, input: &mut &mut [u8], context: &mut ConnContext<'_>) -> bool {
        let ended = self.ended;
        let next = match &mut self.protocol {
            Protocol::Http1(http1) => match http1.take_upgrade() {
                Some(open) => Some(Protocol::Upgraded(Upgraded::new(open(context.service)))),
                None => http1.ending().map(Protocol::Over),
            },
            #[cfg(feature = "http2")]
            Protocol::Undecided { deadline, has_begun } => {
                let service = &*context.service;
                if !input.is_empty() && !*has_begun {
                    *has_begun = true;
                    *deadline = service.now + service.limits.head_timeout;
                }
                decide(*deadline, input, ended, service)
            }
            #[cfg(feature = "http2")]
            Protocol::Http2(http2) => {
                let mut rest = &**input;
                let ending = http2.advance(&mut rest, ended, context);
                let used = input.len() - rest.len();
                *input = &mut std::mem::take(input)[used..];
                ending.map(Protocol::Over)
            }
            Protocol::Upgraded(upgraded) => {
                let has_ended = upgraded.advance(input, ended, context).is_ready();
                has_ended.then_some(Protocol::Over(Ending::Linger))
            }
            Protocol::Over(_) => {
                *input = &mut [];
                None
            }
        };
        let Some(next) = next else { return false };
        self.protocol = next;
        true
    }
}

/// Looks for HTTP/2's preface, and returns the protocol once it is known.
#[cfg(feature = "http2")]
fn decide(deadline: Time, input: &[u8], ended: bool, service: &Service) -> Option<Protocol> {
    if input.starts_with(PREFACE_START) {
        Some(Protocol::Http2(Http2::new(service)))
    } else if PREFACE_START.starts_with(input) && !ended {
        None
    } else if input.starts_with(b"P") {
        Some(Protocol::Http1(Http1::within_head(deadline)))
    } else {
        Some(Protocol::Http1(Http1::new(service)))
    }
}
