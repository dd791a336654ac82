//! Async handlers under `TestClient`.

use std::convert::Infallible;
use std::time::Duration;

use corelane::http::{Request, Response};
use corelane::{Body, RequestExt, Router, TestClient, response};
use futures_util::{StreamExt, stream};

use crate::support::{echo, pattern, pause};

fn client() -> TestClient {
    let router = Router::new()
        .post_async("/echo", echo)
        .get_async("/ready", async |_req| Ok(response::text("ready")))
        .get_async("/waits", async |_req| {
            pause(5).await;
            Ok(response::text(tokio::task::spawn_blocking(|| "waited").await?))
        })
        .get_async("/panics", async |_req| {
            pause(1).await;
            panic!("as the test wants")
        })
        .get_async("/stream", async |_req| {
            let pieces = stream::iter(["a", "b", "c"]).then(async |piece| {
                pause(1).await;
                Ok::<_, Infallible>(piece)
            });
            Ok(Response::new(Body::from_stream(pieces)))
        });
    TestClient::new(router)
}

fn get(target: &str) -> Request<&'static str> {
    Request::get(target).body("").unwrap()
}

#[test]
fn handler_that_never_waits_needs_no_runtime() {
    assert_eq!(client().get("/ready").body(), b"ready");
}

#[tokio::test]
async fn send_async_runs_handlers_that_wait() {
    let mut client = client();
    assert_eq!(client.send_async(get("/waits")).await.body(), b"waited");
    assert_eq!(client.send_async(get("/panics")).await.status(), 500);
    assert_eq!(client.send_async(get("/stream")).await.body(), b"abc");
}

#[tokio::test]
async fn send_async_delivers_a_body_up_to_the_limit() {
    let mut client = client();
    let post = |len| Request::post("/echo").body(pattern(len)).unwrap();
    assert!(*client.send_async(post(1 << 20)).await.body() == pattern(1 << 20));
    assert_eq!(client.send_async(post((1 << 20) + 1)).await.status(), 413);
}

#[test]
#[should_panic = "use `send_async`"]
fn send_names_the_cure_for_a_handler_that_waits() {
    let router = Router::new().get_async("/", async |_req| std::future::pending().await);
    TestClient::new(router).get("/");
}

#[test]
fn requests_come_from_the_peer_and_meet_the_limits() {
    let router = Router::new().post("/", |req, reply| reply.display(req.peer_addr().unwrap()));
    let mut client = TestClient::new(router)
        .peer_addr("[2001:db8::1]:7".parse().unwrap())
        .limits(|limits| limits.max_body(4));
    assert_eq!(client.send(Request::post("/").body("four").unwrap()).body(), b"[2001:db8::1]:7");
    assert_eq!(client.send(Request::post("/").body("five!").unwrap()).status(), 413);
}

#[tokio::test]
async fn timeouts_fire_as_on_a_server() {
    let router = || {
        let slow = async |_req| {
            pause(20_000).await;
            Ok(response::text("late"))
        };
        Router::new()
            .get_async("/slow", slow)
            .get_async("/stuck", async |_req| std::future::pending().await)
            .handler_timeout(Duration::from_millis(5))
            .post("/", |_req, reply| reply.empty())
    };
    assert_eq!(TestClient::new(router()).send_async(get("/slow")).await.status(), 503);

    let mut client =
        TestClient::new(router()).limits(|limits| limits.body_timeout(Duration::from_millis(5)));
    assert_eq!(client.send_async(get("/stuck")).await.status(), 503);
    let cut_short = Request::post("/").header("content-length", 9).body("half").unwrap();
    assert_eq!(client.send_async(cut_short).await.status(), 408);
}

#[tokio::test]
async fn open_stream_hears_what_later_requests_publish_until_it_is_dropped() {
    let topic = tokio::sync::broadcast::Sender::<Vec<u8>>::new(4);
    let (publisher, subscribers) = (topic.clone(), topic.clone());
    let router = Router::new()
        .post("/", move |req, reply| reply.display(publisher.send(req.body().into())?))
        .get_async("/", async move |_req| {
            let events = stream::unfold(topic.subscribe(), async |mut receiver| {
                Some((receiver.recv().await, receiver))
            });
            Ok(Response::new(Body::from_stream(events)))
        });
    let mut client = TestClient::new(router);
    let mut first = client.open(get("/")).await.into_body();
    let mut second = client.open(get("/")).await.into_body();
    for event in ["one", "two"] {
        let publish = async {
            pause(1).await;
            client.send(Request::post("/").body(event).unwrap())
        };
        let (first, second, _) = tokio::join!(first.chunk(), second.chunk(), publish);
        assert_eq!([first.unwrap(), second.unwrap()], [event, event]);
    }
    drop(first);
    assert_eq!(subscribers.receiver_count(), 1);
}

#[tokio::test]
async fn endless_stream_of_large_pieces_is_read_piece_by_piece() {
    let pieces = || stream::repeat(Ok::<_, Infallible>(pattern(100_000)));
    let router = Router::new()
        .get_async("/", async move |_req| Ok(Response::new(Body::from_stream(pieces()))));
    let mut body = TestClient::new(router).open(get("/")).await.into_body();
    for _ in 0..5 {
        assert!(body.chunk().await.unwrap() == pattern(100_000));
    }
}

#[test]
fn extensions_reach_both_kinds_of_handler_with_their_own_request_alone() {
    let router = Router::new()
        .post("/inline", |req, reply| reply.json(&req.extension::<u8>()))
        .post_async("/async", async |req| response::json(&req.extension::<u8>()));
    let mut client = TestClient::new(router);
    for path in ["/inline", "/async"] {
        assert_eq!(client.send(Request::post(path).extension(7u8).body("").unwrap()).body(), b"7");
        assert_eq!(client.send(Request::post(path).body("").unwrap()).body(), b"null");
    }
}

#[cfg(feature = "tls")]
#[test]
fn a_test_chooses_tls_the_server_name_and_the_client_certificate() {
    let client = || {
        TestClient::new(Router::new().get("/", |req, reply| {
            let link = req.connection();
            reply.json(&(link.is_tls(), link.server_name(), link.peer_certificates().len()))
        }))
    };
    let pem = include_str!("../fixtures/tls/ec.pem");
    assert_eq!(client().get("/").body(), b"[false,null,0]");
    assert_eq!(client().tls(None).get("/").body(), b"[true,null,0]");
    let mut known = client().client_certificate(pem).tls(Some("Shop.example"));
    assert_eq!(known.get("/").body(), br#"[true,"shop.example",2]"#);
}

#[test]
fn a_test_chooses_the_listener() {
    let staff = Router::new().get("/purge", |_req, reply| reply.empty());
    let mut client = TestClient::new(Router::new().listener("staff", staff));
    assert_eq!(client.get("/purge").status(), 404);
    assert_eq!(client.listener("staff").get("/purge").status(), 200);
}
