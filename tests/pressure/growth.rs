//! Ten times the work takes about ten times the CPU time and memory, and nowhere near a hundred.

use std::time::Duration;

use corelane::Backend;

use crate::common::{Process, on_both_backends};
use crate::subject::{self, cpu_time, has_descriptors, take_turn};
use crate::{KIB, MIB, scaled};

const ROOMY: [(&str, &str); 4] = [
    ("CORELANE_MAX_HEAD", "4MiB"),
    ("CORELANE_MAX_HEADERS", "20000"),
    ("CORELANE_MAX_BODY", "64MiB"),
    ("CORELANE_HEAD_TIMEOUT", "1h"),
];

/// What `work` costs a fresh server.
fn cost(
    backend: Backend,
    variables: &[(&str, &str)],
    work: impl Fn(&Process),
) -> (Duration, usize) {
    let once = |_| {
        let (server, witness) = subject::start(backend, &[&ROOMY, variables].concat());
        let (time, memory) = (cpu_time(&server), server.memory("VmHWM"));
        work(&server);
        witness.finish();
        (cpu_time(&server) - time, server.memory("VmHWM").saturating_sub(memory))
    };
    // Other programs only ever add to it.
    (0..scaled(2, 5)).map(once).min().unwrap()
}

/// `measure` takes the size of the work.
fn assert_linear(what: &str, usual: usize, measure: impl Fn(usize) -> (Duration, usize)) {
    let _turn = take_turn();
    let ((time, memory), (more_time, more_memory)) = (measure(usual), measure(10 * usual));
    println!(
        "{what}, {usual} and ten times that: {time:.1?} and {more_time:.1?}, {} and {} KiB",
        memory / KIB,
        more_memory / KIB
    );
    // Caches and the allocator's rounding make for some more than ten.
    assert!(
        more_time <= time * 35 + Duration::from_millis(20),
        "CPU time grows faster than {what}"
    );
    assert!(more_memory <= memory * 20 + 4 * MIB, "memory grows faster than {what}");
}

on_both_backends!(
    fn cost_is_linear_in_connections(backend: Backend) {
        let usual = scaled(90, 1000);
        if !has_descriptors(10 * usual) {
            return;
        }
        assert_linear("connections", usual, |count| {
            cost(backend, &[], |server| {
                let mut clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
                for _ in 0..3 {
                    clients
                        .iter_mut()
                        .for_each(|client| assert_eq!(client.get("/tag/a").text(), "a"));
                }
            })
        });
    }

    fn cost_is_linear_in_routes(backend: Backend) {
        assert_linear("routes", scaled(200, 1000), |count| {
            // The start is a part of the work.
            let (server, witness) =
                subject::start(backend, &[("SUBJECT_ROUTES", &count.to_string())]);
            let mut client = server.connect();
            (0..count)
                .for_each(|index| assert_eq!(client.get(&format!("/r{index}/a")).text(), "a"));
            witness.finish();
            (cpu_time(&server), subject::resident(server.id()))
        });
    }

    fn cost_is_linear_in_header_fields(backend: Backend) {
        assert_linear("header fields", scaled(500, 1000), |count| {
            let fields: String =
                (1..count).map(|index| format!("Field-{index}: value\r\n")).collect();
            // Tiny buffers cut up both heads. One that comes in one read takes a faster path.
            cost(backend, &[("SUBJECT_TINY", "1")], |server| {
                let mut client = server.connect();
                for _ in 0..10 {
                    client.send(format!("GET /fields HTTP/1.1\r\nHost: test\r\n{fields}\r\n"));
                    assert_eq!(client.response().text(), count.to_string());
                }
            })
        });
    }

    fn cost_is_linear_in_the_size_of_a_body(backend: Backend) {
        assert_linear("bytes of body", MIB, |size| {
            let body = vec![b'x'; size];
            cost(backend, &[], |server| assert!(server.connect().post("/echo", &body).body == body))
        });
    }

    fn cost_is_linear_in_the_size_of_a_head_that_trickles(backend: Backend) {
        assert_linear("bytes of a head in small reads", scaled(30, 200) * KIB, |size| {
            // Tiny buffers cut the head into pieces, however fast it is sent.
            let head =
                format!("GET /fields HTTP/1.1\r\nHost: test\r\nLong: {}\r\n\r\n", "x".repeat(size));
            cost(backend, &[("SUBJECT_TINY", "1")], |server| {
                assert_eq!(server.connect().send(&head).response().text(), "2");
            })
        });
    }
);
