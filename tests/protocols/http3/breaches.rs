//! Clients that break the protocol, and those that only seem to.

use super::Site;
use crate::common::http3::Options;
use crate::common::http3::wire::{self, *};

fn post(fields: &[(&str, &str)], rest: &[&[u8]]) -> Vec<u8> {
    [head("POST", "/echo", fields), rest.concat()].concat()
}

#[test]
fn breach_on_a_request_stream_closes_the_connection() {
    let trailers = headers(&[("x-sum", "1")]);
    let cases = [
        (data(b"early"), FRAME_UNEXPECTED),
        (frame(SETTINGS, &[]), FRAME_UNEXPECTED),
        (post(&[], &[&frame(GOAWAY, &[0])]), FRAME_UNEXPECTED),
        (post(&[], &[&frame(PUSH_PROMISE, &[0, 0, 0])]), FRAME_UNEXPECTED),
        // This is HTTP/2's PING.
        (post(&[], &[&frame(0x06, &[0; 8])]), FRAME_UNEXPECTED),
        (post(&[], &[&trailers, &data(b"late")]), FRAME_UNEXPECTED),
        (post(&[], &[&trailers, &trailers]), FRAME_UNEXPECTED),
        (post(&[], &[&data(b"cut")[..3]]), FRAME_ERROR),
        (head("GET", "/", &[])[..10].to_vec(), FRAME_ERROR),
        (vec![0x40], FRAME_ERROR),
        (frame(HEADERS, &[]), QPACK_DECOMPRESSION_FAILED),
        // These need the dynamic table, and the last an entry behind the static one.
        (frame(HEADERS, &[1, 0, 0xd1]), QPACK_DECOMPRESSION_FAILED),
        (frame(HEADERS, &[0, 0, 0x80]), QPACK_DECOMPRESSION_FAILED),
        (frame(HEADERS, &[0, 0, 0x10]), QPACK_DECOMPRESSION_FAILED),
        (frame(HEADERS, &[0, 0, 0xff, 36]), QPACK_DECOMPRESSION_FAILED),
    ];
    let site = Site::usual();
    for (stream, code) in &cases {
        let mut client = site.connect();
        client.ask_with(stream);
        assert_eq!(client.close_code(), *code, "{stream:x?}");
    }
    assert_eq!(site.refusals("malformed"), cases.len() as u64);
}

#[test]
fn breach_on_a_one_way_stream_closes_the_connection() {
    let control = |rest: Vec<u8>| vec![[OPENING, &rest].concat()];
    let settings = |payload: &[u8]| vec![[vec![0], frame(SETTINGS, payload)].concat()];
    let cases = [
        (vec![[vec![0], frame(GOAWAY, &[0])].concat()], MISSING_SETTINGS),
        (vec![[vec![0], frame(RESERVED, &[])].concat()], MISSING_SETTINGS),
        (settings(&[0x06, 1, 0x06, 1]), SETTINGS_ERROR),
        (settings(&[0x02, 0]), SETTINGS_ERROR),
        (settings(&[0x06]), FRAME_ERROR),
        (settings(&[0x21; 2000]), EXCESSIVE_LOAD),
        (control(frame(SETTINGS, &[])), FRAME_UNEXPECTED),
        (control(data(b"")), FRAME_UNEXPECTED),
        (control(head("GET", "/", &[])), FRAME_UNEXPECTED),
        (control(frame(CANCEL_PUSH, &[0])), ID_ERROR),
        (control(frame(GOAWAY, &[0, 0])), FRAME_ERROR),
        (control([frame(GOAWAY, &[1]), frame(GOAWAY, &[2])].concat()), ID_ERROR),
        (control([frame(MAX_PUSH_ID, &[2]), frame(MAX_PUSH_ID, &[1])].concat()), ID_ERROR),
        (vec![OPENING.to_vec(), OPENING.to_vec()], STREAM_CREATION_ERROR),
        (vec![vec![0x01]], STREAM_CREATION_ERROR),
        (vec![vec![0x02], vec![0x02]], STREAM_CREATION_ERROR),
        // A capacity for the dynamic table, and an acknowledgement of something that used it.
        (vec![vec![0x02, 0x21]], QPACK_ENCODER_STREAM_ERROR),
        (vec![vec![0x03, 0x80]], QPACK_DECODER_STREAM_ERROR),
    ];
    let site = Site::usual();
    for (streams, code) in cases {
        let mut client = site.connect_with(Options { sends_settings: false, ..Options::default() });
        for stream in &streams {
            client.open_one_way(stream);
        }
        assert_eq!(client.close_code(), code, "{streams:x?}");
    }
}

