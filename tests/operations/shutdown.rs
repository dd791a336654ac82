//! SIGTERM and SIGINT.

use std::time::{Duration, Instant};

use corelane::Backend;

use crate::common::{Client, eventually, on_both_backends};
use crate::service::{Service, metric};

const LONG_DELAY: (&str, &str) = ("CORELANE_SHUTDOWN_DELAY", "1h");

#[test]
fn sigterm_fails_readiness_first_and_a_second_one_ends_the_delay() {
    let mut service = Service::with(&[LONG_DELAY]);
    assert_eq!(service.status_of("/ready"), 200);
    service.signal("TERM");
    eventually("it is not ready", || service.status_of("/ready") == 503);
    let response = service.get("/");
    assert_eq!((response.status, response.header("connection")), (200, None));
    assert_eq!((service.status_of("/live"), metric(service.admin(), "corelane_ready")), (200, 0.0));
    service.signal("USR2");
    service.await_log("SIGUSR2 is ignored", 1);
    service.signal("TERM");
    assert!(service.wait().success());
}

#[test]
fn the_drain_follows_the_delay() {
    let mut service = Service::with(&[("CORELANE_SHUTDOWN_DELAY", "400ms")]);
    let began = Instant::now();
    service.signal("TERM");
    assert!(service.wait().success());
    assert!(began.elapsed() >= Duration::from_millis(400));
}

#[test]
fn sigint_skips_the_delay() {
    let mut service = Service::with(&[LONG_DELAY]);
    service.signal("INT");
    assert!(service.wait().success());
}

/// A service with a request under way, which ends when the client sends two more bytes.
fn with_open_request(backend: Backend) -> (Service, Client) {
    let backend = backend.to_string();
    let service =
        Service::with(&[("CORELANE_BACKEND", &backend), ("CORELANE_SHUTDOWN_TIMEOUT", "1h")]);
    let mut client = Client::connect(service.address());
    client.send("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n");
    assert_eq!(client.send("Content-Length: 2\r\n\r\n").head().status, 100);
    (service, client)
}

on_both_backends!(
    fn a_process_that_has_handed_over_outlasts_two_sigterms(backend: Backend) {
        let (mut service, mut client) = with_open_request(backend);
        service.upgrade();
        for count in 1..=2 {
            service.signal_first("TERM");
            service.await_log("SIGTERM leaves this process", count);
        }
        assert_eq!(client.send("hi").response().text(), "hi");
        drop(client);
        assert!(service.wait().success());
    }

    fn a_second_sigint_closes_everything_after_a_handover_too(backend: Backend) {
        let (mut service, mut client) = with_open_request(backend);
        service.upgrade();
        // Two signals that are close together can arrive as one.
        eventually("the old process stops", || {
            service.signal_first("INT");
            std::thread::sleep(Duration::from_millis(100));
            service.log().contains("stopping")
        });
        assert!(client.try_response().is_err());
        assert!(service.wait().success());
    }

    fn without_a_handover_a_second_sigterm_closes_everything(backend: Backend) {
        let (mut service, mut client) = with_open_request(backend);
        service.signal("TERM");
        service.await_log("draining", 1);
        service.signal("TERM");
        assert!(service.wait().success());
        assert!(client.try_response().is_err());
    }

    fn a_drain_closes_the_port_and_finishes_what_is_under_way(backend: Backend) {
        let mut service = Service::with(&[("CORELANE_BACKEND", &backend.to_string())]);
        let mut client = Client::connect(service.address());
        client.send("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n");
        assert_eq!(client.send("Content-Length: 2\r\n\r\n").head().status, 100);
        service.signal("TERM");
        eventually("the port closes", || Client::try_connect(service.address()).is_err());
        assert_eq!((service.status_of("/ready"), service.status_of("/live")), (503, 200));

        let response = client.send("hi").response();
        assert_eq!((response.text(), response.header("connection")), ("hi", Some("close")));
        drop(client);
        assert!(service.wait().success());
    }
);
