//! Costly work holds up nobody else, and a request that has waited too long is shed.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread::{self, sleep};
use std::time::Duration;

use corelane::{
    Backend, Body, ErrorKind, Limits, RequestExt, Router, ServerHandle, StatusCode, Tls, http,
};

use crate::common::http2::{self, RawClient};
use crate::common::{self, Client, eventually, keys, on_both_backends};

/// It is long, so that a loaded machine does not reach it by itself.
const LIMIT: Duration = Duration::from_millis(700);
const PAST_LIMIT: Duration = Duration::from_millis(1200);

/// One worker, which a test can block.
struct Site {
    handle: ServerHandle,
    shared: Arc<Shared>,
}

struct Shared {
    gate: Barrier,
    /// How many handlers have been called, apart from the gate's.
    calls: AtomicUsize,
    replies_read: AtomicUsize,
}

impl Site {
    fn start(backend: Backend, limits: Limits) -> Self {
        let shared =
            Arc::new(Shared { gate: Barrier::new(2), calls: 0.into(), replies_read: 0.into() });
        let tls = Tls::from_pem_files(keys::path("ec"), keys::path("ec-key"));
        let server = common::server(backend).listen_tls("127.0.0.1:0", tls).admin("127.0.0.1:0");
        let for_router = Arc::clone(&shared);
        let server = server.latency_histogram(true).limits(|_| limits);
        Self { handle: common::start(server, move || router(&for_router)), shared }
    }

    fn connect(&self) -> Client {
        Client::connect(self.handle.local_addr())
    }

    fn established(&self) -> Client {
        let mut client = self.connect();
        assert_eq!(client.get("/patient").status, 200);
        client
    }

    fn http2(&self) -> RawClient<std::net::TcpStream> {
        let mut client = RawClient::new(self.connect().0.into_inner(), http2::wide_opening());
        client.send(http2::get(1, "/patient"));
        assert_eq!(client.answer(1).whole().0, 200);
        client
    }

    fn while_blocked<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let mut blocker = self.connect();
        blocker.send(get("/gate"));
        self.shared.gate.wait();
        let result = meanwhile();
        self.shared.gate.wait();
        result
    }

    fn calls(&self) -> usize {
        self.shared.calls.load(SeqCst)
    }

    fn metric(&self, series: &str) -> f64 {
        let page = Client::connect(self.handle.admin_addr().unwrap()).get("/metrics");
        let value = page.text().lines().find_map(|line| line.strip_prefix(series));
        value.expect(series).trim().parse().unwrap()
    }

    fn shed(&self) -> f64 {
        self.metric(r#"corelane_refusals_total{worker="0",reason="overload"}"#)
    }
}

fn get(path: &str) -> String {
    common::head(&format!("GET {path}"), &[])
}

