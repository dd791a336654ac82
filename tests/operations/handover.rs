//! What the old process of an upgrade finishes, and what ends it sooner.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use corelane::{Backend, Router, Server, ServerErrorKind};

use crate::common::{self, Client, eventually, on_both_backends};
use crate::service::{Service, assert_has, is_alive};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

fn start(backend: Backend, variables: &[(&str, &str)]) -> Service {
    let backend = backend.to_string();
    let common = [("CORELANE_BACKEND", &*backend), ("CORELANE_SHUTDOWN_TIMEOUT", "200ms")];
    Service::with(&[&common, variables].concat())
}

/// A request that ends when the client sends two more bytes.
fn begin_upload(service: &Service) -> Client {
    let mut client = Client::connect(service.address());
    // For a moment after an upgrade, the old process still takes connections.
    eventually("the newest process has the connection", || {
        client = Client::connect(service.address());
        client.get("/inspect").json()["pid"] == service.pid
    });
    client.send("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n");
    assert_eq!(client.send("Content-Length: 2\r\n\r\n").head().status, 100);
    client
}

on_both_backends!(
    #[cfg(all(feature = "http2", feature = "tls"))]
    fn transfers_outlast_the_shutdown_timeout(backend: Backend) {
        #[cfg(all(feature = "http2", feature = "tls"))]
        for scheme in common::any_client::Scheme::ALL {
            transfers::outlast_the_shutdown_timeout(backend, scheme);
        }
    }

    #[cfg(feature = "tokio")]
    fn an_event_stream_is_cut_at_the_shutdown_timeout_and_a_slow_call_is_not(backend: Backend) {
        let mut service = Service::new();
        service.link(common::example("async_service").get_program().into());
        let mut command = service.command();
        command.env("CORELANE_BACKEND", backend.to_string());
        service.start(command.env("CORELANE_SHUTDOWN_TIMEOUT", "200ms"));
        let mut upload = Client::connect(service.address());
        let expects = ["Expect: 100-continue", "Content-Length: 2"];
        assert_eq!(upload.send(common::head("POST /count", &expects)).head().status, 100);
        let mut events = Client::connect(service.address());
        events.send(common::head("GET /events", &[])).head();

        service.upgrade();
        let end = std::iter::repeat_with(|| events.chunk()).take(100).find(Result::is_err);
        assert!(end.is_some(), "the stream goes on, or has ended as if it were whole");
        assert_eq!(upload.send("hi").response().text(), "2");
    }

    fn the_handover_timeout_closes_what_is_left(backend: Backend) {
        let limits = [("CORELANE_HANDOVER_TIMEOUT", "300ms"), ("CORELANE_SHUTDOWN_TIMEOUT", "1h")];
        let mut service = start(backend, &limits);
        let mut client = begin_upload(&service);
        service.upgrade();
        assert!(service.wait().success());
        assert!(client.try_response().is_err());
        assert_has(&service.log(), "did not finish in time");
    }

    fn a_signal_to_the_old_process_leaves_it_the_shutdown_timeout(backend: Backend) {
        for signal in ["TERM", "QUIT", "INT"] {
            let mut service = start(backend, &[]);
            let mut client = begin_upload(&service);
            service.upgrade();
            service.signal_first(signal);
            assert!(service.wait().success());
            assert!(client.try_response().is_err());
            assert_eq!(service.serving_pid(), service.pid);
        }
    }

    fn a_stop_of_the_service_reaches_every_earlier_process(backend: Backend) {
        let mut service = start(backend, &[]);
        let (mut pids, mut clients) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            pids.push(service.pid);
            clients.push(begin_upload(&service));
            service.upgrade();
        }
        // Neither the end of a process in the middle nor its signal concerns the others.
        assert!(Command::new("kill").arg(pids[1].to_string()).status().unwrap().success());
        eventually("the second process ends", || !is_alive(pids[1]));
        sleep(SHUTDOWN_TIMEOUT * 4);
        assert!(is_alive(pids[0]) && is_alive(pids[2]));

        service.signal("TERM");
        assert!(service.wait().success());
        eventually("all of them end", || !is_alive(pids[2]) && !is_alive(service.pid));
    }

    fn a_crash_of_the_new_process_cuts_nothing_in_the_old(backend: Backend) {
        let mut service = start(backend, &[]);
        let mut client = begin_upload(&service);
        service.upgrade();
        service.signal("KILL");
        sleep(SHUTDOWN_TIMEOUT * 4);
        assert_eq!(client.send("hi").response().text(), "hi");
    }
);

