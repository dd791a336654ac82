//! Every protocol at once, for a long time, and across upgrades.

#![cfg(all(feature = "tls", feature = "http2", feature = "websocket"))]

mod visits;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use corelane::websocket::Upgrade;
use corelane::{Backend, Router, Server, Tls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use self::visits::{Target, VISITS};
use crate::common::{Process, eventually, on_both_backends};
use crate::subject::{self, descriptors, resident};
use crate::{KIB, MIB, scaled};

/// What the server has besides its usual settings, if this is its test.
pub fn equip(server: Server) -> Server {
    if std::env::var_os("SUBJECT_SOAK").is_none() {
        return server;
    }
    let tls = Tls::from_pem_files(pem("ec"), pem("ec-key"));
    server.listen_tls("127.0.0.1:0", tls).upgrade_on_signal()
}

pub fn add_routes(router: Router) -> Router {
    router.get_async("/socket", async |req| {
        Ok(Upgrade::new(&req)?.accept(async |mut socket| {
            while let Ok(Some(message)) = socket.recv().await
                && socket.send(message).await.is_ok()
            {}
        }))
    })
}

/// The process that serves now, which is no child of this one after an upgrade.
struct Serving(u32);

impl Serving {
    fn signal(&self, name: &str) {
        let kill = ["-c", r#"kill -s "$0" "$1""#, name, &self.0.to_string()];
        let _ = Command::new("sh").args(kill).status();
    }

    fn has_ended(&self) -> bool {
        fs::read_dir(format!("/proc/{}/fd", self.0)).map_or(true, |open| open.count() == 0)
    }

    fn upgrade(&mut self, first: &Process) {
        let before = first.log().len();
        self.signal("USR2");
        eventually("the upgrade", || first.log()[before..].contains(" has taken over"));
        let log = first.log();
        let pid = log[before..].split_once("upgraded: process ").unwrap().1.split(' ').next();
        let old = std::mem::replace(self, Self(pid.unwrap().parse().unwrap()));
        eventually("the old process ends", || old.has_ended());
    }

    /// The least memory and the fewest descriptors that it has during `time`. The load comes and
    /// goes, and a leak raises the floor.
    fn floor(&self, time: Duration) -> (usize, usize) {
        let (start, mut floor) = (Instant::now(), (usize::MAX, usize::MAX));
        loop {
            floor = (floor.0.min(resident(self.0)), floor.1.min(descriptors(self.0)));
            if start.elapsed() >= time {
                return floor;
            }
            thread::sleep(time / 50);
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal("KILL");
        }
    }
}

/// Ends the load, also when a check fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

on_both_backends!(
    fn mixed_load_gets_no_wrong_answer_and_leaves_the_server_level(backend: Backend) {
        // The two long runs share their twenty minutes.
        let _turn = scaled(true, false).then(subject::take_turn);
        soak(backend, Duration::from_millis(scaled(250, 60_000)));
    }
);

/// An upgrade would hide a leak, so one process has the first fifteen of the twenty periods.
fn soak(backend: Backend, period: Duration) {
    let mut command = subject::command(backend, "exec");
    command.env("SUBJECT_ASYNC", "1").env("SUBJECT_SOAK", "1").env("CORELANE_DRAIN_GRACE", "15s");
    let first = Process::start(&mut command);
    let root = CertificateDer::from_pem_file(pem("root")).unwrap();
    let target = Target::new(first.address, secure_address(&first), root);
    let mut serving = Serving(first.id());
    // A worker has all of its own descriptors only once it serves.
    let mut client = first.connect();
    assert_eq!(client.get("/tag/a").text(), "a");
    let at_rest = descriptors(serving.0) - 1;
    drop(client);

    let (stop, answers) = (AtomicBool::new(false), VISITS.map(|_| AtomicU64::new(0)));
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for (index, (_, visit)) in VISITS.into_iter().enumerate() {
            let (stop, target, answers) = (&stop, &target, &answers[index]);
            scope.spawn(move || {
                let (_stop, mut rng) = (Stop(stop), fastrand::Rng::with_seed(index as u64));
                while !stop.load(Relaxed) || answers.load(Relaxed) == 0 {
                    answers.fetch_add(visit(target, &mut rng), Relaxed);
                    thread::sleep(Duration::from_millis(rng.u64(..400)));
                }
            });
        }
        let mut floors = Vec::new();
        for index in 0..20 {
            assert!(!stop.load(Relaxed), "a client has failed");
            if index >= 15 {
                target.upgrading.store(true, Relaxed);
                serving.upgrade(&first);
            }
            floors.push(serving.floor(period));
        }
        let kib: Vec<_> = floors.iter().map(|floor| floor.0 / KIB).collect();
        let open: Vec<_> = floors.iter().map(|floor| floor.1).collect();
        println!("{backend}, by periods of {period:?}: KiB {kib:?}, descriptors {open:?}");
        println!("{backend}: {at_rest} descriptors at rest");
        // In the short form the pools are still filling.
        assert!(floors[14].0 <= floors[4].0 + scaled(8 * MIB, MIB), "memory does not level off");
        assert!(open.iter().all(|&open| open <= at_rest + 4 * VISITS.len()));
    });
    eventually("the descriptors of the start", || descriptors(serving.0) <= at_rest);
    println!("{backend}: {:?}", VISITS.iter().map(|it| it.0).zip(answers).collect::<Vec<_>>());
    let log = first.log();
    assert!(!log.contains("ERROR") && !log.contains("panicked"), "{log}");
    serving.signal("TERM");
    eventually("the last process ends", || serving.has_ended());
}

fn pem(name: &str) -> String {
    format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"))
}

fn secure_address(server: &Process) -> SocketAddr {
    let log = server.log();
    log.split_once(" (TLS)").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
}
