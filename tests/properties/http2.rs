//! The h2 crate's client talks to a connection in memory, and the bytes are split at random both ways.
//!
//! Handlers send back all that they get. So each header crosses h2's encoder, our decoder, our
//! encoder and h2's decoder.

use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use corelane::http::{HeaderMap, HeaderName, HeaderValue, Request};
use corelane::internal::Session;
use corelane::{Bytes, Limits};
use futures_util::future::{Either, join_all, select as either};
use h2::client::SendRequest;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::echo::{router, sent_back};

/// No conversation here takes so many polls.
const MOST_POLLS: usize = 200_000;

#[derive(Clone, Debug)]
struct Call {
    path: &'static str,
    headers: HeaderMap,
    /// The lengths of the body's pieces.
    pieces: Vec<usize>,
    trailers: Option<HeaderMap>,
}

#[derive(Clone, Debug)]
struct Settings {
    table_size: u32,
    window: u32,
    room: usize,
    longest_piece: usize,
    seed: u64,
}

/// The client's socket.
struct Pipe {
    session: Session,
    output: VecDeque<u8>,
    longest_piece: usize,
    rng: fastrand::Rng,
}

impl Pipe {
    /// Long runs of bytes come in larger pieces, to be quick.
    fn piece(&mut self, available: usize) -> usize {
        available.min(self.rng.usize(1..=self.longest_piece.max(available / 8)))
    }

