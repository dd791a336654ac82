//! Who gives way when memory is short, with the holders on other workers than the newcomer.

use std::io::Read;
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::clients::Upload;
use super::server::{BOUND, Bounded, CROWD};
use crate::common::any_client::Scheme;
use crate::common::{eventually, on_both_backends};
use crate::subject::{get, has_descriptors};
use crate::{KIB, MIB, scaled};

const WORKERS: [(&str, &str); 1] = [("CORELANE_WORKERS", "4")];

on_both_backends!(
    fn stalled_input_of_every_kind_gives_way_to_a_newcomer(backend: Backend) {
        let server = Bounded::start_with(backend, BOUND, &WORKERS);
        let mut uploads = vec![Upload::Message(Scheme::Http1)];
        for scheme in [Scheme::Http1, Scheme::Http2] {
            let bodies = ["/length", "/collect"].map(|path| Upload::Body(scheme, path));
            uploads.extend(bodies.into_iter().chain([Upload::Head(scheme)]));
        }
        for upload in uploads {
            let stalled = (0..CROWD).flat_map(|_| upload.begin(&server)).collect();
            server.settle();
            eventually(&format!("{upload:?} makes room"), || server.held() <= BOUND * 13 / 32);
            let answer = server.process.connect().post("/length", "x".repeat(500 * KIB));
            assert_eq!(answer.status, 200, "beside {upload:?}");
            server.dismiss(stalled);
        }
        server.finish();
    }

    fn readers_that_ask_for_many_times_the_bound_wait_and_are_not_shed(backend: Backend) {
        let (server, len) = (Bounded::start_with(backend, BOUND, &WORKERS), 6 * MIB);
        let request = format!("GET /repeat/x/{len} HTTP/1.0\r\n\r\n");
        thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| {
                    let mut client = server.process.connect();
                    let mut stream = client.send(&request).stream();
                    let got = std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
                    assert!(got > len as u64);
                });
            }
        });
        assert_eq!(server.shed(), 0);
        server.witness.finish();
    }

    fn clients_that_trickle_are_shed_on_every_worker(backend: Backend) {
        let server = Bounded::start_with(backend, BOUND, &WORKERS);
        let ask = |_| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.set_recv_buffer_size(4 * KIB).unwrap();
            socket.set_tcp_mss(1460).unwrap();
            socket.connect(&server.addresses[0].into()).unwrap();
            socket.send(get("/repeat/x/900000").as_bytes()).unwrap();
            socket.set_nonblocking(true).unwrap();
            socket
        };
        let mut clients: Vec<_> = (0..60).map(ask).collect();
        eventually("most are shed", || {
            clients.iter_mut().for_each(|client| _ = client.read(&mut [0; KIB]));
            thread::sleep(Duration::from_millis(20));
            server.shed() >= 45
        });
        server.assert_within_bound("trickles", clients.len(), 0);
        drop(clients);
        server.finish();
    }

    fn broadcast_costs_its_subscribers_no_copy(backend: Backend) {
        let count = scaled(500, 5000);
        if !has_descriptors(count) {
            return;
        }
        // Each subscriber that does not read keeps an output buffer of about 8 KiB.
        let server = Bounded::start_with(backend, scaled(4, 16) * BOUND, &WORKERS);
        let (clients, before) = (server.subscribers(count), server.live());
        server.process.connect().post("/say/1000", "x".repeat(1000));
        eventually("the messages wait", || server.held() >= 500 * KIB);
        server.settle();
        let each = server.live().saturating_sub(before) / count;
        println!("each subscriber takes {each} bytes");
        assert!(each <= 64 * KIB, "1 MB of messages take {each} bytes for each subscriber");
        assert_eq!(server.shed(), 0);
        server.dismiss(clients);
        server.witness.finish();
    }
);
