//! An HTTP/2 connection sends frames in a legal order, gives the same answers however its input is
//! split, and leaves nothing behind.
//!
//! An input is a byte that chooses the limits and the ending, a byte that chooses the split, and
//! frames in a short form: one byte each for the type, the flags, the stream and the length.

#![no_main]

#[path = "../../common/http2/mod.rs"]
mod frames;
mod pieces;

use std::time::Duration;

use corelane::http::Response;
use corelane::internal::Session;
use corelane::websocket::{Event, Upgrade};
use corelane::{Body, Limits, Router, response};
use frames::{DEFAULT_WINDOW, MAX_PAYLOAD, Transcript, frame, opening};

/// With this bit in its type, a frame's payload is repeated. With the next, it is sent bare.
const REPEATED: u8 = 0x80;
const BARE: u8 = 0x40;

const HOUR: Duration = Duration::from_secs(3600);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, short @ ..] = input else { return };
    let stream = expand(short, if mode & 8 == 0 { DEFAULT_WINDOW } else { 10 });
    let whole = converse(*mode, [&stream[..]]);
    // Single bytes would take too long for a long stream.
    let split = if stream.len() > 5000 { split | 0x80 } else { *split };
    let split = converse(*mode, pieces::pieces(&stream, split));
    // How far a stream gets before its reset, and how much memory is free, depend on the split.
    for (id, one) in &whole.answers {
        let other = split.answer(*id);
        let is_comparable = [one, other].iter().all(|it| it.has_ended && it.status != 503);
        if is_comparable && one.status.min(other.status) < 400 {
            assert_eq!((one.status, &one.body), (other.status, &other.body), "stream {id}");
        }
    }
});

fn expand(mut short: &[u8], window: u32) -> Vec<u8> {
    let mut stream = opening(window);
    while let Some((&[kind, flags, id, len], rest)) = short.split_first_chunk()
        && stream.len() < 8 * MAX_PAYLOAD
    {
        let payload;
        (payload, short) = rest.split_at(rest.len().min(len.into()));
        let payload = payload.repeat(if kind & REPEATED == 0 { 1 } else { 64 });
        stream.extend(match kind & BARE {
            0 => frame(kind & 0xf, flags, id.into(), &payload),
            _ => payload,
        });
    }
    stream
}

fn converse<'a>(mode: u8, pieces: impl IntoIterator<Item = &'a [u8]>) -> Transcript {
    let limits = match mode & 3 {
        0 => Limits::new(),
        1 => Limits::new().max_request_line(40).max_head(120).max_headers(3).max_body(16),
        2 => Limits::new().http2_max_streams(2).http2_stream_window(0).http2_ping_interval(HOUR),
        _ => Limits::new().max_memory(20_000),
    };
    let room = if mode & 16 == 0 { usize::MAX } else { 100 };
    let mut session =
        Session::new(router(), limits.handler_timeout(HOUR)).with_http2().with_room(room);
    let mut seen = Transcript::default();
    for piece in pieces {
        seen.read(&session.feed(piece).parts(0).concat());
    }
    let mut hours = 0;
    while !session.is_over() {
        let output = session.feed(&[]).parts(0).concat();
        seen.read(&output);
        if output.is_empty() {
            if mode & 4 == 0 {
                seen.read(&session.end().parts(0).concat());
            }
            seen.read(&session.wait(HOUR).parts(0).concat());
            hours += 1;
            assert!(hours < 10, "the connection outlives its input and every timeout");
        }
    }
    assert!(seen.is_between_frames());
    assert_eq!(session.held_bytes(), 0);
    seen
}

/// Handlers that repeat all that they see.
fn router() -> Router {
    Router::new()
        .any_async("/a", async |mut req| {
            let body = req.body_mut().bytes().await?;
            Ok(response::text(format!("{:?}", (req.method(), req.uri(), req.headers(), body))))
        })
        .any_async("/r", async |req| Ok(Response::new(Body::new(req.into_body()))))
        .any_async("/w", async |_req| std::future::pending().await)
        .get("/s", |req, reply| {
            Upgrade::new_inline(req)?.accept_inline(reply, |socket, event| {
                if let Event::Binary(bytes) = event {
                    socket.send_binary(bytes);
                }
            })
        })
        .fallback(|req, reply| {
            let fields: Vec<_> = req.headers().collect();
            let seen = (
                req.method(),
                req.path(),
                req.query(),
                fields,
                req.body().escape_ascii().to_string(),
            );
            reply.text(format!("{seen:?}"))
        })
}
