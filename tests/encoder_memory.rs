//! An encoder holds no more than the memory account is told. This asks malloc, which zstd calls
//! directly, and so needs a process in which nothing else runs.

#![cfg(all(target_env = "gnu", feature = "tokio"))]
#![cfg(all(feature = "brotli", feature = "gzip", feature = "zstd"))]

use std::convert::Infallible;

use corelane::internal::Session;
use corelane::{Body, Bytes, Limits, Router, response};
use futures_util::{StreamExt, stream};

#[allow(unsafe_code)]
fn allocated() -> usize {
    // SAFETY: it takes no argument.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

#[test]
fn open_stream_holds_no_more_than_it_has_reserved() {
    const LEN: usize = 1 << 20;
    let mut random = fastrand::Rng::with_seed(1);
    let text: Bytes = (0..LEN).map(|_| random.u8(b'a'..=b'd')).collect();
    for coding in ["gzip", "br", "zstd"] {
        let text = text.clone();
        let router = Router::new().get_async("/", async move |_req| {
            let pieces = stream::iter([Ok::<_, Infallible>(text.clone())]).chain(stream::pending());
            Ok(response::text(Body::from_stream(pieces)))
        });
        let mut session = Session::new(router.compress(), Limits::new());
        let before = allocated();
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nAccept-Encoding: {coding}\r\n\r\n");
        session.feed(request.as_bytes());
        // Each turn compresses a step, which is far more than a hundredth.
        for _ in 0..100 {
            session.feed(&[]);
        }
        let (held, reserved) = (allocated() - before, session.held_bytes());
        assert!((reserved / 4..=reserved).contains(&held), "{coding}: {held} of {reserved}");
    }
}
