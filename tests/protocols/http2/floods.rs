//! Frames that serve no request end in GOAWAY, requests that waste work only slow their connection
//! down, and a busy honest client meets neither bound.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelane::Limits;
use corelane::internal::Session;

use super::link::{Link, MOMENT, router};
use crate::common::http2::*;

/// With the default of 256 streams.
const STOCK: usize = 1000 + 8 * 256;
const SHUTDOWN: Duration = Duration::from_secs(25);
const MAX_DEBT: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(10);

// What each kind of waste adds to the debt.
const HANDLER: Duration = Duration::from_nanos(100_000_000 / 256);
const REQUEST: Duration = Duration::from_micros(10);
const FRAME: Duration = Duration::from_micros(100);

/// Sends what `step` makes for one new stream id after another, and returns after how many steps
/// the server has had enough.
#[track_caller]
fn steps_to_goaway(mut link: Link, step: impl Fn(u32) -> Vec<u8>) -> usize {
    for (count, id) in ids(1001, 4 * STOCK).enumerate() {
        link.send(step(id));
        if link.seen.goaway.is_some() {
            link.wait(SHUTDOWN);
            assert!(link.session.is_over());
            assert_eq!(link.seen.goaway_code(), Some(ENHANCE_YOUR_CALM), "{:?}", link.seen.goaway);
            return count;
        }
    }
    panic!("the flood has no end");
}

/// Sends steps until the server stops reading, and returns how many it has read. Checks that it
/// reads on after a pause, and that a call beside the flood has not suffered.
#[track_caller]
fn steps_to_pause(mut link: Link, step: impl Fn(u32) -> Vec<u8>) -> usize {
    link.send(post(999, "/count"));
    let is_unread = |id| {
        link.send(step(id));
        link.send(ping()) == 0
    };
    let steps = ids(1001, 40_000).position(is_unread).expect("the flood is never slowed");
    link.send(data(999, b"beside", END_STREAM));
    link.expect_after(PAUSE, |seen| seen.answer(999).is_over());
    assert_eq!(link.seen.answer(999).whole(), (200, "6"));
    link.assert_serves(999_999);
    steps
}

/// Checks that each step adds so much to the debt.
#[track_caller]
fn assert_debt(cost: Duration, link: Link, step: impl Fn(u32) -> Vec<u8>) {
    let debt = cost * steps_to_pause(link, step) as u32;
    assert!((MAX_DEBT - 2 * cost..=MAX_DEBT + cost).contains(&debt), "the debt was {debt:?}");
}

