use std::io::{ErrorKind, Read, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use corelane::Limits;
use corelane::internal::Session;

use super::{GET, POST, Site, router};
use crate::common::{self, eventually, on_both_backends};

const SHORT: Duration = Duration::from_millis(300);
const TICK: Duration = Duration::from_nanos(1);

/// On a virtual clock: each step is input, and then a pause that is not too long. The last pause
/// is too long by one tick. Returns what the server says then.
#[track_caller]
fn expire(steps: &[(&str, u64)]) -> String {
    let mut session = Session::new(router(), Limits::new());
    for (index, (input, seconds)) in steps.iter().enumerate() {
        session.feed(input.as_bytes());
        let pause = Duration::from_secs(*seconds);
        assert!(
            session.wait(if index + 1 == steps.len() { pause - TICK } else { pause }).is_empty()
        );
        assert!(!session.is_over());
    }
    let said = String::from_utf8(session.wait(TICK).parts(0).concat()).unwrap();
    assert!(session.is_over());
    said
}

#[test]
fn the_default_timeouts_are_exact() {
    let post = format!("{POST}Content-Length: 9\r\n\r\n");
    let is_408 = |said: String| said.starts_with("HTTP/1.1 408");
    assert_eq!(expire(&[("", 75)]), "");
    assert_eq!(expire(&[(GET, 74), (GET, 70), ("\r\n", 5)]), "");
    assert!(is_408(expire(&[("", 70), ("GET", 4), (" / ", 4), ("HTTP", 2)])));
    assert!(is_408(expire(&[(&post, 64), ("a", 65)])));
    assert!(is_408(expire(&[(&post, 60), ("a", 60), ("a", 60), ("a", 60), ("a", 50), ("a", 10)])));
}

on_both_backends!(
    fn a_slow_head_or_body_gets_408(backend: Backend) {
        let site = Site::with(backend, common::limits().head_timeout(SHORT).body_timeout(SHORT));
        for request in [POST.to_owned(), format!("{POST}Content-Length: 9\r\n\r\nabc")] {
            let (mut client, start) = (site.connect(), Instant::now());
            assert_eq!(client.send(request).response().status, 408);
            assert!(start.elapsed() >= SHORT);
            client.expect_close();
        }
    }

    fn an_idle_connection_is_closed_without_a_word(backend: Backend) {
        let site = Site::with(backend, common::limits().idle_timeout(SHORT));
        let start = Instant::now();
        let (mut silent, mut used) = (site.connect(), site.connect());
        used.get("/");
        used.expect_close();
        silent.expect_close();
        assert!(start.elapsed() >= SHORT);
    }

    fn a_peer_that_reads_nothing_is_cut_off(backend: Backend) {
        let site = Site::with(backend, common::limits().write_timeout(SHORT));
        let mut client = site.connect();
        client.send("GET /bytes/30000000 HTTP/1.1\r\nHost: a\r\n\r\n");
        eventually("a reset", || client.stream().take_error().unwrap().is_some());
    }

    fn a_peer_that_reads_slowly_is_neither_stuck_nor_idle(backend: Backend) {
        let site =
            Site::with(backend, common::limits().write_timeout(SHORT * 5).idle_timeout(SHORT * 5));
        let mut client = site.connect();
        client.send("GET /bytes/40000000 HTTP/1.1\r\nHost: a\r\n\r\n").head();
        for _ in 0..10 {
            sleep(SHORT / 3 * 2);
            client.0.read_exact(&mut vec![0; 4_000_000]).unwrap();
        }
        assert_eq!(client.get("/").status, 200);
    }

    fn the_time_of_a_slow_handler_does_not_count_against_its_reader(backend: Backend) {
        let slow = || {
            corelane::Router::new().get("/", |_req, reply| {
                sleep(SHORT * 6);
                reply.shared(vec![0; 20_000_000].into())
            })
        };
        let server = common::start(
            common::server(backend).limits(|_| common::limits().write_timeout(SHORT * 5)),
            slow,
        );
        let mut client = common::Client::connect(server.local_addr());
        client.send(GET).head();
        sleep(SHORT / 3);
        client.0.read_exact(&mut vec![0; 20_000_000]).unwrap();
    }

    fn lingering_ends_after_a_pause_and_after_its_total(backend: Backend) {
        let limits = [
            common::limits().linger_total_timeout(SHORT),
            common::limits().linger_timeout(SHORT / 3),
        ];
        for (limits, pause) in limits.into_iter().zip([SHORT / 30, SHORT]) {
            let site = Site::with(backend, limits);
            let mut client = site.connect();
            assert_eq!(client.send("nonsense\r\n").response().status, 400);
            let refused = (0..500).find_map(|_| {
                sleep(pause);
                client.stream().write(b"more").err()
            });
            assert!(matches!(
                refused.unwrap().kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            ));
        }
    }
);
