//! Frames that serve no request end in GOAWAY, and a busy honest client never gets there.

use std::time::Duration;

use corelane::Limits;

use super::link::{Link, MOMENT};
use crate::common::http2::*;

/// With the default of 256 streams.
const STOCK: usize = 1000 + 8 * 256;

/// Sends what `step` makes for one new stream id after another, and returns after how many steps
/// the server has had enough.
#[track_caller]
fn steps_to_goaway(mut link: Link, step: impl Fn(u32) -> Vec<u8>) -> usize {
    for (count, id) in ids(1001, 4 * STOCK).enumerate() {
        link.send(step(id));
        if link.session.is_over() {
            assert_eq!(link.seen.goaway_code(), Some(ENHANCE_YOUR_CALM), "{:?}", link.seen.goaway);
            return count;
        }
    }
    panic!("the flood has no end");
}

/// Checks that each step costs so many tokens. The start of the connection has cost a few.
#[track_caller]
fn assert_cost(tokens: usize, link: Link, step: impl Fn(u32) -> Vec<u8>) {
    let spent = steps_to_goaway(link, step) * tokens;
    assert!((STOCK - 10..=STOCK).contains(&spent), "{spent} tokens were spent");
}

/// One with a request on stream 1 that neither ends nor is answered.
fn with_open_stream(limits: Limits) -> Link {
    Link::open(limits, [wide_opening(), post(1, "/wait")].concat())
}

#[test]
fn each_frame_that_serves_no_request_costs_a_token() {
    for flood in [
        ping(),
        frame(PING, ACK, 0, b"unasked!"),
        frame(SETTINGS, 0, 0, &[]),
        frame(SETTINGS, ACK, 0, &[]),
        setting(INITIAL_WINDOW_SIZE, 1),
        frame(PRIORITY, 0, 3, &[0, 0, 0, 1, 16]),
        frame(DATA, 0, 1, &[]),
        frame(DATA, PADDED, 1, &[3, 0, 0, 0]),
        frame(GOAWAY, 0, 0, &[0; 8]),
        frame(0x77, 0, 0, b"unknown"),
        window_update(0, 1),
        window_update(1, 1),
    ] {
        assert_cost(1, with_open_stream(Limits::new()), |_| flood.clone());
    }
}

#[test]
fn flood_of_small_continuations_ends() {
    for payload in [&[][..], &field("a", "b")] {
        let mut link = Link::new();
        link.send(frame(HEADERS, END_STREAM, 1, &block("GET", "/")));
        assert_cost(1, link, |_| frame(CONTINUATION, 0, 1, payload));
    }
}

#[test]
fn flood_of_large_continuations_ends_at_four_times_the_head_limit() {
    let mut link = Link::new();
    link.send(frame(HEADERS, END_STREAM, 1, &[]));
    let frames = steps_to_goaway(link, |_| frame(CONTINUATION, 0, 1, &[0x82; MAX_PAYLOAD]));
    assert_eq!(frames * MAX_PAYLOAD, 4 * 72 * 1024);
}

#[test]
fn rapid_resets_end_whether_or_not_they_are_answered() {
    assert_cost(4, Link::new(), |id| [get(id, "/wait"), cancel(id)].concat());
    assert_cost(2, Link::new(), |id| [get(id, "/"), cancel(id)].concat());
}

#[test]
fn resets_past_the_free_ones_end() {
    // Each read has the reset of the request before it.
    let mut link = with_open_stream(Limits::new());
    for id in ids(1, 256) {
        link.send([cancel(id), get(id + 2, "/wait")].concat());
    }
    link.send(get(999, "/wait"));
    assert_cost(4, link, |id| [cancel(id - 2), get(id, "/wait")].concat());
}

#[test]
fn reset_of_a_stream_that_has_ended_costs_a_token() {
    assert_cost(1, Link::open(Limits::new(), [wide_opening(), get(1, "/")].concat()), |_| {
        cancel(1)
    });
}

#[test]
fn resets_that_the_client_provokes_end_too() {
    let malformed = [block("GET", "/wait"), field("Upper", "case")].concat();
    assert_cost(4, Link::new(), |id| headers(id, &malformed, END_STREAM));
    assert_cost(4, Link::new(), |id| [get(id, "/wait"), data(id, b"late", 0)].concat());
    assert_cost(5, Link::new(), |id| [get(id, "/wait"), window_update(id, 0)].concat());
    assert_cost(5, Link::new(), |id| [get(id, "/wait"), window_update(id, !0 >> 1)].concat());
}

#[test]
fn small_data_frames_buy_no_rapid_resets() {
    let step = |id| [post(id, "/wait"), data(id, b"x", 0).repeat(8), cancel(id)].concat();
    assert!(steps_to_goaway(Link::new(), step) <= STOCK / 4);
}

#[test]
fn streams_past_the_limit_end_in_goaway() {
    let link = with_open_stream(Limits::new().http2_max_streams(1));
    let refused = steps_to_goaway(link, |id| get(id, "/"));
    assert!((1000..=1008).contains(&refused), "{refused}");
}

#[test]
fn window_that_opens_a_byte_at_a_time_ends() {
    let link = Link::open(Limits::new(), [opening(0), get(1, "/endless")].concat());
    // Returning credit is free, so only the data counts.
    assert_cost(1, link, |_| window_update(1, 1));
}

