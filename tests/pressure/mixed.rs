//! The examples `api` and `chat`, and `corelane serve`, with 64 workers in 128 MiB, under hostile
//! and honest load at once. The process has to stay within that, and the honest clients lose nothing.
//!
//! `tests/long.sh mixed` builds the programs, and names their folder in `PROGRAMS`.

#![cfg(all(feature = "http2", feature = "websocket"))]

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use corelane::Backend;
use socket2::{Domain, Socket, Type};

use crate::common::http2::{self, END_STREAM, RawClient};
use crate::common::{Client, Process, head, on_both_backends, request, websocket};
use crate::subject::{has_descriptors, take_turn};
use crate::{KIB, MIB};

const MEMORY: usize = 128 * MIB;
const LOAD_TIME: Duration = Duration::from_secs(10);
/// How many connections each kind of hostile client opens.
const HOSTILE: usize = 600;

/// One exchange of an honest client, which panics if it loses anything.
type Visit<'a> = &'a (dyn Fn() + Sync);

/// Starts a program with the bound that `auto` gives where there is [`MEMORY`].
fn start(backend: Backend, program: &str, arguments: &[&str]) -> Process {
    let folder = PathBuf::from(std::env::var_os("PROGRAMS").expect("PROGRAMS names a folder"));
    // `api` logs to stdout.
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$0" "$@" >&2"#]).arg(folder.join(program));
    command.args(arguments).env("RUST_LOG", "warn,corelane=info").env("API_TOKENS", "ada:secret");
    command.env("CORELANE_LISTEN", "127.0.0.1:0").env("CORELANE_BACKEND", backend.to_string());
    command.env("CORELANE_WORKERS", "64").env("CORELANE_MAX_MEMORY", (MEMORY / 3).to_string());
    Process::start(command.env("CORELANE_HTTP2", "on"))
}

/// Sends as much of `bytes` as the server takes at once, and never reads.
fn offer(address: SocketAddr, bytes: &[u8]) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_recv_buffer_size(4 * KIB)?;
    socket.set_tcp_mss(1460)?;
    socket.set_linger(Some(Duration::ZERO))?;
    socket.set_write_timeout(Some(Duration::from_millis(20)))?;
    socket.connect(&address.into())?;
    let _ = (&socket).write(bytes);
    Ok(socket)
}

/// Each of `hostile` is what one kind of client sends, on many connections.
fn withstand(name: &str, server: &Process, hostile: &[Vec<u8>], honest: &[Visit]) {
    let (end, address) = (Instant::now() + LOAD_TIME, server.address);
    let attack = |bytes: &[u8]| {
        let is_on = |_: &usize| {
            thread::sleep(Duration::from_millis(5));
            Instant::now() < end
        };
        (0..HOSTILE).take_while(is_on).flat_map(|_| offer(address, bytes)).collect::<Vec<_>>()
    };
    let behave = |visit: Visit| {
        let mut slowest = Duration::ZERO;
        while Instant::now() < end {
            let began = Instant::now();
            visit();
            slowest = slowest.max(began.elapsed());
            thread::sleep(Duration::from_millis(20));
        }
        slowest
    };
    let (sockets, slowest) = thread::scope(|scope| {
        let attacks: Vec<_> = hostile.iter().map(|bytes| scope.spawn(|| attack(bytes))).collect();
        let visits: Vec<_> = honest.iter().map(|visit| scope.spawn(|| behave(*visit))).collect();
        let slowest = visits.into_iter().map(|visits| visits.join().unwrap()).max().unwrap();
        let sockets = attacks.into_iter().flat_map(|attack| attack.join().unwrap());
        (sockets.collect::<Vec<_>>(), slowest)
    });
    honest.iter().for_each(|visit| visit());
    let peak = server.memory("VmHWM") - server.memory("RssFile");
    let count = sockets.len();
    println!("{name}: {count} hostile, a peak of {} MiB, slowest {slowest:.1?}", peak / MIB);
    assert!(count >= hostile.len() * HOSTILE / 4, "the load was too light to show anything");
    assert!(peak <= MEMORY);
}

/// Returns the body of the answer, which has to be a 200.
fn ask(address: SocketAddr, request: impl AsRef<[u8]>) -> Vec<u8> {
    let response = Client::connect(address).send(request).response();
    assert_eq!(response.status, 200, "{}", String::from_utf8_lossy(&response.body));
    response.body
}

fn half_a_head() -> Vec<u8> {
    format!("GET / HTTP/1.1\r\nLong: {}", "x".repeat(60_000)).into()
}

/// An HTTP/2 connection that asks for `paths`, with this window for each.
fn streams(paths: &[String], fields: &[(&str, &str)], window: u32) -> Vec<u8> {
    let mut bytes = [http2::opening(window), http2::window_update(0, 1 << 30)].concat();
    for (id, path) in http2::ids(1, paths.len()).zip(paths) {
        let block = [http2::block("GET", path), http2::fields(fields)].concat();
        bytes.extend(http2::headers(id, &block, END_STREAM));
    }
    bytes
}

/// Text that compresses to about half.
fn noise(len: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.digit(16)).collect()
}

