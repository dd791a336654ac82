//! A server that is short of descriptors, buffers or lockable memory.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use corelane::Backend;

use crate::common::{Client, Process, eventually, on_both_backends};
use crate::subject::{self, cpu_time, get, post, take_turn};
use crate::witness::Witness;
use crate::{KIB, scaled};

on_both_backends!(
    fn server_out_of_descriptors_waits_quietly_and_recovers(backend: Backend) {
        let _turn = take_turn();
        if !subject::has_descriptors(200) {
            return;
        }
        let server = Process::start(&mut subject::command(backend, "ulimit -n 64; exec"));
        let (witness, quiet) = (Witness::start(server.address), server.log().len());
        let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(get(&format!("/tag/{index}")));
        }
        eventually("the warning", || server.log()[quiet..].contains("ulimit -n"));

        let (before, time) = (cpu_time(&server), Duration::from_secs(scaled(1, 10)));
        thread::sleep(time);
        let spent = cpu_time(&server) - before;
        println!(
            "out of descriptors for {time:?}: {spent:.1?} of CPU time, with the witness's requests"
        );
        assert!(spent < time / 8, "it spins");

        // Each client that leaves makes room for the next.
        for (index, mut client) in clients.into_iter().enumerate() {
            assert_eq!(client.response().text(), index.to_string());
        }
        assert_eq!(server.connect().get("/tag/again").text(), "again");
        witness.finish();
        assert_eq!(server.log()[quiet..].lines().count(), 1);
    }

    fn tiny_rings_and_buffer_pools_lose_nothing(backend: Backend) {
        let _turn = take_turn();
        for host in ["SUBJECT", "SUBJECT_ASYNC"] {
            let (server, witness) = subject::start(backend, &[("SUBJECT_TINY", "1"), (host, "1")]);
            mixed_load(server.address);
            witness.finish();
        }
    }
);

#[test]
fn low_memlock_costs_at_most_a_fallback_that_names_its_cause() {
    let _turn = take_turn();
    // The limit does not bind a process with this capability.
    let is_root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
    let unprivileged = if is_root { "setpriv --bounding-set -ipc_lock" } else { "" };
    for kib in [0, 16, 32, 64] {
        let shell = format!("ulimit -l {kib}; exec {unprivileged}");
        let server = Process::start(&mut subject::command(Backend::Auto, &shell));
        let witness = Witness::start(server.address);
        mixed_load(server.address);
        witness.finish();
        let log = server.log();
        let fell_back =
            log.lines().any(|line| line.contains("listening on") && line.contains("epoll"));
        println!("memlock of {kib} KiB: {}", if fell_back { "epoll" } else { "io_uring" });
        if fell_back && corelane::internal::probe_io_uring().is_ok() {
            assert!(log.contains("RLIMIT_MEMLOCK"), "{log}");
        }
    }
}

/// Many clients at once, with pipelines of requests and answers of all sizes.
fn mixed_load(address: SocketAddr) {
    let client = |seed: u64| {
        let (mut rng, mut client) = (fastrand::Rng::with_seed(seed), Client::connect(address));
        let (mut requests, mut answers) = (String::new(), Vec::new());
        for index in 0..scaled(12, 200) {
            let (tag, times) = (format!("{seed}-{index}."), rng.usize(..8 * KIB) >> rng.u8(..12));
            answers.push(tag.repeat(times));
            requests += &match rng.bool() {
                true => get(&format!("/repeat/{tag}/{times}")),
                false => post("/echo", tag.len() * times) + &answers[index],
            };
        }
        let mut stream = client.stream().try_clone().unwrap();
        let sender = thread::spawn(move || stream.write_all(requests.as_bytes()).unwrap());
        answers.iter().for_each(|answer| assert!(client.response().text() == answer));
        sender.join().unwrap();
    };
    thread::scope(|scope| (0..32).for_each(|seed| _ = scope.spawn(move || client(seed))));
}
