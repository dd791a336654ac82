//! HTTP/3 under the bound. quinn-proto does not say what it holds, so the account has estimates,
//! which are held to the allocator here.

#![cfg(feature = "http3")]

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use corelane::Backend;
use quinn_proto::congestion::CubicConfig;
use quinn_proto::{Dir, StreamId};

use super::server::{BOUND, Bounded};
use crate::common::eventually;
use crate::common::http3::{Http3Client, Options, wire};
use crate::{KIB, MIB, scaled};

/// What the account may leave out for a connection, and for the buffers of a worker's socket.
const FOR_EACH_CONNECTION: usize = 8 * KIB;
const FOR_EACH_WORKER: usize = 128 * KIB;

fn start(backend: Backend, bound: usize, workers: usize) -> Bounded {
    let variables = [
        ("CORELANE_HTTP3", "on"),
        ("CORELANE_CANCEL_ON_CLOSE", "on"),
        ("CORELANE_WORKERS", &*workers.to_string()),
    ];
    Bounded::start_with(backend, bound, &variables)
}

/// The client has had an answer, and has acknowledged all that it has got.
fn served(server: &Bounded, options: Options) -> Http3Client {
    let mut client = Http3Client::connect_with(server.addresses[1], options).unwrap();
    assert_eq!(client.get("/tag/a").text(), "a");
    client
}

/// Returns when all that is queued on the stream has left the client.
fn send_all(client: &mut Http3Client, id: StreamId) {
    client.until("QUIC has taken all", |client| client.unsent(id) == 0);
    eventually("a request is all that leaves", || {
        let before = client.quic.stats().frame_tx.stream;
        client.get("/tag/a");
        client.quic.stats().frame_tx.stream == before + 1
    });
}

/// A way to make the server hold memory.
#[derive(Clone, Copy, Debug)]
enum Load {
    Idle,
    /// The connection is idle after so many requests at once.
    IdleAfter(usize),
    /// It is idle after uploads that QUIC has had to queue.
    IdleAfterUploads,
    /// It is idle after many requests, one at a time.
    IdleAfterSequence,
    FirstPacket,
    WaitingHandlers,
    ShutWindow,
    /// The client asks for a download, or for many small replies, and acknowledges nothing.
    SilentDownload,
    SilentReplies,
    /// The start of a body for the route at this path.
    Upload(&'static str, usize),
    /// So many streams lack their first packet, and have packets with so many bytes behind it.
    Gaps {
        streams: usize,
        each: usize,
    },
}

impl Load {
    const ALL: [Self; 15] = [
        Self::Idle,
        Self::IdleAfter(40),
        Self::IdleAfter(220),
        Self::IdleAfterUploads,
        Self::FirstPacket,
        Self::IdleAfterSequence,
        Self::WaitingHandlers,
        Self::ShutWindow,
        Self::SilentDownload,
        Self::SilentReplies,
        Self::Upload("/length", 60_000),
        Self::Upload("/collect", 60_000),
        Self::Upload("/unread", 200_000),
        Self::Gaps { streams: 1, each: 1100 },
        Self::Gaps { streams: 8, each: 1 },
    ];

