//! A client that reads slowly gets all of its output, however its connection ends.

use std::thread::{self, sleep};
use std::time::Duration;

use corelane::{Backend, Limits};

use crate::common::peers::{EVERY_PROTOCOL, Peer, Protocol, Site, side_by_side};
use crate::common::{PATIENCE, eventually, on_both_backends};

/// The server's kernel takes this at once, and the client's does not.
const QUEUED: usize = 160_000;
/// More than the server's kernel takes.
const HUGE: usize = 5 << 20;

const WRITE_TIMEOUTS: &str = r#"corelane_timeouts_total{worker="0",reason="write"}"#;

on_both_backends!(
    fn a_drain_destroys_no_output(backend: Backend) {
        drain(backend)
    }
    fn the_idle_timeout_destroys_no_output(backend: Backend) {
        idle_timeout(backend)
    }
    fn a_close_that_the_client_asks_for_destroys_no_output(backend: Backend) {
        requested_close(backend)
    }
    fn a_refusal_destroys_no_earlier_output(backend: Backend) {
        refusal(backend)
    }
    fn a_websocket_close_destroys_no_output(backend: Backend) {
        websocket_close(backend)
    }
    fn a_steady_reader_outlasts_the_write_timeout(backend: Backend) {
        steady_reader(backend)
    }
    fn a_client_that_reads_nothing_is_cut_off_and_counted(backend: Backend) {
        stuck_reader(backend)
    }
    fn a_client_that_reads_nothing_cannot_hold_up_a_close(backend: Backend) {
        stuck_close(backend)
    }
    fn an_http2_download_that_is_cut_off_is_counted_once(backend: Backend) {
        stuck_stream(backend)
    }
);

/// No grace lasts long enough to save a download.
fn hasty() -> Limits {
    let moment = Duration::from_millis(20);
    Limits::new()
        .linger_timeout(moment)
        .linger_total_timeout(moment)
        .drain_grace(moment)
        .shutdown_timeout(PATIENCE)
}

/// Each thing that the peer sends would draw a reset from a socket that is closed.
fn expect_whole_download(mut peer: Peer) {
    peer.slow_down_and_chatter(QUEUED / 2);
    assert_eq!(peer.receive().unwrap(), QUEUED);
}

fn drain(backend: Backend) {
    let site = Site::start(backend, hasty());
    let mut peers = site.peers(EVERY_PROTOCOL);
    for peer in &mut peers {
        peer.ask_for(QUEUED);
    }
    eventually("the replies are made", || {
        // HTTP/2 leaves little in the kernel's queue, so only its replies' starts are sent.
        let queued = peers.len() / EVERY_PROTOCOL.len() * 2 * QUEUED;
        site.metric(r#"corelane_replies_total{worker="0",class="2xx"}"#) >= 6
            && site.metric(r#"corelane_sent_bytes_total{worker="0"}"#) >= queued
    });
    let stopping = thread::spawn(|| site.handle.shutdown());
    sleep(Duration::from_millis(200));
    side_by_side(peers, expect_whole_download);
    stopping.join().unwrap().unwrap();
}

fn idle_timeout(backend: Backend) {
    let timeout = Duration::from_millis(1500);
    let site = Site::start(backend, hasty().idle_timeout(timeout));
    side_by_side(site.peers(EVERY_PROTOCOL), |mut peer| {
        peer.ask_for(QUEUED);
        sleep(timeout * 3 / 2);
        expect_whole_download(peer);
    });
}

fn requested_close(backend: Backend) {
    let site = Site::start(backend, hasty());
    side_by_side(site.peers(&[Protocol::Http1]), |mut peer| {
        peer.send(format!("GET /bytes/{QUEUED} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"));
        sleep(Duration::from_millis(200));
        expect_whole_download(peer);
    });
}

fn refusal(backend: Backend) {
    let site = Site::start(backend, hasty());
    side_by_side(site.peers(&[Protocol::Http1]), |mut peer| {
        peer.ask_for(QUEUED);
        peer.send("nonsense\r\n\r\n");
        sleep(Duration::from_millis(200));
        expect_whole_download(peer);
    });
}

fn websocket_close(backend: Backend) {
    let site = Site::start(backend, hasty());
    side_by_side(site.peers(&[Protocol::WebSocket]), |mut peer| {
        peer.ask_for(QUEUED);
        peer.send_text("close");
        sleep(Duration::from_millis(200));
        expect_whole_download(peer);
    });
}

fn steady_reader(backend: Backend) {
    let site = Site::start(backend, hasty().write_timeout(Duration::from_millis(1500)));
    side_by_side(site.peers(EVERY_PROTOCOL), |mut peer| {
        peer.ask_for(HUGE);
        // That takes two timeouts, and frees too little for TCP to report room.
        peer.slow_down(300_000);
        assert_eq!(peer.receive().unwrap(), HUGE);
    });
    assert_eq!(site.metric(WRITE_TIMEOUTS), 0);
}

fn stuck_reader(backend: Backend) {
    assert_eq!(cut_off(backend, &[Protocol::Http1, Protocol::WebSocket]), 6);
    assert!(cut_off(backend, &[Protocol::Http2]) >= 3);
}

fn stuck_stream(backend: Backend) {
    for _ in 0..10 {
        assert_eq!(cut_off(backend, &[Protocol::Http2]), 3);
    }
}

/// Has the write timeout cut off a download in each protocol on each transport. Returns its count.
fn cut_off(backend: Backend, protocols: &[Protocol]) -> usize {
    let site = Site::start(backend, hasty().write_timeout(Duration::from_millis(300)));
    let mut peers = site.peers(protocols);
    for peer in &mut peers {
        peer.ask_for(HUGE);
    }
    await_no_connection(&site);
    side_by_side(peers, |mut peer| assert!(peer.receive().is_err()));
    site.metric(WRITE_TIMEOUTS)
}

fn stuck_close(backend: Backend) {
    let site = Site::start(backend, hasty().write_timeout(Duration::from_millis(300)));
    let mut peers = site.peers(&[Protocol::Http1]);
    for peer in &mut peers {
        peer.ask_for(QUEUED);
        peer.send("nonsense\r\n\r\n");
    }
    await_no_connection(&site);
    assert_eq!(site.metric(WRITE_TIMEOUTS), peers.len());
}

fn await_no_connection(site: &Site) {
    eventually("all are closed", || site.metric(r#"corelane_connections_open{worker="0"}"#) == 0);
}
