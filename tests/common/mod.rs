//! What the integration tests share: one raw client for each protocol, and servers to point them at.

#![allow(dead_code, unused_imports, unused_macros)]

pub mod any_client;
mod client;
#[cfg(feature = "http2")]
pub mod http2;
#[cfg(feature = "http3")]
pub mod http3;
#[cfg(feature = "tls")]
pub mod keys;
#[cfg(all(feature = "http2", feature = "tls", feature = "websocket"))]
pub mod peers;
mod process;
pub mod websocket;

use std::time::{Duration, Instant};

pub use client::{Client, Response};
use corelane::{Backend, Limits, Router, Server, ServerHandle};
pub use process::{Process, example};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Says why a test cannot run here. In CI that is a failure.
pub fn cannot_run(why: &str) {
    use std::io::Write;
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {why}");
    // Straight to the descriptor, which the test harness does not capture.
    let _ = writeln!(std::io::stderr(), "skipped: {why}");
}

/// Whether a test can use `backend` here.
pub fn has(backend: Backend) -> bool {
    let denied = (backend == Backend::IoUring).then(corelane::internal::probe_io_uring);
    denied.unwrap_or(Ok(())).map_err(|why| cannot_run(&why)).is_ok()
}

/// Makes two tests of each `fn name(backend: Backend)`: `name::epoll` and `name::io_uring`.
///
/// Call it with parentheses: rustfmt skips a macro call that has braces.
macro_rules! on_both_backends {
    ($($(#[$attribute:meta])* fn $name:ident($backend:ident $(: Backend)?) $body:block)*) => {$(
        // A `cfg` among the attributes may leave it without a caller.
        #[allow(dead_code, unused_variables)]
        fn $name($backend: corelane::Backend) $body

        mod $name {
            #[test]
            $(#[$attribute])*
            fn epoll() {
                super::$name(corelane::Backend::Epoll);
            }

            #[test]
            $(#[$attribute])*
            fn io_uring() {
                if $crate::common::has(corelane::Backend::IoUring) {
                    super::$name(corelane::Backend::IoUring);
                }
            }
        }
    )*};
}
pub(crate) use on_both_backends;

/// The default limits, with a drain that does not hold up the end of a test.
pub fn limits() -> Limits {
    let moment = Duration::from_millis(50);
    Limits::new().drain_grace(moment).shutdown_timeout(moment * 4)
}

/// One worker on a free port of loopback.
pub fn server(backend: Backend) -> Server {
    Server::new().listen("127.0.0.1:0").workers(1).backend(backend).limits(|_| limits())
}

pub fn start(server: Server, router: impl Fn() -> Router + Send + Sync + 'static) -> ServerHandle {
    server.start(move |_| router()).expect("the server starts")
}

/// Waits until `count` has risen above zero and then stopped, and returns it. It also returns as
/// soon as the count reaches `bound`.
///
/// A pause alone would prove nothing, since a starved server pauses too. So the count has to stand
/// still while the server's one worker answers many requests from `probe`.
#[track_caller]
pub fn count_at_standstill(
    mut probe: Client,
    bound: usize,
    mut count: impl FnMut() -> usize,
) -> usize {
    let mut last = 0;
    let mut answers_without_change = 0;
    eventually("the count stands still", || {
        probe.get("/probe");
        let now = count();
        answers_without_change = if now == last { answers_without_change + 1 } else { 0 };
        last = now;
        now >= bound || (now > 0 && answers_without_change >= 30)
    });
    last
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < give_up, "still waiting for this: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A request's head. `line` is the method and the target.
pub fn head(line: &str, fields: &[&str]) -> String {
    let fields: String = fields.iter().flat_map(|field| [field, "\r\n"]).collect();
    format!("{line} HTTP/1.1\r\nHost: test\r\n{fields}\r\n")
}

/// A whole request, with its length.
pub fn request(line: &str, fields: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = format!("Content-Length: {}", body.as_ref().len());
    [head(line, &[fields, &[&length]].concat()).as_bytes(), body.as_ref()].concat()
}
