//! Each timeout strikes when it is due, and none is left behind.

use std::time::Duration;

use corelane::Limits;
use corelane::internal::Session;

use super::link::{Link, MOMENT, router};
use crate::common::http2::*;

const HEAD: Duration = Duration::from_secs(10);
const BODY: Duration = Duration::from_secs(65);
const WRITE: Duration = Duration::from_secs(65);
const IDLE: Duration = Duration::from_secs(75);
const LINGER: Duration = Duration::from_secs(2);

#[test]
fn small_reply_behind_a_shut_window_gets_the_write_timeout() {
    let mut link = Link::open(Limits::new(), [opening(0), get(1, "/")].concat());
    link.expect_after(WRITE, |seen| seen.answer(1).reset == Some(CANCEL));
    assert!(!link.seen.answer(1).has_ended);
    assert_eq!(link.session.held_bytes(), 0);
}

#[test]
fn shut_window_of_the_connection_gets_the_write_timeout_once_no_stream_moves() {
    let requests = [opening(1 << 30), get(1, "/endless"), get(3, "/endless"), get(5, "/endless")];
    let mut link = Link::open(Limits::new(), requests.concat());
    for _ in 0..6 {
        link.wait(WRITE - MOMENT);
        link.send(window_update(0, 1000));
    }
    link.expect_after(WRITE, |seen| ids(1, 3).any(|id| seen.answer(id).is_over()));
    assert!(ids(1, 3).all(|id| link.seen.answer(id).reset == Some(CANCEL)));
}

#[test]
fn unfinished_header_block_or_frame_gets_the_head_timeout_however_it_trickles() {
    let unfinished_block = frame(HEADERS, END_STREAM, 1, &block("GET", "/"));
    let cases = [(unfinished_block, frame(CONTINUATION, 0, 1, &[0])), (vec![0], vec![0])];
    for (start, more) in cases {
        let mut link = Link::new();
        link.send(start);
        link.wait(HEAD / 2);
        link.send(more);
        link.expect_after(HEAD / 2, |seen| seen.goaway.is_some());
        assert!(link.session.is_over());
    }
}

#[test]
fn first_bytes_that_may_be_a_preface_get_the_whole_head_timeout() {
    let mut session = Session::new(router(), Limits::new()).with_http2();
    session.wait(IDLE - MOMENT);
    session.feed(b"P");
    session.wait(HEAD / 2);
    session.feed(b"R");
    assert_eq!(session.time_to_deadline(), HEAD / 2);
}

#[test]
fn body_gets_the_timeout_of_its_route() {
    let mut link = Link::new();
    link.send([post(1, "/inline"), post(3, "/count"), post(5, "/patient")].concat());
    link.expect_after(BODY, |seen| seen.answer(1).status == 408 && seen.answer(3).status == 408);
    link.expect_after(Duration::from_secs(600) - BODY, |seen| seen.answer(5).status == 408);
}

#[test]
fn body_that_the_server_has_left_unread_is_not_late() {
    for limits in [Limits::new(), Limits::new().body_total_timeout(BODY)] {
        let session = Session::new(router(), limits).with_room(0);
        let mut link = Link::over(session, [wide_opening(), post(1, "/inline")].concat());
        // Each call has room for the replies to a third of these.
        link.send([ping().repeat(2900), data(1, b"body", END_STREAM)].concat());
        link.wait(BODY);
        link.wait(MOMENT);
        link.wait(MOMENT);
        assert_eq!(link.seen.answer(1).whole(), (200, "4"));
    }
}

#[test]
fn unwanted_body_is_discarded_until_it_pauses_or_has_had_its_time() {
    let mut link = Link::new();
    link.send(post(1, "/deaf"));
    assert_eq!(link.seen.answer(1).whole().0, 200);
    link.expect_after(LINGER, |seen| seen.answer(1).reset == Some(NO_ERROR));
    link.send(post(3, "/deaf"));
    for _ in 0..9 {
        link.wait(LINGER / 2);
        link.send(data(3, b"more", 0));
    }
    link.expect_after(LINGER / 2, |seen| seen.answer(3).reset == Some(NO_ERROR));
    link.send(data(3, b"on its way", END_STREAM));
    link.assert_serves(5);
}

#[test]
fn reset_stream_leaves_no_deadline_behind() {
    let limits = Limits::new().handler_timeout(HEAD);
    let mut link = Link::open(limits, opening(0));
    // Each of these waits under another timeout: of a body, a handler, a write and a discard.
    link.send([post(1, "/inline"), post(3, "/wait"), data(3, &[0; 100_000], 0)].concat());
    link.send([get(5, "/"), headers(7, &block("HEAD", "/deaf"), 0)].concat());
    let mut deadlines = Vec::new();
    for id in [7, 3, 5, 1] {
        deadlines.push(link.session.time_to_deadline());
        link.send(cancel(id));
    }
    assert_eq!(deadlines, [LINGER, HEAD, WRITE, BODY]);
    assert_eq!((link.session.time_to_deadline(), link.session.held_bytes()), (IDLE, 0));
}

#[test]
fn idle_connection_gets_two_goaways_and_a_request_between_them_is_served() {
    let mut link = Link::new();
    link.wait(IDLE / 2);
    // A ping is no request, so the connection stays idle.
    link.send(ping());
    link.expect_after(IDLE / 2, |seen| seen.goaway.is_some());
    let acknowledgement = frame(PING, ACK, 0, &link.seen.pings[0]);
    link.send([get(1, "/"), acknowledgement, get(3, "/")].concat());
    assert_eq!(link.seen.answer(1).whole(), (200, "hello"));
    assert_eq!(link.seen.answer(3).status, 0);
    assert_eq!(link.seen.goaway, Some(GoAway { last_stream: 1, code: 0, reason: String::new() }));
    assert!(link.session.is_over());
}

#[test]
fn pings_are_off_by_default() {
    let mut link = Link::new();
    link.send(get(1, "/wait"));
    link.wait(Duration::from_secs(1_000_000));
    assert!(link.seen.pings.is_empty() && !link.session.is_over());
}

#[test]
fn silent_client_is_pinged_and_one_that_does_not_answer_is_dropped() {
    let interval = Duration::from_secs(20);
    let mut link = Link::open(Limits::new().http2_ping_interval(interval), wide_opening());
    link.wait(interval / 2);
    link.send(get(1, "/wait"));
    for count in 1..=10 {
        link.expect_after(interval, |seen| seen.pings.len() == count);
        link.wait(interval - MOMENT);
        link.send(frame(PING, ACK, 0, &link.seen.pings[0]));
    }
    link.expect_after(interval, |seen| seen.pings.len() == 11);
    link.expect_after(interval, |seen| seen.goaway.is_some());
    assert!(link.session.is_over());
    assert_eq!(link.session.held_bytes(), 0, "the handler is dropped");
}
