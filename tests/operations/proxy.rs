//! The PROXY protocol.

use std::time::Duration;

use corelane::internal::read_proxy_header;
use corelane::{Backend, Limits, Router, ServerHandle};

use crate::common::{self, Client, limits, on_both_backends, server};
use crate::service::{Service, assert_has, metric};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
const V4: [u8; 12] = [192, 0, 2, 7, 192, 0, 2, 1, 0x0f, 0xa0, 0, 80];

fn start(backend: Backend, limits: Limits) -> ServerHandle {
    let server = server(backend).limits(|_| limits).proxy_protocol(true).admin("127.0.0.1:0");
    common::start(server, || Router::new().get("/", |req, reply| reply.json(&req.peer_addr())))
}

fn v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let len = (rest.len() as u16).to_be_bytes();
    [b"\r\n\r\n\0\r\nQUIT\n", &[command, family][..], &len, rest].concat()
}

/// Each with the client that it names.
fn good_headers() -> Vec<(Vec<u8>, Option<&'static str>)> {
    let v6 = "2001:db8::7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    // An endpoint's id in AWS's own type, and padding.
    let extensions = [&[0xEA, 0, 7, 1][..], b"vpce-1", &[0x04, 0, 40], &[0; 40]].concat();
    vec![
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\r\n".into(), Some("192.0.2.7:4000")),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 80\r\n".into(), Some("[2001:db8::7]:4000")),
        (b"PROXY UNKNOWN\r\n".into(), None),
        (v2(0x21, 0x11, &V4), Some("192.0.2.7:4000")),
        (v2(0x21, 0x11, &[&V4[..], &extensions].concat()), Some("192.0.2.7:4000")),
        (v2(0x21, 0x21, &[&v6[..], &v6, &V4[8..]].concat()), Some("[2001:db8::7]:4000")),
        (v2(0x20, 0x00, &[]), None),
        // What follows UNKNOWN or LOCAL is ignored, whatever it is.
        (b"PROXY UNKNOWN 192.0.2.7 192.0.2.1 4000 80\r\n".into(), None),
        (b"PROXY UNKNOWN a b c d e f g  \r\n".into(), None),
        (b"PROXY UNKNOWN \xff\0 \r \n \xc3\xa9\r\r\n".into(), None),
        ([&b"PROXY UNKNOWN "[..], &[b'f'; 91], b"\r\n"].concat(), None),
        (v2(0x20, 0x11, &[]), None),
        (v2(0x20, 0x11, &V4), None),
        (v2(0x20, 0x21, &V4[..5]), None),
        (v2(0x20, 0x31, &V4), None),
        (v2(0x20, 0xff, &[0xff; 300]), None),
    ]
}

on_both_backends!(
    fn the_handler_sees_the_client_that_the_header_names(backend: Backend) {
        let handle = start(backend, limits());
        for (header, named) in good_headers() {
            let mut client = Client::connect(handle.local_addr());
            let own = client.stream().local_addr().unwrap().to_string();
            let peer = named.unwrap_or(&own);
            assert_eq!(client.send([&header, REQUEST].concat()).response().json(), peer);
            assert_eq!(client.get("/").json(), peer);
        }
    }

    fn a_connection_without_a_valid_header_is_refused(backend: Backend) {
        let handle = start(backend, limits());
        let bad = [
            Vec::new(),
            b"PROXY TCP4 192.0.2.7 192.0.2.1 4000\r\n".into(),
            b"PROXY TCP4 192.0.2.7 192.0.2.1 70000 80\r\n".into(),
            b"PROXY TCP4 2001:db8::7 192.0.2.1 4000 80\r\n".into(),
            b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\n".into(),
            [&b"PROXY "[..], &[b'A'; 200]].concat(),
            [&b"PROXY UNKNOWN "[..], &[b'f'; 92], b"\r\n"].concat(),
            b"PROXY UNKNOWN\n".into(),
            b"PROXY UNKNOWN4 a\r\n".into(),
            v2(0x30, 0x11, &V4),
            v2(0x22, 0x11, &V4),
            v2(0x21, 0xff, &V4),
            v2(0x31, 0x11, &V4),
            v2(0x21, 0x11, &V4[..5]),
            v2(0x21, 0x11, &[0; 5000]),
        ];
        for header in &bad {
            let mut client = Client::connect(handle.local_addr());
            let response = client.send([header, REQUEST].concat()).response();
            assert_eq!(response.status, 400, "{}", header.escape_ascii());
            assert_has(response.text(), "PROXY");
            client.expect_close();
        }
        let series = "corelane_refusals_total{worker=\"0\",reason=\"proxy_header\"}";
        assert_eq!(metric(handle.admin_addr().unwrap(), series), bad.len() as f64);
    }

    fn a_header_that_never_ends_times_out(backend: Backend) {
        let handle = start(backend, limits().head_timeout(Duration::from_millis(500)));
        Client::connect(handle.local_addr()).send("PROXY TCP4 192.").expect_close();
    }
);

#[test]
fn a_health_check_may_come_with_a_header_or_without() {
    let handle = start(Backend::Epoll, limits());
    for header in [Vec::new(), v2(0x20, 0x00, &[]), v2(0x20, 0x11, &[]), v2(0x21, 0x11, &V4)] {
        let mut probe = Client::connect(handle.admin_addr().unwrap());
        assert_eq!(probe.send(header).get("/ready").status, 200);
    }
}

#[test]
fn a_header_may_arrive_in_any_pieces() {
    for (header, named) in good_headers() {
        let all = [&header, REQUEST].concat();
        for size in 1..all.len() {
            let expected = (header.len(), named.map(|it| it.parse().unwrap()));
            assert_eq!(read_proxy_header(all.chunks(size)), Some(expected));
        }
    }
}

#[test]
fn a_header_counts_only_where_it_is_required_and_only_once() {
    let header = &good_headers()[0].0;
    let ask = |service: &Service, headers: usize| {
        let mut client = Client::connect(service.address());
        client.send(
            [&header.repeat(headers), &b"GET /inspect HTTP/1.1\r\nHost: test\r\n\r\n"[..]].concat(),
        );
        client.response()
    };
    let required = Service::with(&[("CORELANE_PROXY_PROTOCOL", "on")]);
    assert_eq!(ask(&required, 1).json()["peer"], "192.0.2.7:4000");
    assert_eq!(ask(&required, 2).status, 400);
    assert_eq!(ask(&Service::with(&[]), 1).status, 400);
}