    fn feed(&mut self, input: &[u8]) {
        self.output.extend(self.session.feed(input).parts(0).concat());
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.output.is_empty() {
            self.feed(&[]);
        }
        let available = self.output.len().min(buffer.remaining());
        let len = self.piece(available);
        if len == 0 || self.rng.u8(..4) == 0 {
            return Poll::Pending;
        }
        buffer.put_slice(&self.output.drain(..len).collect::<Vec<_>>());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let len = self.piece(bytes.len());
        self.feed(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Runs `client` to its end. Everything is polled in every round, so nothing needs a waker.
fn converse(settings: &Settings, limits: Limits, client: impl AsyncFnOnce(SendRequest<Bytes>)) {
    let pipe = Pipe {
        session: Session::new(router(), limits).with_http2().with_room(settings.room),
        output: VecDeque::new(),
        longest_piece: settings.longest_piece,
        rng: fastrand::Rng::with_seed(settings.seed),
    };
    let mut conversation = pin!(async {
        let mut builder = h2::client::Builder::new();
        builder.header_table_size(settings.table_size).initial_window_size(settings.window);
        // A relay sends on pieces as small as it gets, which the client would take for a flood.
        builder.data_frame_budget(1 << 30);
        let (sender, connection) = builder.handshake(pipe).await.unwrap();
        if let Either::Right((end, _)) = either(pin!(client(sender.clone())), connection).await {
            panic!("the connection has ended: {end:?}");
        }
    });
    let mut polls = 0..MOST_POLLS;
    while conversation.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        polls.next().expect("the conversation is stuck");
    }
}

/// Returns the status. A 200 is checked against the call.
async fn make(call: &Call, sender: &SendRequest<Bytes>) -> u16 {
    let mut request = Request::post(format!("http://site{}", call.path)).body(()).unwrap();
    *request.headers_mut() = call.headers.clone();
    let has_body = !call.pieces.is_empty() || call.trailers.is_some();
    let mut sender = sender.clone().ready().await.unwrap();
    let (response, mut sending) = sender.send_request(request, !has_body).unwrap();
    let mut sent = Vec::new();
    for (index, &len) in call.pieces.iter().enumerate() {
        let piece: Vec<u8> = (sent.len()..sent.len() + len).map(|at| (at % 251) as u8).collect();
        sent.extend_from_slice(&piece);
        let is_last = index + 1 == call.pieces.len() && call.trailers.is_none();
        sending.send_data(piece.into(), is_last).unwrap();
    }
    if let Some(trailers) = &call.trailers {
        sending.send_trailers(trailers.clone()).unwrap();
    }

    let ((head, mut body), mut received) = (response.await.unwrap().into_parts(), Vec::new());
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        received.extend_from_slice(&data);
    }
    if head.status == 200 {
        assert_eq!(sent_back(&head.headers), call.headers);
        assert!(received == sent, "{} bytes have come back for {}", received.len(), sent.len());
        let expected = call.trailers.clone().filter(|_| call.path == "/relay");
        assert_eq!(body.trailers().await.unwrap(), expected);
    }
    head.status.as_u16()
}

/// Its value may have any byte that is allowed, and so codes of every length.
fn header(longest: usize) -> impl Strategy<Value = (HeaderName, HeaderValue)> {
    let name = prop_oneof!["x[a-z0-9_.!-]{0,20}", "vary|cache-control|etag|x-frame-options"];
    let bytes = |pattern| proptest::string::bytes_regex(pattern).unwrap();
    let value = prop_oneof![
        6 => bytes("[a-z]{0,30}"),
        3 => bytes("(?-u)[!-~\\x80-\\xff][\\t -~\\x80-\\xff]{0,60}[!-~]"),
        1 => (bytes("(?-u)[!-~\\x80-\\xff]"), 0..longest).prop_map(|(byte, len)| byte.repeat(len)),
    ];
    (name, value, prop::bool::weighted(0.1)).prop_map(|(name, value, is_sensitive)| {
        let mut value = HeaderValue::from_bytes(&value).unwrap();
        value.set_sensitive(is_sensitive);
        (name.parse().unwrap(), value)
    })
}

/// Their headers come from one pool, so that they enter the tables, are used again and are evicted.
fn calls(
    most: usize,
    longest_header: usize,
    longest_piece: usize,
) -> impl Strategy<Value = Vec<Call>> {
    let piece = prop_oneof![4 => 0..=longest_piece.min(100), 1 => 0..=longest_piece];
    let trailers = prop::option::weighted(0.2, header(100));
    let call =
        (select(&["/inline", "/relay"][..]), vec(any::<Index>(), 0..8), vec(piece, 0..4), trailers);
    (vec(header(longest_header), 1..40), vec(call, 1..most)).prop_map(|(pool, calls)| {
        let call = |(path, chosen, pieces, trailer): (_, Vec<Index>, _, Option<_>)| Call {
            path,
            headers: chosen.iter().map(|index| index.get(&pool).clone()).collect(),
            pieces,
            trailers: trailer.map(|trailer| HeaderMap::from_iter([trailer])),
        };
        calls.into_iter().map(call).collect()
    })
}

fn settings() -> impl Strategy<Value = Settings> {
    let table_size = select(&[0, 50, 200, 4096, 4096, 65_536][..]);
    let window = select(&[1000, 20_000, 65_535, 1 << 20][..]);
    let room = select(&[1, 5000, usize::MAX][..]);
    (table_size, window, room, select(&[1, 10, 1000, 1 << 20][..]), any::<u64>()).prop_map(
        |(table_size, window, room, longest_piece, seed)| Settings {
            table_size,
            window,
            room,
            longest_piece,
            seed,
        },
    )
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn headers_come_back_through_both_tables(settings in settings(), calls in calls(30, 2500, 0)) {
        converse(&settings, Limits::new(), async |sender| {
            for call in &calls {
                assert_eq!(make(call, &sender).await, 200);
            }
        });
    }

    #[test]
    fn calls_that_run_side_by_side_come_back_whole(settings in settings(), calls in calls(8, 2500, 70_000)) {
        let limits = Limits::new().http2_stream_window(0).http2_connection_window(0);
        converse(&settings, limits, async |sender| {
            let statuses = join_all(calls.iter().map(|call| make(call, &sender))).await;
            assert_eq!(statuses, vec![200; calls.len()]);
        });
    }

    #[test]
    fn table_stays_in_step_through_a_block_that_is_refused(
        settings in settings(),
        // Each of these is within the limit on heads.
        mut calls in calls(8, 500, 0),
        // None of these fits in the table, which would shorten the next block.
        fillers in vec(4096..5000usize, 1..3),
    ) {
        for call in &mut calls {
            (call.path, call.pieces, call.trailers) = ("/inline", Vec::new(), None);
        }
        converse(&settings, Limits::new().max_head(16_000).max_memory(2), async |sender| {
            for call in &calls {
                // Each of these bytes takes 19 bits, and the block more than two frames.
                let mut large = call.clone();
                for len in fillers.iter().chain([&12_000]) {
                    large.headers.append("x", HeaderValue::from_bytes(&vec![b'\\'; *len]).unwrap());
                }
                assert_eq!(make(&large, &sender).await, 431);
                assert_eq!(make(call, &sender).await, 200);
            }
        });
    }
}