fn api(backend: Backend) {
    const TOKEN: &str = "Authorization: Bearer secret";
    let server = start(backend, "api", &[]);
    let address = server.address;
    for seed in 0..100 {
        let note = format!(r#"{{"text":"{}"}}"#, noise(3000, seed));
        let add = request("POST /v1/notes", &[TOKEN, "Content-Type: application/json"], note);
        assert_eq!(server.connect().send(add).response().status, 201);
    }
    let part = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"f\"\r\n\r\n";
    let form = format!("{part}{}\r\n--b--\r\n", "x".repeat(500_000));
    let as_form = "Content-Type: multipart/form-data; boundary=b";
    let upload = request("POST /v1/uploads", &[TOKEN, as_form], form);
    let notes = head("GET /v1/notes", &[TOKEN]);
    let zipped = head("GET /v1/notes", &[TOKEN, "Accept-Encoding: gzip"]);
    let (all_notes, receipt) = (ask(address, &notes), ask(address, &upload));
    let hostile = [
        notes.repeat(3).into(),
        zipped.clone().into(),
        upload[..upload.len() - 9].to_vec(),
        half_a_head(),
        streams(&vec!["/v1/notes".into(); 20], &[("authorization", "Bearer secret")], 0),
    ];
    let honest: [Visit; _] = [
        &|| assert_eq!(ask(address, head("GET /health", &[])), b"ok"),
        &|| assert!(ask(address, &notes) == all_notes),
        &|| assert!(!ask(address, &zipped).is_empty()),
        &|| assert_eq!(ask(address, &upload), receipt),
    ];
    withstand("api", &server, &hostile, &honest);
}

fn chat(backend: Backend) {
    let server = start(backend, "examples/chat", &[]);
    let (address, upgrade) = (server.address, websocket::upgrade("/ws"));
    let join = || {
        let mut client = Client::connect(address);
        assert_eq!(client.send(&upgrade).head().status, 101);
        client
    };
    // Returns how many lines of the honest speaker have come before `last`.
    let listen = |client: &mut Client, last: &str| {
        let next = || websocket::read_message(&mut client.0).expect("a listener is not closed");
        let lines = std::iter::repeat_with(next).map(|line| String::from_utf8(line).unwrap());
        lines.take_while(|line| !line.contains(last)).filter(|line| line.contains("honest")).count()
    };
    let flood = websocket::text(&"x".repeat(4000)).repeat(5);
    let hostile = [upgrade.clone().into(), [upgrade.as_bytes(), &flood].concat(), half_a_head()];
    let said = AtomicUsize::new(0);
    let speak = || {
        let line = format!("honest {}.", said.fetch_add(1, Relaxed));
        let mut speaker = join();
        listen(speaker.send(websocket::text(&line)), &line);
        speaker.stream().shutdown(Shutdown::Both).unwrap();
    };
    let page = || assert!(!ask(address, head("GET /", &[])).is_empty());
    let heard: Vec<_> = thread::scope(|scope| {
        let start_listener = |mut client| scope.spawn(move || listen(&mut client, "the end"));
        let listeners: Vec<_> = (0..20).map(|_| join()).map(start_listener).collect();
        withstand("chat", &server, &hostile, &[&speak, &page]);
        listen(join().send(websocket::text("the end")), "the end");
        listeners.into_iter().map(|listener| listener.join().unwrap()).collect()
    });
    assert_eq!(heard, [said.into_inner(); 20]);
}

fn serve(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..100).map(|number| format!("/{number}.txt")).collect();
    let texts: Vec<_> = (0..100).map(|seed| noise(200 * KIB, seed)).collect();
    for (path, text) in paths.iter().zip(&texts) {
        fs::write(folder.path().join(&path[1..]), text).unwrap();
    }
    File::create(folder.path().join("large")).unwrap().set_len(10 * MIB as u64).unwrap();
    let server = start(backend, "corelane", &["serve", folder.path().to_str().unwrap()]);
    let (address, large) = (server.address, head("GET /large", &[]));
    let hostile = [
        streams(&paths, &[], 0),
        streams(&vec!["/large".into(); 50], &[], 1 << 30),
        large.clone().into(),
        half_a_head(),
    ];
    let page = || {
        let number = fastrand::usize(..paths.len());
        let body = ask(address, head(&format!("GET {}", paths[number]), &[]));
        assert!(body == texts[number].as_bytes());
    };
    let many_pages = || {
        let socket: TcpStream = Client::connect(address).0.into_inner();
        let mut client = RawClient::new(socket, streams(&paths[..20], &[], 1 << 30));
        for (id, text) in http2::ids(1, 20).zip(&texts) {
            assert!(client.answer(id).whole() == (200, text));
        }
    };
    let download = || assert_eq!(ask(address, &large).len(), 10 * MIB);
    withstand("serve", &server, &hostile, &[&page, &many_pages, &download]);
}

fn run(program: fn(Backend), backend: Backend) {
    let _turn = take_turn();
    if has_descriptors(6 * HOSTILE) {
        program(backend);
    }
}

on_both_backends!(
    #[ignore = "tests/long.sh mixed runs it"]
    fn api_stays_within_128_mib_and_serves_honest_clients(backend: Backend) {
        run(api, backend);
    }

    #[ignore = "tests/long.sh mixed runs it"]
    fn chat_stays_within_128_mib_and_serves_honest_clients(backend: Backend) {
        run(chat, backend);
    }

    #[ignore = "tests/long.sh mixed runs it"]
    fn serve_stays_within_128_mib_and_serves_honest_clients(backend: Backend) {
        run(serve, backend);
    }
);
