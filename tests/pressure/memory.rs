//! Clients that try to make the server hold memory.

use std::io::{ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant};

use corelane::Backend;

use crate::common::{Client, PATIENCE, Process, eventually, on_both_backends};
use crate::subject::{self, get, post, resident, take_turn};
use crate::witness::Witness;
use crate::{KIB, MIB, scaled};

on_both_backends!(
    fn client_that_pipelines_and_never_reads_takes_at_most_256_kib(backend: Backend) {
        for size in scaled(&[1000, 20_000][..], &[10, 1000, 15_000, 20_000]) {
            // The allocator's holes depend on timing, which a busy machine may spoil once or twice.
            assert!((0..scaled(3, 1)).any(|_| never_read(backend, *size) <= 256 * KIB));
        }
    }

    fn burst_of_bodies_for_inline_handlers_stays_under_the_cap_and_is_given_back(backend: Backend) {
        burst(backend, "/length");
    }

    fn burst_of_bodies_for_async_handlers_stays_under_the_cap_and_is_given_back(backend: Backend) {
        burst(backend, "/collect");
    }

    fn a_few_bodies_are_given_back_too(backend: Backend) {
        let _turn = take_turn();
        let server = Process::start(&mut subject::command(backend, "exec"));
        let mut clients = [(); 3].map(|()| server.connect());
        assert_eq!(clients[0].post("/length", vec![0; 60 * KIB]).status, 200);
        let before = resident(server.id());
        for client in &mut clients {
            client.send(post("/length", MIB)).send(vec![0; MIB - 1]);
        }
        eventually("they are held", || resident(server.id()) >= before + 2 * MIB);
        for client in &mut clients {
            assert_eq!(client.send("x").response().status, 200);
        }
        eventually("they are given back", || resident(server.id()) <= before + MIB);
    }

    fn idle_worker_keeps_few_receive_buffers_and_they_still_work(backend: Backend) {
        let _turn = take_turn();
        let server = Process::start(&mut subject::command(backend, "exec"));
        let mut client = server.connect();
        let mut echo = |times: u8, len: usize| {
            for byte in 0..times {
                assert!(client.post("/echo", vec![byte; len]).body == vec![byte; len]);
            }
        };
        // The first of each make what every worker keeps.
        echo(2, 60 * KIB);
        echo(2, 3500);
        let before = resident(server.id());
        echo(30, 60 * KIB);
        echo(100, 3500);
        eventually("they shrink", || resident(server.id()) <= before + 100 * KIB);
        echo(100, 3500);
    }

    fn each_limit_is_refused_at_once_under_a_memory_cap(backend: Backend) {
        let _turn = take_turn();
        let server = Process::start(
            subject::command(backend, "ulimit -d 49152; exec").env("SUBJECT_ASYNC", "1"),
        );
        let witness = Witness::start(server.address);
        let start = "GET /tag/a HTTP/1.1\r\nHost: test\r\n";
        let chunked = |path| {
            format!("POST {path} HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n")
        };
        // Each starts like this, and then repeats that for ever.
        let mut cases: Vec<(String, Vec<u8>, u16, &str)> = vec![
            ("GET /".into(), "a".into(), 414, "request line"),
            (format!("{start}Long: "), "a".into(), 431, "request head"),
            (start.into(), "A: b\r\n".into(), 431, "too many header fields"),
        ];
        for path in ["/length", "/collect"] {
            cases.extend([
                (post(path, 1 << 40), "a".into(), 413, "request body"),
                (chunked(path), "8\r\n12345678\r\n".into(), 413, "request body"),
                (chunked(path) + "ffffffffff\r\n", "a".into(), 413, "request body"),
                (chunked(path) + "1;", "a".into(), 400, "extension"),
                (chunked(path) + "0\r\n", "A: b\r\n".into(), 431, "trailer"),
            ]);
            #[cfg(feature = "gzip")]
            {
                let mut bomb = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                bomb.write_all(&vec![0; 2 * MIB]).unwrap();
                let head = post(path, MIB).replace("Host", "Content-Encoding: gzip\r\nHost");
                cases.push((head, bomb.finish().unwrap(), 413, "request body"));
            }
        }
        let mut slowest = Duration::ZERO;
        for (head, filler, status, cause) in cases {
            let (mut client, started) = (server.connect(), Instant::now());
            let mut stream = client.send(&head).stream().try_clone().unwrap();
            let filler = filler.repeat(64 * KIB / filler.len());
            let sender = thread::spawn(move || while stream.write_all(&filler).is_ok() {});
            let refusal = client.response();
            slowest = slowest.max(started.elapsed());
            assert_eq!(refusal.status, status, "{head:?}");
            assert!(refusal.text().contains(cause), "{head:?}: {}", refusal.text());
            client.half_close();
            sender.join().unwrap();
        }
        println!("under a cap of 48 MiB, the slowest refusal took {slowest:.1?}");
        witness.finish();
    }
);

