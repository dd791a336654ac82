use corelane::{Backend, Router, ServerErrorKind};

use crate::common::{self, Process, example};

#[test]
fn a_bad_variable_stops_the_start_with_its_name_and_what_it_accepts() {
    for (name, value, accepted) in [
        ("CORELANE_LISTEN", "8080", "0.0.0.0:80"),
        ("CORELANE_LISTEN", "", "0.0.0.0:80"),
        ("CORELANE_WORKERS", "0", "from 1"),
        ("CORELANE_WORKERS", "99999", "1 to 1024"),
        ("CORELANE_CPUS", "3-1", "0-3,8"),
        ("CORELANE_CPUS", "1000", "online"),
        ("CORELANE_BACKEND", "kqueue", "auto, epoll, io_uring"),
        ("CORELANE_STEERING", "on", "auto, cpu, off"),
        ("CORELANE_BUSY_POLL", "50", "50us"),
        ("CORELANE_BUSY_POLL", "1h", "10ms"),
        ("CORELANE_BUSY_POLL_BUDGET", "70000", "65535"),
        ("CORELANE_BUSY_POLL_PREFER", "maybe", "on or off"),
        ("CORELANE_HEAD_TIMEOUT", "10", "10s"),
        ("CORELANE_MAX_BODY", "1.5M", "8MiB"),
        ("CORELANE_MAX_HEAD", "0", "1 or more"),
        #[cfg(not(feature = "tls"))]
        ("CORELANE_TLS_CERT", "cert.pem", "feature `tls`"),
    ] {
        let output = example("json_server").env(name, value).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{name}={value}");
        assert!(said.contains(name) && said.contains(accepted), "{name}={value}: {said}");
    }
}

#[test]
fn variables_reach_the_server_and_the_start_up_line() {
    let cpu = core_affinity::get_core_ids().unwrap()[0].id;
    let variables =
        [("CORELANE_BACKEND", "epoll"), ("CORELANE_MAX_BODY", "1KiB"), ("CORELANE_WROKERS", "2")];
    let server =
        Process::start(example("echo").envs(variables).env("CORELANE_CPUS", cpu.to_string()));
    let log = server.log();
    assert!(log.contains("CORELANE_WROKERS is not a setting"), "{log}");
    assert!(log.contains(&format!("workers 1; CPUs {cpu}; backend epoll; steering off")), "{log}");
    assert!(log.contains("busy polling off"), "{log}");
    assert_eq!(
        [1024, 1025].map(|size| server.connect().post("/", vec![0; size]).status),
        [200, 413]
    );
}

#[test]
fn a_panic_in_one_workers_router_fails_the_start() {
    let server = common::server(Backend::Auto).workers(3);
    let error =
        server.start(|worker| if worker.index() == 1 { panic!("no state") } else { Router::new() });
    let error = error.unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (ServerErrorKind::Worker, "worker 1 panicked: no state".into())
    );
}

#[test]
fn timeout_of_zero_is_refused_and_limits_keep_what_variables_have_set() {
    let variable = ("CORELANE_IDLE_TIMEOUT".into(), "0s".into());
    let server = corelane::internal::with_variables(common::server(Backend::Epoll), [variable]);
    let server = server.unwrap().limits(|it| it.max_body(1));
    let error = server.start(|_| Router::new()).unwrap_err();
    assert_eq!(error.to_string(), "CORELANE_IDLE_TIMEOUT accepts a time above zero, or off");
}
