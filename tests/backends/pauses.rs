//! What arrives in time is answered, although a handler blocks the worker past its deadline.

use std::thread::{self, sleep};
use std::time::Duration;

use corelane::{Backend, Limits};

use crate::common::keys;
use crate::common::peers::{EVERY_PROTOCOL, Site};
use crate::common::{self, Client, eventually, on_both_backends};

const TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a late worker to give its peers the longest grace.
const PAUSE: Duration = Duration::from_secs(3);

on_both_backends!(
    fn requests_that_waited_for_a_blocked_worker_are_answered(backend: Backend) {
        requests(backend)
    }
    fn handshakes_that_waited_for_a_blocked_worker_are_completed(backend: Backend) {
        handshakes(backend)
    }
);

fn limits() -> Limits {
    common::limits().idle_timeout(TIMEOUT).head_timeout(TIMEOUT)
}

fn requests(backend: Backend) {
    let site = Site::start(backend, limits());
    let mut peers = site.peers(EVERY_PROTOCOL);
    // More than one turn reads, and ahead of the peers.
    let mut crowd: Vec<_> = (0..1200).map(|_| Client::connect(site.handle.local_addr())).collect();
    site.while_blocked(|| {
        for client in &mut crowd {
            client.send("GET /bytes/7 HTTP/1.1\r\nHost: a\r\n\r\n");
        }
        for peer in &mut peers {
            peer.ask_for(7);
        }
        sleep(PAUSE);
    });
    for peer in &mut peers {
        assert_eq!(peer.receive().unwrap(), 7);
    }
    for client in &mut crowd {
        assert_eq!(client.response().status, 200);
    }
}

fn handshakes(backend: Backend) {
    let site = Site::start(backend, limits());
    let address = site.handle.local_addrs()[1];
    let configs =
        [&rustls::version::TLS12, &rustls::version::TLS13].map(|it| keys::config(it, &[]));
    // A client sends its hello only with its first request.
    let clients: Vec<_> = (0..40).map(|n| keys::connect(address, &configs[n % 2])).collect();
    eventually("all are accepted", || {
        site.metric(r#"corelane_connections_accepted_total{worker="0"}"#) == clients.len()
    });
    thread::scope(|scope| {
        site.while_blocked(|| {
            for mut client in clients {
                scope.spawn(move || assert_eq!(client.get("/bytes/1").status, 200));
            }
            sleep(PAUSE);
        });
    });
}
