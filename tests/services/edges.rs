//! Where wrappers, limits and async handlers meet.

use std::sync::mpsc;
use std::time::Duration;

use corelane::http::Request;
use corelane::{Router, TestClient, response};

use crate::common::{self, Client, on_both_backends};

#[test]
fn a_wrapper_never_sees_a_streaming_body_even_if_all_of_it_is_there() {
    let router = Router::new()
        .post_async("/", async |mut req| Ok(response::text(req.body_mut().bytes().await?)))
        .wrap(|req, reply, next| next.run(req, reply.header("Seen", req.body())));
    let response = TestClient::new(router).send(Request::post("/").body("whole").unwrap());
    assert_eq!((response.headers()["seen"].len(), &response.body()[..]), (0, &b"whole"[..]));
}

#[cfg(feature = "tower")]
#[test]
fn another_method_on_a_wrapped_path_reaches_the_app_only_through_each_wrapper_once() {
    let group = Router::new().get("/", |_req, reply| reply.empty());
    let router = Router::new()
        .nest("/admin", group.wrap(|req, reply, next| next.run(req, reply.header("Via", "inner"))))
        .fallback_service(axum::Router::new().route("/admin", axum::routing::put(async || "app")))
        .wrap(|req, reply, next| next.run(req, reply.header("Via", "outer")));
    let response = TestClient::new(router).send(Request::put("/admin").body("").unwrap());
    assert_eq!(response.body(), b"app");
    assert_eq!(Vec::from_iter(response.headers().get_all("via")), ["outer", "inner"]);
}

on_both_backends!(
    fn wrapper_can_close_the_connection_however_the_body_arrives(backend: Backend) {
        let router = || {
            Router::new()
                .post_async("/", async |mut req| Ok(response::text(req.body_mut().bytes().await?)))
                .wrap(|req, reply, next| next.run(req, reply.header("Connection", "close")))
        };
        let server = common::start(common::server(backend), router);
        let mut client = Client::connect(server.local_addr());
        let head =
            "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
        assert_eq!(client.send(head).head().status, 100);
        assert_eq!(client.send("hi").response().header("connection"), Some("close"));
        client.expect_close();
    }

    fn request_that_its_client_abandons_is_in_the_access_log(backend: Backend) {
        let log = tempfile::NamedTempFile::new().unwrap();
        let router =
            || {
                Router::new()
                    .post_async("/wait", async |mut req| {
                        Ok(response::text(req.body_mut().bytes().await?))
                    })
                    .get_async("/endless", async |_req| {
                        let blocks = futures_util::stream::repeat(
                            Ok::<_, std::convert::Infallible>(vec![0; 4096]),
                        );
                        Ok(http::Response::new(corelane::Body::from_stream(blocks)))
                    })
            };
        let server = common::start(common::server(backend).access_log(log.path()), router);
        for head in [
            "POST /wait HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1",
            "GET /endless HTTP/1.1",
        ] {
            let mut client = Client::connect(server.local_addr());
            client.send(format!("{head}\r\nHost: a\r\n\r\n")).head();
            client.reset();
        }
        server.shutdown().unwrap();
        let log = std::fs::read_to_string(log.path()).unwrap();
        assert_eq!(log.lines().count(), 2, "{log}");
        assert!(
            log.contains("/wait HTTP/1.1\" 499 0 ") && log.contains("/endless HTTP/1.1\" 200 "),
            "{log}"
        );
    }

    fn an_async_handler_sees_the_fields_that_an_inline_one_does(backend: Backend) {
        let router = || {
            Router::new()
                .get("/inline", |req, reply| {
                    reply.json(&Vec::from_iter(
                        req.headers().map(|(name, it)| (name.to_lowercase(), it)),
                    ))
                })
                .get_async("/async", async |req| {
                    response::json(&Vec::from_iter(
                        req.headers().iter().map(|(name, it)| (name.as_str(), it.as_bytes())),
                    ))
                })
        };
        let server = common::start(common::server(backend), router);
        let mut client = Client::connect(server.local_addr());
        for odd in [
            "X:v\r\n",
            "X: v \r\n",
            "X:  v\r\n",
            "X: a\tb\r\n",
            "X: é\r\n",
            "X: aé\r\n",
            "X:\n",
            "X: \r\n",
            "X: v\n",
            "X: a: b\r\n",
        ] {
            for base in ["", "http://other"] {
                let fields = format!("Host: a\r\nconnection: keep-alive\r\n{odd}Last: z\r\n\r\n");
                let [inline, not] = ["inline", "async"].map(|it| {
                    client.send(format!("GET {base}/{it} HTTP/1.1\r\n{fields}")).response().json()
                });
                assert_eq!((inline.as_array().unwrap().len(), &inline), (4, &not), "{odd:?}");
            }
        }
    }

    fn a_handler_that_has_timed_out_invites_no_body(backend: Backend) {
        let router = || {
            Router::new()
                .post_async("/", async |_req| std::future::pending().await)
                .handler_timeout(Duration::from_millis(20))
        };
        let server = common::start(common::server(backend), router);
        let head =
            "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
        let response = Client::connect(server.local_addr()).send(head).response();
        assert_eq!((response.status, response.header("connection")), (503, Some("close")));
    }

    fn a_body_counts_against_the_worker_while_its_handler_waits(backend: Backend) {
        let (collected, has_collected) = mpsc::channel();
        let router = move || {
            let collected = collected.clone();
            Router::new().post("/inline", |_req, reply| reply.empty()).post_async(
                "/wait",
                async move |mut req| {
                    let _body = req.body_mut().bytes().await?;
                    collected.send(()).unwrap();
                    std::future::pending().await
                },
            )
        };
        let server = common::start(
            common::server(backend).limits(|_| common::limits().max_memory(1_400_000)),
            router,
        );
        let (address, body) = (server.local_addr(), "b".repeat(600_000));
        let mut waiting = Client::connect(address);
        waiting.send(common::request("POST /wait", &[], &body));
        has_collected.recv_timeout(common::PATIENCE).unwrap();
        let next = std::thread::spawn(move || Client::connect(address).post("/inline", body));
        std::thread::sleep(Duration::from_millis(300));
        assert!(!next.is_finished(), "the next body waits for the memory");
        waiting.reset();
        assert_eq!(next.join().unwrap().status, 200);
    }
);
