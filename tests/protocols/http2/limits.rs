//! The bounds on sizes and on memory. Most end one stream, and the connection goes on.

use std::rc::Rc;

use corelane::Limits;
use corelane::internal::Session;
use tokio::sync::Semaphore;

use super::link::{Link, MOMENT, router};
use crate::common::http2::*;

/// Sends a GET for `/` with these fields, and returns its status.
fn status_with(link: &mut Link, stream: u32, fields: &[u8]) -> u16 {
    link.send(headers(stream, &[&block("GET", "/"), fields].concat(), END_STREAM));
    link.seen.answer(stream).whole().0
}

/// Checks that the server's table has the field `kept: yes` as its newest entry.
#[track_caller]
fn assert_table_is_in_step(link: &mut Link, stream: u32) {
    let request = [block("GET", "/header/kept"), vec![NEWEST_ENTRY]].concat();
    link.send(headers(stream, &request, END_STREAM));
    assert_eq!(link.seen.answer(stream).whole(), (200, "yes"));
}

#[test]
fn stream_past_the_limit_is_refused_until_another_has_ended() {
    let mut link = Link::open(Limits::new().http2_max_streams(3), wide_opening());
    assert_eq!(link.seen.settings[&MAX_CONCURRENT_STREAMS], 3);
    link.send(ids(1, 3).flat_map(|id| get(id, "/wait")));
    let refused = headers(7, &[block("POST", "/inline"), new_entry("kept", "yes")].concat(), 0);
    link.send([refused, data(7, b"on its way", END_STREAM)].concat());
    assert_eq!(link.seen.answer(7).reset, Some(REFUSED_STREAM));
    link.send(cancel(3));
    assert_table_is_in_step(&mut link, 9);
}

#[test]
fn stream_that_has_ended_on_both_sides_frees_its_place_at_once() {
    let router = router().post_async("/early", async |req| {
        // The body outlives the response, as it does in a task that the handler has started.
        std::mem::forget(req);
        Ok(corelane::response::text("early"))
    });
    let mut link =
        Link::over(Session::new(router, Limits::new().http2_max_streams(1)), wide_opening());
    link.send(post(1, "/early"));
    assert_eq!(link.seen.answer(1).whole(), (200, "early"));
    link.send([data(1, b"", END_STREAM), get(3, "/")].concat());
    assert_eq!(link.seen.answer(3).whole(), (200, "hello"));
}

#[test]
fn head_past_its_limits_gets_431_or_414() {
    let mut link = Link::new();
    assert_eq!(status_with(&mut link, 1, &field("x", &"a".repeat(70 << 10))), 200);
    let large = [field("x", &"a".repeat(73 << 10)), new_entry("kept", "yes")].concat();
    assert_eq!(status_with(&mut link, 3, &large), 431);
    assert_table_is_in_step(&mut link, 5);
    // The authority counts, as `Host` does.
    assert_eq!(status_with(&mut link, 7, &field("x", "a").repeat(127)), 200);
    assert_eq!(status_with(&mut link, 9, &field("x", "a").repeat(128)), 431);
    link.send(get(11, &"/".repeat((16 << 10) + 1)));
    assert_eq!(link.seen.answer(11).whole().0, 414);
    link.assert_serves(13);
}

#[test]
fn head_past_its_limit_ends_only_its_stream_whichever_field_is_large() {
    let mut link = Link::open(Limits::new().max_head(1000), wide_opening());
    let mut id = 1;
    let get = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", "/")];
    let websocket = [&[(":method", "CONNECT")], &get[1..], &[(":protocol", "websocket")]].concat();
    let tunnel = [(":method", "CONNECT"), (":authority", "a:1")];
    let ordinary = [("host", "a"), ("cookie", "a"), ("content-length", "0"), ("cookie", "b")];
    for mut pseudo in [get.to_vec(), websocket, tunnel.to_vec()] {
        for _ in 0..pseudo.len() {
            pseudo.rotate_left(1);
            let fields = [&pseudo[..], &ordinary].concat();
            for (large, (name, value)) in fields.iter().enumerate() {
                let mut encoded: Vec<_> = fields.iter().map(|it| field(it.0, it.1)).collect();
                encoded[large] = field(name, &format!("{value}{}", "0".repeat(1000)));
                link.send(headers(id, &encoded.concat(), END_STREAM));
                let answer = link.seen.answer(id);
                assert!(answer.status == 431 || answer.reset.is_some(), "{name}: {answer:?}");
                id += 2;
            }
        }
    }
    link.assert_serves(id);
}

