//! Floods, the limit on connections, and overload.

use std::time::Instant;

use quinn_proto::{ConnectionError, Dir, TransportErrorCode};

use super::{MIB, Site, millis, server};
use crate::common::http3::wire::{self, EXCESSIVE_LOAD, NO_ERROR, RESERVED};
use crate::common::http3::{Http3Client, Options};
use crate::common::{eventually, on_both_backends};

#[test]
fn flood_of_cancellations_is_slowed_down_and_costs_no_other_request() {
    let site = Site::usual();
    let (mut client, began) = (site.connect(), Instant::now());
    let bystander = client.ask("/gated");
    let (rounds, each) = (20, 100);
    for _ in 0..rounds {
        let ids: Vec<_> = (0..each).map(|_| client.ask("/gated")).collect();
        client.until("all wait", |_| site.waiting_handlers() == each + 1);
        ids.into_iter().for_each(|id| client.cancel(id));
        client.until("all are dropped", |_| site.waiting_handlers() == 1);
    }
    // A client may cancel 256 handlers in 100 ms, and run 300 ms ahead.
    assert!(began.elapsed() >= millis(((rounds - 1) * each * 100 / 256 - 300) as u64));
    site.probe.gate.add_permits(1);
    assert_eq!(client.response(bystander).status, 200);
    assert_eq!(client.goaways, [0; 0]);
}

#[test]
fn uploads_that_are_broken_off_leave_the_client_no_growing_credit() {
    let site = Site::usual();
    let mut client = site.connect();
    let head = wire::head("POST", "/echo", &[("content-length", "1000000")]);
    for _ in 0..200 {
        let id = client.open(&[&head[..], &wire::data(&[0; 100_000])].concat());
        client.until("the window has widened", |client| client.unsent(id) == 0);
        client.cancel(id);
        client.post("/echo", b"the window may narrow");
    }
    // QUIC takes as much as the client has credit for. None of it is sent.
    let mut credit = 0;
    while let Some(id) = client.quic.streams().open(Dir::Bi)
        && let Ok(taken) = client.quic.send_stream(id).write(&[0; 100_000])
    {
        credit += taken;
    }
    assert!((1..2 * MIB).contains(&credit), "the client may send {credit} bytes");
}

#[test]
fn flood_of_useless_frames_ends_the_connection_after_its_open_requests() {
    let site = Site::usual();
    let grease = wire::frame(RESERVED, &[]).repeat(5000);
    let floods: [&dyn Fn(&mut Http3Client); 3] = [
        &|client| client.queue(client.control.unwrap(), &grease),
        &|client| _ = client.ask_with(&grease),
        &|client| {
            let empty = wire::data(b"").repeat(5000);
            client.ask_with(&[wire::head("POST", "/echo", &[]), empty].concat());
        },
    ];
    for flood in floods {
        let mut client = site.connect();
        let bystander = client.ask("/gated");
        client.until("the handler waits", |_| site.waiting_handlers() == 1);
        flood(&mut client);
        client.until("GOAWAY", |client| !client.goaways.is_empty());
        site.probe.gate.add_permits(1);
        assert_eq!(client.response(bystander).status, 200);
        assert_eq!(client.close_code(), EXCESSIVE_LOAD);
    }
    assert_eq!(site.refusals("flood"), 3);
}

#[test]
fn flood_of_first_packets_draws_retries_and_keeps_nobody_out() {
    let site = Site::with_limits(|limits| limits.head_timeout(millis(60_000)));
    let mut established = site.connect();
    let mut silent = Vec::new();
    while site.metric("quic_retries_total", "") < 20 {
        assert!(silent.len() < 500, "no client is asked to prove its address");
        for _ in 0..10 {
            silent.push(Http3Client::begin(site.address, Options::default()));
            silent.last_mut().unwrap().flush();
        }
        assert_eq!(established.get("/").status, 200);
    }
    assert!(site.open_connections() <= 1 + 128);
    assert_eq!(site.connect().get("/").status, 200);
}

fn assert_refused(client: &mut Http3Client) {
    client.until("the refusal", |client| client.closed.is_some());
    let Some(ConnectionError::ConnectionClosed(close)) = &client.closed else {
        panic!("{:?}", client.closed)
    };
    assert_eq!(close.error_code, TransportErrorCode::CONNECTION_REFUSED);
}

#[test]
fn at_the_limit_the_longest_idle_gives_way_and_otherwise_the_newcomer() {
    let site = Site::with_limits(|limits| limits.max_connections(2));
    let served = || {
        let mut client = site.connect();
        client.get("/");
        client.idle_for(millis(100));
        client
    };
    let (mut oldest, mut second, mut third) = (served(), served(), served());
    assert_eq!(oldest.close_code(), NO_ERROR);
    assert_eq!(site.metric("connections_evicted_total", ""), 1);

    let ids = [&mut second, &mut third].map(|client| (client.ask("/gated"), client.flush()).0);
    eventually("both wait", || site.waiting_handlers() == 2);
    assert_refused(&mut Http3Client::begin(site.address, Options::default()));
    site.probe.gate.add_permits(2);
    assert_eq!([second.response(ids[0]).status, third.response(ids[1]).status], [200; 2]);
}

on_both_backends!(
    fn what_has_waited_too_long_for_the_worker_is_shed(backend: Backend) {
        let site = Site::start(server(backend).limits(|it| it.max_queue_delay(millis(700))));
        let (mut blocker, mut client) = (site.connect(), site.connect());
        assert_eq!(client.get("/").status, 200);
        blocker.ask("/block");
        blocker.flush();
        site.probe.blocker.wait();
        let late = client.ask("/");
        let mut newcomer = Http3Client::begin(site.address, Options::default());
        newcomer.flush();
        client.idle_for(millis(800));
        site.probe.blocker.wait();
        assert_eq!(client.response(late).status, 503);
        assert_refused(&mut newcomer);
        assert_eq!(client.get("/").status, 200);
        assert_eq!(site.refusals("overload"), 2);
    }
);
