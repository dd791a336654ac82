//! The cases in which the client's next step depends on the server's last.

use std::thread;

use crate::common::any_client::Length;
use crate::common::eventually;
use crate::site::{MAX_BODY, Site};

pub fn continue_is_sent_only_when_the_body_is_wanted(site: &Site) {
    let cases = [
        ("/inline/echo", 5, 100),
        ("/async/echo", 5, 100),
        ("/async/relay", 5, 100),
        ("/async/ignore", 5, 200),
        ("/guarded/async", 5, 401),
        ("/inline/echo", MAX_BODY + 1, 413),
        ("/async/echo", MAX_BODY + 1, 413),
    ];
    for (path, len, status) in cases {
        let mut client = site.connect();
        client.send_head("POST", path, &[("expect", "100-continue")], Length::Stated(len)).unwrap();
        assert_eq!(client.head().unwrap().status, status, "{path}");
        if status == 100 {
            client.send_data(b"hello").unwrap();
            client.end_body(&[]).unwrap();
            assert_eq!(client.response().unwrap().text(), "hello", "{path}");
        }
    }
}

pub fn bodies_stream_both_ways_at_once(site: &Site) {
    let mut client = site.connect();
    client.send_head("POST", "/async/relay", &[], Length::Unknown).unwrap();
    assert_eq!(client.head().unwrap().status, 200);
    for part in ["one", "two"] {
        client.send_data(part.as_bytes()).unwrap();
        assert_eq!(client.chunk().unwrap(), part.as_bytes());
    }
    client.end_body(&[]).unwrap();
    assert_eq!(client.chunk().unwrap(), b"");
    assert_eq!(site.logged(1), [(200, 6)]);
}

pub fn cancelled_request_drops_its_handler_and_is_logged(site: &Site) {
    let mut client = site.connect();
    client.send_head("GET", "/wait", &[], Length::NoBody).unwrap();
    eventually("the handler waits", || site.waiting_handlers() == 1);
    let _still_open = client.cancel();
    eventually("the handler is dropped", || site.waiting_handlers() == 0);
    assert_eq!(site.logged(1), [(499, 0)]);
}

pub fn half_closed_client_gets_its_answer(site: &Site) {
    let mut client = site.connect();
    client.send_head("GET", "/async/sleep/answer", &[], Length::NoBody).unwrap();
    client.half_close();
    assert_eq!(client.response().unwrap().text(), "slept");

    for path in ["/inline/echo", "/async/echo"] {
        let mut client = site.connect();
        client.send_head("POST", path, &[], Length::Stated(10)).unwrap();
        client.send_data(b"half").unwrap();
        client.half_close();
        assert_eq!(client.response().unwrap().status, 400, "{path}");
    }

    let mut client = site.connect();
    client.send_head("GET", "/wait/cancels", &[], Length::NoBody).unwrap();
    eventually("the handler waits", || site.waiting_handlers() == 1);
    client.half_close();
    eventually("the handler is dropped", || site.waiting_handlers() == 0);
    assert!(client.response().is_err());
}

pub fn drain_finishes_the_request_under_way(site: &Site) {
    let mut client = site.connect();
    let expect = [("expect", "100-continue")];
    client.send_head("POST", "/async/echo", &expect, Length::Stated(5)).unwrap();
    assert_eq!(client.head().unwrap().status, 100);
    thread::scope(|scope| {
        scope.spawn(|| site.shutdown());
        eventually("the drain begins", || site.is_draining());
        client.send_data(b"hello").unwrap();
        client.end_body(&[]).unwrap();
        assert_eq!(client.response().unwrap().text(), "hello");
        drop(client);
    });
    assert_eq!(site.logged(1), [(200, 5)]);
}
