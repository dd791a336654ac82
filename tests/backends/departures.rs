//! Clients that close or half-close while an async handler is at work.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::Duration;

use corelane::http::Response;
use corelane::{Backend, Body, Router, Server, ServerHandle, response};
use futures_util::stream;
use tempfile::TempDir;

use crate::common::{self, Client, PATIENCE, eventually, on_both_backends};

on_both_backends!(
    fn cancel_on_close_drops_a_handler_and_a_stream(backend: Backend) {
        cancelled(backend)
    }
    fn a_route_overrides_cancel_on_close_either_way(backend: Backend) {
        overridden(backend)
    }
    fn a_half_closed_client_outlasts_the_probes(backend: Backend) {
        half_closed(backend)
    }
    fn probes_find_a_client_that_has_gone(backend: Backend) {
        departed(backend)
    }
    fn half_closed_connections_give_way_at_the_limit(backend: Backend) {
        evicted(backend)
    }
    fn handlers_without_a_client_are_bounded(backend: Backend) {
        bounded(backend)
    }
    fn a_waiting_client_does_not_give_way(backend: Backend) {
        not_evicted(backend)
    }
    fn a_drain_waits_for_handlers_without_a_client(backend: Backend) {
        drained(backend)
    }
);

/// What has become of the work that the handlers and streams do.
#[derive(Default)]
struct Jobs {
    may_finish: AtomicBool,
    started: AtomicUsize,
    finished: AtomicUsize,
    /// Finished or dropped.
    ended: AtomicUsize,
}

impl Jobs {
    async fn run(self: Arc<Self>) {
        struct Running<'a>(&'a Jobs);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.ended.fetch_add(1, SeqCst);
            }
        }
        let _running = Running(&self);
        self.started.fetch_add(1, SeqCst);
        while !self.may_finish.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.finished.fetch_add(1, SeqCst);
    }

    /// Lets all go on, and returns how many have come to their end.
    fn finish(&self) -> usize {
        self.may_finish.store(true, SeqCst);
        self.await_ended(self.started.load(SeqCst));
        self.finished.load(SeqCst)
    }

    #[track_caller]
    fn await_ended(&self, count: usize) {
        eventually("the jobs end", || self.ended.load(SeqCst) == count);
    }
}

fn routes(jobs: &Arc<Jobs>) -> Router {
    let for_handler = Arc::clone(jobs);
    let for_stream = Arc::clone(jobs);
    Router::new()
        .get("/now", |_req, reply| reply.text("now"))
        .get_async("/poll", async move |_req| {
            Arc::clone(&for_handler).run().await;
            Ok(response::text("done"))
        })
        .get_async("/events", async move |_req| {
            let job = Arc::clone(&for_stream).run();
            Ok(Response::new(Body::from_stream(stream::once(async {
                job.await;
                Ok::<_, Infallible>("done")
            }))))
        })
}

struct Site {
    handle: ServerHandle,
    jobs: Arc<Jobs>,
    folder: TempDir,
}

impl Site {
    fn start(server: Server) -> Self {
        let folder = TempDir::new().unwrap();
        let server = server.listen(format!("unix:{}", folder.path().join("socket").display()));
        let jobs = Arc::<Jobs>::default();
        let shared = Arc::clone(&jobs);
        let handle = common::start(server.admin("127.0.0.1:0"), move || {
            routes(&shared)
                .nest("/cancel", routes(&shared).cancel_on_close(true))
                .nest("/keep", routes(&shared).cancel_on_close(false))
        });
        Self { handle, jobs, folder }
    }

    fn connect(&self) -> Client {
        Client::connect(self.handle.local_addr())
    }

    fn over_tcp(&self, path: &str) -> Client {
        self.begin(self.connect(), path)
    }

