//! A server that has run out of connections or of descriptors.

use corelane::Backend;

use crate::common::{Client, on_both_backends};
use crate::service::{Service, assert_has, metric};

on_both_backends!(
    fn reaching_the_connection_limit_is_logged_and_counted(backend: Backend) {
        connection_limit(backend)
    }
    fn health_checks_work_without_descriptors(backend: Backend) {
        health_checks(backend)
    }
    fn an_upgrade_works_without_descriptors(backend: Backend) {
        upgrade(backend)
    }
);

fn connection_limit(backend: Backend) {
    let backend = backend.to_string();
    let service =
        Service::with(&[("CORELANE_BACKEND", &backend), ("CORELANE_MAX_CONNECTIONS", "2")]);
    let mut clients = [(); 3].map(|()| Client::connect(service.address()));
    assert_has(&service.await_log("reached its limit of 2", 1), "CORELANE_MAX_CONNECTIONS");
    assert_eq!(metric(service.admin(), "corelane_connection_limit_reached_total"), 1.0);
    clients[0].half_close();
    assert_eq!(clients[2].get("/").status, 200);
    assert_eq!(metric(service.admin(), "corelane_connection_limit_reached_total"), 2.0);
    assert_eq!(service.log().matches("reached its limit").count(), 1);
}

/// A service, and more clients than it has descriptors for.
fn exhausted(backend: Backend, workers: &str) -> (Service, Vec<Client>) {
    let mut service = Service::new();
    service.install(r#"ulimit -n 80 && ln -sf "$ECHO" "$0" && exec "$0""#);
    let mut command = service.command();
    command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_WORKERS", workers);
    service.start(command.env("CORELANE_DRAIN_GRACE", "15s"));
    let clients = (0..100).map(|_| Client::connect(service.address())).collect();
    assert_has(&service.await_log("new connections have to wait", 1), "ulimit -n");
    (service, clients)
}

fn health_checks(backend: Backend) {
    for workers in ["1", "2"] {
        let (service, _clients) = exhausted(backend, workers);
        // More than the reserve holds, so each has to come back to it.
        for _ in 0..30 {
            assert_eq!(service.status_of("/live"), 200);
        }
        let mut together = [(); 4].map(|()| Client::connect(service.admin()));
        for client in &mut together {
            assert_eq!(client.get("/metrics").status, 200);
        }
    }
}

fn upgrade(backend: Backend) {
    for workers in ["1", "2"] {
        let (mut service, mut clients) = exhausted(backend, workers);
        service.upgrade();
        assert_eq!(service.status_of("/live"), 200);
        for client in &mut clients {
            client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").half_close();
        }
        for client in &mut clients {
            assert_eq!(client.response().status, 200);
        }
    }
}
