//! Whom a drain or a close waits for, and whom it does not.

use std::thread;
use std::time::Duration;

use corelane::Limits;

use crate::common::peers::{EVERY_PROTOCOL, Peer, Protocol, Site, side_by_side};
use crate::common::{Client, eventually, on_both_backends};

const MOMENT: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_secs(3600);

/// With these, only a close that waits for nothing comes within a test's patience.
fn patient_limits() -> Limits {
    Limits::new()
        .drain_grace(MOMENT)
        .linger_timeout(MOMENT)
        .write_timeout(HOUR)
        .shutdown_timeout(HOUR)
}

fn begin_drain(site: &Site) {
    site.handle.shutdown_handle().shutdown();
    eventually("the port closes", || Client::try_connect(site.handle.local_addr()).is_err());
}

#[track_caller]
fn expect_end(site: Site) {
    let stopping = thread::spawn(|| site.handle.shutdown().unwrap());
    eventually("the server ends", || stopping.is_finished());
    stopping.join().unwrap();
}

/// Peers of every kind that have all their answers, and will take nothing more.
fn vanished_peers(site: &Site) -> Vec<Peer> {
    let mut peers = site.peers(&[Protocol::Http2]);
    peers.iter_mut().for_each(Peer::open_socket_stream);
    peers.extend(site.peers(EVERY_PROTOCOL));
    peers.iter().for_each(Peer::vanish);
    peers
}

on_both_backends!(
    fn a_first_request_that_is_late_for_a_drain_is_answered(backend: Backend) {
        let site = Site::start(backend, patient_limits().head_timeout(HOUR));
        let mut greeted = site.silent_peers(&[Protocol::Http1, Protocol::Http2]);
        greeted.iter_mut().for_each(Peer::open);
        // Over TLS, these have yet to begin their handshakes.
        let silent = site.silent_peers(&[Protocol::Http1, Protocol::Http2]);
        begin_drain(&site);
        thread::sleep(MOMENT * 10);
        let ask = |mut peer: Peer| {
            peer.ask_for(5);
            assert_eq!(peer.receive().unwrap(), 5);
        };
        side_by_side(greeted, ask);
        side_by_side(silent, |mut peer| {
            peer.open();
            ask(peer);
        });
        expect_end(site);
    }

    fn a_drain_waits_for_a_first_request_only_for_the_head_timeout(backend: Backend) {
        let site = Site::start(backend, patient_limits().head_timeout(Duration::from_secs(2)));
        let mut greeted = site.silent_peers(&[Protocol::Http2]);
        greeted.iter_mut().for_each(Peer::open);
        let _silent = site.silent_peers(EVERY_PROTOCOL);
        expect_end(site);
    }

    fn a_drain_does_not_wait_for_a_goodbye_to_be_taken(backend: Backend) {
        let site = Site::start(backend, patient_limits());
        let _peers = vanished_peers(&site);
        expect_end(site);
    }

    fn a_goodbye_that_is_not_taken_is_no_reply_that_was_cut(backend: Backend) {
        let limits = patient_limits().idle_timeout(Duration::from_secs(3));
        let site = Site::start(backend, limits);
        let _peers = vanished_peers(&site);
        eventually("all are closed", || {
            site.metric("corelane_connections_open{worker=\"0\"}") == 0
        });
        assert_eq!(site.metric(r#"corelane_timeouts_total{worker="0",reason="write"}"#), 0);
    }

    fn a_reply_that_a_vanished_client_lacks_is_still_waited_for(backend: Backend) {
        let site = Site::start(backend, patient_limits().write_timeout(Duration::from_secs(2)));
        let mut peers = site.peers(EVERY_PROTOCOL);
        let sent = || site.metric("corelane_sent_bytes_total{worker=\"0\"}");
        for peer in &mut peers {
            peer.vanish();
            let before = sent();
            peer.ask_for(5);
            eventually("the reply is sent", || sent() > before);
        }
        let began = std::time::Instant::now();
        expect_end(site);
        assert!(began.elapsed() >= Duration::from_secs(2));
    }
);
