use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;

use corelane::internal::with_tiny_buffers;
use corelane::{Backend, Bytes, Router, ServerHandle};

use crate::common::{self, Client, on_both_backends};

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

fn router() -> Router {
    Router::new()
        .post("/echo", |req, reply| reply.bytes(req.body()))
        .post("/shared", |req, reply| reply.shared(Bytes::copy_from_slice(req.body())))
        .get("/tag/{tag}", |req, reply| reply.text(req.param("tag")?))
        .max_body(64 << 20)
}

/// The same server four ways: with usual and with tiny buffers, in its own loop and in tokio's.
fn servers(backend: Backend) -> impl Iterator<Item = ServerHandle> {
    let settings = [common::server(backend), with_tiny_buffers(common::server(backend))];
    let plain = settings.clone().into_iter().map(|server| common::start(server, router));
    #[cfg(feature = "tokio")]
    let plain =
        plain.chain(settings.into_iter().map(|it| it.start_async(async |_| Ok(router())).unwrap()));
    plain
}

on_both_backends!(
    fn slot_of_a_busy_connection_serves_the_next_one_and_closes_each(backend: Backend) {
        let router =
            || corelane::Router::new().get("/{tag}", |req, reply| reply.display(req.param("tag")?));
        let server = crate::common::start(crate::common::server(backend), router);
        for turn in 0..20 {
            let mut client = Client::connect(server.local_addr());
            (0..turn)
                .for_each(|_| assert_eq!(client.get(&format!("/{turn}")).text(), turn.to_string()));
            assert_eq!(client.send("GET /last HTTP/1.0\r\n\r\n").response().text(), "last");
            client.expect_close();
        }
    }

    fn bodies_of_every_size_come_back_whole(backend: Backend) {
        for server in servers(backend) {
            assert_eq!(server.backend(), backend);
            let mut client = Client::connect(server.local_addr());
            for size in [0, 1, 4000, 4096, 4097, 65_536, 70_000, 300_000, 3] {
                let body = pattern(size);
                assert!(client.post("/echo", &body).body == body);
                assert!(client.post("/shared", &body).body == body);
            }
        }
    }

    fn a_send_that_the_socket_cannot_take_at_once_arrives_whole(backend: Backend) {
        let (server, body) = (common::start(common::server(backend), router), pattern(20_000_000));
        let mut client = Client::connect(server.local_addr());
        assert!(client.post("/echo", &body).body == body);
        assert!(client.post("/shared", &body).body == body);
    }

    fn a_last_reply_of_any_size_arrives_whole_before_the_close(backend: Backend) {
        let server = common::start(common::server(backend), router);
        for path in ["/echo", "/shared"] {
            for body in [1, 70_000, 20_000_000].map(pattern) {
                let mut client = Client::connect(server.local_addr());
                client.send(format!(
                    "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                ));
                assert!(client.send(&body).response().body == body);
                client.expect_close();
            }
        }
    }

    fn a_last_reply_leaves_although_more_input_has_come(backend: Backend) {
        let gate = Arc::new(Barrier::new(2));
        let handlers = Arc::clone(&gate);
        let server = common::start(common::server(backend), move || {
            let gate = Arc::clone(&handlers);
            Router::new().get("/", move |_req, reply| {
                (0..2).for_each(|_| _ = gate.wait());
                reply.text("last")
            })
        });
        let mut client = Client::connect(server.local_addr());
        client.send("GET / HTTP/1.0\r\n\r\n");
        gate.wait();
        client.send("\r\n");
        gate.wait();
        assert_eq!(client.response().text(), "last");
    }

    fn deep_pipelines_on_many_connections_keep_their_order(backend: Backend) {
        for server in servers(backend) {
            let tags = |id| (0..300).map(move |n| format!("{id}-{n}"));
            let mut clients: Vec<_> =
                (0..20).map(|_| Client::connect(server.local_addr())).collect();
            for (id, client) in clients.iter_mut().enumerate() {
                client.send(String::from_iter(
                    tags(id).map(|tag| format!("GET /tag/{tag} HTTP/1.1\r\nHost: a\r\n\r\n")),
                ));
            }
            for (id, client) in clients.iter_mut().enumerate() {
                tags(id).for_each(|tag| assert_eq!(client.response().text(), tag));
            }
        }
    }

    fn more_ready_connections_than_buffers_are_all_served(backend: Backend) {
        for server in servers(backend) {
            let mut clients: Vec<_> =
                (0..300).map(|_| Client::connect(server.local_addr())).collect();
            for _ in 0..3 {
                for (id, client) in clients.iter_mut().enumerate() {
                    client.send(format!("GET /tag/{id} HTTP/1.1\r\nHost: a\r\n\r\n"));
                }
                for (id, client) in clients.iter_mut().enumerate() {
                    assert_eq!(client.response().text(), id.to_string());
                }
            }
        }
    }

    fn a_client_that_does_not_read_stops_its_handlers_and_loses_nothing(backend: Backend) {
        const REQUESTS: usize = 2000;
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&calls);
        let server = common::start(common::server(backend), move || {
            let calls = Arc::clone(&counted);
            Router::new().get("/", move |_req, reply| {
                reply
                    .header("Call", calls.fetch_add(1, Ordering::Relaxed).to_string())
                    .bytes([0; 50_000])
            })
        });
        let mut client = Client::connect(server.local_addr());
        let mut writer = client.stream().try_clone().unwrap();
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nPadding: {}\r\n\r\n", "p".repeat(500));
        let writing = thread::spawn(move || writer.write_all(request.repeat(REQUESTS).as_bytes()));
        let probe = Client::connect(server.local_addr());
        let called =
            common::count_at_standstill(probe, REQUESTS / 2, || calls.load(Ordering::Relaxed));
        assert!(called < REQUESTS / 2, "{called} handlers ran for a client that reads nothing");
        for call in 0..REQUESTS {
            assert_eq!(client.response().header("call"), Some(&*call.to_string()));
        }
        writing.join().unwrap().unwrap();
    }

    fn a_slot_that_is_used_again_carries_nothing_over(backend: Backend) {
        for server in servers(backend) {
            for id in 0..100 {
                let mut rude = Client::connect(server.local_addr());
                rude.send("GET /tag/rude HTTP/1.1\r\nHost: a\r\n\r\nGET /tag/hal");
                rude.reset();
                assert_eq!(
                    Client::connect(server.local_addr()).get(&format!("/tag/{id}")).text(),
                    id.to_string()
                );
            }
        }
    }

    fn urgent_data_does_not_hide_the_bytes_behind_it(backend: Backend) {
        let server = common::start(common::server(backend), router);
        let mut client = Client::connect(server.local_addr());
        client.send("GET /tag/a HTTP/1.1\r\n");
        socket2::SockRef::from(client.stream()).send_out_of_band(b"!").unwrap();
        assert_eq!(client.send("Host: a\r\n\r\n").response().text(), "a");
    }
);