#[test]
fn trailers_past_the_limits_get_431() {
    let mut link = Link::new();
    for (id, fields) in
        ids(1, 2).zip([field("x", &"a".repeat(73 << 10)), field("x", "a").repeat(129)])
    {
        link.send([post(id, "/count"), headers(id, &fields, END_STREAM)].concat());
        assert_eq!(link.seen.answer(id).whole().0, 431);
    }
    link.assert_serves(5);
}

#[test]
fn frame_or_table_past_its_size_ends_the_connection() {
    let large_table = [integer(0x20, 0x1f, 4097), block("GET", "/")].concat();
    for (input, code) in [
        (frame(DATA, 0, 1, &[0; MAX_PAYLOAD + 1]), FRAME_SIZE_ERROR),
        (headers(3, &large_table, END_STREAM), COMPRESSION_ERROR),
    ] {
        let mut link = Link::new();
        link.send([post(1, "/count"), input].concat());
        assert_eq!(link.seen.goaway_code(), Some(code));
    }
}

#[test]
fn authority_is_judged_as_host_is() {
    let mut link = Link::new();
    let cases = [("a:80", 200), ("[::1]", 200), ("a b", 400), ("u@a", 400), ("a/b", 400)];
    for (id, (host, status)) in (1..).step_by(4).zip(cases) {
        for (id, name) in [(id, ":authority"), (id + 2, "host")] {
            // The first three are GET, http and `/` in the static table.
            link.send(headers(id, &[vec![0x82, 0x86, 0x84], field(name, host)].concat(), 1));
            assert_eq!(link.seen.answer(id).whole().0, status, "{name}: {host}");
        }
    }
}

#[test]
fn request_that_names_no_host_gets_400() {
    let mut link = Link::new();
    for (id, authority) in [(1, Vec::new()), (5, field(":authority", ""))] {
        link.send(
            [headers(id, &[vec![0x82, 0x86, 0x84], authority].concat(), 1), get(id + 2, "/")]
                .concat(),
        );
        assert_eq!([id, id + 2].map(|id| link.seen.answer(id).whole().0), [400, 200]);
    }
}

#[test]
fn blank_around_a_pseudo_header_is_refused_and_one_around_a_header_is_dropped() {
    let mut link = Link::new();
    let mut ids = ids(1, 100);
    let line = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", "/")];
    for (padded, (name, value)) in line.into_iter().enumerate() {
        for value in [format!(" {value}"), format!("{value} "), format!("{value}\t")] {
            let mut fields = line.map(|(name, value)| field(name, value));
            // The second request takes the field from the table.
            for encoded in [new_entry(name, &value), vec![NEWEST_ENTRY]] {
                fields[padded] = encoded;
                let id = ids.next().unwrap();
                link.send(headers(id, &fields.concat(), END_STREAM));
                let answer = link.seen.answer(id);
                assert!(answer.status == 400 || answer.reset == Some(PROTOCOL_ERROR), "{value:?}");
            }
        }
    }
    link.send(headers(999, &[block("GET", "/header/x"), field("x", " a b\t")].concat(), 1));
    assert_eq!(link.seen.answer(999).whole(), (200, "a b"));
}

/// Sends all that the stream's window allows, as a client does in one round trip. Returns how much.
fn fill_window(link: &mut Link, stream: u32, sent: &mut u64) -> u64 {
    let initial = u64::from(link.seen.settings[&INITIAL_WINDOW_SIZE]);
    let len = initial + link.seen.answer(stream).credit - *sent;
    for piece in data(stream, &vec![0; len as usize], 0).chunks(50_000) {
        link.send(piece.to_vec());
    }
    *sent += len;
    len
}

#[test]
fn upload_moves_a_mebibyte_in_each_round_trip_after_the_first() {
    let mut link = Link::new();
    link.send(post(1, "/unlimited"));
    let mut sent = 0;
    fill_window(&mut link, 1, &mut sent);
    for _ in 0..5 {
        link.wait(50 * MOMENT);
        let connection = u64::from(DEFAULT_WINDOW) + link.seen.answer(0).credit - sent;
        let moved = fill_window(&mut link, 1, &mut sent);
        assert!((1 << 20..=connection).contains(&moved), "{moved} of {connection}");
    }
    link.send(data(1, b"", END_STREAM));
    assert_eq!(link.seen.answer(1).whole(), (200, &*sent.to_string()));
    assert_eq!(link.session.held_bytes(), 0);
}

