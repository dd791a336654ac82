//! One stream does not hold up another, in the server's queue or in the kernel's.

use std::net::TcpStream;
use std::time::Duration;

use corelane::Limits;
use corelane::internal::Session;
use socket2::{Domain, Socket, Type};

use super::link::{Link, router};
use crate::common::http2::*;
use crate::common::{self, PATIENCE, on_both_backends};

const ROOM: usize = 64 << 10;

fn narrow_link(opening: Vec<u8>) -> Link {
    Link::over(Session::new(router(), Limits::new()).with_room(ROOM), opening)
}

/// The most by which two of these streams differ in what they have got.
fn spread(link: &Link, streams: impl Iterator<Item = u32> + Clone) -> usize {
    let lengths = streams.map(|id| link.seen.answer(id).body.len());
    lengths.clone().max().unwrap() - lengths.min().unwrap()
}

#[test]
fn downloads_share_the_output_evenly() {
    let mut link = narrow_link(wide_opening());
    link.send(ids(1, 7).flat_map(|id| get(id, "/endless")));
    while link.seen.answer(1).body.len() < 2 << 20 {
        assert!(link.send([]) <= ROOM + 2 * MAX_PAYLOAD);
    }
    // The first was alone for a moment, and a body's chunk may end within a turn.
    assert!(spread(&link, ids(3, 6)) <= 3 * MAX_PAYLOAD, "{}", spread(&link, ids(3, 6)));
    assert!(spread(&link, ids(1, 7)) <= 8 * MAX_PAYLOAD, "{}", spread(&link, ids(1, 7)));
}

#[test]
fn downloads_share_the_window_of_the_connection_evenly() {
    let mut link = narrow_link(opening(1 << 30));
    link.send(ids(1, 5).flat_map(|id| get(id, "/endless")));
    for _ in 0..500 {
        link.send(window_update(0, 1000));
    }
    assert_eq!(spread(&link, ids(3, 4)), 0);
    assert_eq!(link.seen.answer(3).body.len(), 100_000);
}

#[test]
fn small_reply_goes_ahead_of_the_downloads() {
    let mut link = narrow_link(wide_opening());
    for id in ids(1, 20) {
        link.send(get(id, "/endless"));
    }
    let earlier = link.seen.frames.len();
    link.send(get(101, "/"));
    assert_eq!(link.seen.answer(101).whole(), (200, "hello"));
    let first_data = link.seen.frames[earlier..].iter().find(|frame| frame.kind == DATA);
    assert_eq!(first_data.unwrap().stream, 101);
}

#[test]
fn stream_whose_window_is_shut_holds_up_no_other() {
    let mut link = narrow_link(opening(10));
    link.send(get(1, "/endless"));
    link.assert_serves(3);
    assert_eq!(link.seen.answer(1).body.len(), 10);
}

fn connect_with_small_buffer(server: &corelane::ServerHandle) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(32 << 10).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_tcp_nodelay(true).unwrap();
    socket.connect(&server.local_addr().into()).unwrap();
    socket.into()
}

on_both_backends!(
    fn small_reply_waits_behind_little_in_the_kernel(backend: Backend) {
        let server = common::start(common::server(backend), router);
        let mut client = RawClient::new(connect_with_small_buffer(&server), wide_opening());
        client.send(get(1, "/endless"));
        // By now the kernel would have grown its queue to megabytes.
        client.read_until(|seen| seen.answer(1).body.len() > 20 << 20);
        let mut probe = common::Client::connect(server.local_addr());
        for _ in 0..100 {
            probe.get("/");
        }
        let before = client.seen.answer(1).body.len();
        client.send(get(3, "/"));
        probe.get("/");
        assert_eq!(client.answer(3).whole(), (200, "hello"));
        let ahead = client.seen.answer(1).body.len() - before;
        assert!(ahead < 600_000, "{ahead} bytes came first");
    }

    fn download_that_goes_on_excuses_no_stream_that_stands_still(backend: Backend) {
        let timeout = Duration::from_millis(700);
        let limits = common::limits()
            .write_timeout(timeout)
            .body_timeout(timeout)
            .linger_timeout(timeout)
            .linger_total_timeout(timeout);
        let server = common::start(common::server(backend).limits(|_| limits), router);
        let mut client = RawClient::new(connect_with_small_buffer(&server), opening(0));
        client.send([window_update(0, 1 << 30), get(1, "/endless")].concat());
        client.send([window_update(1, 1 << 30), get(3, "/"), post(5, "/count")].concat());
        client.send([window_update(5, 1000), headers(7, &block("HEAD", "/"), 0)].concat());
        common::eventually("the other streams time out", || {
            assert!((0..10).all(|_| client.read()));
            let seen = &client.seen;
            let ends = (seen.answer(3).reset, seen.answer(5).status, seen.answer(7).reset);
            ends == (Some(CANCEL), 408, Some(NO_ERROR))
        });
        assert!(!client.seen.answer(1).is_over());
    }
);
