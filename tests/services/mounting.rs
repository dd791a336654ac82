//! An axum app behaves in one way, under `corelane::serve` and on corelane's own router.

#![cfg(feature = "axum")]

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::routing::{get, post};
use corelane::{Backend, Bytes, RequestBody, Server};
use futures_util::StreamExt;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tower::Layer;
use tower_http::timeout::TimeoutLayer;

use crate::common::{self, Client, PATIENCE, on_both_backends};
use crate::drop_in::Program;
use crate::support::{Count, head, pattern, pause, serve};

/// Runs `test` with the address of `app`, for each way to mount it.
fn however_mounted(
    backend: Backend,
    app: Router,
    change: impl Fn(Server) -> Server,
    test: impl Fn(SocketAddr),
) {
    test(Program::with(backend, app.clone(), &change).address);
    let mounts: [fn(Router) -> corelane::Router; 6] = [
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
        |app| {
            corelane::Router::new().fallback_service(app).wrap_async(async |req, next| {
                pause(1).await;
                Ok(next.run(req).await)
            })
        },
        |app| corelane::Router::new().fallback_service(app).on_shutdown(async || {}),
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

/// A body that states its length, and gives its pieces from the last to the first.
struct Pieces(Vec<&'static str>);

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop().map(|piece| Ok(Frame::data(piece.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.concat().len() as u64)
    }
}

pub fn uploads() -> Router {
    let collect = async |body: Bytes| body.len().to_string();
    Router::new()
        .route("/collect", post(collect))
        .route("/unlimited", post(collect).layer(DefaultBodyLimit::disable()))
        .route("/stream", post(count_streamed))
}

pub fn is_on_worker() -> bool {
    let name = std::thread::current().name().map(str::to_owned).unwrap_or_default();
    name.strip_prefix("corelane-").is_some_and(|index| index.parse::<u32>().is_ok())
}

/// Blocks on a timer, as code does that bridges from sync to async.
fn bridge() -> &'static str {
    block_in_place(|| Handle::current().block_on(pause(1)));
    "bridged"
}

on_both_backends!(
    fn block_in_place_works_in_a_handler_and_in_its_tasks(backend: Backend) {
        let after_wait = async || {
            pause(1).await;
            bridge()
        };
        let app = Router::new()
            .route("/at-once", get(async || bridge()))
            .route("/after-wait", get(after_wait))
            .route("/task", get(async || tokio::spawn(async { bridge() }).await.unwrap()))
            .route("/id", get(async || (tokio::task::id(), "bridged").1));
        let test = |address| {
            for path in ["/at-once", "/after-wait", "/task", "/id"] {
                assert_eq!(Client::connect(address).get(path).text(), "bridged", "{path}");
            }
        };
        however_mounted(backend, app, |it| it, test);
    }

    fn handler_may_block_on_a_body_that_is_still_arriving(backend: Backend) {
        let begun = Count::default();
        let count = begun.clone();
        let read = async move |request: Request| {
            let _held = count.hold();
            block_in_place(|| Handle::current().block_on(count_streamed(request)))
        };
        let test = |address| {
            let mut client = Client::connect(address);
            client.send(head("POST /", &["Content-Length: 4"]));
            begun.reaches(1);
            assert_eq!(client.send("late").response().text(), "4");
        };
        however_mounted(backend, Router::new().route("/", post(read)), |it| it, test);
    }

    fn handler_may_block_on_a_lock_that_a_waiting_handler_holds(backend: Backend) {
        let (lock, begun) = (Arc::new(tokio::sync::Mutex::new(())), Count::default());
        let (theirs, holder, taker) = (Arc::clone(&lock), begun.clone(), begun.clone());
        let hold = async move || {
            let _held = (theirs.lock().await, holder.hold());
            while holder.get() < 2 {
                pause(1).await;
            }
        };
        let take = async move || {
            let _held = taker.hold();
            drop(block_in_place(|| lock.blocking_lock()));
        };
        let app = Router::new().route("/hold", get(hold)).route("/take", get(take));
        let test = |address| {
            let mut holder = Client::connect(address);
            holder.send(head("GET /hold", &[]));
            begun.reaches(1);
            assert_eq!(Client::connect(address).get("/take").status, 200);
            assert_eq!(holder.response().status, 200);
        };
        however_mounted(backend, app, |it| it.workers(1), test);
    }

    fn handler_may_block_until_another_request_of_its_worker_comes(backend: Backend) {
        let (stuck, gate) = (Count::default(), Count::default());
        let (count, closed) = (stuck.clone(), gate.clone());
        let wait = async move || {
            let _held = count.hold();
            block_in_place(|| common::eventually("the gate opens", || closed.get() == 0));
        };
        let app = Router::new().route("/wait", get(wait)).route("/quick", get(async || ()));
        let test = |address| {
            let [mut waiting, mut quick] = [(); 2].map(|()| Client::connect(address));
            // It blocks at its first call, and again after many that were over at once.
            for brief_calls in [0, 300] {
                assert!((0..brief_calls).all(|_| waiting.get("/wait").status == 200));
                let shut = gate.hold();
                waiting.send(head("GET /wait", &[]));
                stuck.reaches(1);
                assert_eq!((quick.get("/quick").status, stuck.get()), (200, 1));
                drop(shut);
                assert_eq!(waiting.response().status, 200);
            }
        };
        however_mounted(backend, app, |it| it.workers(1), test);
    }

    fn costly_kind_of_request_leaves_the_worker_to_the_others(backend: Backend) {
        let (stuck, gate) = (Count::default(), Count::default());
        let (count, closed) = (stuck.clone(), gate.clone());
        let report = async move || {
            let _held = count.hold();
            std::thread::sleep(Duration::from_millis(30));
            common::eventually("the gate opens", || closed.get() == 0);
        };
        let app = Router::new().route("/report/{id}", get(report));
        let test = |address| {
            let [mut slow, mut quick] = [(); 2].map(|()| Client::connect(address));
            assert_eq!([quick.get("/").status, slow.get("/report/1").status], [404, 200]);
            let shut = gate.hold();
            slow.send(head("GET /report/2", &[]));
            stuck.reaches(1);
            // The server refuses this itself, so the answer needs no thread of the pool's.
            assert_eq!(quick.send(head("GET /", &["Host: other"])).response().status, 400);
            assert_eq!(stuck.get(), 1);
            drop(shut);
            assert_eq!(slow.response().status, 200);
        };
        however_mounted(backend, app, |it| it.workers(1), test);
    }

    fn cheap_kind_of_request_stays_on_the_worker(backend: Backend) {
        let place = async |request: Request| {
            if request.uri().query() == Some("costly") {
                std::thread::sleep(Duration::from_millis(30));
            }
            is_on_worker().to_string()
        };
        let app = Router::new().fallback(place);
        let program = Program::start(backend, app.clone());
        let (_plain, plain) = serve(backend, {
            let app = app.clone();
            move || corelane::Router::new().fallback_service(app.clone())
        });
        let (_mixed, mixed) = serve(backend, move || {
            corelane::Router::new().fallback_service(app.clone()).on_shutdown(async || {})
        });
        for mut client in [program.connect(), plain, mixed] {
            let mut is_in_place = |target: &str| client.get(target).text() == "true";
            for path in ["/turns", "/stays"] {
                assert!(!is_in_place(path));
                // On a busy machine a cheap call can be slow too, and is then away for a while.
                assert!((0..20_000).any(|_| is_in_place(path)));
            }
            assert!((0..20_000).any(|_| is_in_place("/turns")));
            is_in_place("/turns?costly");
            assert!(!is_in_place("/turns"));
            assert!((0..20_000).any(|_| is_in_place("/stays")));
        }
    }

    fn wait_for_the_pool_counts_as_queue_delay(backend: Backend) {
        let (calls, gate) = (Count::default(), Count::default());
        let (count, closed) = (calls.clone(), gate.clone());
        let report = async move || {
            count.add(1);
            std::thread::sleep(Duration::from_millis(30));
            common::eventually("the gate opens", || closed.get() == 0);
        };
        let limit = Duration::from_millis(300);
        let test = |address| {
            let [mut first, mut late, mut call] = [(); 3].map(|()| Client::connect(address));
            assert_eq!(first.get("/").status, 200);
            let (shut, before) = (gate.hold(), calls.get());
            // This takes the pool's one thread.
            first.send(head("GET /", &[]));
            calls.reaches(before + 1);
            late.send(head("GET /", &[]));
            call.send(head("GET /", &["Content-Type: application/grpc"]));
            std::thread::sleep(limit * 3 / 2);
            drop(shut);
            let (late, call) = (late.response(), call.response());
            assert_eq!([first.response().status, late.status, call.status], [200, 503, 503]);
            assert_eq!([late.header("retry-after"), call.header("retry-after")], [Some("1"); 2]);
            assert_eq!((call.text(), calls.get()), ("", before + 1));
        };
        let change = |it: Server| it.workers(1).limits(|it| it.max_queue_delay(limit));
        however_mounted(backend, Router::new().route("/", get(report)), change, test);
    }

    fn overloaded_pool_sheds_the_requests_of_clients_that_have_closed(backend: Backend) {
        let app = Router::new().fallback(async || std::thread::sleep(Duration::from_millis(50)));
        let change = |it: Server| it.workers(1).cancel_on_close(false);
        let program = Program::with(backend, app, change);
        let mut clients: Vec<_> = (0..60).map(|_| program.connect()).collect();
        let stays = |index: usize| index % 10 == 9;
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(head("GET /", &[]));
            if !stays(index) {
                client.half_close();
            }
        }
        let statuses: Vec<_> = clients.iter_mut().map(|it| it.response().status).collect();
        assert!(statuses.iter().enumerate().all(|(index, &it)| it == 200 || !stays(index)));
        let count = |status| statuses.iter().filter(|&&it| it == status).count();
        assert!(count(200) > 6 && count(503) > 20, "{statuses:?}");
    }

    fn pool_that_one_handler_has_blocked_sheds_nothing(backend: Backend) {
        let begun = Count::default();
        let count = begun.clone();
        let block = async move || {
            count.add(1);
            std::thread::sleep(Duration::from_millis(1300));
        };
        let app = Router::new().route("/block", get(block)).route("/", get(async || ()));
        let program = Program::with(backend, app, |it| it.workers(1).cancel_on_close(false));
        let mut clients: Vec<_> = (0..20).map(|_| program.connect()).collect();
        clients[0].send(head("GET /block", &[]));
        begun.reaches(1);
        for client in &mut clients[1..] {
            client.send(head("GET /", &[])).half_close();
        }
        assert!(clients.iter_mut().all(|client| client.response().status == 200));
    }

    fn panic_after_a_wait_gives_a_500(backend: Backend) {
        async fn panics() {
            pause(1).await;
            panic!("as the test wants");
        }
        let test = |address| {
            let mut client = Client::connect(address);
            assert_eq!([client.get("/").status, client.get("/other").status], [500, 404]);
        };
        however_mounted(backend, Router::new().route("/", get(panics)), |it| it, test);
    }

    fn body_of_a_stated_length_may_come_in_pieces(backend: Backend) {
        let pieces = async || {
            let body = Pieces(vec!["llo", "he"]);
            axum::response::Response::new(axum::body::Body::new(body))
        };
        let test = |address| assert_eq!(Client::connect(address).get("/").text(), "hello");
        however_mounted(backend, Router::new().route("/", get(pieces)), |it| it, test);
    }

    fn local_service_stays_on_its_worker_and_need_not_be_send(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            corelane::Router::new().fallback_local_service(tower::service_fn(async |_request| {
                let before = Rc::new(is_on_worker());
                pause(1).await;
                let body = corelane::Body::from(format!("{before} {}", is_on_worker()));
                Ok::<_, Infallible>(corelane::http::Response::new(body))
            }))
        });
        assert_eq!(client.get("/").text(), "true true");
    }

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
        let app = Router::new().route("/", get(async || pause(50).await));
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
            |it| it.limits(|it| it.max_memory(2 << 20)),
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