#[test]
fn control_streams_have_to_stay_open() {
    let site = Site::usual();
    let [mut ends, mut resets, mut stops] = [(); 3].map(|()| {
        let mut client = site.connect();
        client.get("/");
        client
    });
    ends.end(ends.control.unwrap());
    resets.quic.send_stream(resets.control.unwrap()).reset(0u32.into()).unwrap();
    let of_server = quinn_proto::StreamId::new(quinn_proto::Side::Server, quinn_proto::Dir::Uni, 0);
    stops.quic.recv_stream(of_server).stop(0u32.into()).unwrap();
    for mut client in [ends, resets, stops] {
        assert_eq!(client.close_code(), CLOSED_CRITICAL_STREAM);
    }
}

#[test]
fn malformed_request_costs_only_its_stream() {
    let (get, https, path) = ((":method", "GET"), (":scheme", "https"), (":path", "/"));
    let host = (":authority", "test");
    let with = |field| head("GET", "/", &[field]);
    let length = |len| [("content-length", len)];
    let socket = [(":method", "CONNECT"), (":protocol", "websocket"), https, host, path];
    let cases = [
        (headers(&[https, host, path]), MESSAGE_ERROR),
        (headers(&[get, https, host]), MESSAGE_ERROR),
        (headers(&[get, https, host, path, path]), MESSAGE_ERROR),
        (headers(&[get, https, host, ("accept", "*/*"), path]), MESSAGE_ERROR),
        (headers(&socket), MESSAGE_ERROR),
        (with((":status", "200")), MESSAGE_ERROR),
        (with(("Upper", "case")), MESSAGE_ERROR),
        (with(("x-line", "a\r\nb")), MESSAGE_ERROR),
        (with(("connection", "close")), MESSAGE_ERROR),
        (with(("transfer-encoding", "chunked")), MESSAGE_ERROR),
        (post(&length("5"), &[]), MESSAGE_ERROR),
        (post(&length("5"), &[&data(b"four")]), MESSAGE_ERROR),
        (post(&length("5"), &[&data(b"tw"), &data(b"o")]), MESSAGE_ERROR),
        (post(&length("5"), &[&data(b"too"), &data(b"long")]), MESSAGE_ERROR),
        (post(&length("5"), &[&data(b"four"), &headers(&[("x-sum", "1")])]), MESSAGE_ERROR),
        (post(&[], &[&headers(&[path])]), MESSAGE_ERROR),
        (Vec::new(), REQUEST_INCOMPLETE),
    ];
    let site = Site::usual();
    let mut client = site.connect();
    for (stream, code) in &cases {
        let id = client.ask_with(stream);
        assert_eq!(client.reset_code(id), *code, "{}", stream.escape_ascii());
    }
    assert_eq!(client.get("/").text(), "hello");
    assert_eq!(site.refusals("malformed"), cases.len() as u64);
}

#[test]
fn connect_and_an_endless_head_are_answered() {
    let site = Site::usual();
    let mut client = site.connect();
    let id = client.open(&headers(&[(":method", "CONNECT"), (":authority", "test:443")]));
    assert_eq!(client.response(id).status, 501);
    let id = client.open(&[integer(HEADERS), integer(1 << 40)].concat());
    assert_eq!(client.response(id).status, 431);
}

#[test]
fn what_is_reserved_or_harmless_is_ignored() {
    let site = Site::usual();
    let mut client = site.connect_with(Options { sends_settings: false, ..Options::default() });
    let grease = frame(RESERVED, b"grease");
    let settings = frame(SETTINGS, &[0x01, 0x50, 0, 0x07, 16, RESERVED as u8, 1]);
    let control = [&[0][..], &settings, &grease, &frame(MAX_PUSH_ID, &[8]), &frame(GOAWAY, &[0])];
    client.open_one_way(&control.concat());
    // A capacity of 0, and the cancellations of two streams.
    client.open_one_way(&[0x02, 0x20]);
    client.open_one_way(&[0x03, 0x40, 0x7f, 0x81, 0x01]);
    for _ in 0..6 {
        let id = client.open_one_way(&[RESERVED as u8, 1, 2, 3]);
        client.until("the stream is stopped", |client| client.answer(id).stopped.is_some());
    }
    let body =
        [&grease[..], &data(b"he"), &data(b""), &grease, &data(b"llo"), &headers(&[]), &grease];
    let request = [grease.clone(), post(&[], &body)].concat();
    let id = client.ask_with(&request);
    assert_eq!(client.response(id).text(), "hello");

    let id = client.open(&[]);
    for byte in request {
        client.queue(id, &[byte]);
        client.turn(std::time::Duration::ZERO);
    }
    client.end(id);
    assert_eq!(client.response(id).text(), "hello");

    let id = client.ask_with(&wire::head("GET", "/seen", &[("cookie", "a=1"), ("cookie", "b=2")]));
    assert_eq!(client.response(id).json()["cookie"], "a=1; b=2");
    assert_eq!(site.refusals("malformed"), 0);
}
