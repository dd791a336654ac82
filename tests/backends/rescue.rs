//! New connections do not wait for a worker that a handler blocks.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use core_affinity::CoreId;
use corelane::{Backend, Router, Server, ServerHandle, Steering};
use tempfile::TempDir;

use crate::common::{self, Client, PATIENCE, cannot_run, eventually, on_both_backends};

on_both_backends!(
    fn tcp_connections_avoid_a_blocked_worker(backend: Backend) {
        over_tcp(backend)
    }
    fn unix_connections_avoid_a_blocked_worker(backend: Backend) {
        over_unix(backend)
    }
    fn steered_connections_avoid_a_blocked_worker(backend: Backend) {
        steered(backend)
    }
    fn connections_avoid_a_worker_that_is_at_its_limit(backend: Backend) {
        at_the_limit(backend)
    }
    fn without_balancing_connections_wait_for_their_worker(backend: Backend) {
        unbalanced(backend)
    }
);

struct Site {
    handle: ServerHandle,
    /// `/block` waits for as long as a test holds this.
    gate: Arc<RwLock<()>>,
    /// Each handler that has begun to block has a clone.
    blockers: Arc<()>,
}

impl Site {
    fn start(server: Server) -> Self {
        let gate = Arc::<RwLock<()>>::default();
        let blockers = Arc::new(());
        let shared = (Arc::clone(&gate), Arc::downgrade(&blockers));
        let handle = server.start(move |worker| {
            let index = worker.index();
            let (gate, blockers) = shared.clone();
            Router::new().get("/worker", move |_req, reply| reply.display(index)).get(
                "/block",
                move |_req, reply| {
                    let _counted = blockers.upgrade();
                    drop(gate.read());
                    reply.empty()
                },
            )
        });
        Self { handle: handle.unwrap(), gate, blockers }
    }

    fn connect(&self) -> Client {
        Client::connect(self.handle.local_addr())
    }

    /// Runs `meanwhile` while the worker of `client` is blocked.
    fn while_blocked<S: Read + Write>(&self, client: &mut Client<S>, meanwhile: impl FnOnce()) {
        let closed = self.gate.write().unwrap();
        client.send("GET /block HTTP/1.1\r\nHost: a\r\n\r\n");
        eventually("the handler blocks", || Arc::strong_count(&self.blockers) > 1);
        meanwhile();
        drop(closed);
        client.response();
    }

    fn expect_rescue<S: Read + Write>(&self, connect: impl Fn() -> Client<S>) {
        self.expect_rescue_from(connect(), connect);
    }

    /// Blocks the worker that has `first`.
    fn expect_rescue_from<S: Read + Write>(
        &self,
        mut first: Client<S>,
        connect: impl Fn() -> Client<S>,
    ) {
        let blocked = worker_of(&mut first);
        // They stay open, so that the blocked worker has the fewest.
        let mut others = Vec::new();
        self.while_blocked(&mut first, || {
            for _ in 0..20 {
                let mut client = connect();
                assert_ne!(worker_of(&mut client), blocked);
                others.push(client);
            }
        });
        eventually("the worker gets connections again", || worker_of(&mut connect()) == blocked);
    }
}

fn worker_of<S: Read + Write>(client: &mut Client<S>) -> usize {
    client.get("/worker").text().parse().unwrap()
}

/// Runs `test` with a server that steers all of its connections to worker 0.
fn with_steering(server: Server, test: impl FnOnce(Site) + Send) {
    let cores: Vec<CoreId> = core_affinity::get_core_ids().unwrap();
    let [first, second, ..] = cores[..] else { return cannot_run("steering needs two CPUs") };
    let site = Site::start(server.workers(2).cpus([first.id, second.id]).steering(Steering::Cpu));
    thread::scope(|scope| {
        scope.spawn(|| {
            // On loopback a connection arrives on its client's CPU.
            assert!(core_affinity::set_for_current(first));
            test(site);
        });
    });
}

fn over_tcp(backend: Backend) {
    let site = Site::start(common::server(backend).workers(3));
    site.expect_rescue(|| site.connect());
}

fn over_unix(backend: Backend) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("socket");
    let server = common::server(backend).workers(3).listen(format!("unix:{}", path.display()));
    Site::start(server).expect_rescue(|| {
        let stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Client::over(stream)
    });
}

fn steered(backend: Backend) {
    with_steering(common::server(backend), |site| {
        // On a busy machine worker 0 can seem blocked already.
        let mut first = site.connect();
        eventually("a connection stays on worker 0", || {
            first = site.connect();
            worker_of(&mut first) == 0
        });
        site.expect_rescue_from(first, || site.connect());
    });
}

fn at_the_limit(backend: Backend) {
    with_steering(common::server(backend).limits(|limits| limits.max_connections(3)), |site| {
        let mut clients = [(); 6].map(|()| site.connect());
        let mut workers = clients.each_mut().map(worker_of);
        workers.sort();
        assert_eq!(workers, [0, 0, 0, 1, 1, 1]);
    });
}

fn unbalanced(backend: Backend) {
    with_steering(common::server(backend).balance(false), |site| {
        let mut waiting = None;
        site.while_blocked(&mut site.connect(), || {
            waiting = Some(site.connect());
            thread::sleep(Duration::from_millis(300));
        });
        assert_eq!(worker_of(&mut waiting.unwrap()), 0);
    });
}
