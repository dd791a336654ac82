//! How long each worker's runtime runs, and how long a shutdown waits for it.

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use corelane::{Router, ServerError, ServerErrorKind, ServerHandle, response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::Handle;

use crate::common::{self, Client, PATIENCE, on_both_backends};
use crate::support::{Count, head, pause};

/// Needs a task, a timer and a socket of `runtime`, as a pooled connection would.
async fn use_runtime(runtime: &Handle) -> std::io::Result<u8> {
    let work = runtime.spawn(async {
        let (mut near, mut far) = UnixStream::pair()?;
        tokio::spawn(async move {
            pause(5).await;
            far.write_u8(7).await
        });
        near.read_u8().await
    });
    work.await?
}

/// Fails if `shutdown` does not return.
fn shut_down(server: ServerHandle) -> Result<(), ServerError> {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || done.send(server.shutdown()));
    outcome.recv_timeout(PATIENCE).expect("the shutdown returns")
}

/// Blocks every thread that calls `block`, until the sender is dropped.
fn trap() -> (mpsc::Sender<()>, Count, impl Fn() + Clone + Send + Sync) {
    let ((release, released), caught) = (mpsc::channel(), Count::default());
    let (released, count) = (Arc::new(Mutex::new(released)), caught.clone());
    let block = move || {
        count.add(1);
        let _ = released.lock().unwrap().recv();
    };
    (release, caught, block)
}

on_both_backends!(
    fn every_runtime_runs_until_the_last_worker_has_drained(backend: Backend) {
        let runtimes = Arc::new([const { OnceLock::new() }; 2]);
        let (routers, requests) = (Count::default(), Count::default());
        let (alive, begun) = (routers.clone(), requests.clone());
        let server = common::server(backend).workers(2).limits(|it| it.shutdown_timeout(PATIENCE));
        let server = server.start_async(async move |worker| {
            runtimes[worker.index()].set(Handle::current()).unwrap();
            let (runtimes, other) = (Arc::clone(&runtimes), 1 - worker.index());
            let (held, alive, begun) = (alive.hold(), alive.clone(), begun.clone());
            Ok(Router::new().get_async("/", async move |_req| {
                let _held = &held;
                begun.add(1);
                // The other worker drops its router when it has drained.
                while alive.get() > 1 {
                    pause(5).await;
                }
                pause(100).await;
                response::json(&use_runtime(runtimes[other].get().unwrap()).await?)
            }))
        });
        let server = server.unwrap();
        let mut client = Client::connect(server.local_addr());
        client.send(head("GET /", &[]));
        requests.reaches(1);

        let shutdown = thread::spawn(|| server.shutdown());
        assert_eq!(client.response().text(), "7");
        drop(client);
        shutdown.join().unwrap().unwrap();
        assert_eq!(routers.get(), 0);
    }

    fn a_runtime_runs_while_another_worker_builds_its_router(backend: Backend) {
        let first = OnceLock::new();
        let server = common::server(backend).workers(2).start_async(async move |worker| {
            if worker.index() == 0 {
                first.set(Handle::current()).unwrap();
            } else {
                let runtime = first.wait();
                pause(200).await;
                assert_eq!(tokio::time::timeout(PATIENCE, use_runtime(runtime)).await??, 7);
            }
            Ok(Router::new())
        });
        server.unwrap().shutdown().unwrap();
    }

    fn shutdown_returns_although_a_handler_is_stuck(backend: Backend) {
        let (_release, caught, block) = trap();
        let server = common::start(common::server(backend).workers(2), move || {
            let block = block.clone();
            Router::new().get("/", move |_req, reply| {
                block();
                reply.empty()
            })
        });
        let mut client = Client::connect(server.local_addr());
        client.send(head("GET /", &[]));
        caught.reaches(1);
        assert_eq!(shut_down(server).unwrap_err().kind(), ServerErrorKind::Worker);
    }

    fn a_blocking_task_gets_no_time_beyond_the_shutdown_timeout(backend: Backend) {
        let (_release, caught, block) = trap();
        let server = common::server(backend).limits(|it| it.drain_grace(PATIENCE * 10));
        let server = server.start_async(async move |_worker| {
            tokio::task::spawn_blocking(block.clone());
            Ok(Router::new())
        });
        caught.reaches(1);
        shut_down(server.unwrap()).unwrap();
    }

    fn the_runtime_gets_turns_throughout_a_long_busy_poll(backend: Backend) {
        const ROUNDS: u32 = 50;
        const BUSY_POLL: Duration = Duration::from_millis(10);
        let server = common::start(common::server(backend).busy_poll(BUSY_POLL), || {
            Router::new().get_async("/", async |_req| {
                let began = std::time::Instant::now();
                pause(1).await;
                response::json(&(began.elapsed() < BUSY_POLL))
            })
        });
        // A timer that had to wait for the end of the poll could never be sooner than that.
        let mut client = Client::connect(server.local_addr());
        assert!((0..ROUNDS).any(|_| client.get("/").text() == "true"));
    }
);