/// Returns the most memory that each client took.
fn never_read(backend: Backend, size: usize) -> usize {
    const CLIENTS: usize = 50;
    let _turn = take_turn();
    let (server, witness) = subject::start(backend, &[("CORELANE_WRITE_TIMEOUT", "1h")]);
    let before = resident(server.id());
    let request = get(&format!("/repeat/x/{size}"));
    let requests = request.repeat(1000);
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| (server.connect(), 0)).collect();
    for (client, _) in &clients {
        socket2::SockRef::from(client.stream()).set_send_buffer_size(64 * KIB).unwrap();
        client.stream().set_nonblocking(true).unwrap();
    }
    // The worst case is a server that finds every socket full at its first look.
    server.signal("STOP");
    for (client, sent) in &mut clients {
        while let Ok(len) = client.stream().write(&requests.as_bytes()[*sent % requests.len()..]) {
            *sent += len;
        }
    }
    server.signal("CONT");
    // Until the server has stopped reading them all.
    let (mut moved, mut most) = (Instant::now(), 0);
    while moved.elapsed() < Duration::from_secs(1) {
        for (client, sent) in &mut clients {
            match client.stream().write(&requests.as_bytes()[*sent % requests.len()..]) {
                Ok(len) => (*sent, moved) = (*sent + len, Instant::now()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
        }
        most = most.max(resident(server.id()).saturating_sub(before) / CLIENTS);
        assert!(most <= 4 * MIB, "the server does not stop reading");
        thread::sleep(Duration::from_millis(10));
    }
    println!("{CLIENTS} clients that never read answers of {size} bytes: {} KiB each", most / KIB);

    let (mut client, sent) = clients.swap_remove(0);
    drop(clients);
    client.stream().set_nonblocking(false).unwrap();
    for _ in 0..(sent / request.len()).min(16 * MIB / size) {
        assert!(client.response().text() == "x".repeat(size));
    }
    witness.finish();
    most
}

/// Four times the cap arrives at once, and no body is finished until all have been begun.
fn burst(backend: Backend, path: &str) {
    let (_turn, cap) = (take_turn(), scaled(32, 256) * MIB);
    let count = 4 * cap / MIB;
    if !subject::has_descriptors(count) {
        return;
    }
    let (server, witness) = subject::start(
        backend,
        &[
            ("CORELANE_MAX_MEMORY", &(2 * cap).to_string()),
            ("CORELANE_LINGER_TIMEOUT", "1h"),
            ("CORELANE_LINGER_TOTAL_TIMEOUT", "1h"),
            ("SUBJECT_ASYNC", "1"),
        ],
    );
    let (before, peak_before) = (resident(server.id()), server.memory("VmHWM"));
    let body = vec![b'x'; MIB];
    // An allocator learns from a first burst, and may keep more of a second.
    for _ in 0..2 {
        let mut clients: Vec<Client> = (0..count).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.send(post(path, MIB)));
        for piece in body[1..].chunks(MIB / 4) {
            clients.iter_mut().for_each(|client| _ = client.send(piece));
        }
        let mut taken = 0;
        for client in &mut clients {
            let response = client.send("x").response();
            match response.status {
                200 => assert_eq!(response.text(), MIB.to_string()),
                _ => assert!(response.status == 503 && response.text().contains("no room")),
            }
            taken += usize::from(response.status == 200);
        }
        assert!((1..count).contains(&taken), "{taken} of {count} were taken");
    }
    let peak = server.memory("VmHWM").saturating_sub(peak_before);
    let kept = || resident(server.id()).saturating_sub(before);
    println!(
        "{count} bodies of 1 MiB, with a cap of {} MiB: a peak of {} MiB",
        cap / MIB,
        peak / MIB
    );
    // The allocator's holes come on top of what is counted.
    assert!(peak <= cap * 3 / 2 + 8 * MIB);
    let give_up = Instant::now() + PATIENCE;
    while kept() > 6 * MIB + cap / 16 {
        assert!(Instant::now() < give_up, "{} KiB are not given back", kept() / KIB);
        thread::sleep(Duration::from_millis(50));
    }
    println!("{} KiB of it are kept", kept() / KIB);
    witness.finish();
}