    fn begin(self, server: &Bounded) -> Http3Client {
        let mut options = Options::with_stream_window(100_000);
        if let Self::FirstPacket = self {
            let mut client = Http3Client::begin(server.addresses[1], options);
            client.flush();
            return client;
        } else if let Self::Gaps { .. } = self {
            // It sends on without waiting for acknowledgements, and fills its packets up.
            let mut unlimited = CubicConfig::default();
            unlimited.initial_window(1 << 30);
            options.transport.congestion_controller_factory(Arc::new(unlimited)).pad_to_mtu(true);
        }
        let mut client = served(server, options);
        match self {
            Self::Idle | Self::FirstPacket => {}
            Self::IdleAfter(count) => {
                let ids: Vec<_> =
                    (0..count).map(|_| client.open(&wire::head("POST", "/length", &[]))).collect();
                ids.iter().for_each(|&id| client.end(id));
                assert!(ids.into_iter().all(|id| client.response(id).status == 200));
            }
            Self::IdleAfterUploads => {
                for _ in 0..3 {
                    let id = client.open(
                        &[wire::head("POST", "/unread", &[]), wire::data(&[0; 250_000])].concat(),
                    );
                    send_all(&mut client, id);
                    client.cancel(id);
                }
                client.get("/tag/a");
            }
            Self::IdleAfterSequence => (0..110).for_each(|_| _ = client.get("/tag/a")),
            Self::WaitingHandlers => (0..40).for_each(|_| _ = client.ask("/wait/a")),
            Self::ShutWindow => {
                let id = client.ask("/endless");
                client.unread.insert(id);
                client.until("the window is shut", |it| it.quic.stats().udp_rx.bytes > 100_000);
            }
            Self::SilentDownload => _ = client.ask("/repeat/x/700000"),
            Self::SilentReplies => (0..45).for_each(|_| _ = client.ask("/repeat/x/900")),
            Self::Upload(path, len) => {
                let head = wire::head("POST", path, &[("content-length", "1000000")]);
                let id = client.open(&[head, wire::data(&vec![b'x'; len])].concat());
                send_all(&mut client, id);
            }
            Self::Gaps { streams, each } => {
                for _ in 0..streams {
                    let id = client.open(&wire::head("POST", "/length", &[]));
                    client.loses_next = 1;
                    client.flush();
                    for _ in 0..(50 / streams).max(20) {
                        client.queue(id, &vec![0; each]);
                        client.flush();
                    }
                }
            }
        }
        client.flush();
        client
    }
}

/// What the allocator has given out, and what the account has, once both stand still.
fn at_rest(server: &Bounded) -> [isize; 2] {
    let read = || [server.live(), server.held() + server.metric("memory_kept_bytes")];
    let mut last = read();
    eventually("the memory stands still", || {
        server.settle();
        std::mem::replace(&mut last, read())[0].abs_diff(last[0]) < 16 * KIB
    });
    last.map(usize::cast_signed)
}

fn audit(backend: Backend, workers: usize, loads: impl Iterator<Item = Load>) {
    let (server, count) = (start(backend, 256 * MIB, workers), scaled::<usize>(16, 100));
    // The first clients fill the buffers of the workers' sockets.
    for _ in 0..3 * workers {
        served(&server, Options::default()).get("/repeat/x/100000");
    }
    let mut faults = Vec::new();
    for load in loads {
        eventually("the connections are closed", || server.held() < 4 * KIB);
        let before = at_rest(&server);
        let clients: Vec<_> = (0..count).map(|_| load.begin(&server)).collect();
        let after = at_rest(&server);
        let [live, counted] = [0, 1].map(|at| (after[at] - before[at]) / count.cast_signed());
        println!("{load:?}: {live} bytes are live for each client, and {counted} are counted");
        let allowed = FOR_EACH_CONNECTION + workers * FOR_EACH_WORKER / count;
        if live - counted > allowed.cast_signed() || live < 16 * 1024 {
            faults.push(load);
        }
        drop(clients);
    }
    assert!(faults.is_empty(), "the account is wrong for {faults:?}");
    assert_eq!(server.shed(), 0);
    server.witness.finish();
}

#[test]
fn account_has_what_quic_allocates_on_one_worker() {
    audit(Backend::Epoll, 1, Load::ALL.into_iter());
}

#[test]
fn account_has_what_quic_allocates_on_many_workers() {
    audit(Backend::Auto, scaled(4, 16), Load::ALL.into_iter().step_by(scaled(3, 1)));
}

#[test]
fn clients_that_hold_too_much_give_way_and_a_bystander_does_not() {
    for load in [Load::SilentDownload, Load::Gaps { streams: 30, each: 1 }] {
        let server = start(Backend::Auto, BOUND, 1);
        let mut bystander = served(&server, Options::default());
        let waiting = bystander.open(&wire::head("POST", "/length", &[]));
        let clients: Vec<_> = (0..24).map(|_| load.begin(&server)).collect();
        bystander.until("some give way", |_| server.shed() + server.metric("refusals_total") > 0);
        server.assert_within_bound(&format!("{load:?}"), clients.len(), 0);
        bystander.end(waiting);
        assert_eq!(bystander.response(waiting).status, 200);
        server.witness.finish();
    }
}

#[test]
fn open_request_does_not_let_a_connection_keep_long_queues() {
    let server = start(Backend::Auto, 4 * MIB, 1);
    let mut bystander = served(&server, Options::default());
    let waiting = bystander.open(&wire::head("POST", "/length", &[]));
    let mut clients = Vec::new();
    while server.shed() == 0 && clients.len() < 15 {
        let mut options = Options::default();
        let mut unlimited = CubicConfig::default();
        unlimited.initial_window(1 << 30);
        options.transport.congestion_controller_factory(Arc::new(unlimited));
        let mut client = served(&server, options);
        client.ask("/wait/a");
        for _ in 0..45 {
            let Ok(id) = client.try_open(Dir::Bi, &wire::head("POST", "/length", &[])) else {
                break;
            };
            client.loses_next = 1;
            client.flush();
            for _ in 0..70 {
                client.queue(id, &[0]);
                client.flush();
            }
            client.cancel(id);
            client.idle_for(Duration::from_millis(2));
        }
        // It acknowledges all, so it has no output to be shed for.
        client.idle_for(Duration::from_millis(100));
        bystander.idle_for(Duration::from_millis(1));
        clients.push(client);
    }
    bystander.until("some give way", |_| server.shed() > 0);
    bystander.end(waiting);
    assert_eq!(bystander.response(waiting).status, 200);
    server.witness.finish();
}

#[test]
fn uploads_that_pass_the_bound_together_are_all_taken() {
    const LEN: usize = 400 * KIB;
    let server = start(Backend::Auto, BOUND, 2);
    let address = server.addresses[1];
    for (connections, streams) in [(30, 1), (1, 30)] {
        let upload = || {
            let mut client = Http3Client::connect(address);
            let ask = |path| {
                let head = wire::head("POST", path, &[("content-length", &LEN.to_string())]);
                client.ask_with(&[head, wire::data(&[b'x'; LEN])].concat())
            };
            let ids: Vec<_> =
                ["/length", "/collect"].into_iter().cycle().take(streams).map(ask).collect();
            for id in ids {
                assert_eq!(client.response(id).text(), LEN.to_string());
            }
        };
        thread::scope(|scope| (0..connections).for_each(|_| drop(scope.spawn(upload))));
    }
    server.assert_within_bound("uploads", 30, 0);
    server.witness.finish();
}
