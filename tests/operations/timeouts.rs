//! What a process makes of clients that are late, or that only seem so.

use std::thread::sleep;
use std::time::Duration;

use corelane::Backend;

use crate::common::{Client, eventually, on_both_backends};
use crate::service::{Service, assert_has, metric};

on_both_backends!(
    fn input_that_waited_for_a_stopped_process_is_answered(backend: Backend) {
        stopped(backend)
    }
    fn a_reply_that_the_write_timeout_cuts_is_logged(backend: Backend) {
        write_timeout(backend)
    }
    fn a_reply_that_the_shutdown_timeout_cuts_is_logged(backend: Backend) {
        shutdown_timeout(backend)
    }
);

const REQUEST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nabcd";

fn start(backend: Backend, variables: &[(&str, &str)]) -> Service {
    Service::with(&[&[("CORELANE_BACKEND", &*backend.to_string())], variables].concat())
}

fn stopped(backend: Backend) {
    let timeouts = ["CORELANE_IDLE_TIMEOUT", "CORELANE_HEAD_TIMEOUT", "CORELANE_BODY_TIMEOUT"];
    let service = start(backend, &timeouts.map(|name| (name, "2s")));
    let address = service.address();
    // The pause finds a connection idle, within its head or within its body.
    let splits = [0, 10, REQUEST.len() - 2].into_iter().cycle().take(300);
    let mut clients: Vec<_> = splits.map(|split| (Client::connect(address), split)).collect();
    let mut sent = 0;
    for (client, split) in &mut clients {
        client.send(&REQUEST[..*split]);
        sent += *split;
    }
    eventually("all is read", || {
        metric(service.admin(), "corelane_received_bytes_total") == sent as f64
    });
    service.signal("STOP");
    for (client, split) in &mut clients {
        client.send(&REQUEST[*split..]);
    }
    sleep(Duration::from_millis(2200));
    service.signal("CONT");
    for (client, _) in &mut clients {
        assert_eq!(client.response().text(), "abcd");
    }
}

fn stuck_download(service: &Service, len: usize) -> Client {
    let mut client = Client::connect(service.address());
    client.send(format!("GET /bytes/{len} HTTP/1.1\r\nHost: a\r\n\r\n")).head();
    client
}

fn write_timeout(backend: Backend) {
    let mut service = start(backend, &[("CORELANE_WRITE_TIMEOUT", "200ms")]);
    let _client = stuck_download(&service, 64 << 20);
    assert_has(&service.await_log("cut off 1 reply", 1), "CORELANE_WRITE_TIMEOUT");
    // These fall into the quiet time, and are reported when the worker ends.
    let _clients = [(); 2].map(|()| stuck_download(&service, 64 << 20));
    service.signal("TERM");
    service.wait();
    service.await_log("cut off 2 replies", 1);
}

fn shutdown_timeout(backend: Backend) {
    // The server's kernel takes the whole of the smaller one.
    for len in [500_000, 64 << 20] {
        let limits = [("CORELANE_SHUTDOWN_TIMEOUT", "400ms"), ("CORELANE_DRAIN_GRACE", "20ms")];
        let mut service = start(backend, &limits);
        let _client = stuck_download(&service, len);
        service.signal("TERM");
        service.wait();
        service.await_log("did not finish in time", 1);
    }
}