    fn over_unix(&self, path: &str) -> Client<UnixStream> {
        let stream = UnixStream::connect(self.folder.path().join("socket")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        self.begin(Client::over(stream), path)
    }

    /// Returns when the job runs. Nothing is left unread, which would turn a close into a reset.
    fn begin<S: Read + Write>(&self, mut client: Client<S>, path: &str) -> Client<S> {
        let before = self.jobs.started.load(SeqCst);
        client.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"));
        eventually("the job starts", || self.jobs.started.load(SeqCst) > before);
        if path.ends_with("/events") {
            assert_eq!(client.head().status, 200);
        }
        client
    }

    fn metric(&self, name: &str) -> usize {
        let page = Client::connect(self.handle.admin_addr().unwrap()).get("/metrics");
        let series = format!("corelane_{name}{{worker=\"0\"}} ");
        page.text().lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    #[track_caller]
    fn await_no_connection(&self) {
        eventually("all are closed", || self.metric("connections_open") == 0);
    }
}

/// It probes once a second.
fn probing(backend: Backend) -> Server {
    common::server(backend).limits(|limits| limits.idle_timeout(Duration::from_secs(2)))
}

fn with_room_for(connections: usize, backend: Backend) -> Server {
    common::server(backend)
        .limits(|limits| limits.max_connections(connections).shutdown_timeout(PATIENCE))
}

/// Closes, and has the client's kernel forget the connection after a second instead of a minute.
fn vanish(client: Client) {
    // No safe Rust sets TCP_LINGER2, which is option 8 of protocol 6.
    let status = Command::new("perl")
        .args(["-e", "setsockopt(STDIN, 6, 8, 1) or die $!"])
        .stdin(OwnedFd::from(client.0.into_inner()))
        .status();
    assert!(status.expect("perl is installed").success());
}

fn cancelled(backend: Backend) {
    let site = Site::start(common::server(backend).cancel_on_close(true));
    let mut staying = site.over_tcp("/poll");
    for path in ["/poll", "/events"] {
        drop(site.over_tcp(path));
        drop(site.over_unix(path));
    }
    site.jobs.await_ended(4);
    assert_eq!(site.jobs.finish(), 1);
    assert_eq!(staying.response().text(), "done");
    drop(staying);
    site.await_no_connection();
}

fn overridden(backend: Backend) {
    for by_default in [false, true] {
        let site = Site::start(common::server(backend).cancel_on_close(by_default));
        let mut kept = site.over_tcp("/keep/poll");
        kept.half_close();
        drop(site.over_tcp("/cancel/poll"));
        site.jobs.await_ended(1);
        assert_eq!(site.jobs.finish(), 1);
        assert_eq!(kept.response().text(), "done");
    }
}

fn half_closed(backend: Backend) {
    let site = Site::start(probing(backend));
    let mut tcp = site.over_tcp("/poll");
    let mut unix = site.over_unix("/poll");
    tcp.half_close();
    unix.0.get_ref().shutdown(Shutdown::Write).unwrap();
    sleep(Duration::from_millis(3200));
    assert_eq!(site.jobs.finish(), 2);
    assert_eq!([tcp.response().text(), unix.response().text()], ["done"; 2]);
}

fn departed(backend: Backend) {
    let site = Site::start(probing(backend));
    for path in ["/poll", "/events"] {
        vanish(site.over_tcp(path));
        drop(site.over_unix(path));
    }
    site.await_no_connection();
    // The streams go with their sockets, and the handlers run on.
    site.jobs.await_ended(2);
    assert_eq!(site.jobs.finish(), 2);
}

fn evicted(backend: Backend) {
    let site = Site::start(with_room_for(4, backend));
    let [mut oldest, mut others @ ..] = [(); 4].map(|()| {
        let client = site.over_tcp("/poll");
        client.half_close();
        client
    });
    assert_eq!(site.metric("connection_limit_reached_total"), 1);
    assert_eq!(site.connect().get("/now").status, 200);
    oldest.expect_close();
    assert_eq!(site.metric("connections_evicted_total"), 1);
    assert_eq!(site.jobs.finish(), 4);
    for client in &mut others {
        assert_eq!(client.response().text(), "done");
    }
}

fn bounded(backend: Backend) {
    let site = Site::start(with_room_for(4, backend));
    for _ in 0..20 {
        drop(site.over_tcp("/poll"));
    }
    // Four still have a socket, and four run on without one.
    site.jobs.await_ended(12);
    assert_eq!(site.jobs.finish(), 8);
}

fn not_evicted(backend: Backend) {
    let site = Site::start(with_room_for(1, backend));
    let mut first = site.over_tcp("/poll");
    let mut second = site.connect();
    second.send("GET /now HTTP/1.1\r\nHost: a\r\n\r\n");
    sleep(Duration::from_millis(200));
    assert_eq!(site.metric("connections_accepted_total"), 1);
    site.jobs.finish();
    assert_eq!(first.response().text(), "done");
    drop(first);
    assert_eq!(second.response().text(), "now");
}

fn drained(backend: Backend) {
    let site = Site::start(with_room_for(1, backend));
    drop(site.over_tcp("/poll"));
    assert_eq!(site.connect().get("/now").status, 200);
    site.await_no_connection();
    let stopping = std::thread::spawn(|| site.handle.shutdown());
    sleep(Duration::from_millis(200));
    assert_eq!(site.jobs.finish(), 1);
    stopping.join().unwrap().unwrap();
}
