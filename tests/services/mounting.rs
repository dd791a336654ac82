//! An axum app behaves in one way, under `corelane::serve` and on corelane's own router.

#![cfg(feature = "axum")]

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::routing::{get, post};
use corelane::{Backend, Bytes, RequestBody, Server};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use tower::Layer;
use tower_http::timeout::TimeoutLayer;

use crate::common::{self, Client, PATIENCE, on_both_backends};
use crate::drop_in::Program;
use crate::support::{Count, head, pattern, serve};

/// Runs `test` with the address of `app`, for each way to mount it.
fn however_mounted(
    backend: Backend,
    app: Router,
    change: impl Fn(Server) -> Server,
    test: impl Fn(SocketAddr),
) {
    test(Program::with(backend, app.clone(), &change).address);
    let mounts: [fn(Router) -> corelane::Router; 4] = [
        |app| corelane::Router::new().fallback_service(app),
        |app| {
            let make = app.into_make_service_with_connect_info::<SocketAddr>();
            corelane::Router::new().fallback_make_service(make)
        },
        |app| {
            let timeout = TimeoutLayer::with_status_code(corelane::StatusCode::GONE, PATIENCE);
            corelane::Router::new().fallback_service(timeout.layer(app))
        },
        |app| {
            let router = corelane::Router::new().get("/native", |_req, reply| reply.empty());
            router.fallback_service(app).wrap_async(async |req, next| Ok(next.run(req).await))
        },
    ];
    for mount in mounts {
        let app = app.clone();
        let server = common::start(change(common::server(backend)), move || mount(app.clone()));
        test(server.local_addr());
    }
}

async fn count_streamed(request: Request) -> String {
    let chunks = request.into_body().into_data_stream();
    chunks.fold(0, async |sum, chunk| sum + chunk.unwrap().len()).await.to_string()
}

pub fn uploads() -> Router {
    let collect = async |body: Bytes| body.len().to_string();
    Router::new()
        .route("/collect", post(collect))
        .route("/unlimited", post(collect).layer(DefaultBodyLimit::disable()))
        .route("/stream", post(count_streamed))
}

on_both_backends!(
    fn handler_is_dropped_when_its_client_leaves(backend: Backend) {
        let running = Count::default();
        let count = running.clone();
        let wait = async move || {
            let _held = count.hold();
            std::future::pending::<()>().await;
        };
        however_mounted(
            backend,
            Router::new().route("/", get(wait)),
            |it| it,
            |address| {
                let mut client = Client::connect(address);
                client.send(head("GET /", &[]));
                running.reaches(1);
                drop(client);
                running.reaches(0);
            },
        );
    }

    fn handler_runs_on_if_the_program_says_so(backend: Backend) {
        let app = Router::new().route("/", get(async || crate::support::pause(50).await));
        however_mounted(
            backend,
            app,
            |it| it.cancel_on_close(false),
            |address| {
                let mut client = Client::connect(address);
                client.send(head("GET /", &[])).half_close();
                assert_eq!(client.response().status, 200);
            },
        );
    }

    fn body_limit_is_the_apps_own(backend: Backend) {
        however_mounted(
            backend,
            uploads(),
            |it| it,
            |address| {
                let post = |path, len| Client::connect(address).post(path, pattern(len));
                assert_eq!(post("/collect", 2_000_000).text(), "2000000");
                assert_eq!(post("/unlimited", 5_000_000).text(), "5000000");
                let refused = post("/collect", 2_100_000);
                assert_eq!(refused.status, 413);
                assert!(refused.text().starts_with("Failed to buffer"), "{}", refused.text());
            },
        );
    }

    fn body_limit_that_the_program_gives_holds_even_if_it_is_the_default(backend: Backend) {
        however_mounted(
            backend,
            uploads(),
            |it| it.limits(|it| it.max_body(1 << 20)),
            |address| {
                let post = |len| Client::connect(address).post("/unlimited", pattern(len)).status;
                assert_eq!([post(1 << 20), post((1 << 20) + 1)], [200, 413]);
            },
        );
    }

    fn any_other_service_keeps_the_default_limit_until_it_is_raised(backend: Backend) {
        let other = || {
            corelane::Router::new().fallback_service(tower::service_fn(
                async |request: Request<RequestBody>| {
                    let len = request.into_body().collect().await.unwrap().to_bytes().len();
                    let body = axum::body::Body::from(len.to_string());
                    Ok::<_, Infallible>(axum::response::Response::new(body))
                },
            ))
        };
        let body = pattern((1 << 20) + 1);
        let (_server, mut client) = serve(backend, other);
        assert_eq!(client.post("/", &body).status, 413);
        let (_server, mut client) = serve(backend, move || other().max_body(usize::MAX));
        assert_eq!(client.post("/", &body).text(), "1048577");
    }

    fn collected_body_counts_against_memory_and_a_streamed_one_does_not(backend: Backend) {
        however_mounted(
            backend,
            uploads(),
            |it| it.limits(|it| it.max_buffered(1 << 20)),
            |address| {
                let post = |path, len| Client::connect(address).post(path, pattern(len));
                assert_eq!(post("/stream", 4_000_000).text(), "4000000");
                assert_eq!(post("/unlimited", 4_000_000).status, 400);
                let mut client = Client::connect(address);
                for _ in 0..10 {
                    assert_eq!(client.post("/unlimited", pattern(300_000)).text(), "300000");
                }
            },
        );
    }

    fn collected_body_has_a_time_in_all_and_a_streamed_one_does_not(backend: Backend) {
        let total = Duration::from_millis(200);
        let change = |server: Server| server.limits(|it| it.body_total_timeout(total));
        however_mounted(backend, uploads(), change, |address| {
            for (path, status) in [("/collect", 400), ("/stream", 200)] {
                let mut client = Client::connect(address);
                client.send(head("POST /stream", &["Content-Length: 0"])).response();
                client.send(head(&format!("POST {path}"), &["Content-Length: 20"]));
                for _ in 0..20 {
                    std::thread::sleep(total / 4);
                    let _ = client.stream().write_all(b"x");
                }
                assert_eq!(client.response().status, status, "{path}");
            }
        });
    }

    fn host_may_be_missing_but_not_repeated(backend: Backend) {
        let has_host = async |request: Request| request.headers().contains_key("host").to_string();
        however_mounted(
            backend,
            Router::new().route("/", get(has_host)),
            |it| it,
            |address| {
                let mut client = Client::connect(address);
                for target in ["/", "http://example.test"] {
                    let request = format!("GET {target} HTTP/1.1\r\n\r\n");
                    assert_eq!(client.send(request).response().text(), "false");
                }
                assert_eq!(client.send(head("GET /", &["Host: other"])).response().status, 400);
            },
        );
    }

    fn app_without_with_state_builds_its_layers_once(backend: Backend) {
        let built = Count::default();
        let count = built.clone();
        let layer = tower::layer::layer_fn(move |route: axum::routing::Route| {
            count.add(1);
            route
        });
        let app = Router::new().route("/", get(async || "hello").layer(layer));
        let (_server, mut client) =
            serve(backend, move || corelane::Router::new().fallback_service(app.clone()));
        assert_eq!(client.get("/").text(), "hello");
        let after_first = built.get();
        (0..5).for_each(|_| assert_eq!(client.get("/").text(), "hello"));
        assert_eq!(built.get(), after_first);
    }
);
