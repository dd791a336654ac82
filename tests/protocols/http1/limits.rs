use std::io::Read;
use std::time::Duration;

use super::{GET, POST, Site};
use crate::common::{self, Client, on_both_backends};

/// `request` makes one whose measure is its argument.
#[track_caller]
fn expect_limit(site: &Site, limit: usize, status: u16, request: impl Fn(usize) -> String) {
    let statuses = [limit - 1, limit, limit + 1].map(|size| site.ask(request(size)).status);
    assert_eq!(statuses, [200, 200, status]);
}

fn fields(count: usize) -> String {
    "X: y\r\n".repeat(count)
}

on_both_backends!(
    fn the_size_limits_are_exact_by_default_and_when_set(backend: Backend) {
        let set =
            common::limits().max_request_line(100).max_head(2000).max_headers(200).max_body(50);
        for (limits, line, head, count, body) in
            [(common::limits(), 16 << 10, 72 << 10, 128, 1 << 20), (set, 100, 2000, 200, 50)]
        {
            let site = Site::with(backend, limits);
            let chunked = format!("{POST}Transfer-Encoding: chunked\r\n\r\n");
            expect_limit(&site, line, 414, |n| {
                format!("GET /?{} HTTP/1.1\r\nHost: a\r\n\r\n", "q".repeat(n - 15))
            });
            expect_limit(&site, head, 431, |n| {
                format!("{POST}X: {}\r\n\r\n", "y".repeat(n - POST.len() - 7))
            });
            expect_limit(&site, count, 431, |n| format!("{POST}{}\r\n", fields(n - 1)));
            expect_limit(&site, count, 431, |n| format!("{chunked}0\r\n{}\r\n", fields(n)));
            expect_limit(&site, body, 413, |n| {
                format!("{POST}Content-Length: {n}\r\n\r\n{}", "b".repeat(n))
            });
            expect_limit(&site, body, 413, |n| {
                format!("{chunked}1\r\nb\r\n{:x}\r\n{}\r\n0\r\n\r\n", n - 1, "b".repeat(n - 1))
            });
        }
    }

    fn a_route_can_raise_the_body_limit(backend: Backend) {
        let request = |n| {
            format!(
                "POST /roomy HTTP/1.1\r\nHost: a\r\nContent-Length: {n}\r\n\r\n{}",
                "b".repeat(n)
            )
        };
        expect_limit(&Site::new(backend), 4 << 20, 413, request);
    }

    fn a_line_or_head_is_refused_before_its_end_arrives(backend: Backend) {
        let site = Site::new(backend);
        assert_eq!(site.ask(format!("GET /{}", "a".repeat(17 << 10))).status, 414);
        assert_eq!(site.ask(format!("{POST}X: {}", "a".repeat(73 << 10))).status, 431);
    }

    fn a_body_that_is_too_large_for_the_memory_or_in_the_way_gets_503(backend: Backend) {
        let site = Site::with(backend, common::limits().max_memory(600_000));
        let head = |n| format!("{POST}Expect: 100-continue\r\nContent-Length: {n}\r\n\r\n");
        let statuses = [299_999, 300_000, 300_001].map(|n| site.ask(head(n)).status);
        assert_eq!(statuses, [100, 100, 503]);

        let mut stalled = site.connect();
        assert_eq!(stalled.send(head(200_000)).response().status, 100);
        stalled.send("b".repeat(199_999));
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(site.connect().post("/echo", "b".repeat(200_000)).status, 200);
        assert_eq!(stalled.response().status, 503, "the one that stands still gives way");
    }

    fn at_the_limit_the_longest_idle_connection_gives_way_and_then_a_silent_one(backend: Backend) {
        let site = Site::with(backend, common::limits().max_connections(3));
        let (mut recent, mut oldest) = (site.connect(), site.connect());
        assert_eq!(oldest.send(GET).response().status, 200);
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!(recent.send(GET).response().status, 200);
        let (connected, silent) = (std::time::Instant::now(), site.connect());
        let busy = || {
            let mut client = site.connect();
            let head = format!("{POST}Expect: 100-continue\r\nContent-Length: 1\r\n\r\n");
            assert_eq!(client.send(head).response().status, 100);
            client
        };
        let is_closed = |client: &Client| client.stream().read(&mut [0]).unwrap() == 0;

        let _first = busy();
        assert!(is_closed(&oldest));
        assert_eq!(recent.send(GET).response().status, 200);
        let _others = [busy(), busy()];
        assert!(is_closed(&recent) && is_closed(&silent));
        assert!(
            connected.elapsed() >= Duration::from_secs(3),
            "the silent one had too little time"
        );
    }

    fn connections_past_the_limit_wait_until_one_closes(backend: Backend) {
        let site = Site::with(backend, common::limits().max_connections(3));
        let mut clients: Vec<_> = (0..5).map(|_| site.connect()).collect();
        for client in &mut clients {
            // The start of another request keeps it from being idle.
            client.send(format!("{GET}GET"));
        }
        for client in &mut clients[..3] {
            assert_eq!(client.response().status, 200);
        }
        for _ in 0..2 {
            let mut waiting = clients[3].stream();
            waiting.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
            assert_eq!(waiting.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
            waiting.set_read_timeout(Some(common::PATIENCE)).unwrap();
            clients.remove(0);
            assert_eq!(clients[2].response().status, 200);
        }
    }
);
