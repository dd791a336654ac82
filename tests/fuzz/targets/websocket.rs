//! A WebSocket echo gives the same answers however its input is split, ends, and keeps no memory.
//!
//! An input is a byte that chooses the limit and the ending, a byte that chooses the split, and
//! the frames.

#![no_main]

#[path = "../../common/websocket.rs"]
mod client;
mod pieces;

use std::time::Duration;

use corelane::internal::Session;
use corelane::websocket::{Event, Upgrade};
use corelane::{Limits, Router};

const HOUR: Duration = Duration::from_secs(3600);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, frames @ ..] = input else { return };
    assert_eq!(converse(*mode, [frames]), converse(*mode, pieces::pieces(frames, *split)));
});

/// What the server sends in answer to the frames.
fn converse<'a>(mode: u8, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let max_message_size = if mode & 1 == 0 { 1 << 20 } else { 100 };
    let router = Router::new().get("/", move |req, reply| {
        let upgrade = Upgrade::new_inline(req)?.max_message_size(max_message_size);
        upgrade.accept_inline(reply, |socket, event| match event {
            Event::Text("bye") => socket.close(4000, "bye"),
            Event::Text(text) => socket.send_text(text),
            Event::Binary(bytes) => socket.send_binary(bytes),
            _ => {}
        })
    });
    let mut session = Session::new(router, Limits::new());
    assert!(
        session
            .feed(client::upgrade("/").as_bytes())
            .parts(0)
            .concat()
            .starts_with(b"HTTP/1.1 101")
    );
    let (mut wire, mut received) = (Vec::new(), 0);
    for piece in pieces {
        wire.extend(session.feed(piece).parts(0).concat());
        received += piece.len();
        assert!(session.held_bytes() <= 4 * received + 4096, "memory follows an announced length");
    }
    for _ in 0..3 {
        let _ = if mode & 2 == 0 { session.end() } else { session.wait(HOUR) };
    }
    assert!(session.is_over(), "the socket outlives its input and every timeout");
    assert_eq!(session.held_bytes(), 0);
    wire
}
