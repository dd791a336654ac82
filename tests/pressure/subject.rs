//! The server under test. It has a process of its own, so that its memory and CPU time are its own.
//!
//! That process is this program again, which runs just the test at the end of this file.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use corelane::{Backend, Body, RequestExt, Router, Server, response};

use crate::common::{self, Client, Process};
use crate::witness::Witness;

/// Tests take turns, so that they need few descriptors and do not disturb each other's figures.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this process can open so many connections.
pub fn has_descriptors(count: usize) -> bool {
    // Starting a server raises the soft limit.
    drop(common::start(common::server(Backend::Epoll), Router::new));
    let limits = fs::read_to_string("/proc/self/limits").unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let limit: usize = line.split_whitespace().next().unwrap().parse().unwrap();
    if limit < count + 100 {
        common::cannot_run(&format!("it needs {count} descriptors, and the hard limit is {limit}"));
    }
    limit >= count + 100
}

/// A command for the server. `shell` runs first, and ends in what is to start it: `exec`, at least.
pub fn command(backend: Backend, shell: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{shell} "$@""#), "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", "subject::server_in_its_own_process_answers", "--nocapture"]);
    command.env("SUBJECT", "1").env("RUST_LOG", "info").stdout(Stdio::null());
    command.env("CORELANE_LISTEN", "127.0.0.1:0").env("CORELANE_WORKERS", "1");
    command.env("CORELANE_BACKEND", backend.to_string());
    command
}

/// Starts the server with these variables, and a witness.
pub fn start(backend: Backend, variables: &[(&str, &str)]) -> (Process, Witness) {
    let server = Process::start(command(backend, "exec").envs(variables.iter().copied()));
    let witness = Witness::start(server.address);
    (server, witness)
}

pub fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n")
}

pub fn post(target: &str, length: usize) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n")
}

/// The time that its threads have spent on a CPU.
pub fn cpu_time(server: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().flatten();
    let times =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    let nanos: u64 = times.map(|it| it.split(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(nanos > 0, "this kernel keeps no schedstat");
    Duration::from_nanos(nanos)
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Its resident memory without the program's own pages, counted page by page: the figures in
/// `/proc/PID/status` lag behind.
pub fn resident(pid: u32) -> usize {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}

fn router() -> Router {
    let routes = std::env::var("SUBJECT_ROUTES").map_or(0, |count| count.parse().unwrap());
    let router = (0..routes).fold(Router::new(), |router, index: usize| {
        router.get(&format!("/r{index}/{{tag}}"), |req, reply| reply.display(req.param("tag")?))
    });
    let router = router
        .get("/tag/{tag}", |req, reply| reply.display(req.param("tag")?))
        .get("/repeat/{tag}/{times}", |req, reply| {
            reply.shared(req.param("tag")?.repeat(req.param_as("times")?).into())
        })
        .get("/fields", |req, reply| reply.display(req.headers().count()))
        .get("/pid", |_req, reply| reply.display(std::process::id()))
        .post("/length", |req, reply| reply.display(req.body().len()))
        .post("/echo", |req, reply| reply.bytes(req.body()));
    // With these, the worker sleeps in tokio and not in its backend.
    if std::env::var_os("SUBJECT_ASYNC").is_none() {
        return router;
    }
    #[cfg(all(feature = "tls", feature = "http2", feature = "websocket"))]
    let router = crate::bound::server::add_routes(crate::soak::add_routes(router));
    router
        .get_async("/later/{tag}", async |req| {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(response::text(req.param("tag")?.into_owned()))
        })
        .post_async("/collect", async |mut req| {
            Ok(response::text(req.body_mut().bytes().await?.len().to_string()))
        })
        .post_async("/relay", async |req| Ok(http::Response::new(Body::new(req.into_body()))))
}

fn serve() {
    env_logger::init();
    let mut server = Server::from_env().unwrap().handle_signals();
    if std::env::var_os("SUBJECT_TINY").is_some() {
        server = corelane::internal::with_tiny_buffers(server);
    }
    #[cfg(all(feature = "tls", feature = "http2", feature = "websocket"))]
    let server = crate::bound::server::equip(crate::soak::equip(server));
    server.serve(|_| router()).unwrap();
}

#[test]
fn server_in_its_own_process_answers() {
    if std::env::var_os("SUBJECT").is_some() {
        return serve();
    }
    let _turn = take_turn();
    let (server, witness) = start(Backend::Epoll, &[]);
    assert_eq!(Client::connect(server.address).get("/pid").text(), server.id().to_string());
    witness.finish();
}
