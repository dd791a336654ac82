use std::net::Ipv4Addr;
use std::time::Duration;

use corelane::{Backend, Router, ServerErrorKind, Steering};

use crate::common::{self, Process, example};

#[test]
fn a_bad_variable_stops_the_start_with_its_name_and_what_it_accepts() {
    for (name, value, accepted) in [
        ("CORELANE_LISTEN", "example.com:8080", "0.0.0.0:80"),
        ("CORELANE_LISTEN", "65536", "0.0.0.0:80"),
        ("CORELANE_PROXY_PROTOCOL", "", "is empty"),
        ("CORELANE_TLS_CERT", "\"\"", "is empty"),
        ("CORELANE_TLS_KEY", " ", "is empty"),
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
        ("CORELANE_MAX_MEMORY", "512", "at least 64KiB"),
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
    assert!(log.contains("busy polling off; memory "), "{log}");
    assert_eq!(
        [1024, 1025].map(|size| server.connect().post("/", vec![0; size]).status),
        [200, 413]
    );
}

#[test]
fn an_error_from_the_builder_names_the_method() {
    let server = || common::server(Backend::Epoll);
    let variable = ("CORELANE_WORKERS".into(), "2".into());
    let with_variable = corelane::internal::with_variables(server(), [variable]).unwrap();
    for (server, expected) in [
        (server().workers(0), "Server::workers accepts 1 to"),
        (with_variable.workers(0), "Server::workers accepts 1 to"),
        (server().workers(2).cpus([0]), "Server::workers asks for 2 workers, but Server::cpus"),
        (server().cpus([1000]), "Server::cpus accepts CPUs that are online"),
        (server().workers(2).pin(false).steering(Steering::Cpu), "Server::steering("),
        (server().busy_poll(Duration::from_secs(1)), "Server::busy_poll accepts"),
        (server().unix_socket_mode(0o1000), "Server::unix_socket_mode accepts"),
        (server().stall_timeout(Duration::ZERO), "Server::stall_timeout accepts"),
        (server().limits(|it| it.max_head(0)), "Limits::max_head accepts"),
        (server().limits(|it| it.idle_timeout(Duration::ZERO)), "or Duration::MAX"),
    ] {
        let error = server.start(|_| Router::new()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_port_alone_is_loopback_and_a_colon_before_it_every_address() {
    let start = |address| {
        let variable = ("CORELANE_LISTEN".into(), std::ffi::OsString::from(address));
        let server = corelane::internal::with_variables(common::server(Backend::Epoll), [variable]);
        common::start(server.unwrap(), Router::new)
    };
    for address in ["0", "localhost:0", "LocalHost:0"] {
        assert_eq!(start(address).local_addr().ip(), Ipv4Addr::LOCALHOST, "{address}");
    }
    for address in [":0", "*:0"] {
        let server = start(address);
        assert!(server.local_addr().ip().is_unspecified(), "{address}");
        let over_ipv4 = (Ipv4Addr::LOCALHOST, server.local_addr().port()).into();
        assert_eq!(common::Client::connect(over_ipv4).get("/").status, 404);
    }
}

#[test]
fn variables_that_kubernetes_injects_draw_no_warning() {
    let injected = [
        ("CORELANE_SERVICE_HOST", "192.0.2.1"),
        ("CORELANE_SERVICE_PORT", "80"),
        ("CORELANE_SERVICE_PORT_HTTP", "80"),
        ("CORELANE_PORT", "tcp://192.0.2.1:80"),
        ("CORELANE_PORT_80_TCP", "tcp://192.0.2.1:80"),
        ("CORELANE_PORT_443_UDP_ADDR", "192.0.2.1"),
        ("CORELANE_ADMIN_SERVICE_HOST", "192.0.2.2"),
    ];
    let log = Process::start(example("echo").envs(injected)).log();
    assert!(!log.contains("is not a setting"), "{log}");
    let log = Process::start(example("echo").env("CORELANE_PORT", "80")).log();
    assert!(log.contains("CORELANE_PORT is not a setting"), "{log}");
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
