//! Chunked bodies, inline and async, against a plain reading of RFC 9112, 7.1.
//!
//! An input is a byte that chooses the handler, a byte that chooses the split, and the body.

#![no_main]

mod pieces;

use corelane::internal::Session;
use corelane::{Limits, Router, response};

const MAX_BODY: usize = 600;
const MAX_TRAILERS: usize = 4;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, coded @ ..] = input else { return };
    // Beyond this, the limit on a line's length would have a say.
    if coded.len() > 4000 {
        return;
    }
    let router = Router::new()
        .post("/0", |req, reply| reply.bytes(req.body()))
        .post_async("/1", async |mut req| Ok(response::text(req.body_mut().bytes().await?)));
    let limits = Limits::new().max_body(MAX_BODY).max_headers(MAX_TRAILERS);
    let mut session = Session::new(router, limits);
    let head =
        format!("POST /{} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", mode % 2);
    assert!(session.feed(head.as_bytes()).is_empty());

    let mut send = |bytes| {
        let mut wire = Vec::new();
        for piece in pieces::pieces(bytes, *split).chain([&[][..]]) {
            wire.extend(session.feed(piece).parts(0).concat());
        }
        wire
    };
    if let Some((body, len)) = decode(coded) {
        assert_eq!(send(&coded[..len - 1]), b"", "the body ended too soon");
        let wire = send(&coded[len - 1..len]);
        let end = [format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat();
        assert!(
            wire.starts_with(b"HTTP/1.1 200") && wire.ends_with(&end),
            "{}",
            wire.escape_ascii()
        );
        assert!(!session.is_over());
    } else {
        let mut wire = send(coded);
        (0..2).for_each(|_| wire.extend(session.end().parts(0).concat()));
        assert!(wire.starts_with(b"HTTP/1.1 4"), "{}", wire.escape_ascii());
        assert_eq!(wire.windows(5).filter(|it| it == b"HTTP/").count(), 1);
        assert!(session.is_over());
    }
});

/// The body and its length on the wire, if it is whole, valid and within the limits.
fn decode(coded: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut rest, mut body) = (coded, Vec::new());
    loop {
        let size = line(&mut rest)?.split(|&byte| byte == b';').next()?.trim_ascii_end();
        let size = str::from_utf8(size).ok().filter(|it| !it.starts_with('+'))?;
        match usize::from_str_radix(size, 16).ok()? {
            0 => break,
            size => body.extend(rest.split_off(..size)?),
        }
        rest = rest.strip_prefix(b"\r\n")?;
    }
    for _ in 0..=MAX_TRAILERS {
        let field = line(&mut rest)?;
        if field.is_empty() {
            return (body.len() <= MAX_BODY).then_some((body, coded.len() - rest.len()));
        }
        let name = &field[..field.iter().position(|&byte| byte == b':').filter(|&at| at > 0)?];
        let in_token =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        name.iter().all(in_token).then_some(())?;
    }
    None
}

fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.iter().position(|&byte| byte.is_ascii_control() && byte != b'\t')?;
    let line = rest.split_off(..len)?;
    *rest = rest.strip_prefix(b"\r\n")?;
    Some(line)
}
