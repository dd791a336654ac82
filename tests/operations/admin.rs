//! `/live`, `/ready` and `/metrics`.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use corelane::{Backend, Router, Steering};

use crate::common::{self, Client, eventually, on_both_backends, server, start};
use crate::service::{assert_has, metric, samples};

fn router() -> Router {
    Router::new()
        .get("/", |_, reply| reply.text("hello"))
        .get("/panic", |_, _| std::panic::resume_unwind(Box::new(())))
}

on_both_backends!(
    fn counts_are_exact_and_leave_out_the_admin_listener(backend: Backend) {
        let handle = start(server(backend).admin("127.0.0.1:0"), router);
        let admin = handle.admin_addr().unwrap();
        let mut clients = [(); 3].map(|()| Client::connect(handle.local_addr()));
        let request = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
        clients[0].send(request.repeat(100));
        (0..100).for_each(|_| assert_eq!(clients[0].response().status, 200));
        assert_eq!(metric(admin, "corelane_received_bytes_total"), (request.len() * 100) as f64);
        assert_eq!(clients[1].get("/panic").status, 500);
        assert_eq!(clients[1].get("/metrics").status, 404);
        assert_eq!(clients[2].send("nonsense\r\n\r\n").response().status, 400);

        for (series, value) in [
            ("requests_total{worker=\"0\"}", 103),
            ("connections_accepted_total{worker=\"0\"}", 3),
            ("replies_total{worker=\"0\",class=\"2xx\"}", 100),
            ("replies_total{worker=\"0\",class=\"4xx\"}", 2),
            ("replies_total{worker=\"0\",class=\"5xx\"}", 1),
            ("refusals_total{worker=\"0\",reason=\"malformed\"}", 1),
            ("panics_total", 1),
            (&format!("worker_info{{worker=\"0\",backend=\"{backend}\""), 1),
        ] {
            assert_eq!(metric(admin, &format!("corelane_{series}")), f64::from(value), "{series}");
        }
        assert!(metric(admin, "corelane_sent_bytes_total") > 500.0);
        assert!(metric(admin, "corelane_loop_busy_seconds_total") > 0.0);
        assert!(metric(admin, "corelane_connections_open") >= 2.0);
        drop(clients);
        eventually("none is open", || metric(admin, "corelane_connections_open") == 0.0);
        assert!(samples(admin, "corelane_request_duration").is_empty());
    }

    fn steered_connections_count_as_local(backend: Backend) {
        let cpus = core_affinity::get_core_ids().unwrap();
        let [a, b, ..] = cpus[..] else { return common::cannot_run("it needs two CPUs") };
        let local = |server: corelane::Server, from| {
            let handle = start(server.admin("127.0.0.1:0"), router);
            let address = handle.local_addr();
            let ask = move || {
                assert!(core_affinity::set_for_current(from));
                (0..10).for_each(|_| _ = Client::connect(address).get("/"));
            };
            std::thread::spawn(ask).join().unwrap();
            samples(handle.admin_addr().unwrap(), "corelane_connections_local_total")
        };
        let steered = server(backend).workers(2).cpus([a.id, b.id]).steering(Steering::Cpu);
        assert_eq!(local(steered, b), [0.0, 10.0]);
        assert_eq!(local(server(backend).cpus([a.id]), b), [0.0]);
    }
);

#[test]
fn it_answers_while_a_worker_is_blocked_and_says_so() {
    let gate = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&gate);
    let server = server(Backend::Epoll).stall_timeout(Duration::from_millis(100));
    let handle = start(server.admin("127.0.0.1:0"), move || {
        let gate = Arc::clone(&theirs);
        Router::new().get("/", move |_, reply| reply.display(gate.wait().is_leader()))
    });
    let (admin, mut client) = (handle.admin_addr().unwrap(), Client::connect(handle.local_addr()));
    let mut probe = Client::connect(admin);
    client.send("GET / HTTP/1.1\r\nHost: test\r\n\r\n");
    eventually("the stall shows", || metric(admin, "corelane_loop_stalled_seconds") > 0.5);
    let (live, ready) = (probe.get("/live"), probe.get("/ready"));
    gate.wait();
    assert_eq!((live.status, live.text(), ready.status), (503, "worker 0 is stalled\n", 503));
    eventually("it recovers", || probe.get("/ready").status == 200);
}

#[test]
fn a_timeout_is_counted_by_its_reason() {
    let limits = common::limits().head_timeout(Duration::from_millis(20));
    let handle = start(server(Backend::Epoll).limits(|_| limits).admin("127.0.0.1:0"), router);
    let series = "corelane_timeouts_total{worker=\"0\",reason=\"head\"}";
    let mut client = Client::connect(handle.local_addr());
    client.send("GET /");
    eventually("it is counted", || metric(handle.admin_addr().unwrap(), series) == 1.0);
}

#[test]
fn the_histogram_sums_up_all_workers() {
    let server = server(Backend::Epoll).workers(2).latency_histogram(true);
    let handle = start(server.admin("127.0.0.1:0"), || {
        Router::new().get("/", |_, reply| {
            std::thread::sleep(Duration::from_millis(3));
            reply.empty()
        })
    });
    (0..20).for_each(|_| _ = Client::connect(handle.local_addr()).get("/"));
    let admin = handle.admin_addr().unwrap();
    let read = |rest: &str| metric(admin, &format!("corelane_request_duration_seconds_{rest}"));
    assert_eq!(
        [read("bucket{le=\"0.0025\"}"), read("bucket{le=\"+Inf\"}"), read("count")],
        [0.0, 20.0, 20.0]
    );
    assert!(read("sum") >= 0.06);
    assert!(samples(admin, "corelane_request_duration_seconds_bucket").is_sorted());
}

#[test]
fn the_page_is_prometheus_text_and_every_family_is_documented() {
    let server = server(Backend::Epoll).latency_histogram(true).access_log("/dev/null");
    let handle = start(server.proxy_protocol(true).admin("127.0.0.1:0"), router);
    let page = Client::connect(handle.admin_addr().unwrap()).get("/metrics");
    assert_eq!(page.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    for family in page.text().lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap();
        assert_has(include_str!("../../docs/monitoring.md"), &format!("`{name}`"));
    }
}

#[test]
fn it_is_off_by_default_and_closes_with_the_server() {
    assert_eq!(start(server(Backend::Epoll), router).admin_addr(), None);
    let handle = start(server(Backend::Epoll).admin("127.0.0.1:0"), router);
    let mut scraper = Client::connect(handle.admin_addr().unwrap());
    assert_eq!(scraper.get("/live").status, 200);
    handle.shutdown().unwrap();
    scraper.expect_close();
}
