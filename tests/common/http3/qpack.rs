//! The h3 crate's QPACK. That crate keeps it private, so its client is run on a made-up connection.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use corelane::Bytes;
use corelane::http::{HeaderMap, Request, Response};
use futures_util::FutureExt;
use h3::client::RequestStream;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};

use super::wire::{self, HEADERS};

/// The header block of a request.
pub fn encode_request(request: Request<()>) -> Vec<u8> {
    let tape = Tape::default();
    with_stream(&tape, request, |_| wire::take_frame(&mut tape.sent.lock().unwrap()).unwrap().1)
}

/// The head in a response's header block, unless that is malformed.
pub fn decode_response(block: &[u8]) -> Option<Response<()>> {
    let tape = Tape { reply: Some(wire::frame(HEADERS, block).into()), ..Tape::default() };
    let request = Request::get("https://test/").body(()).unwrap();
    with_stream(&tape, request, |stream| stream.recv_response().now_or_never()?.ok())
}

pub fn decode_trailers(block: &[u8]) -> Option<HeaderMap> {
    let tape = Tape { reply: Some(wire::frame(HEADERS, block).into()), ..Tape::default() };
    let request = Request::get("https://test/").body(()).unwrap();
    with_stream(&tape, request, |stream| stream.recv_trailers().now_or_never()?.ok()?)
}

fn with_stream<T>(
    tape: &Tape,
    request: Request<()>,
    act: impl FnOnce(&mut RequestStream<Tape, Bytes>) -> T,
) -> T {
    let (_connection, mut sender) = h3::client::new(tape.clone()).now_or_never().unwrap().unwrap();
    act(&mut sender.send_request(request).now_or_never().unwrap().unwrap())
}

/// A connection, and each of its streams. A request's stream plays `reply` and records into `sent`.
#[derive(Clone, Default)]
struct Tape {
    reply: Option<Bytes>,
    sent: Arc<Mutex<Vec<u8>>>,
}

type Accepted = Poll<Result<Tape, ConnectionErrorIncoming>>;
type Polled<T> = Poll<Result<T, StreamErrorIncoming>>;

impl quic::Connection<Bytes> for Tape {
    type RecvStream = Self;
    type OpenStreams = Self;

    fn poll_accept_recv(&mut self, _: &mut Context<'_>) -> Accepted {
        Poll::Pending
    }

    fn poll_accept_bidi(&mut self, _: &mut Context<'_>) -> Accepted {
        Poll::Pending
    }

    fn opener(&self) -> Self {
        self.clone()
    }
}

impl quic::OpenStreams<Bytes> for Tape {
    type BidiStream = Self;
    type SendStream = Self;

    fn poll_open_bidi(&mut self, _: &mut Context<'_>) -> Polled<Self> {
        Poll::Ready(Ok(self.clone()))
    }

    fn poll_open_send(&mut self, _: &mut Context<'_>) -> Polled<Self> {
        Poll::Ready(Ok(Self::default()))
    }

    fn close(&mut self, _: h3::error::Code, _: &[u8]) {}
}

impl quic::SendStream<Bytes> for Tape {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        bytes::BufMut::put(&mut *self.sent.lock().unwrap(), data.into());
        Ok(())
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn reset(&mut self, _: u64) {}

    fn send_id(&self) -> StreamId {
        StreamId::try_from(0).unwrap()
    }
}

impl quic::RecvStream for Tape {
    type Buf = Bytes;

    fn poll_data(&mut self, _: &mut Context<'_>) -> Polled<Option<Bytes>> {
        Poll::Ready(Ok(self.reply.take()))
    }

    fn stop_sending(&mut self, _: u64) {}

    fn recv_id(&self) -> StreamId {
        StreamId::try_from(0).unwrap()
    }
}
