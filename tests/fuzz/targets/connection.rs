//! The connection state machine gives the same answers however its input is split.
//!
//! An input is a byte that chooses the limits and the ending, a byte that chooses the split, and
//! the stream.

#![no_main]

mod pieces;

use std::time::Duration;

use corelane::internal::Session;
use corelane::{Limits, RequestExt, Router, response};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, stream @ ..] = input else { return };
    let whole = converse(*mode, [stream]);
    let split = converse(*mode, pieces::pieces(stream, *split));
    // A request can be wrong in two ways, and which one shows first depends on the split.
    let is_refusal = |reply: &&String| reply.starts_with(['4', '5']) && reply.contains(": close\r");
    let answers = |replies: &[String]| {
        let refused = replies.last().filter(is_refusal).is_some();
        (replies[..replies.len() - usize::from(refused)].to_vec(), refused)
    };
    assert_eq!(answers(&whole), answers(&split));
});

/// The final replies, without their dates.
fn converse<'a>(mode: u8, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let limits = match mode % 3 {
        0 => Limits::new(),
        1 => Limits::new().max_request_line(40).max_head(120).max_headers(3).max_body(16),
        _ => Limits::new().max_head(400).max_headers(200).max_body(300),
    };
    let mut session = Session::new(router(), limits);
    let mut wire = Vec::new();
    for piece in pieces {
        let was_over = session.is_over();
        let output = session.feed(piece);
        assert!(!was_over || output.is_empty(), "input behind the last request was answered");
        wire.extend(output.parts(0).concat());
    }
    // What a handler's own wake-ups would bring about.
    (0..4).for_each(|_| wire.extend(session.feed(&[]).parts(0).concat()));
    for _ in 0..3 {
        let output = if mode & 4 == 0 { session.end() } else { session.wait(HOUR) };
        wire.extend(output.parts(0).concat());
    }
    assert!(session.is_over(), "the connection outlives its input and every timeout");

    let wire = String::from_utf8(wire).expect("no byte of a request is repeated as it came");
    let undated = |reply: &str| {
        reply.split_inclusive('\n').filter(|line| !line.starts_with("Date: ")).collect()
    };
    wire.split("HTTP/1.1 ").skip(1).filter(|it| !it.starts_with("100 ")).map(undated).collect()
}

const HOUR: Duration = Duration::from_secs(3600);

/// Handlers that repeat all that they see, in a form that cannot pass for a status line.
fn router() -> Router {
    let quoted = |seen: String| seen.replace('/', "|");
    Router::new()
        .any("/p/{id}/{*rest}", move |req, reply| {
            let seen = (req.param("id")?, req.param("rest")?, req.query_as::<Vec<(String, i8)>>()?);
            reply.text(quoted(format!("{seen:?}")))
        })
        .post("/json", move |req, reply| {
            reply.text(quoted(req.json::<serde_json::Value>()?.to_string()))
        })
        .any_async("/a/{*rest}", async move |mut req| {
            let body = req.body_mut().bytes().await?;
            let seen = (req.method(), req.uri(), req.param("rest")?, req.headers(), body);
            Ok(response::text(quoted(format!("{seen:?}"))))
        })
        .fallback(move |req, reply| {
            let fields: Vec<_> = req.headers().collect();
            let seen = (req.method(), req.path(), req.query(), req.version(), fields, req.body());
            reply.text(quoted(format!("{seen:?}")))
        })
}
