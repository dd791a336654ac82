//! Async handlers under `TestClient`.

use std::convert::Infallible;

use corelane::http::{Request, Response};
use corelane::{Body, Router, TestClient, response};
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
