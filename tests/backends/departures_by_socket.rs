//! An HTTP/1.1 client that leaves its handler is noticed on every kind of socket.

use corelane::Backend;

use crate::common::peers::{Protocol, Site};
use crate::common::{self, eventually, on_both_backends};

on_both_backends!(
    fn cancel_on_close_ends_the_connection(backend: Backend) {
        cancelled(backend)
    }
    fn abandoned_connections_give_way_at_the_limit(backend: Backend) {
        evicted(backend)
    }
);

fn abandon_requests(site: &Site, path: &str) {
    for mut peer in site.peers(&[Protocol::Http1]) {
        peer.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"));
    }
}

fn cancelled(backend: Backend) {
    let site = Site::start(backend, common::limits());
    abandon_requests(&site, "/wait/until-close");
    eventually("all are closed", || site.metric(r#"corelane_connections_open{worker="0"}"#) == 0);
}

fn evicted(backend: Backend) {
    let site = Site::start(backend, common::limits().max_connections(3));
    abandon_requests(&site, "/wait");
    let newcomers = site.peers(&[Protocol::Http1]);
    assert_eq!(site.metric(r#"corelane_connections_evicted_total{worker="0"}"#), newcomers.len());
}
