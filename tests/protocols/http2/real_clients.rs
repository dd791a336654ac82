//! What browsers and gRPC clients do every day, and a careless defence would refuse.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use corelane::internal::Session;
use corelane::{Backend, Limits, ServerHandle, response};
use tokio::sync::Semaphore;

use super::link::{Link, router};
use crate::common::http2::*;
use crate::common::{self, PATIENCE, on_both_backends};

/// `/gated` is answered once the gate is closed.
fn start(backend: Backend) -> (ServerHandle, Arc<Semaphore>, RawClient<TcpStream>) {
    let gate = Arc::new(Semaphore::new(0));
    let shared = Arc::clone(&gate);
    let server = common::start(common::server(backend), move || {
        let gate = Arc::clone(&shared);
        router().get_async("/gated", async move |_req| {
            let _closed = gate.acquire().await;
            Ok(response::text("at last"))
        })
    });
    let socket = TcpStream::connect(server.local_addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    (server, gate, RawClient::new(socket, wide_opening()))
}

#[test]
fn grpc_call_without_a_route_is_answered_before_its_body_ends() {
    for router in [
        router(),
        router().wrap(|req, reply, next| next.run(req, reply)),
        router().wrap_async(async |req, next| Ok(next.run(req).await)),
    ] {
        let mut link = Link::over(Session::new(router, Limits::new()), wide_opening());
        let call = [block("POST", "/no.Such/Call"), field("content-type", "application/grpc")];
        link.send([headers(1, &call.concat(), 0), data(1, b"a message", 0)].concat());
        assert_eq!(link.seen.answer(1).whole().0, 404);
        link.send(data(1, b"another", END_STREAM));
        link.assert_serves(3);
    }
}

on_both_backends!(
    fn browser_that_cancels_40_requests_gets_its_others_answered(backend: Backend) {
        let (_server, gate, mut client) = start(backend);
        client.send(get(1, "/gated"));
        let requests = ids(3, 40).flat_map(|id| get(id, "/gated"));
        client.send(requests.chain(ids(3, 40).flat_map(cancel)).chain(get(101, "/")));
        assert_eq!(client.answer(101).whole(), (200, "hello"));
        gate.close();
        assert_eq!(client.answer(1).whole(), (200, "at last"));
        assert!(ids(3, 40).all(|id| client.seen.answer(id).status == 0));
        assert_eq!(client.seen.goaway, None);
    }

    fn cookies_in_150_crumbs_are_one_header(backend: Backend) {
        let (_server, _, mut client) = start(backend);
        let cookies: Vec<_> = (0..150).map(|number| format!("name{number}=value")).collect();
        let mut request = block("GET", "/header/cookie");
        for (number, cookie) in cookies.iter().enumerate() {
            request.extend(new_entry("cookie", cookie));
            if number % 50 == 0 {
                request.extend(field("between", "them"));
            }
        }
        client.send(headers(1, &request, END_STREAM));
        assert_eq!(client.answer(1).whole(), (200, &*cookies.join("; ")));
    }

    fn all_of_150_calls_at_once_are_served(backend: Backend) {
        let (_server, gate, mut client) = start(backend);
        client.send(ids(1, 150).flat_map(|id| get(id, "/gated")).chain(get(301, "/")));
        assert_eq!(client.answer(301).whole(), (200, "hello"));
        assert_eq!(client.seen.settings[&MAX_CONCURRENT_STREAMS], 256);
        gate.close();
        for id in ids(1, 150) {
            assert_eq!(client.answer(id).whole(), (200, "at last"));
        }
    }

    fn call_is_served_beside_120_open_streams(backend: Backend) {
        let (_server, _, mut client) = start(backend);
        client.send(ids(1, 120).flat_map(|id| [post(id, "/relay"), data(id, b"on", 0)].concat()));
        client.read_until(|seen| ids(1, 120).all(|id| seen.answer(id).body == b"on"));
        client.send(get(301, "/"));
        assert_eq!(client.answer(301).whole(), (200, "hello"));
        assert!(ids(1, 120).all(|id| !client.seen.answer(id).is_over()));
    }

    fn upload_in_20000_frames_of_10_bytes_arrives(backend: Backend) {
        let (_server, _, mut client) = start(backend);
        client.read_until(|seen| seen.answer(0).credit >= 200_000);
        assert!(client.seen.settings[&INITIAL_WINDOW_SIZE] >= 200_000);
        for (id, path) in [(1, "/inline"), (3, "/count")] {
            let body = data(id, &[b'x'; 10], 0).repeat(20_000);
            client.send([post(id, path), body, data(id, b"", END_STREAM)].concat());
            assert_eq!(client.answer(id).whole(), (200, "200000"));
        }
    }

    fn half_closed_client_gets_every_answer(backend: Backend) {
        let (_server, gate, mut client) = start(backend);
        client.send([get(1, "/"), get(3, "/gated"), get(5, "/bytes/5000000")].concat());
        client.socket.shutdown(Shutdown::Write).unwrap();
        // The server pings a client that has half-closed, to see whether it still reads.
        client.read_until(|seen| !seen.pings.is_empty());
        gate.close();
        while client.read() {}
        assert_eq!(client.seen.answer(1).whole(), (200, "hello"));
        assert_eq!(client.seen.answer(3).whole(), (200, "at last"));
        assert_eq!(client.seen.answer(5).whole().1.len(), 5_000_000);
    }

    fn inline_request_runs_outside_any_tokio_task(backend: Backend) {
        let server = common::start(common::server(backend).http2(true), || {
            corelane::Router::new()
                .get("/", |_req, reply| reply.display(tokio::task::try_id().is_some()))
        });
        let socket = TcpStream::connect(server.local_addr()).unwrap();
        let mut client = RawClient::new(socket, [wide_opening(), get(1, "/")].concat());
        assert_eq!(client.answer(1).whole(), (200, "false"));
    }
);
