use std::net::{SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corelane::{Backend, Limits, Router};

use crate::common::{self, Client, PATIENCE, eventually, on_both_backends};

/// Starts a server, lets `prepare` use it, and returns once it has begun to drain.
fn drain<T>(
    backend: Backend,
    limits: Limits,
    prepare: impl FnOnce(SocketAddr) -> T,
) -> (T, JoinHandle<()>) {
    let router = || Router::new().any("/", |req, reply| reply.bytes(req.body()));
    let server = common::start(common::server(backend).limits(|_| limits), router);
    let address = server.local_addr();
    let prepared = prepare(address);
    let stopping = thread::spawn(|| server.shutdown().unwrap());
    eventually("the listener closes", || TcpStream::connect(address).is_err());
    (prepared, stopping)
}

fn used(address: SocketAddr) -> Client {
    let mut client = Client::connect(address);
    client.get("/");
    client
}

on_both_backends!(
    fn requests_under_way_and_about_to_come_are_answered(backend: Backend) {
        let ([mut idle, mut midway, mut queued], stopping) =
            drain(backend, Limits::new().drain_grace(PATIENCE), |address| {
                let mut midway = used(address);
                midway.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab");
                [used(address), midway, Client::connect(address)]
            });
        for response in
            [idle.post("/", "abcd"), midway.send("cd").response(), queued.post("/", "abcd")]
        {
            assert_eq!((response.text(), response.header("connection")), ("abcd", Some("close")));
        }
        idle.expect_close();
        drop((idle, midway, queued));
        stopping.join().unwrap();
    }

    fn a_pipeline_that_has_arrived_is_answered_to_its_end(backend: Backend) {
        let (mut client, _) = drain(backend, Limits::new().drain_grace(PATIENCE), used);
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(3));
        let closes = [(); 3].map(|()| client.response().header("connection").is_some());
        assert_eq!(closes, [false, false, true]);
    }

    fn an_idle_connection_is_closed_after_the_grace(backend: Backend) {
        let (grace, start) = (Duration::from_millis(300), Instant::now());
        let (mut client, stopping) = drain(backend, Limits::new().drain_grace(grace), used);
        client.expect_close();
        assert!(start.elapsed() >= grace);
        stopping.join().unwrap();
    }

    fn what_is_left_at_the_timeout_is_closed(backend: Backend) {
        let (timeout, start) = (Duration::from_millis(300), Instant::now());
        let (mut client, stopping) =
            drain(backend, Limits::new().shutdown_timeout(timeout), |address| {
                let mut client = used(address);
                client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab");
                client
            });
        stopping.join().unwrap();
        assert!(start.elapsed() >= timeout && client.try_response().is_err());
    }
);
