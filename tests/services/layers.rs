//! tower layers around routes, and services under a prefix.

use std::time::Duration;

use axum::middleware::{Next, from_fn};
use corelane::http::{Request, Uri};
use corelane::{Limits, RequestBody, RequestExt, Router, StatusCode, TestClient, response};
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::map_response_body::MapResponseBodyLayer;
use tower_http::timeout::TimeoutLayer;

use crate::common::{self, Client, on_both_backends};
use crate::middleware::{send, values};
use crate::support::{chunked, echo, head, serve};

fn echoes() -> Router {
    Router::new().post("/inline", |req, reply| reply.bytes(req.body())).post_async("/async", echo)
}

/// It hides both bodies behind other types, as tower-http's tracing and limits do.
pub fn behind_boxes(router: Router) -> Router {
    let boxes = ServiceBuilder::new()
        .map_request(|req: Request<RequestBody>| req.map(axum::body::Body::new))
        .layer(MapResponseBodyLayer::new(axum::body::Body::new));
    router.layer(boxes)
}

#[tokio::test]
async fn cors_covers_its_group_with_preflights_and_errors() {
    let group = echoes().max_body(4).layer(CorsLayer::permissive());
    let client = &mut TestClient::new(Router::new().nest("/api", group).merge(echoes()));
    for kind in ["inline", "async"] {
        for (method, body, status) in
            [("POST", "1234", 200), ("POST", "12345", 413), ("OPTIONS", "", 200), ("PUT", "", 405)]
        {
            let response = send(client, &format!("{method} /api/{kind}"), body).await;
            assert_eq!(response.status(), status);
            assert_eq!(values(&response, "access-control-allow-origin"), "*");
        }
        let outside = send(client, &format!("POST /{kind}"), "").await;
        assert_eq!(values(&outside, "access-control-allow-origin"), "");
    }
}

#[tokio::test]
async fn layer_that_needs_send_and_other_bodies_fits() {
    let sign_in = from_fn(async |mut req: axum::extract::Request, next: Next| {
        let greeting = format!("{} at {}", req.param("name").unwrap(), req.matched_path().unwrap());
        req.extensions_mut().insert(greeting);
        next.run(req).await
    });
    let adapted = ServiceBuilder::new()
        .map_request(|req: Request<RequestBody>| req.map(axum::body::Body::new))
        .layer(sign_in);
    let router = Router::new()
        .post("/{name}", |req, reply| reply.json(&(req.extensions().get::<String>(), req.body())))
        .layer(adapted);
    let response = send(&mut TestClient::new(router), "POST /ada", "!").await;
    assert_eq!(response.body(), r#"["ada at /{name}",[33]]"#);
    assert_eq!(values(&response, "content-length"), "23");
}

#[tokio::test]
async fn layer_may_answer_or_fail_in_the_handlers_place() {
    let stuck = || Router::new().get_async("/", async |_req| std::future::pending().await);
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::ZERO);
    let failure = ServiceBuilder::new().map_result(|result: Result<_, _>| {
        result.ok().filter(|_| false).ok_or(corelane::BoxError::from("as the test wants"))
    });
    let router = Router::new()
        .nest("/answers", stuck().layer(timeout))
        .nest("/fails", echoes().layer(failure))
        .handle_error(|error, reply| reply.json(error.message()));
    let client = &mut TestClient::new(router);
    assert_eq!(send(client, "GET /answers", "").await.status(), 504);
    assert_eq!(send(client, "POST /fails/inline", "").await.body(), r#""Internal Server Error""#);
}

#[tokio::test]
async fn nested_service_sees_the_path_below_its_prefix() {
    let app = axum::Router::new().fallback(async |uri: Uri| uri.to_string());
    let inner = Router::new()
        .nest_service("/old/", app.clone())
        .get_async("/old/mine", async |_req| Ok(response::text("mine")));
    let router = Router::new().nest("/{tenant}", inner).nest_service("/", app);
    let client = &mut TestClient::new(router);
    for (line, seen) in [
        ("GET /a/old", "/"),
        ("GET /a/old/?q=/", "/?q=/"),
        ("GET /a/old/x%2Fy/z?q", "/x%2Fy/z?q"),
        ("GET /a/old/mine", "mine"),
        ("PUT /a/old/mine", "/mine"),
        ("GET /a/older", "/a/older"),
    ] {
        assert_eq!(send(client, line, "").await.body(), seen, "{line}");
    }
}

on_both_backends!(
    fn limit_of_a_layer_gives_a_413(backend: Backend) {
        for kind in ["inline", "async"] {
            let (_server, mut client) =
                serve(backend, || echoes().layer(RequestBodyLimitLayer::new(4)));
            let head = head(&format!("POST /{kind}"), &["Transfer-Encoding: chunked"]);
            assert_eq!(client.send(&head).send(chunked(b"1234", 2)).response().text(), "1234");
            assert_eq!(
                client.send([head.as_bytes(), &chunked(b"12345", 2)].concat()).response().status,
                413
            );
        }
    }

    fn body_behind_a_layer_is_buffered_under_the_servers_limits(backend: Backend) {
        let limits = |limits: Limits| limits.body_total_timeout(Duration::from_millis(50));
        let server =
            common::start(common::server(backend).limits(limits), || behind_boxes(echoes()));
        let mut client = Client::connect(server.local_addr());
        let response = client.send(head("POST /async", &["Content-Length: 2"]) + "1").response();
        assert_eq!(response.status, 408);
    }
);

#[cfg(feature = "websocket")]
on_both_backends!(
    fn websocket_crosses_a_layer_that_wraps_bodies(backend: Backend) {
        let (server, _client) = serve(backend, || {
            behind_boxes(Router::new().get_async("/", async |req| {
                Ok(corelane::websocket::Upgrade::new(&req)?.accept(async |mut socket| {
                    socket.send(corelane::websocket::Message::Text("hello".into())).await.unwrap();
                }))
            }))
        });
        let stream = std::net::TcpStream::connect(server.local_addr()).unwrap();
        let (mut socket, _) = tungstenite::client("ws://test/", stream).unwrap();
        assert_eq!(socket.read().unwrap().to_text().unwrap(), "hello");
    }
);

#[cfg(feature = "files")]
#[tokio::test]
async fn nested_files_are_served_behind_a_layer() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a b.txt"), "text").unwrap();
    let files = corelane::Files::new(folder.path()).unwrap().router();
    let router = Router::new().nest("/assets", files).handle_error(|_, reply| reply.text("shaped"));
    let client = &mut TestClient::new(behind_boxes(router));
    let requests = async {
        // The second is answered inline, from the cache.
        for _ in 0..2 {
            assert_eq!(send(client, "GET /assets/a%20b.txt", "").await.body(), "text");
        }
        assert_eq!(send(client, "GET /assets", "").await.status(), 301);
        assert_eq!(send(client, "GET /assets/none", "").await.body(), "shaped");
        assert_eq!(send(client, "PUT /assets/none", "").await.body(), "shaped");
    };
    tokio::task::LocalSet::new().run_until(requests).await;
}