#[cfg(all(feature = "http2", feature = "tls"))]
mod transfers {
    use super::*;
    use crate::common::any_client::{AnyClient, Length, Scheme};

    pub(super) fn outlast_the_shutdown_timeout(backend: Backend, scheme: Scheme) {
        let pem = |name| format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"));
        let (certificate, key) = (pem("ec"), pem("ec-key"));
        // One of the workers has nothing to do, and ends at once.
        let mut variables = vec![("CORELANE_HTTP2", "on"), ("CORELANE_WORKERS", "3")];
        if scheme.is_tls() {
            variables.extend([("CORELANE_TLS_CERT", &*certificate), ("CORELANE_TLS_KEY", &*key)]);
        }
        let mut service = start(backend, &variables);
        let connect = || AnyClient::connect(scheme, &[service.address(); 2]);
        let (mut download, mut upload) = (connect(), connect());
        download.send_head("GET", "/bytes/20000000", &[], Length::NoBody).unwrap();
        upload.send_head("POST", "/", &[("expect", "100-continue")], Length::Stated(2)).unwrap();
        assert_eq!(upload.head().unwrap().status, 100);

        service.upgrade();
        sleep(SHUTDOWN_TIMEOUT * 4);
        upload.send_data(b"hi").unwrap();
        upload.end_body(&[]).unwrap();
        assert_eq!(upload.response().unwrap().text(), "hi");
        assert_eq!(download.response().unwrap().body.len(), 20_000_000);
        drop((download, upload));
        assert!(service.wait().success());
        assert!(!service.log().contains("did not finish"));
    }
}

#[test]
fn a_successor_that_speaks_only_the_first_version_gets_that() {
    let service = Service::with(&[]);
    service.install(
        r#"channel=${CORELANE_HANDOVER%:*}
        printf 'hello 1' >&$channel
        until [[ $message == end ]]; do
            message=$(dd bs=4096 count=1 status=none <&$channel)
            printf '%s, ' "${message%% [^0-9]*}" >>"$0.heard"
        done"#,
    );
    service.fail_to_upgrade();
    let heard = fs::read_to_string(service.path("server.heard")).unwrap();
    assert_eq!(heard, "version 1, listener, listener, end, ");
}

/// Signals belong to a whole process, so this runs itself in a new one.
#[test]
fn a_second_server_cannot_be_lost_in_an_upgrade() {
    let Some(socket) = std::env::var_os("SECOND_SOCKET") else {
        let mut service = Service::new();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "handover::a_second_server_cannot_be_lost_in_an_upgrade"]);
        command.arg("--nocapture").env("SECOND_SOCKET", service.path("second"));
        service.spawn(command.env("RUST_LOG", "info").stdout(std::process::Stdio::null()));
        service.await_log("listening on ", 2);
        assert_has(&service.fail_to_upgrade(), "another server of this process holds an address");
        service.signal("TERM");
        return assert!(service.wait().success());
    };
    env_logger::init();
    let upgrading = || common::server(Backend::Epoll).upgrade_on_signal();
    let first = common::start(upgrading().handle_signals(), Router::new);
    let error = upgrading().start(|_| Router::new()).unwrap_err();
    assert_eq!(error.kind(), ServerErrorKind::Config);
    assert_has(&error.to_string(), "give one server all the addresses");

    let second = Server::new().listen(format!("unix:{}", socket.display())).workers(1);
    let _second = common::start(second, Router::new);
    first.wait().unwrap();
    // The right to upgrade ends with its server.
    common::start(upgrading(), Router::new).shutdown().unwrap();
}
