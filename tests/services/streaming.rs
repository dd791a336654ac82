//! Bodies that stream, in both directions.

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use corelane::http::{HeaderMap, HeaderValue, Response};
use corelane::{Body, Bytes, RequestExt, Router, response};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};

use crate::common::{self, Client, on_both_backends};
use crate::support::{Count, chunked, echo, head, pattern, pause, request, serve};

const CHUNKED: &str = "Transfer-Encoding: chunked";
const EXPECT: &str = "Expect: 100-continue";

/// What the kernel's buffers on both ends of a loopback connection can hold, and some more.
const IN_FLIGHT: usize = 48 << 20;

fn uploads() -> Router {
    Router::new()
        .get("/next", |_req, reply| reply.text("next"))
        .get("/smuggled", |_req, reply| reply.text("smuggled"))
        .post_async("/echo", echo)
        .post_async("/ignore", async |_req| Ok(response::text("ignored")))
        .post_async("/ignore/later", async |_req| {
            pause(20).await;
            Ok(response::text("ignored"))
        })
        .post_async("/ignore/rest", async |mut req| {
            req.body_mut().chunk().await?;
            Ok(response::text("ignored"))
        })
        .merge(
            Router::new()
                .post_async("/pipe", async |req| Ok(Response::new(Body::new(req.into_body()))))
                .max_body(usize::MAX),
        )
}

/// `/{how}` sends `start`, and then breaks off in that way.
fn breaking() -> Router {
    Router::new().get_async("/{how}", async |req| {
        let how = req.param("how")?.into_owned();
        let mut response = Response::builder();
        if how == "short" || req.uri().query().is_some() {
            response = response.header("content-length", 10);
        }
        let end = stream::once(async move {
            pause(10).await;
            match &*how {
                "error" => Err(io::Error::other("as the test wants")),
                "short" => Ok(""),
                "long" => Ok("more than was promised"),
                _ => panic!("as the test wants"),
            }
        });
        Ok(response.body(Body::from_stream(stream::iter([Ok("start")]).chain(end)))?)
    })
}

/// An endless download. `made` counts its bytes, and `live` its streams.
fn endless(made: &Count, live: &Count) -> impl Fn() -> Router + Send + Sync + use<> {
    let counts = (made.clone(), live.clone());
    move || {
        let (made, live) = counts.clone();
        uploads().get_async("/", async move |_req| {
            let (made, held) = (made.clone(), live.hold());
            Ok(Response::new(Body::from_stream(stream::repeat_with(move || {
                let _ = &held;
                made.add(8192);
                Ok::<_, Infallible>(vec![0; 8192])
            }))))
        })
    }
}

