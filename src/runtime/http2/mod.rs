//! HTTP/2, on the `h2` crate. A connection drives its streams itself, and only a handler that has
//! to wait becomes a task.

mod convert;
mod intake;
mod outlet;
mod pipe;
mod stream;

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::server::{Builder, Connection, Handshake};

use self::pipe::Pipe;
use self::stream::Stream;
use crate::logging;
use crate::metrics::{Refused, TimedOut};
use crate::proto::h1::{Ending, Protocol, Service, Shared, Turn};
use crate::sys::Time;

/// The least that RFC 9113, 6.5.2 recommends.
const MAX_STREAMS: u32 = 100;
/// Streams that a client has reset before we saw them, and resets that its mistakes have drawn
/// from us. Past either, the connection ends with ENHANCE_YOUR_CALM.
const MAX_EARLY_RESETS: usize = 20;
const MAX_ERROR_RESETS: usize = 1024;
/// How much request body may wait for a handler, in one stream and in one connection.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 1024 * 1024;

pub(crate) fn with_http2(mut service: Service) -> Service {
    service.shared.http2 = Some(|shared| Box::new(Http2::new(shared)));
    service
}

enum State {
    Opening(Handshake<Pipe>),
    Open(Connection<Pipe, Bytes>),
}

struct Http2 {
    pipe: Pipe,
    state: State,
    streams: Vec<Stream>,
    /// Since when it has had no stream.
    idle_since: Option<Time>,
    /// When it sent GOAWAY.
    leaving_since: Option<Time>,
    deadline: Time,
}

impl Http2 {
    fn new(shared: &Shared) -> Self {
        let (pipe, limits) = (Pipe::default(), &shared.limits);
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
            .max_local_error_reset_streams(Some(MAX_ERROR_RESETS))
            .max_header_list_size(limits.max_head as u32)
            .max_send_buffer_size(limits.max_unsent.min(u32::MAX as usize))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(pipe.clone());
        Self {
            pipe,
            state: State::Opening(handshake),
            streams: Vec::new(),
            idle_since: None,
            leaving_since: None,
            deadline: shared.now + limits.head_timeout,
        }
    }

    /// Ready when the connection is over.
    fn poll(&mut self, turn: &mut Turn<'_, '_, '_>) -> Poll<Result<(), h2::Error>> {
        let cx = &mut Context::from_waker(turn.waker);
        let connection = loop {
            match &mut self.state {
                State::Open(connection) => break connection,
                State::Opening(handshake) => match Pin::new(handshake).poll(cx)? {
                    Poll::Ready(connection) => self.state = State::Open(connection),
                    Poll::Pending if self.deadline > turn.expired => return Poll::Pending,
                    Poll::Pending => {
                        turn.shared.counters.timed_out(TimedOut::Handshake);
                        return Poll::Ready(Ok(()));
                    }
                },
            }
        };
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let Some((request, respond)) = accepted.transpose()? else {
                return Poll::Ready(Ok(()));
            };
            self.idle_since = None;
            let held = self.streams.iter().map(Stream::head_len).sum();
            let mut stream = Stream::new(request, respond, held, turn);
            if stream.advance(turn).is_pending() {
                stream.reserve(turn);
                self.streams.push(stream);
            }
        }
        self.streams.retain_mut(|stream| stream.advance(turn).is_pending());

        let Shared { now, limits, counters, draining, .. } = &*turn.shared;
        let idle_since = self.streams.is_empty().then(|| *self.idle_since.get_or_insert(*now));
        let is_stale = idle_since.is_some_and(|since| since + limits.idle_timeout <= turn.expired);
        if (*draining || is_stale) && self.leaving_since.is_none() {
            if is_stale {
                counters.timed_out(TimedOut::Idle);
            }
            // It names the last stream only after a ping's round trip, so no request is lost.
            connection.graceful_shutdown();
            self.leaving_since = Some(*now);
        }
        let closed = connection.poll_closed(cx);

        self.deadline = match (idle_since, self.leaving_since) {
            (None, _) => {
                self.streams.iter().map(|it| it.deadline(limits)).min().unwrap_or(Time::NEVER)
            }
            (Some(idle), None) => idle + limits.idle_timeout,
            // h2 may still hold the end of a reply, for a client whose window is shut.
            (Some(idle), Some(left)) if connection.has_streams() => {
                idle.max(left) + limits.write_timeout
            }
            (Some(idle), Some(left)) => idle.max(left) + limits.linger_timeout,
        };
        if idle_since.is_some() && self.deadline <= turn.expired {
            Poll::Ready(Ok(()))
        } else {
            closed
        }
    }
}

impl Protocol for Http2 {
    fn advance(&mut self, turn: &mut Turn<'_, '_, '_>) -> Option<Ending> {
        self.pipe.attach(turn);
        let polled = self.poll(turn);
        self.pipe.detach(turn);
        let Poll::Ready(result) = polled else { return None };
        if let Err(error) = result
            && error.is_library()
        {
            logging::debug!("an HTTP/2 client broke the protocol: {error}");
            turn.shared.counters.refused(Refused::Malformed);
        }
        Some(Ending::Linger)
    }

    fn deadline(&self) -> Time {
        self.deadline
    }

    fn note_peer_is_reading(&mut self, now: Time) {
        if let Some(since) = &mut self.idle_since {
            *since = now;
        }
        for stream in &mut self.streams {
            stream.restart_write_timeout(now);
        }
    }
}
