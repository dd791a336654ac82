//! No stream holds up another.

use std::time::Duration;

use super::{MIB, Site, pattern, server};
use crate::common::http3::{Options, wire};
use crate::common::on_both_backends;

on_both_backends!(
    fn handler_that_does_not_read_holds_up_no_other_stream(backend: Backend) {
        let site = Site::start(server(backend).limits(|it| it.http2_stream_window(MIB / 4)));
        let mut client = site.connect();
        let upload = [wire::head("POST", "/gated", &[]), wire::data(&pattern(MIB / 2))].concat();
        let unread = [(); 3].map(|()| client.ask_with(&upload));
        client.until("their windows are full", |client| {
            unread.iter().all(|&id| client.unsent(id) <= MIB / 4 + 100)
        });
        assert!(client.post("/echo", &pattern(MIB / 2)).body == pattern(MIB / 2));
        assert!(unread.iter().all(|&id| client.unsent(id) > 0), "the server has taken too much");
        site.probe.gate.add_permits(3);
        for id in unread {
            assert_eq!(client.response(id).text(), (MIB / 2).to_string());
        }
    }
);

#[test]
fn small_reply_does_not_wait_behind_downloads() {
    let site = Site::usual();
    let mut client = site.connect();
    let downloads = [(); 4].map(|()| client.ask("/endless"));
    client.until("all are under way", |client| {
        downloads.iter().all(|&id| client.answer(id).body.len() > 100_000)
    });
    for target in ["/", "/async", "/bytes/20000"] {
        assert_eq!(client.get(target).status, 200);
    }
}

#[test]
fn shut_windows_hold_up_no_other_response() {
    let site = Site::usual();
    let mut client = site.connect_with(Options::with_stream_window(5000));
    for _ in 0..60 {
        let id = client.ask("/endless");
        client.unread.insert(id);
    }
    assert_eq!(client.get("/").text(), "hello");
    assert!(client.get("/bytes/200000").body == pattern(200_000));
}

#[test]
fn connection_window_that_opens_slowly_serves_every_stream() {
    let site = Site::usual();
    let mut options = Options::default();
    options.transport.receive_window(3000_u32.into());
    let mut client = site.connect_with(options);
    let lengths = [0, 500, 1000, 5000, 50_000].repeat(4);
    let ids: Vec<_> = lengths.iter().map(|len| client.ask(&format!("/bytes/{len}"))).collect();
    for (id, len) in ids.into_iter().zip(lengths) {
        assert!(client.response(id).body == pattern(len));
    }
}

#[test]
fn client_gets_as_many_streams_as_the_limit_and_no_more() {
    for limit in [3, 100, 256] {
        let site = Site::with_limits(|limits| limits.http2_max_streams(limit));
        let mut client = site.connect();
        for _ in 0..2 {
            let mut ids = Vec::new();
            // QUIC announces free streams only an eighth of the limit at a time.
            ids.extend((0..limit - limit / 8).map(|_| client.ask("/gated")));
            client.until("all wait", |_| site.waiting_handlers() == ids.len());
            client.turn(Duration::ZERO);
            while let Some(id) = client.quic.streams().open(quinn_proto::Dir::Bi) {
                client.queue(id, &wire::head("GET", "/gated", &[]));
                client.end(id);
                ids.push(id);
            }
            assert!(ids.len() <= limit);
            site.probe.gate.add_permits(ids.len());
            assert!(ids.into_iter().all(|id| client.response(id).status == 200));
        }
    }
}