#[test]
fn wide_windows_leave_room_for_every_upload_whose_handler_stalls() {
    let gate = Rc::new(Semaphore::new(0));
    let shared = Rc::clone(&gate);
    let router = router()
        .post_async("/stalls", async move |mut req| {
            let mut read = 0;
            while let Some(chunk) = req.body_mut().chunk().await? {
                read += chunk.len();
                if read > 200_000 {
                    let _closed = shared.acquire().await;
                }
            }
            Ok(corelane::response::text(read.to_string()))
        })
        .max_body(usize::MAX);
    let limits = Limits::new().max_memory(80 << 20);
    let mut link = Link::over(Session::new(router, limits), wide_opening());
    link.send(ids(1, 40).flat_map(|id| post(id, "/stalls")));
    let mut sent = [0; 40];
    for _ in 0..3 {
        for (id, sent) in ids(1, 40).zip(&mut sent) {
            fill_window(&mut link, id, sent);
        }
    }
    assert!(sent[0] > 2 << 20 && sent[39] < 1 << 20, "{sent:?}");
    gate.close();
    link.send(ids(1, 40).flat_map(|id| data(id, b"", END_STREAM)));
    for (id, sent) in ids(1, 40).zip(sent) {
        assert_eq!(link.seen.answer(id).whole(), (200, &*sent.to_string()));
    }
}

#[test]
fn slow_upload_reserves_no_wider_window() {
    let mut link = Link::new();
    link.send(post(1, "/unlimited"));
    for _ in 0..30 {
        link.wait(1000 * MOMENT);
        link.send(data(1, &[0; 30_000], 0));
        assert!(link.session.held_bytes() < 100_000, "{} are held", link.session.held_bytes());
    }
    assert_eq!(link.seen.answer(1).reset, None);
}

#[test]
fn windows_can_be_set_and_data_past_one_resets_its_stream() {
    let limits = Limits::new().http2_stream_window(100_000).http2_connection_window(500_000);
    let mut link = Link::open(limits, wide_opening());
    assert_eq!(link.seen.settings[&INITIAL_WINDOW_SIZE], 100_000);
    assert_eq!(link.seen.answer(0).credit, 500_000 - u64::from(DEFAULT_WINDOW));
    link.send([post(1, "/wait"), data(1, &[0; 100_000], 0)].concat());
    assert_eq!((link.seen.answer(1).credit, link.seen.answer(1).reset), (0, None));
    link.send(data(1, &[0], 0));
    assert_eq!(link.seen.answer(1).reset, Some(FLOW_CONTROL_ERROR));
    assert_eq!(link.session.held_bytes(), 0);
}

#[test]
fn handlers_that_do_not_read_hold_up_no_other_upload() {
    let limits = Limits::new().http2_connection_window(0).http2_stream_window(0);
    let mut link = Link::open(limits, wide_opening());
    for id in ids(1, 10) {
        link.send([post(id, "/wait"), data(id, &[0; 40_000], 0)].concat());
    }
    let window = u64::from(DEFAULT_WINDOW) + link.seen.answer(0).credit - 400_000;
    assert!(window > u64::from(DEFAULT_WINDOW) / 2, "only {window} bytes may be sent");
}

#[test]
fn body_that_differs_from_its_length_is_never_a_success() {
    let mut link = Link::new();
    let mut id = 1;
    for path in ["/inline", "/count", "/relay"] {
        for pieces in [&["four"][..], &["sixsix"], &["fo", "ur"], &["five!", "x"]] {
            let head = [block("POST", path), field("content-length", "5")].concat();
            let body = pieces.iter().flat_map(|piece| data(id, piece.as_bytes(), 0));
            link.send(headers(id, &head, 0).into_iter().chain(body).chain(data(id, b"", 1)));
            let answer = link.seen.answer(id);
            assert_eq!((answer.has_ended, answer.reset), (false, Some(PROTOCOL_ERROR)), "{id}");
            id += 2;
        }
    }
    link.assert_serves(id);
}

