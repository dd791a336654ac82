//! The account, held to the allocator. Each load holds much more than its allowance, so that a
//! reservation which is forgotten shows.

use std::cell::Cell;
use std::fs::File;
use std::thread;
use std::time::Duration;

use corelane::Backend;

use super::clients::{Download, Upload};
use super::server::{Bounded, PER_CONNECTION};
use crate::common::any_client::{AnyClient, Length, Scheme};
use crate::common::eventually;
use crate::{KIB, MIB, scaled};

const CLIENTS: usize = 32;
/// What the account may leave out, besides the allowance for each connection. It is for a server
/// that has been quiet for a moment, and so is less than the manual's figures.
const FOR_THE_PROCESS: usize = 512 * KIB;
const FOR_EACH_WORKER: usize = 16 * KIB;

struct Audit {
    server: Bounded,
    /// What the account left out before any load.
    at_rest: isize,
    workers: usize,
    /// The short form leaves out two loads in three, where there are many workers.
    every: usize,
    loads: Cell<usize>,
}

fn uncounted_bytes(server: &Bounded) -> isize {
    let counted = server.held() + server.metric("memory_kept_bytes");
    server.live().cast_signed() - counted.cast_signed()
}

impl Audit {
    /// `load` makes the server hold at least `least` bytes.
    fn check(&self, what: &str, least: usize, load: impl FnOnce() -> Vec<AnyClient>) {
        if !self.loads.replace(self.loads.get() + 1).is_multiple_of(self.every) {
            return;
        }
        // After a load, the pools have drawn more than they hold, and give that back during the next.
        let (live, uncounted) =
            (self.server.live(), uncounted_bytes(&self.server).max(self.at_rest));
        let counted = self.server.held();
        let clients = load();
        let allowed =
            FOR_THE_PROCESS + self.workers * FOR_EACH_WORKER + clients.len() * PER_CONNECTION;
        eventually(&format!("{what} takes memory"), || {
            self.server.live() >= live + least || self.server.held() >= counted + least
        });
        self.server.settle();
        eventually(&format!("{what} is in the account"), || {
            uncounted_bytes(&self.server) - uncounted <= allowed.cast_signed()
        });
        assert_eq!(self.server.shed(), 0, "{what}");
        self.server.dismiss(clients);
    }

    fn check_each(&self, what: &str, each: usize, client: impl Fn() -> AnyClient) {
        self.check(what, CLIENTS * each, || (0..CLIENTS).map(|_| client()).collect());
    }
}

fn audit(backend: Backend, workers: usize, every: usize) {
    let folder = tempfile::tempdir().unwrap();
    File::create(folder.path().join("large")).unwrap().set_len(20 * MIB as u64).unwrap();
    let variables = [
        ("CORELANE_WORKERS", &*workers.to_string()),
        ("CORELANE_ACCESS_LOG", "/dev/null"),
        ("SUBJECT_FOLDER", folder.path().to_str().unwrap()),
    ];
    let server = Bounded::start_with(backend, 256 * MIB, &variables);
    // The workers make their loops after the start-up line, and that is no part of any load.
    eventually("all workers have started", || {
        let before = server.live();
        thread::sleep(Duration::from_millis(500));
        server.live().abs_diff(before) < FOR_THE_PROCESS
    });
    let audit =
        Audit { at_rest: uncounted_bytes(&server), server, workers, every, loads: Cell::new(0) };
    let server = &audit.server;

    for download in Download::all() {
        let ask = || download.ask(server, "/repeat/x/700000").unwrap();
        audit.check_each(&format!("{download:?}"), 500 * KIB, ask);
    }
    for upload in [Upload::over_http(), Upload::over_websocket()].concat() {
        let begin = || upload.begin(server).unwrap();
        audit.check_each(&format!("{upload:?}"), Upload::LEN * 3 / 4, begin);
    }
    for scheme in Scheme::ALL {
        let ask = |path| Download::Http(scheme).ask(server, path).unwrap();
        audit.check_each(&format!("a stream over {scheme:?}"), 256 * KIB, || ask("/endless"));
        #[cfg(feature = "files")]
        audit.check_each(&format!("a file over {scheme:?}"), 0, || ask("/files/large"));
    }
    #[cfg(feature = "gzip")]
    audit.check_each("an encoder", 200 * KIB, || {
        let mut client = server.connect(Scheme::Http1).unwrap();
        client.send_head("GET", "/gzip", &[("accept-encoding", "gzip")], Length::NoBody).unwrap();
        client
    });
    for (len, times) in [(100, 20_000), (30_000, 120)] {
        audit.check(&format!("a broadcast of {len} bytes"), 2 * MIB, || {
            let clients = server.subscribers(8);
            server.process.connect().post(&format!("/say/{times}"), "x".repeat(len));
            clients
        });
    }
    audit.server.witness.finish();
}

#[test]
fn account_has_all_that_one_worker_allocates() {
    audit(Backend::Epoll, 1, 1);
}

#[test]
fn account_has_all_that_64_workers_allocate() {
    audit(Backend::Auto, 64, scaled(3, 1));
}