on_both_backends!(
    fn each_piece_of_a_body_goes_through_before_the_next_exists(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        assert_eq!(client.send(head("POST /pipe", &[CHUNKED])).head().status, 200);
        for event in ["data: one\n\n", "data: two\n\n"] {
            client.send(format!("{:x}\r\n{event}\r\n", event.len()));
            assert_eq!(client.chunk().unwrap().unwrap(), event.as_bytes());
        }
        assert_eq!(client.send("0\r\n\r\n").chunk().unwrap(), None);
    }

    fn large_body_streams_both_ways_intact(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        let body = pattern(8 << 20);
        let in_chunks =
            [head("POST /pipe", &[CHUNKED]).into_bytes(), chunked(&body, 70_001)].concat();
        for bytes in [request("POST /pipe", &[], &body), in_chunks] {
            let mut stream = client.stream().try_clone().unwrap();
            let writer = thread::spawn(move || stream.write_all(&bytes).unwrap());
            assert!(client.response().body == body);
            writer.join().unwrap();
        }
        assert_eq!(client.get("/next").text(), "next");
    }

    fn body_that_trickles_arrives_whole(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        for byte in
            [head("POST /echo", &[CHUNKED]).into_bytes(), chunked(b"drop by drop", 5)].concat()
        {
            client.send([byte]);
            thread::sleep(Duration::from_micros(200));
        }
        assert_eq!(client.response().text(), "drop by drop");
    }

    fn body_can_be_read_on_another_thread(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().post_async("/", async |req| {
                let runtime = tokio::runtime::Handle::current();
                let read = move || runtime.block_on(req.into_body().bytes());
                Ok(Response::new(tokio::task::spawn_blocking(read).await??.into()))
            })
        });
        let body = pattern(1 << 20);
        assert!(client.post("/", &body).body == body);
    }

    fn trailers_go_both_ways(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            uploads().get_async("/", async |_req| {
                let mut trailers = HeaderMap::new();
                trailers.insert("x-sum", HeaderValue::from_static("7"));
                let frames =
                    Full::new(Bytes::from("body")).with_trailers(async { Some(Ok(trailers)) });
                Ok(Response::new(Body::new(http_body_util::StreamBody::new(
                    http_body_util::BodyStream::new(frames),
                ))))
            })
        });
        let response = client.get("/");
        assert_eq!((response.text(), response.header("x-sum")), ("body", Some("7")));
        client.send(head("POST /pipe", &[CHUNKED]) + "2\r\nhi\r\n0\r\nX-Sum: 9\r\n\r\n");
        let response = client.response();
        assert_eq!((response.text(), response.header("x-sum")), ("hi", Some("9")));
    }

    fn empty_piece_does_not_end_a_stream(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().get_async("/", async |_req| {
                let pieces = ["a"].into_iter().chain([""; 1000]).chain(["b"]);
                Ok(Response::new(Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)))))
            })
        });
        assert_eq!(client.get("/").text(), "ab");
        let old = client.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").response();
        assert_eq!((old.text(), old.header("transfer-encoding")), ("ab", None));
    }

    fn download_waits_for_its_reader_and_ends_with_it(backend: Backend) {
        let (made, live) = (Count::default(), Count::default());
        let (server, mut client) = serve(backend, endless(&made, &live));
        client.send(head("GET /", &[]));
        let stalled = made.settled();
        assert!(stalled < IN_FLIGHT, "{stalled} bytes were made for nobody");
        assert_eq!(Client::connect(server.local_addr()).get("/next").text(), "next");
        io::copy(&mut client.0.by_ref().take(stalled as u64 + (1 << 20)), &mut io::sink()).unwrap();
        assert!(made.get() > stalled);
        drop(client);
        live.reaches(0);
    }

    fn download_that_nobody_reads_is_cut_off(backend: Backend) {
        let (made, live) = (Count::default(), Count::default());
        let limits = common::limits().write_timeout(Duration::from_millis(200));
        let server =
            common::start(common::server(backend).limits(|_| limits), endless(&made, &live));
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.send(head("GET /", &[])).head().status, 200);
        live.reaches(0);
    }

    fn head_does_not_run_a_stream(backend: Backend) {
        let (made, live) = (Count::default(), Count::default());
        let (_server, mut client) = serve(backend, endless(&made, &live));
        assert_eq!(client.send(head("HEAD /", &[])).head().status, 200);
        assert_eq!(client.get("/next").text(), "next");
        assert_eq!((made.get(), live.get()), (0, 0));
    }

    fn upload_waits_for_its_handler(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            let hold = async |req| {
                let _unread = req;
                std::future::pending().await
            };
            Router::new().post_async("/", hold).max_body(usize::MAX)
        });
        client.send(head("POST /", &["Content-Length: 1000000000"]));
        client.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let sent = io::copy(&mut io::repeat(0).take(IN_FLIGHT as u64), &mut client.stream());
        assert_eq!(sent.unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    fn body_that_breaks_off_cannot_pass_for_complete(backend: Backend) {
        let (server, _) = serve(backend, breaking);
        for target in ["/error", "/error?sized", "/panic", "/panic?sized", "/short", "/long?sized"]
        {
            let mut client = Client::connect(server.local_addr());
            client.send(head(&format!("GET {target}"), &[]).repeat(2));
            let error = client.try_response().expect_err(target);
            assert_eq!(error.kind(), ErrorKind::UnexpectedEof, "{target}");
        }
    }

    fn body_that_breaks_off_resets_an_http_1_0_client(backend: Backend) {
        let (_server, mut client) = serve(backend, breaking);
        let error = client.send("GET /error HTTP/1.0\r\n\r\n").try_response().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }

    fn upload_that_is_cut_short_is_an_error_for_the_handler(backend: Backend) {
        let (server, _) = serve(backend, uploads);
        for (field, part) in [("Content-Length: 9", "half"), (CHUNKED, "4\r\nhalf\r\n")] {
            let mut client = Client::connect(server.local_addr());
            client.send(head("POST /echo", &[field]) + part).half_close();
            assert_eq!(client.response().status, 400);
            client.expect_close();
        }
    }

    fn malformed_chunk_gives_a_400_and_ends_the_connection(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        client
            .send(head("POST /echo", &[CHUNKED]) + "2\r\nhi\r\n\r\n" + &head("GET /smuggled", &[]));
        assert_eq!(client.response().status, 400);
        client.expect_close();
    }

    fn upload_that_stalls_gives_a_408(backend: Backend) {
        let limits = common::limits().body_timeout(Duration::from_millis(100));
        let server = common::start(common::server(backend).limits(|_| limits), uploads);
        let mut client = Client::connect(server.local_addr());
        assert_eq!(
            client.send(head("POST /echo", &["Content-Length: 9"]) + "half").response().status,
            408
        );
        client.expect_close();
    }

    fn streamed_body_has_the_default_limit(backend: Backend) {
        let (server, _) = serve(backend, uploads);
        for (len, status) in [((1 << 20) - 1, 200), (1 << 20, 200), ((1 << 20) + 1, 413)] {
            let body = vec![b'x'; len];
            let connect = || Client::connect(server.local_addr());
            assert_eq!(connect().post("/echo", &body).status, status, "{len} with a length");
            let response = connect()
                .send(head("POST /echo", &[CHUNKED]))
                .send(chunked(&body, 9000))
                .response();
            assert_eq!(response.status, status, "{len} in chunks");
        }
    }

    fn unread_body_never_becomes_the_next_request(backend: Backend) {
        let (server, _) = serve(backend, uploads);
        for target in ["POST /ignore", "POST /ignore/later", "POST /ignore/rest"] {
            for copies in [1, 500, 10_000] {
                let body = head("GET /smuggled", &[]).repeat(copies).into_bytes();
                let in_chunks =
                    [head(target, &[CHUNKED]).into_bytes(), chunked(&body, 1000)].concat();
                for bytes in [request(target, &[], &body), in_chunks] {
                    let mut client = Client::connect(server.local_addr());
                    // The answer comes while some of the body is still held back.
                    let (early, late) = bytes.split_at(bytes.len() - body.len() + 10);
                    let response = client.send(early).response();
                    assert_eq!(response.text(), "ignored");
                    client.send(late).send(head("GET /next", &[])).half_close();
                    if response.header("connection") != Some("close") {
                        assert_eq!(client.response().text(), "next");
                    }
                    client.expect_close();
                }
            }
        }
    }

    fn short_unread_body_keeps_the_connection(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        assert_eq!(
            client.send(head("POST /ignore", &["Content-Length: 4"])).response().text(),
            "ignored"
        );
        assert_eq!(client.send("body").get("/next").text(), "next");
    }

    fn continue_is_sent_when_the_handler_reads(backend: Backend) {
        let (_server, mut client) = serve(backend, uploads);
        for (target, field, body) in [
            ("POST /echo", "Content-Length: 2", "hi"),
            ("POST /echo", CHUNKED, "2\r\nhi\r\n0\r\n\r\n"),
            ("POST /pipe", "Content-Length: 2", "hi"),
        ] {
            assert_eq!(client.send(head(target, &[EXPECT, field])).response().status, 100);
            assert_eq!(client.send(body).response().text(), "hi");
        }
    }

    fn continue_is_not_sent_for_a_body_that_is_not_wanted(backend: Backend) {
        let (server, _) = serve(backend, uploads);
        for (target, len, status) in
            [("/ignore", 2, 200), ("/ignore/later", 2, 200), ("/echo", 2 << 20, 413)]
        {
            let mut client = Client::connect(server.local_addr());
            client.send(head(
                &format!("POST {target}"),
                &[EXPECT, &format!("Content-Length: {len}")],
            ));
            let response = client.response();
            assert_eq!((response.status, response.header("connection")), (status, Some("close")));
            client.expect_close();
        }
    }
);