#[test]
fn header_block_is_read_although_the_limit_on_input_is_reached() {
    let cookies = field("cookie", &"c".repeat(500)).repeat(120);
    let long_value = "v".repeat(60_000);
    let mut link = Link::open(Limits::new().max_memory(40_000), wide_opening());
    link.send(post(1, "/count"));
    let blocks = [
        cookies,
        field("x", &long_value),
        new_entry("x", &long_value),
        new_entry(&long_value, "x"),
    ];
    for (id, fields) in (3..).step_by(4).zip(blocks) {
        let request = [block("GET", "/"), fields, new_entry("kept", "yes")].concat();
        for piece in headers(id, &request, END_STREAM).chunks(5000) {
            link.send(piece.to_vec());
        }
        assert_eq!(link.seen.answer(id).whole().0, 200);
        assert_table_is_in_step(&mut link, id + 2);
    }
    // A request that has to wait does need room.
    link.send(headers(101, &[block("POST", "/inline"), field("x", &long_value)].concat(), 0));
    assert_eq!(link.seen.answer(101).whole().0, 503);
    link.send(headers(1, &field("trailer", &long_value), END_STREAM));
    assert_eq!(link.seen.answer(1).whole().0, 431);
    assert_eq!(link.session.held_bytes(), 0);
}

#[test]
fn header_blocks_pass_the_limit_on_input_by_a_mebibyte_at_most() {
    let limits = Limits::new().max_memory(40_000).max_head(4 << 20);
    let mut link = Link::open(limits, wide_opening());
    link.send(post(1, "/count"));
    let request = [block("GET", "/"), field("x", &"v".repeat(3 << 20))].concat();
    for piece in headers(3, &request, END_STREAM).chunks(5000) {
        link.send(piece.to_vec());
        assert!(link.session.held_bytes() < 1_400_000, "{} are held", link.session.held_bytes());
    }
    assert_eq!(link.seen.answer(3).reset, Some(REFUSED_STREAM));
    link.send(data(1, b"whole", END_STREAM));
    assert_eq!(link.seen.answer(1).whole(), (200, "5"));
    assert!(link.session.is_over());
}

#[test]
fn connection_that_holds_much_gets_no_new_stream_while_memory_is_full() {
    let mut link = Link::open(Limits::new().max_memory(500_000), opening(0));
    link.send(ids(1, 20).flat_map(|id| get(id, "/bytes/50000")));
    let refused = ids(1, 20).filter(|&id| link.seen.answer(id).reset == Some(REFUSED_STREAM));
    assert_eq!(refused.collect::<Vec<_>>(), Vec::from_iter(ids(21, 10)));
    link.send([cancel(1), window_update(0, 5), setting(INITIAL_WINDOW_SIZE, 5)].concat());
    link.assert_serves(41);
}

#[test]
fn client_that_reads_has_its_streams_wait_while_memory_is_full() {
    let mut link = Link::open(Limits::new().max_memory(500_000), wide_opening());
    link.send(ids(1, 20).flat_map(|id| get(id, "/bytes/200000")));
    while link.send([]) > 0 {
        assert!(link.session.held_bytes() < 1_000_000, "{} are held", link.session.held_bytes());
    }
    for id in ids(1, 20) {
        assert_eq!(link.seen.answer(id).whole().1.len(), 200_000, "{id}");
    }
}

#[test]
fn wrapped_body_counts_behind_a_shut_window() {
    let router = corelane::Router::new().get_async("/", async |_req| {
        let whole = http_body_util::Full::new(corelane::Bytes::from(vec![0; 300_000]));
        Ok(http::Response::new(corelane::Body::new(whole)))
    });
    let mut link = Link::over(Session::new(router, Limits::new()), opening(0));
    link.send(ids(1, 10).flat_map(|id| get(id, "/")));
    assert!(link.session.held_bytes() >= 3_000_000, "{} are held", link.session.held_bytes());
}

#[test]
fn client_that_does_not_read_its_ping_replies_is_not_read() {
    let room = 1000;
    let session = Session::new(router(), Limits::new()).with_room(room);
    let mut link = Link::over(session, wide_opening());
    let mut output = link.send(ping().repeat(3000));
    assert!(output < room + (16 << 10) + ping().len(), "{output} bytes were made at once");
    while let more @ 1.. = link.send([]) {
        output += more;
    }
    assert_eq!(output, 3000 * ping().len());
}