/// One whose route `/counted` never answers, with the number of its calls.
fn with_counter() -> (Link, Rc<Cell<usize>>) {
    let calls = Rc::new(Cell::new(0));
    let counter = Rc::clone(&calls);
    let router = router().any_async("/counted", async move |_req| {
        counter.set(counter.get() + 1);
        std::future::pending().await
    });
    (Link::over(Session::new(router, Limits::new()), wide_opening()), calls)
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
fn connection_that_is_ended_for_a_flood_finishes_its_open_streams() {
    let mut link = with_open_stream(Limits::new());
    link.send([post(3, "/count"), ping().repeat(STOCK + 1)].concat());
    // A request that was on its way is served, and one behind the client's answer is not.
    let acknowledgement = frame(PING, ACK, 0, &link.seen.pings[0]);
    link.send([get(5, "/"), acknowledgement, get(7, "/")].concat());
    assert_eq!(link.seen.answer(5).whole(), (200, "hello"));
    assert_eq!(link.seen.goaway, Some(GoAway { last_stream: 5, code: 0, reason: String::new() }));

    let pongs = link.send(ping().repeat(10_000)) / ping().len();
    // The two requests have earned 16 tokens.
    assert!(FRAME * (pongs as u32 - 16) <= MAX_DEBT, "{pongs} more pings were answered at once");
    link.send(data(3, b"behind the flood", END_STREAM));
    for _ in 0..100 {
        link.wait(PAUSE);
    }
    assert_eq!(link.seen.answer(3).whole(), (200, "16"));
    link.expect_after(SHUTDOWN - 100 * PAUSE, |seen| seen.goaway_code() == Some(ENHANCE_YOUR_CALM));
    assert!(link.session.is_over() && !link.seen.answer(1).has_ended);
}

#[test]
fn protocol_error_spares_the_streams_that_need_no_more_input() {
    let mut link = Link::open(Limits::new().handler_timeout(PAUSE), opening(1000));
    link.send([get(1, "/wait"), post(3, "/count"), get(5, "/endless")].concat());
    link.send([frame(PING, 0, 0, b"short"), get(7, "/")].concat());
    assert_eq!([3, 5].map(|id| link.seen.answer(id).reset), [Some(CANCEL); 2]);
    link.expect_after(PAUSE, |seen| seen.goaway_code() == Some(FRAME_SIZE_ERROR));
    assert_eq!((link.seen.answer(1).whole().0, link.seen.answer(7).status), (503, 0));
    assert!(link.session.is_over());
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
fn rapid_resets_start_few_handlers_and_are_slowed() {
    // Data earns tokens, which must not pay for resets.
    for data_frames in [0, 8] {
        let (link, calls) = with_counter();
        let body = |id| data(id, b"x", 0).repeat(data_frames);
        let steps =
            steps_to_pause(link, |id| [post(id, "/counted"), body(id), cancel(id)].concat());
        assert!(HANDLER * calls.get() as u32 <= MAX_DEBT / 2 + HANDLER, "{calls:?} were started");
        assert!(REQUEST * steps as u32 <= MAX_DEBT / 2, "{steps} were read");
    }
    let steps = steps_to_pause(Link::new(), |id| [get(id, "/"), cancel(id)].concat());
    assert!(REQUEST * steps as u32 <= MAX_DEBT, "{steps} were read");
}

#[test]
fn resets_that_come_a_read_later_are_slowed() {
    let step = |id| [if id > 1001 { cancel(id - 2) } else { ping() }, get(id, "/wait")].concat();
    assert_debt(HANDLER, Link::new(), step);
}

#[test]
fn request_does_not_wait_long_behind_cancellations_that_never_end() {
    // That is 20,000 calls a second, each with a deadline of 5 ms.
    let (mut link, calls) = with_counter();
    for round in 0..400 {
        let doomed = ids(1 + 202 * round, 100);
        link.send(
            doomed.clone().flat_map(|id| get(id, "/counted")).chain(get(202 * round + 201, "/")),
        );
        link.wait(5 * MOMENT);
        link.send(doomed.flat_map(cancel));
        if let Some(earlier) = round.checked_sub(10) {
            assert_eq!(link.seen.answer(202 * earlier + 201).whole(), (200, "hello"));
        }
    }
    let allowed = 400 * 5 * MOMENT + MAX_DEBT + HANDLER * 100;
    assert!(HANDLER * calls.get() as u32 <= allowed, "{calls:?} were started");
    assert_eq!(link.seen.goaway, None);
}

#[test]
fn reset_of_a_stream_that_has_ended_costs_a_token() {
    assert_cost(1, Link::open(Limits::new(), [wide_opening(), get(1, "/")].concat()), |_| {
        cancel(1)
    });
}

#[test]
fn resets_that_the_client_provokes_are_slowed_too() {
    for bad_field in [field("Upper", "case"), field("note", "a\x01b")] {
        let malformed = [block("GET", "/wait"), bad_field].concat();
        assert_debt(REQUEST, Link::new(), |id| headers(id, &malformed, END_STREAM));
    }
    assert_debt(HANDLER, Link::new(), |id| [get(id, "/wait"), data(id, b"late", 0)].concat());
    assert_debt(HANDLER, Link::new(), |id| [get(id, "/wait"), window_update(id, 0)].concat());
    assert_debt(HANDLER, Link::new(), |id| [get(id, "/wait"), window_update(id, !0 >> 1)].concat());
}

#[test]
fn streams_past_the_limit_end_in_goaway() {
    let link = with_open_stream(Limits::new().http2_max_streams(1));
    let refused = steps_to_goaway(link, |id| get(id, "/"));
    assert!((1000..=1008).contains(&refused), "{refused}");
}

#[test]
fn window_that_opens_a_byte_at_a_time_is_slowed() {
    let mut link = Link::open(Limits::new(), [opening(0), get(1, "/endless")].concat());
    let bytes = (0..).find(|_| link.send(window_update(1, 1)) == 0).unwrap();
    assert_eq!(FRAME * (bytes - 1), MAX_DEBT);
    link.expect_after(PAUSE, |seen| seen.answer(1).body.len() > bytes as usize);
    assert_eq!(link.seen.goaway, None);
}

#[test]
fn header_blocks_that_expand_are_slowed() {
    let mut link = Link::new();
    link.send(headers(1, &[block("GET", "/"), new_entry("x", &"a".repeat(4000))].concat(), 1));
    // 16 bytes decode to 63 KiB, of which 8 are free. Each other byte costs 4 ns.
    let expanding = [block("GET", "/"), vec![NEWEST_ENTRY; 16]].concat();
    let blocks = steps_to_pause(link, |id| headers(id, &expanding, END_STREAM));
    assert_eq!(MAX_DEBT.as_nanos() as usize / blocks / 4 / 1024, 54);
}

#[test]
fn one_header_block_cannot_expand_past_four_times_the_head_limit() {
    let bomb = [block("GET", "/"), new_entry("x", &"a".repeat(4000)), vec![NEWEST_ENTRY; 10_000]];
    assert_eq!(steps_to_goaway(Link::new(), |id| headers(id, &bomb.concat(), END_STREAM)), 0);
    let as_trailers = headers(1, &bomb[1..].concat(), END_STREAM);
    assert_eq!(steps_to_goaway(with_open_stream(Limits::new()), |_| as_trailers.clone()), 0);
}

#[test]
fn open_streams_finish_behind_a_header_block_that_is_given_up() {
    let bomb = [new_entry("x", &"a".repeat(4000)), vec![NEWEST_ENTRY; 10_000]].concat();
    for fields in [bomb, field("x", &"a".repeat(400_000))] {
        let mut link = Link::new();
        link.send([post(1, "/count"), post(3, "/count")].concat());
        link.send(
            [headers(5, &[block("GET", "/"), fields].concat(), END_STREAM), get(7, "/")].concat(),
        );
        assert_eq!(link.seen.answer(5).reset, Some(ENHANCE_YOUR_CALM));
        // Trailers need the table, so their stream is reset and does not wait in vain.
        link.send(headers(3, &field("a", "b"), END_STREAM));
        assert!(link.seen.answer(3).reset.is_some());
        link.send(data(1, b"whole", END_STREAM));
        assert_eq!(link.seen.answer(1).whole(), (200, "5"));
        let goaway = link.seen.goaway.as_ref().unwrap();
        assert_eq!((goaway.last_stream, goaway.code), (5, ENHANCE_YOUR_CALM));
        assert!(link.session.is_over() && !link.seen.answer(7).is_over());
    }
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
        // libcurl widens the window of each call twice, and Go sends a PING with each reset.
        let widen = |id| window_update(id, 10 << 20).repeat(2);
        link.send(calls.clone().flat_map(|id| [get(id, "/wait"), widen(id)].concat()));
        link.wait(100 * MOMENT);
        link.send(calls.flat_map(|id| [cancel(id), ping()].concat()));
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
        // That is 7,500 calls a second.
        link.wait(MOMENT * 2 / 5);
        link.send([cancel(id), ping()].concat());
    }
    link.assert_serves(99_999);
}
