//! Async handlers: what they can use, their order, and how they fail and end.

use std::cell::Cell;
use std::future::pending;
use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use corelane::http::{Response, StatusCode};
use corelane::{Error, RequestExt, Router, ServerErrorKind, response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::{self, Client, on_both_backends};
use crate::support::{Count, head, pause, serve};

fn mixed() -> Router {
    Router::new()
        .get("/inline/{n}", |req, reply| reply.display(req.param("n")?))
        .get_async("/ready/{n}", async |req| Ok(response::text(req.param("n")?.into_owned())))
        .get_async("/sleep/{n}", async |req| {
            pause(req.param_as("n")?).await;
            Ok(response::text(req.param("n")?.into_owned()))
        })
        .get_async("/panic/now", async |_req| panic!("as the test wants"))
        .get_async("/panic/later", async |_req| {
            pause(1).await;
            panic!("as the test wants")
        })
}

/// `/hang` never answers, and `live` counts its futures.
fn hanging(live: &Count) -> Router {
    let live = live.clone();
    Router::new().any_async("/hang", async move |_req| {
        let _held = live.hold();
        pending().await
    })
}

fn gets(targets: &[&str]) -> String {
    targets.iter().map(|target| head(&format!("GET {target}"), &[])).collect()
}

/// Runs `test` while another connection sends pipelined requests for `target` without a pause.
fn under_flood(address: std::net::SocketAddr, target: &str, test: impl FnOnce()) {
    let mut flooder = Client::connect(address);
    let (mut stream, batch) = (flooder.stream().try_clone().unwrap(), gets(&[target; 256]));
    let (stop, answered) = (AtomicBool::new(false), Count::default());
    let give_up = std::time::Instant::now() + common::PATIENCE * 2;
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) && std::time::Instant::now() < give_up {
                stream.write_all(batch.as_bytes()).unwrap();
            }
            stream.shutdown(std::net::Shutdown::Write).unwrap();
        });
        scope.spawn(|| {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(len @ 1..) = std::io::Read::read(&mut flooder.0, &mut buffer) {
                answered.add(len);
            }
        });
        common::eventually("the flood is answered", || answered.get() > 100_000);
        test();
        stop.store(true, Ordering::Relaxed);
    });
}

