//! Each timeout ends what it is for, and nothing else. `tests/behaviour` has those of bodies and handlers.

use std::time::Duration;

use super::{Site, millis, server};
use crate::common::http3::wire::{self, NO_ERROR, REQUEST_CANCELLED, REQUEST_INCOMPLETE};
use crate::common::http3::{Http3Client, Options};
use crate::common::{eventually, on_both_backends};

/// Long enough for a handshake and a request on a busy machine.
const SHORT: Duration = millis(1000);

#[test]
fn unfinished_head_costs_its_stream_and_an_unfinished_handshake_its_connection() {
    let site = Site::with_limits(|limits| limits.head_timeout(SHORT));
    let mut silent = Http3Client::begin(site.address, Options::default());
    silent.flush();
    let mut client = site.connect();
    // The second stream opens the first, of which nothing ever comes.
    let ids = [client.open(&[]), client.open(&wire::head("GET", "/", &[])[..9])];
    assert_eq!(ids.map(|id| client.reset_code(id)), [REQUEST_INCOMPLETE; 2]);
    assert_eq!(client.get("/").status, 200);
    assert_eq!([site.timeouts("head"), site.timeouts("handshake")], [2, 1]);
    assert_eq!(site.open_connections(), 1);
}

on_both_backends!(
    fn idle_connection_is_told_and_closed_but_not_one_with_a_request(backend: Backend) {
        let limits = |it: corelane::Limits| it.idle_timeout(SHORT).linger_timeout(millis(10));
        let site = Site::start(server(backend).limits(limits));
        let mut busy = site.connect();
        let waiting = busy.ask("/gated");
        busy.until("the handler waits", |_| site.waiting_handlers() == 1);
        let mut unused = site.connect();
        let mut idle = site.connect();
        idle.get("/");
        assert_eq!([idle.close_code(), unused.close_code()], [NO_ERROR; 2]);
        assert_eq!(idle.goaways, [(1 << 62) - 4, 4]);
        assert_eq!(site.timeouts("idle"), 2);

        site.probe.gate.add_permits(1);
        assert_eq!(busy.response(waiting).status, 200);
    }
);

#[test]
fn shut_window_costs_only_its_stream() {
    let site = Site::with_limits(|limits| limits.write_timeout(SHORT));
    let mut client = site.connect_with(Options::with_stream_window(10_000));
    let (waiting, shut) = (client.ask("/gated"), client.ask("/endless"));
    client.unread.insert(shut);
    client.until("the stream times out", |client| client.quic.stats().frame_rx.reset_stream > 0);
    client.unread.clear();
    assert_eq!(client.reset_code(shut), REQUEST_CANCELLED);
    site.probe.gate.add_permits(1);
    assert_eq!(client.response(waiting).status, 200);
    assert_eq!(site.timeouts("write"), 1);
}

#[test]
fn slow_reader_outlasts_the_write_timeout() {
    let site = Site::with_limits(|limits| limits.write_timeout(SHORT));
    let mut client = site.connect_with(Options::with_stream_window(2000));
    let id = client.ask("/bytes/40000");
    for _ in 0..12 {
        client.unread.insert(id);
        client.idle_for(SHORT / 8);
        client.unread.clear();
        client.turn(Duration::ZERO);
    }
    assert_eq!(client.response(id).body.len(), 40_000);
}

#[test]
fn client_that_stops_acknowledging_is_closed() {
    let site = Site::with_limits(|limits| limits.write_timeout(SHORT));
    let clients = ["/", "/endless"].map(|target| {
        let mut client = site.connect();
        client.ask(target);
        client.flush();
        client
    });
    eventually("both time out", || site.timeouts("write") == 2);
    assert_eq!(site.open_connections(), 0);
    drop(clients);
}

#[test]
fn rest_of_an_answered_request_is_discarded_until_it_pauses_or_takes_too_long() {
    let site =
        Site::with_limits(|limits| limits.linger_timeout(millis(300)).linger_total_timeout(SHORT));
    let mut client = site.connect();
    let too_large = wire::head("POST", "/echo", &[("content-length", "1000000000")]);
    let [pauses, trickles] = [(); 2].map(|()| client.open(&too_large));
    assert_eq!([pauses, trickles].map(|id| client.response(id).status), [413; 2]);
    client.until("both are stopped", |client| {
        client.queue(trickles, &wire::data(b"more"));
        [pauses, trickles].iter().all(|&id| client.answer(id).stopped == Some(NO_ERROR))
    });
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn long_request_outlasts_the_clients_own_idle_timeout() {
    let site = Site::usual();
    let mut options = Options::default();
    options.transport.max_idle_timeout(Some(Duration::from_secs(7).try_into().unwrap()));
    let mut client = site.connect_with(options);
    let id = client.ask("/gated");
    client.idle_for(Duration::from_secs(8));
    site.probe.gate.add_permits(1);
    assert_eq!(client.response(id).status, 200);
}
