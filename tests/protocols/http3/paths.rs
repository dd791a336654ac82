//! Networks that lose, repeat and reorder, and clients whose address changes.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread;

use super::{Site, millis, pattern, server};
use crate::common::http3::{Http3Client, socket_for, wire};
use crate::common::on_both_backends;

/// Runs `test` with the address of a relay to `server`, for one client. In each direction it loses
/// one datagram in 12, and repeats and delays as many.
fn through_bad_relay(server: SocketAddr, test: impl FnOnce(SocketAddr) + Send) {
    let (socket, mut rng) = (socket_for(server), fastrand::Rng::with_seed(9114));
    socket.set_read_timeout(Some(millis(10))).unwrap();
    let address = socket.local_addr().unwrap();
    thread::scope(|scope| {
        let test = scope.spawn(|| test(address));
        let (mut buffer, mut client, mut delayed) = ([0; 2048], None, None);
        while !test.is_finished() {
            let Ok((len, from)) = socket.recv_from(&mut buffer) else { continue };
            let client = *client.get_or_insert(from);
            let datagram = (buffer[..len].to_vec(), if from == server { client } else { server });
            let due = match rng.u8(..12) {
                0 => vec![],
                1 => vec![datagram.clone(), datagram],
                2 => delayed.replace(datagram).into_iter().collect(),
                _ => vec![datagram],
            };
            for (bytes, to) in due {
                socket.send_to(&bytes, to).unwrap();
            }
        }
    });
}

on_both_backends!(
    fn loss_and_reordering_change_no_answer(backend: Backend) {
        let site = Site::start(server(backend));
        through_bad_relay(site.address, |address| {
            let mut client = Http3Client::connect(address);
            let calls = [0, 100, 3000, 100_000]
                .repeat(3)
                .into_iter()
                .zip(["/echo", "/relay", "/echo"].repeat(4));
            let long = "x".repeat(3000);
            let ask = |(len, target)| {
                let head = wire::head("POST", target, &[("x-long", &long)]);
                (client.ask_with(&[head, wire::data(&pattern(len))].concat()), len)
            };
            for (id, len) in calls.map(ask).collect::<Vec<_>>() {
                assert!(client.response(id).body == pattern(len));
            }
            assert!(client.quic.stats().path.lost_packets > 0);
        });
    }

    fn connection_stays_with_its_worker_when_its_address_changes(backend: Backend) {
        let site = Site::start(server(backend).workers(4));
        let mut workers = BTreeSet::new();
        for _ in 0..12 {
            let mut client = site.connect();
            let before = client.get("/seen").json();
            let download = client.ask("/bytes/100000");
            client.try_head(download).unwrap();
            for _ in 0..2 {
                client.rebind();
                assert_eq!(client.get("/seen").json(), before);
            }
            assert!(
                client.answer_when(download, |it| it.has_ended).unwrap().body == pattern(100_000)
            );
            workers.insert(before["worker"].to_string());
        }
        assert!(workers.len() > 1, "all have gone to {workers:?}");
    }
);