#[test]
fn header_blocks_that_expand_end() {
    let mut link = Link::new();
    link.send(headers(1, &[block("GET", "/"), new_entry("x", &"a".repeat(4000))].concat(), 1));
    // 16 bytes decode to 63 KiB, of which 8 are free, and the answer earns 3 tokens.
    let expanding = [block("GET", "/"), vec![NEWEST_ENTRY; 16]].concat();
    let blocks = steps_to_goaway(link, |id| headers(id, &expanding, END_STREAM));
    assert_eq!(blocks, STOCK / (55 - 3));
}

#[test]
fn one_header_block_cannot_expand_past_four_times_the_head_limit() {
    let bomb = [block("GET", "/"), new_entry("x", &"a".repeat(4000)), vec![NEWEST_ENTRY; 10_000]];
    assert_eq!(steps_to_goaway(Link::new(), |id| headers(id, &bomb.concat(), END_STREAM)), 0);
    let as_trailers = headers(1, &bomb[1..].concat(), END_STREAM);
    assert_eq!(steps_to_goaway(with_open_stream(Limits::new()), |_| as_trailers.clone()), 0);
}

#[test]
fn time_earns_tokens_up_to_the_stock() {
    let mut link = with_open_stream(Limits::new());
    for _ in 0..3 * STOCK {
        link.wait(5 * MOMENT);
        link.send(ping());
    }
    link.wait(Duration::from_secs(10));
    assert_cost(1, link, |_| ping());
}

#[test]
fn browser_that_sends_priorities_and_credit_with_every_request_meets_no_bound() {
    let mut link = Link::open(Limits::new(), opening(DEFAULT_WINDOW));
    let cookie = new_entry("cookie", &"c".repeat(3500));
    link.send(headers(1, &[block("GET", "/"), cookie].concat(), END_STREAM));
    let request = [block("GET", "/"), vec![NEWEST_ENTRY], field("referer", &"r".repeat(9000))];
    for id in ids(3, 3 * STOCK) {
        let priority = frame(PRIORITY, 0, id, &[0, 0, 0, 0, 16]);
        let head = headers(id, &request.concat(), END_STREAM);
        link.send([head, window_update(id, 12 << 20), priority].concat());
        assert_eq!(link.seen.answer(id).whole(), (200, "hello"));
        link.send(window_update(0, 5));
    }
    assert_eq!(link.seen.goaway, None);
}

#[test]
fn grpc_stream_that_pings_for_every_message_meets_no_bound() {
    let mut link = Link::open(Limits::new(), [opening(100), post(1, "/relay")].concat());
    for _ in 0..3 * STOCK {
        link.send(data(1, b"a message", 0));
        link.send([ping(), window_update(1, 9), window_update(0, 9)].concat());
    }
    assert_eq!(link.seen.answer(1).body.len(), 3 * STOCK * 9);
    assert_eq!(link.seen.goaway, None);
}

#[test]
fn upload_with_an_empty_frame_behind_every_write_meets_no_bound() {
    let mut link = Link::open(Limits::new(), [wide_opening(), post(1, "/count")].concat());
    for _ in 0..3 * STOCK {
        link.send([data(1, b"x", 0), data(1, b"", 0)].concat());
    }
    link.send(data(1, b"", END_STREAM));
    assert_eq!(link.seen.answer(1).whole(), (200, &*(3 * STOCK).to_string()));
}

#[test]
fn client_whose_calls_all_time_out_meets_no_bound() {
    let mut link = Link::new();
    for round in 0..40 {
        let calls = ids(1 + 512 * round, 256);
        link.send(calls.clone().flat_map(|id| get(id, "/wait")));
        link.wait(100 * MOMENT);
        link.send(calls.flat_map(cancel));
    }
    assert!(link.seen.answers.values().all(|answer| answer.reset.is_none()));
    link.assert_serves(99_999);
}

#[test]
fn client_whose_short_deadlines_all_pass_meets_no_bound() {
    // That is 2,500 calls a second, each with a deadline of 10 ms.
    let mut link = Link::new();
    for round in 0..400 {
        let calls = ids(1 + 50 * round, 25);
        link.send(calls.clone().flat_map(|id| get(id, "/wait")));
        link.wait(10 * MOMENT);
        link.send(calls.flat_map(cancel));
    }
    link.assert_serves(99_999);
}

#[test]
fn client_that_leaves_each_stream_after_its_first_message_meets_no_bound() {
    let mut link = Link::open(Limits::new(), [opening(100), window_update(0, 1 << 30)].concat());
    for id in ids(1, 2 * STOCK) {
        link.send([post(id, "/relay"), data(id, b"a message", 0)].concat());
        assert_eq!(link.seen.answer(id).body, b"a message");
        link.send([cancel(id), ping()].concat());
    }
    link.assert_serves(99_999);
}

#[test]
fn client_that_hedges_a_third_of_its_calls_meets_no_bound() {
    let mut link = Link::new();
    for id in (1..).step_by(6).take(2 * STOCK) {
        link.send([get(id, "/wait"), get(id + 2, "/"), get(id + 4, "/")].concat());
        link.send([cancel(id), ping()].concat());
    }
    link.assert_serves(99_999);
}
