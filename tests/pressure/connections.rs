//! Connections that are many, slow, greedy or gone.

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use corelane::Router;

use crate::common::{self, Client, eventually, on_both_backends};
use crate::scaled;
use crate::subject::{self, cpu_time, descriptors, get, has_descriptors, resident, take_turn};

on_both_backends!(
    fn idle_connection_takes_at_most_400_bytes_and_no_cpu(backend: Backend) {
        let (_turn, count) = (take_turn(), scaled(2500, 10_000));
        if !has_descriptors(count) {
            return;
        }
        let (server, witness) = subject::start(backend, &[("CORELANE_IDLE_TIMEOUT", "1h")]);
        // The receive buffers become resident as they are first used, which is a fixed cost.
        let mut first = server.connect();
        (0..300).for_each(|_| assert_eq!(first.get("/tag/a").status, 200));
        let before = resident(server.id());
        let connect = |_| {
            let mut client = server.connect();
            assert_eq!(client.get("/tag/a").status, 200);
            client.0.into_inner()
        };
        let idle: Vec<_> = (0..count).map(connect).collect();
        let each = resident(server.id()).saturating_sub(before) / count;
        witness.finish();
        assert!(each <= 400, "an idle connection takes {each} bytes");

        eventually("a second without any CPU time", || {
            let before = cpu_time(&server);
            thread::sleep(Duration::from_secs(1));
            cpu_time(&server) == before
        });
        println!("{count} idle connections: {each} bytes each, and no CPU time");
        for stream in idle.into_iter().step_by(100) {
            assert_eq!(Client::over(stream).get("/tag/b").text(), "b");
        }
    }

    fn head_that_trickles_gets_408_on_time(backend: Backend) {
        let (_turn, count) = (take_turn(), scaled(300, 10_000));
        if !has_descriptors(count) {
            return;
        }
        let timeout = Duration::from_secs(scaled(1, 10));
        let (server, witness) =
            subject::start(backend, &[("CORELANE_HEAD_TIMEOUT", &format!("{timeout:?}"))]);
        let streams: Vec<_> = (0..count).map(|_| server.connect().0.into_inner()).collect();
        let begin = |mut stream: TcpStream| {
            let started = Instant::now();
            stream.write_all(b"GET /tag/a HTTP/1.1\r\nHost: test\r\nSlow: ").unwrap();
            stream.set_nonblocking(true).unwrap();
            (stream, started)
        };
        let mut waiting: Vec<_> = streams.into_iter().map(begin).collect();

        // A 408 counts as late only for as long as it was seen to be missing.
        let mut latest = Duration::ZERO;
        for round in 0.. {
            waiting.retain_mut(|(stream, started)| {
                let (waited, mut status) = (started.elapsed(), [0; 12]);
                if stream.read(&mut status).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
                    latest = latest.max(waited.saturating_sub(timeout));
                    if round % scaled(2, 10) == 0 {
                        stream.write_all(b"z").unwrap();
                    }
                    return true;
                }
                assert_eq!(&status, b"HTTP/1.1 408");
                assert!(started.elapsed() >= timeout, "a 408 came too soon");
                false
            });
            assert!(latest < Duration::from_secs(5), "trickling puts the timeout off");
            if waiting.is_empty() {
                break;
            }
            thread::sleep(Duration::from_millis(25));
        }
        println!(
            "{count} heads that trickle: no 408 was seen missing after {latest:.1?} past its time"
        );
        witness.finish();
    }

    fn light_client_is_answered_in_every_turn_beside_a_flood(backend: Backend) {
        // The flood's own handler sends each light request, so the server's work is the only clock.
        const EVERY: usize = 5000;
        let (_turn, rounds) = (take_turn(), scaled(20, 400));
        let (to_server, light_streams) = mpsc::channel::<TcpStream>();
        let light_streams = std::sync::Mutex::new(Some(light_streams));
        let server = common::start(common::server(backend), move || {
            let streams = light_streams.lock().unwrap().take().unwrap();
            let (light, flooded) = (RefCell::new(None), Rc::new(Cell::new(0)));
            let count = Rc::clone(&flooded);
            Router::new()
                .get("/flood", move |_req, reply| {
                    count.set(count.get() + 1);
                    if count.get() % EVERY == 0 {
                        let request = get(&format!("/light/{}", count.get()));
                        let mut light = light.borrow_mut();
                        light
                            .get_or_insert_with(|| streams.recv().unwrap())
                            .write_all(request.as_bytes())?;
                    }
                    reply.empty()
                })
                .get("/light/{sent}", move |req, reply| {
                    reply.display(flooded.get() - req.param_as::<usize>("sent")?)
                })
        });
        let (mut light, flood) =
            (Client::connect(server.local_addr()), Client::connect(server.local_addr()));
        assert_eq!(light.get("/light/0").text(), "0");
        to_server.send(light.stream().try_clone().unwrap()).unwrap();

        let mut overtaken: Vec<usize> = thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut flood.stream(), &mut std::io::sink()).unwrap());
            scope.spawn(|| {
                let requests = get("/flood").repeat(EVERY);
                (0..=rounds).for_each(|_| flood.stream().write_all(requests.as_bytes()).unwrap());
                flood.half_close();
            });
            (0..rounds).map(|_| light.response().text().parse().unwrap()).collect()
        });
        overtaken.sort_unstable();
        let (usual, most) = (overtaken[rounds * 3 / 4], overtaken[rounds - 1]);
        println!(
            "flood requests before a light one: {usual} at the third quartile, {most} at most"
        );
        // A turn gives a connection 64 KiB of output, some 700 of these answers, at most twice. The
        // light request waits for the rest of one turn and a part of the next, unless a busy
        // kernel is late in delivering it.
        assert!(usual < 4 * 700, "{overtaken:?}");
    }

    fn no_answer_reaches_the_wrong_client_in_a_storm_of_resets(backend: Backend) {
        let (_turn, rounds) = (take_turn(), scaled(250, 10_000));
        let (server, witness) = subject::start(backend, &[("SUBJECT_ASYNC", "1")]);
        let (address, before) = (server.address, descriptors(server.id()));
        let storm = |seed: u64| {
            let mut rng = fastrand::Rng::with_seed(seed);
            for round in 0..rounds {
                let (tag, mut client) = (format!("{seed}-{round}."), Client::connect(address));
                let asked: Vec<_> = (0..rng.usize(1..4))
                    .map(|_| match rng.u8(..3) {
                        0 => (format!("/tag/{tag}"), 1),
                        1 => (format!("/later/{tag}"), 1),
                        _ => (format!("/repeat/{tag}/20000"), 20_000),
                    })
                    .collect();
                let requests: String = asked.iter().map(|(target, _)| get(target)).collect();
                if rng.u8(..8) == 0 {
                    client.send(&requests[..rng.usize(..requests.len())]);
                } else {
                    client.send(requests);
                    for (_, times) in &asked[..rng.usize(..=asked.len())] {
                        assert!(client.response().text() == tag.repeat(*times), "not for {tag}");
                    }
                }
                client.reset();
            }
        };
        thread::scope(|scope| (0..8).for_each(|seed| _ = scope.spawn(move || storm(seed))));
        eventually("every descriptor is closed", || descriptors(server.id()) <= before);
        println!("{} connections were reset", 8 * rounds);
        witness.finish();
    }
);
