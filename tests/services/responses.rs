//! The ready-made responses of async handlers, and the accessors of their requests.

use std::time::Duration;

use corelane::response::{self, Event};
use corelane::{Backend, RequestExt, ResponseExt, Router, StatusCode, TestClient};
use futures_util::stream;

use crate::support::serve;

#[test]
fn a_status_and_headers_take_one_expression() {
    let router = Router::new()
        .get_async("/made", async |_req| {
            response::json(&7)?
                .with_status(StatusCode::CREATED)
                .with_header("Content-Type", "application/ld+json")?
                .with_header("Set-Cookie", "a=1")?
                .with_header("Set-Cookie", "b=2")
        })
        .get_async("/none", async |_req| Ok(response::empty(StatusCode::NO_CONTENT)))
        .get_async("/split", async |_req| response::text("").with_header("A", "b\r\nC: d"));
    let mut client = TestClient::new(router);
    let made = client.get("/made");
    assert_eq!((made.status().as_u16(), &made.body()[..]), (201, &b"7"[..]));
    let all = |name| Vec::from_iter(made.headers().get_all(name));
    assert_eq!(all("content-type"), ["application/ld+json"]);
    assert_eq!(all("set-cookie"), ["a=1", "b=2"]);
    assert_eq!(client.get("/none").status(), 204);
    assert_eq!(client.get("/split").status(), 500);
}

#[test]
fn a_redirect_encodes_what_a_url_cannot_hold() {
    let router = Router::new().get_async("/", async |_req| {
        Ok(response::redirect(StatusCode::SEE_OTHER, "/\\café 1%20?a=b\r\n#c"))
    });
    let response = TestClient::new(router).get("/");
    assert_eq!(response.status(), 303);
    assert_eq!(response.headers()["location"], "/%5Ccaf%C3%A9%201%20?a=b%0D%0A#c");
}

#[test]
fn an_event_stream_frames_any_text() {
    let router = Router::new().get_async("/", async |_req| {
        let first = Event::text(" a\r\n\rb\n").event("x\ndata: y").id("1");
        Ok(response::sse(stream::iter([first, Event::json(&[1])?.retry(Duration::from_secs(2))])))
    });
    let response = TestClient::new(router).get("/");
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let first = "data:  a\ndata: \ndata: b\ndata: \nevent: x data: y\nid: 1\n\n";
    let expected = format!("{first}data: [1]\nretry: 2000\n\n");
    assert_eq!(str::from_utf8(response.body()).unwrap(), expected);
}

#[test]
fn both_kinds_of_request_give_the_same_and_have_their_cookies_in_one_header() {
    let (_server, mut client) = serve(Backend::Epoll, || {
        Router::new()
            .post("/inline", |req, reply| {
                reply.json(&(req.path(), req.query(), req.header("Cookie"), req.header("host")))
            })
            .post_async("/async", async |req| {
                response::json(&(req.path(), req.query(), req.header("Cookie"), req.header("host")))
            })
    });
    for path in ["/inline", "/async"] {
        for (target, rest, cookies) in [
            (path, "Cookie: a=1\r\nX: y\r\ncookie: b=2\r\n\r\n", "a=1; b=2"),
            (path, "Cookie: a=1\r\nCaller: z\r\n\r\n", "a=1"),
            (&format!("http://h{path}"), "Cookie: a=1\r\nCOOKIE: b=2\r\n\r\n", "a=1; b=2"),
            (path, "Cookie: a\r\nCookie: b\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "a; b"),
        ] {
            let answer = client.send(format!("POST {target}?q HTTP/1.1\r\nHost: h\r\n{rest}"));
            assert_eq!(answer.response().json(), serde_json::json!([path, "q", cookies, "h"]));
        }
    }
}
