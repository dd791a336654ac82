//! tokio on a worker that has only inline routes.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use corelane::{Router, Server, ServerHandle};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Handle};

use crate::common::{self, Client, PATIENCE, eventually, on_both_backends};

/// A server whose `/use` calls `use_tokio` in an inline handler.
fn start(server: Server, use_tokio: impl Fn() + Clone + Send + Sync + 'static) -> ServerHandle {
    common::start(server, move || {
        let use_tokio = use_tokio.clone();
        Router::new().get("/use", move |_, reply| {
            use_tokio();
            reply.text("used")
        })
    })
}

/// Needs a second task, a timer and a socket of the current runtime.
async fn work(done: mpsc::Sender<u8>) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(20)).await;
        far.write_u8(7).await
    });
    done.send(near.read_u8().await.unwrap()).unwrap();
}

fn call_once(server: &ServerHandle) {
    assert_eq!(Client::connect(server.local_addr()).get("/use").text(), "used");
}

on_both_backends!(
    fn a_spawned_task_runs_with_its_timers_and_sockets(backend: Backend) {
        for is_local in [false, true] {
            let (done, results) = mpsc::channel();
            let server = start(common::server(backend), move || match is_local {
                false => drop(tokio::spawn(work(done.clone()))),
                true => drop(tokio::task::spawn_local(work(done.clone()))),
            });
            for _ in 0..3 {
                call_once(&server);
                assert_eq!(results.recv_timeout(PATIENCE), Ok(7));
            }
            server.shutdown().unwrap();
        }
    }

    fn another_thread_can_spawn_while_the_worker_sleeps(backend: Backend) {
        let (share, handles) = mpsc::channel();
        let server = start(common::server(backend), move || share.send(Handle::current()).unwrap());
        call_once(&server);
        thread::sleep(Duration::from_millis(50));
        let (done, results) = mpsc::channel();
        handles.recv().unwrap().spawn(work(done));
        assert_eq!(results.recv_timeout(PATIENCE), Ok(7));
    }

    fn a_timer_without_a_task_goes_off(backend: Backend) {
        let (share, timers) = mpsc::channel();
        let server = start(common::server(backend), move || {
            share.send(Box::pin(tokio::time::sleep(Duration::from_millis(100)))).unwrap();
        });
        call_once(&server);
        let timer = timers.recv().unwrap();
        let waiter =
            thread::spawn(|| Builder::new_current_thread().build().unwrap().block_on(timer));
        eventually("the timer goes off", || waiter.is_finished());
    }

    /// tokio refuses a `block_on` on a thread that drives a runtime.
    fn the_worker_stays_outside_the_runtime(backend: Backend) {
        let server = start(common::server(backend), || {
            tokio::spawn(async {});
            Builder::new_current_thread().build().unwrap().block_on(async {});
        });
        (0..3).for_each(|_| call_once(&server));
    }

    fn tasks_that_never_rest_hold_up_no_request_and_end_with_the_server(backend: Backend) {
        let alive = Arc::new(());
        let shared = Arc::downgrade(&alive);
        let server = start(common::server(backend), move || {
            let spin = |held| async move {
                let _held = held;
                loop {
                    tokio::task::yield_now().await;
                }
            };
            tokio::spawn(spin(shared.upgrade()));
            tokio::task::spawn_local(spin(shared.upgrade()));
        });
        (0..3).for_each(|_| call_once(&server));
        assert_eq!(Arc::strong_count(&alive), 7);
        server.shutdown().unwrap();
        assert_eq!(Arc::strong_count(&alive), 1);
    }
);
