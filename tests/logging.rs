//! The crate's log lines, with a logger that blocks. A process has one logger, so these tests
//! have a process of their own, and take turns.

mod common;

use std::sync::{Mutex, MutexGuard, PoisonError};

use common::{Client, eventually, on_both_backends};
use corelane::{Backend, Error, Router, ServerHandle};
use log::{LevelFilter, Log, Metadata, Record};

static TURN: Mutex<()> = Mutex::new(());
/// The logger blocks while a test holds this.
static LINES: Mutex<Vec<Line>> = Mutex::new(Vec::new());

#[derive(Clone, Debug)]
struct Line {
    target: String,
    file: String,
    text: String,
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        drop(lines());
        true
    }

    fn log(&self, record: &Record<'_>) {
        let text = record.args().to_string();
        assert!(!text.contains("unloggable"), "the logger panics on purpose");
        let (target, file) = (record.target().into(), record.file().unwrap().into());
        lines().push(Line { target, file, text });
    }

    fn flush(&self) {}
}

fn lines() -> MutexGuard<'static, Vec<Line>> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(words: &str) -> Option<Line> {
    lines().iter().find(|line| line.text.contains(words)).cloned()
}

fn take_turn() -> MutexGuard<'static, ()> {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = log::set_logger(&Logger);
    log::set_max_level(LevelFilter::Info);
    lines().clear();
    turn
}

/// `POST /` fails, with the request's body as the cause.
fn start(backend: Backend) -> ServerHandle {
    let server = common::server(backend).admin("127.0.0.1:0");
    common::start(server, || {
        Router::new().post("/", |req, _reply| {
            Err(Error::internal(String::from_utf8_lossy(req.body()).into_owned()))
        })
    })
}

on_both_backends!(
    fn a_server_starts_serves_and_ends_while_the_logger_blocks(backend: Backend) {
        let _turn = take_turn();
        let blocked = lines();
        let server = start(backend);
        assert_eq!(Client::connect(server.local_addr()).post("/", "the cause").status, 500);
        assert_eq!(Client::connect(server.admin_addr().unwrap()).get("/live").status, 200);
        server.shutdown().unwrap();

        drop(blocked);
        eventually("the last line arrives", || find("draining").is_some());
        let line = find("the cause").unwrap();
        assert_eq!(line.target, "corelane::handler::error");
        assert_eq!(line.file, "src/handler/error.rs");
    }

    fn every_line_is_either_logged_in_order_or_counted(backend: Backend) {
        const REQUESTS: usize = 100;
        let _turn = take_turn();
        let server = start(backend);
        let (mut client, blocked) = (Client::connect(server.local_addr()), lines());
        for number in 0..REQUESTS {
            let cause = format!("#{number}#{}", "x".repeat(50_000));
            assert_eq!(client.post("/", cause).status, 500);
        }
        drop(blocked);
        eventually("the gap is reported", || find("were dropped").is_some());

        let dropped = find("were dropped").unwrap().text;
        let dropped: usize = dropped.split(' ').next().unwrap().parse().unwrap();
        let logged: Vec<usize> =
            lines().iter().filter_map(|line| line.text.split('#').nth(1)?.parse().ok()).collect();
        assert_eq!(logged, Vec::from_iter(0..REQUESTS - dropped));
    }

    fn lines_are_logged_by_the_time_that_start_and_shutdown_return(backend: Backend) {
        let _turn = take_turn();
        let server = start(backend);
        assert!(find("listening on").is_some());
        Client::connect(server.local_addr()).post("/", "last words");
        server.shutdown().unwrap();
        assert!(find("last words").is_some() && find("draining").is_some());
    }

    fn a_logger_that_panics_loses_only_that_line(backend: Backend) {
        let _turn = take_turn();
        let server = start(backend);
        let mut client = Client::connect(server.local_addr());
        assert_eq!(["unloggable", "next"].map(|cause| client.post("/", cause).status), [500; 2]);
        eventually("the next line arrives", || find("next").is_some());
    }
);

#[cfg(feature = "tokio")]
#[test]
fn a_line_about_a_request_names_it() {
    use corelane::{Body, StatusCode};
    use futures_util::stream;

    let _turn = take_turn();
    let routes = || {
        let body = |fail: fn() -> std::io::Result<String>| {
            let pieces = stream::once(async move { fail() });
            Ok(corelane::http::Response::new(Body::from_stream(pieces)))
        };
        Router::new()
            .get("/fails", |_req, _reply| Err(Error::internal("why")))
            .get("/panics", |_req, _reply| panic!("why"))
            .get("/mapped", |_req, _reply| Err(std::fmt::Error)?)
            .get_async("/async-fails", async |_req| Err(Error::internal("why")))
            .get_async("/async-panics", async |_req| {
                tokio::task::yield_now().await;
                panic!("{}", String::from("why"))
            })
            .get_async("/body-fails", async move |_req| body(|| Err(std::io::Error::other("why"))))
            .get_async("/body-panics", async move |_req| body(|| panic!("why")))
            .map_error(|_: &std::fmt::Error| Error::from_status(StatusCode::NOT_FOUND))
    };
    let server = common::server(Backend::Epoll).request_id(true).trusted_proxies(["127.0.0.1"]);
    let server = common::start(server, move || {
        routes().nest("/in", routes().wrap_async(async |req, next| Ok(next.run(req).await)))
    });
    for prefix in ["", "/in"] {
        for (path, what) in [
            ("/mapped", None),
            ("/fails", Some("the handler failed with 500 Internal Server Error")),
            ("/panics", Some("the handler panicked")),
            ("/async-fails", Some("the handler failed with 500 Internal Server Error")),
            ("/async-panics", Some("the handler panicked")),
            ("/body-fails", Some("the response's body broke off")),
            ("/body-panics", Some("the response's body panicked")),
        ] {
            let request =
                format!("GET {prefix}{path}?secret HTTP/1.1\r\nHost: a\r\nX-Request-Id: 7\r\n\r\n");
            let _ = Client::connect(server.local_addr()).send(request).try_response();
            if let Some(what) = what {
                let line = format!("GET {prefix}{path} (id 7): {what}: \"why\"");
                eventually(&line, || find(&line).is_some());
            }
        }
    }
    server.shutdown().unwrap();
    assert!(find("/mapped").is_none());
    assert_eq!(lines().iter().filter(|line| line.text.contains("why")).count(), 12);
}

#[test]
fn a_route_that_keeps_holding_its_worker_is_named() {
    let _turn = take_turn();
    let server = common::start(common::server(Backend::Epoll), || {
        Router::new().get("/report/{id}", |_req, reply| {
            std::thread::sleep(std::time::Duration::from_millis(11));
            reply.empty()
        })
    });
    let mut client = Client::connect(server.local_addr());
    for id in 0..10 {
        assert!(find("keeps holding").is_none(), "{id} slow calls are no habit");
        client.get(&format!("/report/{id}"));
    }
    eventually("the warning comes", || find("the route /report/{id} keeps holding").is_some());
}