fn router(shared: &Arc<Shared>) -> Router {
    let [gate, work, relay, together, timed, discard] = [(); 6].map(|()| Arc::clone(shared));
    let all_there = tokio::sync::Barrier::new(20);
    let millis = |text: u64| Duration::from_millis(text);
    let bid = Router::new()
        .get("/bid", |_, reply| reply.text("a bid"))
        .max_queue_delay(LIMIT)
        .handle_error(|error, reply| match error.kind() {
            ErrorKind::Overloaded => reply.status(StatusCode::NO_CONTENT).empty(),
            _ => reply.text(error.message()),
        });
    let deadline = Router::new()
        .get_async("/timed/{before}/{block}/{after}", async move |req| {
            timed.calls.fetch_add(1, SeqCst);
            for (name, blocks) in [("before", false), ("block", true), ("after", false)] {
                match millis(req.param_as(name)?) {
                    Duration::ZERO => {}
                    time if blocks => sleep(time),
                    time => tokio::time::sleep(time).await,
                }
            }
            Ok(http::Response::new(Body::empty()))
        })
        .handler_timeout(LIMIT);
    Router::new()
        .get("/gate", move |_, reply| {
            gate.gate.wait();
            gate.gate.wait();
            reply.empty()
        })
        .get("/patient", |req, reply| reply.display(req.received_at().elapsed().as_millis()))
        .get_async("/patient/async", async |req| {
            Ok(http::Response::new(req.received_at().elapsed().as_millis().to_string().into()))
        })
        .max_queue_delay(Duration::MAX)
        .any("/work/{millis}", move |req, reply| {
            let number = work.calls.fetch_add(1, SeqCst);
            sleep(millis(req.param_as("millis")?));
            reply.display(number)
        })
        .get_async("/nap", async move |_| {
            tokio::time::sleep(millis(150)).await;
            Ok(http::Response::new(Body::empty()))
        })
        .post_async("/discard", async move |mut req| {
            discard.calls.fetch_add(1, SeqCst);
            while req.body_mut().chunk().await?.is_some() {}
            Ok(http::Response::new(Body::empty()))
        })
        .get("/large", move |_, reply| {
            sleep(millis(150));
            reply.text("x".repeat(8 << 20))
        })
        .get("/relay", move |_, reply| {
            let earlier = relay.calls.fetch_add(1, SeqCst);
            eventually("the earlier replies are read", || {
                relay.replies_read.load(SeqCst) == earlier
            });
            sleep(millis(2));
            reply.empty()
        })
        .get_async("/together", async move |_| {
            all_there.wait().await;
            // The reply to the last call may have to wait for this one, and no other.
            let earlier = together.calls.fetch_add(1, SeqCst);
            eventually("the replies are read", || {
                together.replies_read.load(SeqCst) + 1 >= earlier
            });
            sleep(millis(2));
            Ok(http::Response::new(Body::empty()))
        })
        .merge(bid)
        .merge(deadline)
}

