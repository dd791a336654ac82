//! An extended CONNECT (RFC 8441) is the GET that routes and middleware know from HTTP/1.1.

#![cfg(feature = "websocket")]

use corelane::http::StatusCode;
use corelane::internal::Session;
use corelane::websocket::{Event, Upgrade};
use corelane::{Error, Limits, Router};

use super::link::Link;
use crate::common::http2::*;
use crate::common::websocket::text;

/// Its router has no async handler.
fn link() -> Link {
    let router = Router::new()
        .get("/page", |_req, reply| reply.text("a page"))
        .get("/echo", |req, reply| {
            Upgrade::new_inline(req)?.accept_inline(reply, |socket, event| {
                if let Event::Text(text) = event {
                    socket.send_text(text);
                }
            })
        })
        .wrap(|req, reply, next| {
            let seen = (req.method().as_str(), req.header("upgrade"), req.header("cookie"));
            match seen {
                ("GET", Some("websocket"), Some("user=ann")) => next.run(req, reply),
                _ => Err(Error::from_status(StatusCode::FORBIDDEN)),
            }
        });
    Link::over(Session::new(router, Limits::new()), wide_opening())
}

fn connect(stream: u32, path: &str, cookie: &str) -> Vec<u8> {
    headers(stream, &[websocket_block(path), field("cookie", cookie)].concat(), 0)
}

#[test]
fn inline_route_accepts_a_websocket_behind_its_middleware() {
    let mut link = link();
    assert_eq!(link.seen.settings[&ENABLE_CONNECT_PROTOCOL], 1);
    link.send([connect(1, "/echo", "user=ann"), connect(3, "/echo", "user=eve")].concat());
    link.send(data(1, &text("hi"), 0));
    assert_eq!((link.seen.answer(1).status, &*link.seen.answer(1).body), (200, &b"\x81\x02hi"[..]));
    assert_eq!(link.seen.answer(3).whole().0, 403);
}

#[test]
fn route_that_accepts_no_websocket_does_not_seem_to() {
    let mut link = link();
    link.send(connect(1, "/page", "user=ann"));
    assert_eq!(link.seen.answer(1).whole().0, 400);
}
