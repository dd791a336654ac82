//! Requests that are given up, clients that leave, and a server that drains.

use std::sync::atomic::Ordering::SeqCst;

use super::{MIB, Site, millis, pattern, server};
use crate::common::http3::wire::{self, NO_ERROR, REQUEST_CANCELLED, REQUEST_REJECTED};
use crate::common::http3::{Http3Client, Options};
use crate::common::{PATIENCE, eventually, on_both_backends};

#[test]
fn either_half_of_a_cancellation_drops_the_handler_or_its_body() {
    let site = Site::usual();
    let mut client = site.connect();
    let code = 0x10c_u32.into();
    let stopped = ["/gated", "/quiet"].map(|target| client.ask(target));
    let reset = client.open(&wire::head("POST", "/gated", &[]));
    client.until("all wait", |_| site.waiting_handlers() == 3);
    for id in stopped {
        client.quic.recv_stream(id).stop(code).unwrap();
    }
    client.quic.send_stream(reset).reset(code).unwrap();
    assert_eq!(client.reset_code(reset), REQUEST_CANCELLED);
    client.until("all are dropped", |_| site.waiting_handlers() == 0);
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn cancelled_transfers_leave_little_in_the_account() {
    let site = Site::usual();
    let mut client = site.connect_with(Options::with_stream_window(100_000));
    // This one keeps a request's body under way throughout, as a proxy would.
    let lasting = client.open(&wire::head("POST", "/relay", &[]));
    assert_eq!(client.try_head(lasting).unwrap().status, 200);
    let at_rest = site.metric("memory_held_bytes", "");
    // QUIC keeps the queues in which the uploads have waited, but not their megabytes.
    const KEPT: u64 = 256 * 1024;
    for _ in 0..3 {
        let download = client.ask("/endless");
        client.unread.insert(download);
        let upload =
            client.open(&[wire::head("POST", "/gated", &[]), wire::data(&pattern(MIB))].concat());
        client.until("the upload is under way", |client| client.unsent(upload) < MIB / 2);
        client.cancel(download);
        client.cancel(upload);
    }
    client.until("all is given back", |_| site.metric("memory_held_bytes", "") <= at_rest + KEPT);
}

#[test]
fn handler_outlives_its_client_unless_its_route_cancels() {
    for vanishes in [false, true] {
        let site = Site::usual();
        let mut options = Options::default();
        options.transport.max_idle_timeout(Some(millis(1500).try_into().unwrap()));
        let mut client = site.connect_with(options);
        let _ids = ["/gated", "/gated/cancels", "/quiet"].map(|target| client.ask(target));
        client.until("all wait", |_| site.waiting_handlers() == 3);
        let _silent = vanishes.then_some(client);
        eventually("only one handler is left", || site.waiting_handlers() == 1);
        site.probe.gate.add_permits(1);
        eventually("it finishes", || site.probe.finished.load(SeqCst) == 1);
        eventually("nothing is held", || site.metric("memory_held_bytes", "") == 0);
    }
}

on_both_backends!(
    fn drain_serves_what_was_on_its_way_and_rejects_the_rest(backend: Backend) {
        let limits = |it: corelane::Limits| {
            it.drain_grace(millis(1000)).shutdown_timeout(PATIENCE).linger_timeout(millis(10))
        };
        let site = Site::start(server(backend).limits(limits));
        let mut client = site.connect();
        let under_way = client.ask("/gated");
        client.until("the handler waits", |_| site.waiting_handlers() == 1);
        site.handle.shutdown_handle().shutdown();

        client.until("the first GOAWAY", |client| client.goaways.len() == 1);
        assert_eq!(client.get("/").text(), "hello");
        client.until("the second GOAWAY", |client| client.goaways.len() == 2);
        assert_eq!(client.goaways[1], 8);
        let late = client.ask("/");
        assert_eq!(client.reset_code(late), REQUEST_REJECTED);

        let mut newcomer = Http3Client::begin(site.address, Options::default());
        newcomer.idle_for(millis(50));
        assert_eq!(newcomer.quic.stats().udp_rx.datagrams, 0);

        site.probe.gate.add_permits(1);
        assert_eq!(client.response(under_way).status, 200);
        assert_eq!(client.close_code(), NO_ERROR);
        site.handle.wait().unwrap();
    }
);

#[test]
fn drain_waits_for_a_first_request_and_for_the_last_acknowledgement() {
    let site = Site::with_limits(|limits| limits.shutdown_timeout(PATIENCE));
    let (mut unused, mut slow) = (site.connect(), site.connect());
    unused.flush();
    let download = slow.ask("/bytes/1000000");
    slow.try_head(download).unwrap();
    site.handle.shutdown_handle().shutdown();
    unused.idle_for(millis(700));
    assert_eq!(unused.get("/").text(), "hello");
    assert!(slow.answer_when(download, |it| it.has_ended).unwrap().body == pattern(1_000_000));
    drop((unused, slow));
    site.handle.wait().unwrap();
}

#[test]
fn request_that_outlasts_the_drain_is_seen_to_fail() {
    let site = Site::usual();
    let mut client = site.connect();
    client.ask("/gated");
    client.until("the handler waits", |_| site.waiting_handlers() == 1);
    site.handle.shutdown_handle().shutdown();
    assert_eq!(client.close_code(), REQUEST_CANCELLED);
}
