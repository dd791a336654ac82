//! How a program begins a shutdown, hears of the drain, and does its own work at the end.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{future, io};

use corelane::http::Response;
use corelane::{Backend, Body, Router, Server, ShutdownHandle, response};
use futures_util::{FutureExt, StreamExt, stream};

use crate::common::{self, Client, PATIENCE, eventually, on_both_backends};
use crate::support::{Count, head, pause};

/// A server that would outlast the test if it had to wait for its shutdown timeout.
fn patient(backend: Backend) -> Server {
    common::server(backend).limits(|it| it.shutdown_timeout(PATIENCE * 10))
}

/// What has happened, in order.
#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<&'static str>>>);

impl Journal {
    fn note(&self, what: &'static str) {
        self.0.lock().unwrap().push(what);
    }

    /// Shutdown work that needs its runtime.
    fn work(&self, what: &'static str) -> impl AsyncFnOnce() + use<> {
        let journal = self.clone();
        async move || {
            pause(10).await;
            journal.note(what);
        }
    }

    fn read(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

on_both_backends!(
    fn event_stream_ends_cleanly_when_the_drain_begins(backend: Backend) {
        let server = patient(backend).start(|worker| {
            let server = worker.shutdown_handle();
            Router::new().get_async("/", async move |_req| {
                let events = stream::iter([io::Result::Ok("first")]).chain(stream::pending());
                Ok(Response::new(Body::from_stream(events.take_until(server.draining()))))
            })
        });
        let server = server.unwrap();
        let mut client = Client::connect(server.local_addr());
        client.send(head("GET /", &[])).head();
        assert_eq!(client.chunk().unwrap().unwrap(), b"first");

        let handle = server.shutdown_handle();
        assert!(!handle.is_draining());
        handle.shutdown();
        assert_eq!(client.chunk().unwrap(), None);
        drop(client);
        server.wait().unwrap();
        assert!(handle.is_draining());
    }

    fn handler_shuts_the_server_down_and_still_answers(backend: Backend) {
        let server = patient(backend).workers(2).start(|worker| {
            let server = worker.shutdown_handle();
            Router::new().get("/quit", move |_req, reply| {
                server.shutdown();
                reply.text("goodbye")
            })
        });
        let server = server.unwrap();
        assert_eq!(Client::connect(server.local_addr()).get("/quit").text(), "goodbye");
        server.wait().unwrap();
    }

    fn shutdown_work_follows_the_last_request_of_any_worker(backend: Backend) {
        let (journal, begun) = (Journal::default(), Count::default());
        let (notes, count) = (journal.clone(), begun.clone());
        let server = patient(backend).workers(2).start(move |worker| {
            let (journal, begun, server) = (notes.clone(), count.clone(), worker.shutdown_handle());
            let slow = async move |_req| {
                begun.add(1);
                server.draining().await;
                pause(200).await;
                journal.note("request");
                Ok(response::text("late"))
            };
            Router::new().get_async("/", slow).on_shutdown(notes.work("work"))
        });
        let server = server.unwrap();
        let mut client = Client::connect(server.local_addr());
        client.send(head("GET /", &[]));
        begun.reaches(1);
        server.shutdown_handle().shutdown();
        assert_eq!(client.response().text(), "late");
        drop(client);
        server.wait().unwrap();
        assert_eq!(journal.read(), ["request", "work", "work"]);
    }

    fn shutdown_work_runs_after_a_client_has_used_up_the_timeout(backend: Backend) {
        let (journal, begun) = (Journal::default(), Count::default());
        let (notes, count) = (journal.clone(), begun.clone());
        let server = common::server(backend).limits(|it| it.drain_grace(PATIENCE));
        let server = common::start(server, move || {
            let begun = count.clone();
            let endless = async move |_req| {
                begun.add(1);
                future::pending().await
            };
            Router::new().get_async("/", endless).on_shutdown(notes.work("work"))
        });
        let mut client = Client::connect(server.local_addr());
        client.send(head("GET /", &[]));
        begun.reaches(1);
        server.shutdown().unwrap();
        assert_eq!(journal.read(), ["work"]);
    }
);

#[test]
fn shutdown_work_keeps_its_order_through_nesting_and_a_panic() {
    let journal = Journal::default();
    let notes = journal.clone();
    let server = common::start(patient(Backend::Auto), move || {
        let inner = Router::new().on_shutdown(async || panic!("on purpose"));
        Router::new()
            .on_shutdown(notes.work("first"))
            .nest("/inner", inner.on_shutdown(notes.work("nested")))
            .on_shutdown(notes.work("last"))
    });
    server.shutdown().unwrap();
    assert_eq!(journal.read(), ["first", "nested", "last"]);
}

#[test]
fn endless_shutdown_work_is_dropped_at_the_timeout() {
    let alive = Count::default();
    let count = alive.clone();
    let server = common::start(common::server(Backend::Auto), move || {
        let held = count.hold();
        Router::new().on_shutdown(async move || {
            let _held = held;
            future::pending().await
        })
    });
    assert_eq!(alive.get(), 1);
    server.shutdown().unwrap();
    alive.reaches(0);
}

#[test]
fn failed_start_runs_no_shutdown_work() {
    let journal = Journal::default();
    let notes = journal.clone();
    let started =
        patient(Backend::Auto).workers(2).start_async(async move |worker| match worker.index() {
            0 => Ok(Router::new().on_shutdown(notes.work("work"))),
            _ => Err("no database".into()),
        });
    assert!(started.is_err());
    assert!(journal.read().is_empty());
}

#[test]
fn shutdown_that_is_asked_for_during_the_start_follows_it() {
    let served = patient(Backend::Auto).workers(2).serve(|worker| {
        worker.shutdown_handle().shutdown();
        Router::new()
    });
    served.unwrap();
}

#[test]
fn drain_begins_only_after_the_delay() {
    let server = patient(Backend::Auto).admin("127.0.0.1:0").shutdown_delay(Duration::from_secs(3));
    let server = common::start(server, Router::new);
    let handle = server.shutdown_handle();
    let mut admin = Client::connect(server.admin_addr().unwrap());
    handle.shutdown();
    eventually("the server is not ready", || admin.get("/ready").status == 503);
    assert!(!handle.is_draining());
    eventually("the drain begins", || handle.is_draining());
}

#[tokio::test]
async fn run_until_leaves_the_callers_runtime_running() {
    let main = tokio::runtime::Handle::current();
    let journal = Journal::default();
    let notes = journal.clone();
    let server = common::start(patient(Backend::Auto), move || {
        let (main, notes) = (main.clone(), notes.clone());
        Router::new().on_shutdown(async move || {
            main.spawn(async move { notes.note("on main") }).await.unwrap();
        })
    });
    let address = server.local_addr();
    let visit = tokio::task::spawn_blocking(move || Client::connect(address).get("/").status);
    server.run_until(async { assert_eq!(visit.await.unwrap(), 404) }).await.unwrap();
    assert_eq!(journal.read(), ["on main"]);
}

#[tokio::test]
async fn run_until_returns_when_something_else_ends_the_server() {
    let server = common::start(patient(Backend::Auto), Router::new);
    server.shutdown_handle().shutdown();
    tokio::spawn(server.run_until(future::pending::<()>())).await.unwrap().unwrap();
}

#[test]
fn detached_handle_drains_its_clones() {
    let handle = ShutdownHandle::detached();
    let mut draining = Box::pin(handle.clone().draining());
    assert!((&mut draining).now_or_never().is_none());
    handle.shutdown();
    assert!(draining.now_or_never().is_some());
    assert!(handle.draining().now_or_never().is_some());
}
