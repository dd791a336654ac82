//! SIGUSR2, without systemd.

use std::fs;

use crate::common::{Client, eventually, on_both_backends};
use crate::load::Load;
use crate::service::{Service, assert_has, echo, is_alive, samples};

/// Long enough that a client which the machine starves is not taken for an idle one.
const LONG_GRACE: (&str, &str) = ("CORELANE_DRAIN_GRACE", "15s");

on_both_backends!(
    fn twenty_upgrades_under_load_lose_no_request(backend: Backend) {
        let backend = backend.to_string();
        let variables = [("CORELANE_BACKEND", &*backend), ("CORELANE_WORKERS", "2"), LONG_GRACE];
        let mut service = Service::with(&variables);
        let (address, admin) = (service.address(), service.admin());
        let (load, mut old) = (Load::start(address), Vec::new());
        for _ in 0..20 {
            load.advance();
            old.push(service.pid);
            service.upgrade();
            assert_eq!(service.status_of("/ready"), 200);
        }
        load.expect_no_failure();
        assert!(service.wait().success());
        eventually("the old processes end", || !old.iter().any(|&pid| is_alive(pid)));
        assert_eq!((service.address(), service.admin()), (address, admin));
        assert_eq!(service.serving_pid(), service.pid);
        service.expect_no_warning();
    }

    fn the_number_of_workers_may_change(backend: Backend) {
        let backend = backend.to_string();
        let mut service = Service::new();
        service.start(service.command().envs([("CORELANE_BACKEND", &*backend), LONG_GRACE]));
        let load = Load::start(service.address());
        for workers in [4, 3, 1, 5] {
            // The script puts the real program back, so that the next upgrade runs this name too.
            let run = format!("CORELANE_STEERING=off CORELANE_WORKERS={workers} exec \"$0\"");
            service.install(&format!("ln -sf \"$ECHO\" \"$0\" && {run}"));
            service.upgrade();
            eventually("every worker gets connections", || {
                let accepted = samples(service.admin(), "corelane_connections_accepted_total");
                accepted.len() == workers && accepted.iter().all(|&count| count > 0.0)
            });
        }
        load.expect_no_failure();
    }
);

#[test]
fn fewer_workers_than_listeners_get_even_shares() {
    let mut service = Service::with(&[("CORELANE_WORKERS", "3"), ("CORELANE_STEERING", "off")]);
    service.install("CORELANE_WORKERS=2 exec \"$ECHO\"");
    service.upgrade();
    service.wait();
    let address = service.address();
    (0..2000).for_each(|_| assert_eq!(Client::connect(address).get("/").status, 200));
    // The kernel's hash would give 1333, and 150 is over six standard deviations.
    let first = samples(service.admin(), "corelane_connections_accepted_total")[0];
    assert!((850.0..1150.0).contains(&first), "{first}");
}

#[test]
fn a_successor_that_fails_leaves_the_old_process_serving() {
    let mut service = Service::with(&[LONG_GRACE]);
    let load = Load::start(service.address());
    let channel = "${CORELANE_HANDOVER%:*}";
    for (script, why) in [
        ("exit 3", "exited with status 3"),
        ("kill -KILL $$", "killed by signal 9"),
        ("CORELANE_WORKERS=many exec \"$ECHO\"", "exited with status 1"),
        ("CORELANE_WORKERS=2 CORELANE_CPUS=1022-1023 exec \"$ECHO\"", "cannot pin a worker"),
        (&format!("printf 'hello 7 8' >&{channel}"), "handover version \"7 8\""),
        (&format!("printf 'what' >&{channel}"), "it said \"what\""),
    ] {
        service.install(script);
        assert_has(&service.fail_to_upgrade(), why);
        assert_eq!((service.serving_pid(), service.status_of("/ready")), (service.pid, 200));
    }
    fs::remove_file(service.path("server")).unwrap();
    assert_has(&service.fail_to_upgrade(), "No such file");

    service.link(echo());
    service.upgrade();
    load.expect_no_failure();
}

#[test]
fn a_successor_that_hangs_is_killed() {
    let service = Service::with(&[("CORELANE_UPGRADE_TIMEOUT", "300ms")]);
    service.install("exec sleep 60");
    let why = service.fail_to_upgrade();
    assert_has(&why, "was not ready within 300ms");
    assert!(!is_alive(why.split(' ').nth(3).unwrap().parse().unwrap()));
    assert_eq!(service.serving_pid(), service.pid);
}

#[test]
fn a_shutdown_calls_an_upgrade_off() {
    let mut service = Service::with(&[]);
    service.install("echo \"successor $$\" >&2; exec sleep 60");
    service.signal("USR2");
    let successor = service.await_log("successor ", 1).parse().unwrap();
    service.signal("USR2");
    service.await_log("an upgrade is under way", 1);
    service.signal("TERM");
    assert!(service.wait().success());
    assert!(!is_alive(successor));
}

#[test]
fn a_kept_connection_is_told_to_close_by_the_old_process() {
    let mut service = Service::with(&[LONG_GRACE]);
    let (old, mut kept) = (service.pid, Client::connect(service.address()));
    kept.get("/");
    service.upgrade();
    eventually("the old process drains", || {
        let response = kept.get("/inspect");
        assert_eq!(response.json()["pid"], old);
        response.header("connection") == Some("close")
    });
    kept.expect_close();
    drop(kept);
    assert!(service.wait().success());
}

#[test]
fn an_address_may_be_added_and_another_dropped() {
    let mut service = Service::with(&[("CORELANE_LISTEN", "127.0.0.1:0,127.0.0.2:0")]);
    let addresses = |service: &Service| {
        let line = service.await_log("listening on ", 1);
        Vec::from_iter(line.split(';').next().unwrap().split(", ").map(|it| it.parse().unwrap()))
    };
    let before = addresses(&service);
    service.install("CORELANE_LISTEN=127.0.0.3:0,127.0.0.1:0 exec \"$ECHO\"");
    service.upgrade();
    service.wait();
    let after = addresses(&service);
    assert_eq!(after[1], before[0]);
    after.iter().for_each(|&address| assert_eq!(Client::connect(address).get("/").status, 200));
    eventually("the dropped address refuses", || Client::try_connect(before[1]).is_err());
}

#[test]
fn a_handover_variable_from_an_ancestor_is_ignored() {
    let service = Service::with(&[("CORELANE_HANDOVER", "2:1")]);
    assert_eq!(service.get("/").status, 200);
    assert!(!service.log().contains("CORELANE_HANDOVER"));
}