on_both_backends!(
    fn finished_reply_leaves_before_the_next_costly_call(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut clients: Vec<_> = (0..5).map(|_| site.established()).collect();
        clients.extend((0..5).map(|_| site.connect()));
        site.while_blocked(|| {
            for client in &mut clients {
                client.send(get("/relay").repeat(2));
            }
        });
        thread::scope(|scope| {
            for mut client in clients {
                let shared = &site.shared;
                scope.spawn(move || {
                    for _ in 0..2 {
                        assert_eq!(client.response().status, 200);
                        shared.replies_read.fetch_add(1, SeqCst);
                    }
                });
            }
        });
    }

    fn established_client_has_its_turn_among_bursts_and_newcomers(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let (mut light, mut pipelining, mut multiplexing) =
            (site.established(), site.established(), site.http2());
        let mut newcomers: Vec<_> = (0..150).map(|_| site.connect()).collect();
        site.while_blocked(|| {
            pipelining.send(get("/work/2").repeat(150));
            multiplexing.send(http2::ids(3, 150).flat_map(|id| http2::get(id, "/work/2")));
            for client in &mut newcomers {
                client.send(get("/work/2"));
            }
            light.send(get("/work/0"));
        });
        let calls_before: usize = light.response().text().parse().unwrap();
        assert!(calls_before < 30, "{calls_before} calls went first");
        assert!((0..150).all(|_| pipelining.response().status == 200));
        assert!(http2::ids(3, 150).all(|id| multiplexing.answer(id).whole().0 == 200));
        assert!(newcomers.iter_mut().all(|client| client.response().status == 200));
    }

    // The kernel stops a worker for many milliseconds whenever it has to enlarge that table.
    fn table_of_descriptors_has_room_for_a_storm_from_the_start(backend: Backend) {
        let _site = Site::start(backend, common::limits());
        let number_after = |file: &str, label: &str| -> usize {
            let text = std::fs::read_to_string(file).unwrap();
            text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let limit = number_after("/proc/self/limits", "Max open files");
        assert!(number_after("/proc/self/status", "FDSize:") >= limit.min(25_000));
    }

    fn finished_reply_leaves_before_the_next_costly_task(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut clients: Vec<_> = (0..20).map(|_| site.established()).collect();
        for client in &mut clients {
            client.send(get("/together"));
        }
        thread::scope(|scope| {
            for mut client in clients {
                let shared = &site.shared;
                scope.spawn(move || {
                    assert_eq!(client.response().status, 200);
                    shared.replies_read.fetch_add(1, SeqCst);
                });
            }
        });
    }

    fn request_knows_its_time_in_the_kernels_queues(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let (mut kept, mut multiplexing) = (site.established(), site.http2());
        let mut new = site.while_blocked(|| {
            let mut new = site.connect();
            new.send(get("/patient"));
            kept.send(get("/patient/async"));
            multiplexing.send(http2::get(3, "/patient"));
            sleep(Duration::from_millis(330));
            new
        });
        let (new, kept) = (new.response(), kept.response());
        for waited in [new.text(), kept.text(), multiplexing.answer(3).whole().1] {
            assert!(waited.parse::<u32>().unwrap() >= 300, "it has waited for {waited} ms");
        }
        assert!(site.metric(r#"corelane_queue_delay_seconds{worker="0"}"#) >= 0.3);
        assert!(site.metric("corelane_request_duration_seconds_sum") >= 4.0 * 0.3);
    }

    fn new_connection_knows_its_wait_when_nothing_else_shows_a_queue(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut kept = site.established();
        (0..8).for_each(|_| assert_eq!(kept.get("/patient").status, 200));
        let mut new = site.while_blocked(|| {
            let mut new = site.connect();
            new.send(get("/bid"));
            sleep(PAST_LIMIT);
            new
        });
        assert_eq!(new.head().status, 204);
    }

    fn request_that_has_waited_too_long_is_shed_and_its_connection_kept(backend: Backend) {
        let site = Site::start(backend, common::limits().max_queue_delay(LIMIT));
        let (mut kept, mut patient, mut multiplexing) =
            (site.established(), site.established(), site.http2());
        let grpc =
            [http2::block("POST", "/work/0"), http2::field("content-type", "application/grpc")];
        let mut new = site.while_blocked(|| {
            let mut new = site.connect();
            new.send(get("/work/0"));
            kept.send(common::request("POST /work/0", &[], "a body"));
            patient.send(get("/patient"));
            multiplexing.send(http2::get(3, "/work/0"));
            multiplexing.send(http2::headers(5, &grpc.concat(), http2::END_STREAM));
            sleep(PAST_LIMIT);
            new
        });
        for response in [new.response(), kept.response()] {
            assert_eq!((response.status, response.header("retry-after")), (503, Some("1")));
        }
        assert_eq!(patient.response().status, 200);
        assert_eq!(multiplexing.answer(3).whole().0, 503);
        assert_eq!(multiplexing.answer(5).whole(), (503, ""));
        assert_eq!((site.calls(), site.shed()), (0, 4.0));
        assert_eq!(kept.get("/work/0").status, 200);
    }

    fn route_has_a_limit_of_its_own_and_reshapes_the_error(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let (mut bidding, mut other) = (site.established(), site.established());
        site.while_blocked(|| {
            bidding.send(get("/bid"));
            other.send(get("/work/0"));
            sleep(PAST_LIMIT);
        });
        assert_eq!((bidding.head().status, other.response().status), (204, 200));
        assert_eq!(bidding.get("/bid").text(), "a bid");
    }

    fn slow_upload_is_no_queue_delay(backend: Backend) {
        let site = Site::start(backend, common::limits().max_queue_delay(LIMIT));
        let mut client = site.connect();
        let request = common::request("POST /work/0", &[], "a body");
        for part in [&request[..10], &request[10..request.len() - 1]] {
            client.send(part);
            sleep(PAST_LIMIT);
        }
        assert_eq!(client.send("y").response().status, 200);
    }

    fn handshake_that_has_waited_too_long_is_shed(backend: Backend) {
        let site = Site::start(backend, common::limits().max_queue_delay(LIMIT));
        let address = site.handle.local_addrs()[1];
        let name = "localhost".try_into().unwrap();
        let mut hello = Vec::new();
        rustls::ClientConnection::new(keys::usual(), name).unwrap().write_tls(&mut hello).unwrap();
        let mut late = site.while_blocked(|| {
            let mut late = Client::connect(address).0.into_inner();
            late.write_all(&hello).unwrap();
            sleep(PAST_LIMIT);
            late
        });
        assert_eq!(late.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
        assert_eq!(site.shed(), 1.0);
        assert_eq!(keys::connect(address, &keys::usual()).get("/patient").status, 200);
    }

    fn handler_timeout_is_a_deadline_from_the_arrival(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let (mut client, mut multiplexing) = (site.established(), site.http2());
        site.while_blocked(|| {
            client.send(get("/timed/0/0/0"));
            sleep(PAST_LIMIT);
        });
        assert_eq!((client.response().status, site.calls()), (503, 0));

        // A finished answer is sent, and the first wait after the deadline ends the handler.
        let cases =
            [("0/1200/0", 200), ("1/1200/0", 200), ("0/1200/300", 503), ("1/1200/300", 503)];
        for (id, (steps, status)) in http2::ids(3, 4).zip(cases) {
            let path = format!("/timed/{steps}");
            assert_eq!(client.get(&path).status, status, "{path}");
            multiplexing.send(http2::get(id, &path));
            assert_eq!(multiplexing.answer(id).whole().0, status, "{path} over HTTP/2");
        }
    }

    fn one_blocked_handler_sheds_nobody(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut clients: Vec<_> = (0..10).map(|_| site.connect()).collect();
        site.while_blocked(|| {
            for client in &mut clients {
                client.send(get("/work/2")).half_close();
            }
            sleep(2 * PAST_LIMIT);
        });
        assert!(clients.iter_mut().all(|client| client.response().status == 200));
    }

    fn wait_behind_a_clients_own_requests_is_no_overload(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut client = site.connect();
        client.send(get("/nap").repeat(14)).half_close();
        (0..14).for_each(|number| assert_eq!(client.response().status, 200, "reply {number}"));
    }

    fn half_closed_client_that_takes_its_replies_is_not_shed(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut client = site.connect();
        client.send(get("/large").repeat(14)).half_close();
        (0..14).for_each(|number| assert_eq!(client.response().status, 200, "reply {number}"));
    }

    fn streaming_uploads_that_pass_the_bound_together_wait(backend: Backend) {
        let site = Site::start(backend, common::limits().max_memory(2 << 20));
        let mut clients: Vec<_> = (0..100).map(|_| site.established()).collect();
        let request = common::request("POST /discard", &[], "x".repeat(40_000));
        let (early, late) = request.split_at(1000);
        clients.iter_mut().for_each(|client| _ = client.send(early));
        eventually("the handlers run", || site.calls() == clients.len());
        site.while_blocked(|| clients.iter_mut().for_each(|client| _ = client.send(late)));
        clients.iter_mut().for_each(|client| assert_eq!(client.response().status, 200));
    }

    fn lasting_overload_sheds_only_clients_that_have_closed(backend: Backend) {
        let site = Site::start(backend, common::limits());
        let mut clients: Vec<_> = (0..100).map(|_| site.connect()).collect();
        let stays = |number: usize| number % 10 == 9;
        for (number, client) in clients.iter_mut().enumerate() {
            client.send(get("/work/50"));
            if !stays(number) {
                client.half_close();
            }
        }
        for (number, client) in clients.iter_mut().enumerate() {
            let status = client.response().status;
            assert!(status == 200 || status == 503 && !stays(number), "{status} for {number}");
        }
        assert!(site.calls() < 50, "{} handlers were called", site.calls());
        assert_eq!(site.shed(), (100 - site.calls()) as f64);
    }
);
