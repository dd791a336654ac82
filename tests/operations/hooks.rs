//! What a program adds to `/ready` and `/metrics`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, RwLock};
use std::{env, fs};

use corelane::{Backend, Router, Server};

use crate::common::{self, Client, eventually};
use crate::service::{Service, assert_has, is_alive, metric};

fn server() -> Server {
    common::server(Backend::Epoll).admin("127.0.0.1:0")
}

#[test]
fn ready_needs_every_condition_and_nothing_else_does() {
    let flags = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let [first, second] = flags.clone().map(|flag| move || flag.load(SeqCst));
    let server = common::start(server().ready_when(first).ready_when(second), Router::new);
    let admin = server.admin_addr().unwrap();
    for (values, status) in [([true, false], 503), ([true, true], 200), ([false, true], 503)] {
        flags.iter().zip(values).for_each(|(flag, value)| flag.store(value, SeqCst));
        assert_eq!(Client::connect(admin).get("/ready").status, status);
        assert_eq!(metric(admin, "corelane_ready"), f64::from(status == 200));
        assert_eq!(Client::connect(admin).get("/live").status, 200);
        assert_eq!(Client::connect(server.local_addr()).get("/").status, 404);
    }
}

#[test]
fn the_programs_metrics_follow_the_servers_as_one_page() {
    let scrapes = AtomicUsize::new(0);
    let server = server()
        .extra_metrics(|| "# TYPE bids counter\nbids_total 7\n# EOF\n".into())
        .extra_metrics(move || format!("scrapes {}", scrapes.fetch_add(1, SeqCst)));
    let server = common::start(server, Router::new);
    for scrape in 0..2 {
        let page = Client::connect(server.admin_addr().unwrap()).get("/metrics");
        let end = format!("\n# TYPE bids counter\nbids_total 7\nscrapes {scrape}\n");
        assert!(page.text().ends_with(&end), "{}", page.text());
        assert_has(page.text(), "corelane_ready 1\n");
    }
}

#[test]
fn a_panic_fails_only_its_own_part() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_broken);
    let check = move || !flag.load(SeqCst) || std::panic::resume_unwind(Box::new(()));
    let server = server().ready_when(check.clone());
    let server = server.extra_metrics(move || format!("mine {}", u8::from(check())));
    let server = common::start(server, Router::new);
    let mut admin = Client::connect(server.admin_addr().unwrap());
    let ready = admin.get("/ready");
    assert_eq!(
        (ready.status, ready.text()),
        (503, "the function given to `ready_when` panicked\n")
    );
    let page = admin.get("/metrics");
    assert_has(page.text(), "corelane_ready 0\n");
    assert_has(page.text(), "\n# the function given to `extra_metrics` panicked\n");
    assert_eq!(admin.get("/live").status, 200);

    is_broken.store(false, SeqCst);
    assert_eq!(admin.get("/ready").status, 200);
    assert_has(admin.get("/metrics").text(), "\nmine 1\n");
}

#[test]
fn a_hang_holds_up_neither_live_nor_the_end_and_takes_one_thread() {
    let (lock, calls) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let (shared, counted) = (Arc::clone(&lock), Arc::clone(&calls));
    let check = move || {
        counted.fetch_add(1, SeqCst);
        shared.read().is_ok()
    };
    let server = server().ready_when(check.clone());
    let server = server.extra_metrics(move || format!("mine {}", u8::from(check())));
    let server = common::start(server, Router::new);
    let admin = || Client::connect(server.admin_addr().unwrap());

    let held = lock.write().unwrap();
    let mut scraper = admin();
    scraper.send("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
    eventually("both hang", || calls.load(SeqCst) == 2);
    assert_eq!(admin().get("/live").status, 200);
    scraper.stream().set_nonblocking(true).unwrap();
    assert!(scraper.stream().peek(&mut [0]).is_err(), "/live has waited for /metrics");
    scraper.stream().set_nonblocking(false).unwrap();
    assert_has(scraper.response().text(), "`extra_metrics` has not returned within 3s");
    for _ in 0..20 {
        assert_eq!([admin().get("/ready").status, admin().get("/metrics").status], [503, 200]);
    }
    assert_eq!(calls.load(SeqCst), 2);

    drop(held);
    eventually("it recovers", || admin().get("/metrics").text().ends_with("\nmine 1\n"));
    let _held = lock.write().unwrap();
    assert_eq!(admin().get("/ready").status, 503);
    server.shutdown().unwrap();
}

/// Signals belong to a whole process, so this runs itself in a new one, which is ready while a file
/// exists.
#[test]
fn an_upgrade_waits_for_the_successors_condition() {
    if let Some(file) = env::var_os("READY_FILE").map(PathBuf::from) {
        env_logger::init();
        let server = server().with_env().unwrap().handle_signals().upgrade_on_signal();
        let pid = || Router::new().get("/", |_, reply| reply.display(std::process::id()));
        return server.ready_when(move || file.exists()).serve(move |_| pid()).unwrap();
    }
    const WAITING: &str = "the old process serves on until this program is ready";
    let mut service = Service::new();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        "hooks::an_upgrade_waits_for_the_successors_condition",
        "--nocapture",
    ]);
    command.env("READY_FILE", service.path("ready")).env("RUST_LOG", "info").stdout(Stdio::null());
    service.start(command.env("CORELANE_UPGRADE_TIMEOUT", "4s"));
    let old = service.pid.to_string();
    assert_has(&service.fail_to_upgrade(), "was not ready within 4s");

    service.signal("USR2");
    service.await_log(WAITING, 2);
    (0..20).for_each(|_| assert_eq!(service.get("/").text(), old));
    fs::write(service.path("ready"), "").unwrap();
    let new = service.await_log("upgraded: process ", 1).split(' ').next().unwrap().to_owned();
    service.pid = new.parse().unwrap();
    assert!(service.wait().success());
    assert_eq!((service.get("/").text(), service.status_of("/ready")), (&*new, 200));

    // A successor does not wait on when the old process is gone.
    fs::remove_file(service.path("ready")).unwrap();
    service.signal("USR2");
    service.await_log(WAITING, 3);
    service.signal("KILL");
    service.await_log("has called off the upgrade", 1);
    eventually("the old process is gone", || !is_alive(service.pid));
}