on_both_backends!(
    fn handler_sees_the_whole_request(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().put_async("/users/{name}", async |req| {
                let tags: Vec<_> = req.headers().get_all("x-tag").iter().collect();
                let query: Vec<(String, u8)> = req.query_as()?;
                let (method, uri, version) = (req.method(), req.uri(), req.version());
                let (name, peer) = (req.param("name")?, req.peer_addr().unwrap());
                Ok(response::text(format!(
                    "{method} {uri} {version:?} {name} {query:?} {tags:?} {peer}"
                )))
            })
        });
        let peer = client.stream().local_addr().unwrap();
        let response =
            client.send(head("PUT /users/J%C3%B6?n=7", &["X-Tag: a", "x-tag: b"])).response();
        let expected =
            format!(r#"PUT /users/J%C3%B6?n=7 HTTP/1.1 Jö [("n", 7)] ["a", "b"] {peer}"#);
        assert_eq!(response.text(), expected);
    }

    fn bare_characters_in_a_query_reach_the_handler(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().get_async("/", async |req| {
                response::json(&req.query_as::<Vec<(String, String)>>()?)
            })
        });
        for value in ["{a|b}", "größe", "\"<quoted>\"", "`^[]\\"] {
            assert_eq!(client.get(&format!("/?q={value}")).json()[0][1], value);
        }
    }

    fn state_need_not_be_send(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            let calls = Rc::new(Cell::new(0));
            Router::new().get_async("/", async move |_req| {
                let held = Rc::clone(&calls);
                pause(1).await;
                held.set(held.get() + 1);
                Ok(response::text(held.get().to_string()))
            })
        });
        assert_eq!([client.get("/").text(), client.get("/").text()], ["1", "2"]);
    }

    fn each_worker_builds_its_state_asynchronously(backend: Backend) {
        let built = Count::default();
        let count = built.clone();
        let server = common::server(backend).workers(2).start_async(async move |worker| {
            pause(20).await;
            let ticks = Rc::new(Cell::new(0));
            let ticker = Rc::clone(&ticks);
            tokio::task::spawn_local(async move {
                loop {
                    pause(1).await;
                    ticker.set(ticker.get() + 1);
                }
            });
            count.add(1 << worker.index());
            Ok(Router::new().get("/", move |_req, reply| reply.display(ticks.get())))
        });
        let server = server.unwrap();
        assert_eq!(built.get(), 0b11);
        let mut client = Client::connect(server.local_addr());
        common::eventually("the task runs beside inline routes", || {
            client.get("/").text().len() > 1
        });
    }

    fn failure_to_build_state_fails_the_start_with_its_cause(backend: Backend) {
        let started = common::server(backend).workers(2).start_async(async |worker| {
            pause(1).await;
            if worker.index() == 1 { Err("the database is away".into()) } else { Ok(mixed()) }
        });
        let error = started.unwrap_err();
        assert_eq!(error.kind(), ServerErrorKind::Router);
        assert!(error.to_string().contains("the database is away"), "{error}");
    }

    fn tasks_and_blocking_threads_work(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().get_async("/", async |_req| {
                let _ = tokio::task::id();
                let sent = tokio::spawn(async { 1 }).await?;
                let local = tokio::task::spawn_local(async { Rc::new(20) }).await?;
                let blocking = tokio::task::spawn_blocking(|| 300).await?;
                Ok(response::text((sent + *local + blocking).to_string()))
            })
        });
        assert_eq!(client.get("/").text(), "321");
    }

    fn handler_can_call_another_server(backend: Backend) {
        let (upstream, _) = serve(backend, mixed);
        let address = upstream.local_addr();
        let (_server, mut client) = serve(backend, move || {
            Router::new().get_async("/", async move |_req| {
                let mut socket = tokio::net::TcpStream::connect(address).await?;
                socket.write_all(b"GET /sleep/12 HTTP/1.0\r\n\r\n").await?;
                let mut answer = String::new();
                socket.read_to_string(&mut answer).await?;
                Ok(response::text(answer))
            })
        });
        for _ in 0..3 {
            assert!(client.get("/").text().ends_with("\r\n\r\n12"));
        }
    }

    fn blocked_thread_does_not_stall_the_worker(backend: Backend) {
        let (release, gate) = mpsc::channel::<()>();
        let (gate, waiting) = (std::sync::Arc::new(Mutex::new(gate)), Count::default());
        let count = waiting.clone();
        let (server, mut client) = serve(backend, move || {
            let (gate, count) = (gate.clone(), count.clone());
            mixed().get_async("/block", async move |_req| {
                let gate = gate.clone();
                count.add(1);
                tokio::task::spawn_blocking(move || gate.lock().unwrap().recv()).await??;
                Ok(response::text("released"))
            })
        });
        client.send(gets(&["/block"]));
        waiting.reaches(1);
        assert_eq!(Client::connect(server.local_addr()).get("/sleep/1").text(), "1");
        release.send(()).unwrap();
        assert_eq!(client.response().text(), "released");
    }

    fn waiting_handlers_run_side_by_side(backend: Backend) {
        let (server, _) = serve(backend, || {
            let all = tokio::sync::Barrier::new(100);
            Router::new().get_async("/", async move |_req| {
                all.wait().await;
                Ok(response::text("together"))
            })
        });
        let mut clients: Vec<_> = (0..100).map(|_| Client::connect(server.local_addr())).collect();
        clients.iter_mut().for_each(|client| _ = client.send(gets(&["/"])));
        clients.iter_mut().for_each(|client| assert_eq!(client.response().text(), "together"));
    }

    fn pipelined_answers_keep_their_order(backend: Backend) {
        let (_server, mut client) = serve(backend, mixed);
        let targets = ["/sleep/40", "/inline/a", "/ready/b", "/sleep/1", "/sleep/20", "/inline/c"];
        client.send(gets(&targets));
        for target in targets {
            assert_eq!(client.response().text(), target.rsplit('/').next().unwrap());
        }
    }

    fn long_pipeline_behind_a_waiting_handler_is_answered(backend: Backend) {
        let (_server, mut client) = serve(backend, mixed);
        let mut stream = client.stream().try_clone().unwrap();
        let line = |n: usize| format!("GET /{}/{n}", ["inline", "ready"][n % 2]);
        let all =
            gets(&["/sleep/50"]) + &(0..5000).map(|n| head(&line(n), &[])).collect::<String>();
        let writer = thread::spawn(move || stream.write_all(all.as_bytes()).unwrap());
        assert_eq!(client.response().text(), "50");
        (0..5000).for_each(|n| assert_eq!(client.response().text(), n.to_string()));
        writer.join().unwrap();
    }

    fn earlier_answer_does_not_wait_for_a_later_handler(backend: Backend) {
        let (_server, mut client) = serve(backend, || mixed().merge(hanging(&Count::default())));
        assert_eq!(client.send(gets(&["/inline/a", "/hang"])).response().text(), "a");
    }

    fn half_closed_client_gets_every_answer(backend: Backend) {
        let (_server, mut client) = serve(backend, mixed);
        client.send(gets(&["/sleep/30", "/ready/a", "/sleep/10"])).half_close();
        for expected in ["30", "a", "10"] {
            assert_eq!(client.response().text(), expected);
        }
        client.expect_close();
    }

    fn panic_gives_a_500_and_the_connection_goes_on(backend: Backend) {
        let (_server, mut client) = serve(backend, mixed);
        client.send(gets(&["/sleep/5", "/panic/now", "/panic/later", "/ready/a"]));
        assert_eq!([(); 4].map(|()| client.response().status), [200, 500, 500, 200]);
    }

    fn error_gives_its_status_and_hides_its_cause(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new()
                .get_async("/gone", async |_req| Err(Error::new(StatusCode::GONE, "it has left")))
                .get_async("/io", async |_req| Err(std::io::Error::other("a secret").into()))
        });
        let gone = client.get("/gone");
        assert_eq!((gone.status, gone.text()), (410, "it has left\n"));
        let failed = client.get("/io");
        assert_eq!((failed.status, failed.text()), (500, "Internal Server Error\n"));
    }

    fn server_owns_the_framing(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().get_async("/{status}", async |req| {
                let response = Response::builder().status(req.param_as::<u16>("status")?);
                let lying =
                    response.header("content-length", 2).header("transfer-encoding", "gzip");
                Ok(lying.body("hello".into())?)
            })
        });
        let head_only = client.send(head("HEAD /200", &[])).head();
        assert_eq!((head_only.status, head_only.header("transfer-encoding")), (200, None));
        for status in [204, 304] {
            let response = client.get(&format!("/{status}"));
            assert_eq!((response.status, response.header("content-length")), (status, None));
        }
        assert_eq!(client.get("/102").status, 500);
        assert_eq!(client.get("/200").text(), "hello");
    }

    fn timeout_drops_the_future_and_gives_a_503(backend: Backend) {
        let live = Count::default();
        let count = live.clone();
        let (_server, mut client) = serve(backend, move || {
            hanging(&count).handler_timeout(Duration::from_millis(50)).merge(mixed())
        });
        assert_eq!(client.get("/hang").status, 503);
        live.reaches(0);
        assert_eq!(client.get("/sleep/200").status, 200, "a later route has no timeout");
    }

    fn timeout_of_a_route_overrides_that_of_the_server(backend: Backend) {
        let limits = common::limits().handler_timeout(Duration::from_millis(50));
        let server = common::start(common::server(backend).limits(|_| limits), || {
            mixed().handler_timeout(common::PATIENCE).merge(hanging(&Count::default()))
        });
        let mut client = Client::connect(server.local_addr());
        assert_eq!([client.get("/hang").status, client.get("/sleep/200").status], [503, 200]);
    }

    fn idle_timeout_spares_a_waiting_handler(backend: Backend) {
        let limits = common::limits().idle_timeout(Duration::from_millis(700));
        let server = common::start(common::server(backend).limits(|_| limits), mixed);
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.get("/sleep/1500").status, 200);
        client.expect_close();
    }

    fn reset_drops_the_future(backend: Backend) {
        let live = Count::default();
        let count = live.clone();
        let (server, _) = serve(backend, move || hanging(&count));
        let unread = head("POST /hang", &["Content-Length: 1000000"]) + &"x".repeat(100_000);
        let cases = [
            ("alone", gets(&["/hang"]), false),
            ("half-closed", gets(&["/hang"]), true),
            ("before a long pipeline", gets(&["/hang"; 2000]), false),
            ("with an unread body", unread, false),
        ];
        for (case, bytes, half_closes) in cases {
            let mut client = Client::connect(server.local_addr());
            client.send(bytes);
            if half_closes {
                client.half_close();
            }
            assert_eq!(live.settled(), 1);
            client.reset();
            common::eventually(&format!("the future is dropped: {case}"), || live.get() == 0);
        }
    }

    fn spawned_task_outlives_a_reset(backend: Backend) {
        let steps = Count::default();
        let count = steps.clone();
        let (_server, mut client) = serve(backend, move || {
            let count = count.clone();
            Router::new().get_async("/", async move |_req| {
                let (count, (_alive, dropped)) =
                    (count.clone(), tokio::sync::oneshot::channel::<()>());
                tokio::spawn(async move {
                    count.add(1);
                    dropped.await.unwrap_err();
                    count.add(1);
                });
                pending().await
            })
        });
        client.send(gets(&["/"]));
        steps.reaches(1);
        client.reset();
        steps.reaches(2);
    }

    fn shutdown_waits_for_a_handler(backend: Backend) {
        let started = Count::default();
        let count = started.clone();
        let limits = common::limits().shutdown_timeout(common::PATIENCE);
        let server = common::start(common::server(backend).limits(|_| limits), move || {
            let count = count.clone();
            Router::new().get_async("/", async move |_req| {
                count.add(1);
                pause(1000).await;
                Ok(response::text("finished"))
            })
        });
        let mut client = Client::connect(server.local_addr());
        client.send(gets(&["/"]));
        started.reaches(1);
        let shutdown = thread::spawn(|| server.shutdown());
        let response = client.response();
        assert_eq!((response.text(), response.header("connection")), ("finished", Some("close")));
        client.expect_close();
        drop(client);
        shutdown.join().unwrap().unwrap();
    }

    fn shutdown_that_runs_out_of_time_drops_the_future(backend: Backend) {
        let live = Count::default();
        let count = live.clone();
        let (server, mut client) = serve(backend, move || hanging(&count));
        client.send(gets(&["/hang"]));
        live.reaches(1);
        server.shutdown().unwrap();
        assert_eq!(live.get(), 0);
        assert!(client.try_response().is_err());
    }

    fn inline_flood_does_not_starve_async_routes(backend: Backend) {
        let (server, mut client) = serve(backend, mixed);
        under_flood(server.local_addr(), "/inline/a", || {
            (0..5).for_each(|_| assert_eq!(client.get("/sleep/1").text(), "1"));
        });
    }

    fn async_flood_does_not_starve_inline_routes(backend: Backend) {
        let (server, mut client) = serve(backend, mixed);
        under_flood(server.local_addr(), "/ready/a", || {
            (0..5).for_each(|_| assert_eq!(client.get("/inline/b").text(), "b"));
        });
    }

    fn handler_that_is_always_ready_does_not_starve_others(backend: Backend) {
        let live = Count::default();
        let count = live.clone();
        let (server, mut client) = serve(backend, move || {
            let count = count.clone();
            mixed().get_async("/busy", async move |_req| {
                let _held = count.hold();
                loop {
                    tokio::task::yield_now().await;
                }
            })
        });
        client.send(gets(&["/busy"]));
        live.reaches(1);
        let mut other = Client::connect(server.local_addr());
        assert_eq!([other.get("/inline/a").text(), other.get("/sleep/1").text()], ["a", "1"]);
        client.reset();
        live.reaches(0);
    }
);
