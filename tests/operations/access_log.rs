//! The access log.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use corelane::{Backend, LogFormat, Router, ServerErrorKind};
use tempfile::TempDir;

use crate::common::{Client, eventually, server, start};
use crate::service::{Service, assert_has, metric};

const DROPPED: &str = "corelane_access_log_dropped_total";

fn router() -> Router {
    Router::new().get("/", |_, reply| reply.text("hello"))
}

fn lines(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[test]
fn every_request_is_written_by_the_end_of_a_shutdown() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("access.log");
    let handle = start(server(Backend::Epoll).access_log(&path).admin("127.0.0.1:0"), router);
    let mut client = Client::connect(handle.local_addr());
    let peer = client.stream().local_addr().unwrap();
    client.get("/?a=b");
    Client::connect(handle.admin_addr().unwrap()).get("/live");
    assert_eq!(client.send("GET /\x1b[31m\" HTTP/1.1\r\n\r\n").response().status, 400);
    handle.shutdown().unwrap();

    let lines = lines(&path);
    assert_eq!(lines.len(), 2);
    assert_has(&lines[0], &format!("Z {peer} \"GET /?a=b HTTP/1.1\" 200 5 "));
    assert_has(&lines[1], r#""GET /\x1B[31m\x22 HTTP/1.1" 400 "#);
}

#[test]
fn behind_a_trusted_proxy_the_log_names_the_client() {
    let large = || router().get("/large", |_, reply| reply.bytes(vec![0; 1 << 20]));
    for (format, trusted, expected) in [
        (LogFormat::Text, "127.0.0.1", "Z 203.0.113.9 \""),
        (LogFormat::Json, "127.0.0.1", r#""client":"203.0.113.9""#),
        (LogFormat::Text, "192.0.2.1", "Z 127.0.0.1:"),
        (LogFormat::Json, "192.0.2.1", r#""client":"127.0.0.1""#),
    ] {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("access.log");
        let server = server(Backend::Epoll).access_log(&path).access_log_format(format);
        let handle = start(server.trusted_proxies([trusted]), large);
        let mut client = Client::connect(handle.local_addr());
        let headers = "Host: a\r\nX-Forwarded-For: 6.6.6.6, 203.0.113.9\r\n";
        client.send(format!("GET / HTTP/1.1\r\n{headers}\r\n")).response();
        client.send(format!("GET /large HTTP/1.1\r\n{headers}\r\n")).response();
        let chunked = "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
        client.send(format!("POST / HTTP/1.1\r\n{headers}{chunked}")).response();
        handle.shutdown().unwrap();
        assert_eq!(lines(&path).len(), 3);
        lines(&path).iter().for_each(|line| assert_has(line, expected));
    }
}

#[test]
fn a_json_log_follows_rotation() {
    let folder = TempDir::new().unwrap();
    let (path, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
    let server = server(Backend::Epoll).access_log(&path).access_log_format(LogFormat::Json);
    let handle = start(server, router);
    let mut client = Client::connect(handle.local_addr());
    client.get("/?first");
    eventually("the line is written", || lines(&path).len() == 1);
    fs::rename(&path, &rotated).unwrap();
    eventually("the file is made again", || path.exists());
    client.get("/?second");
    handle.shutdown().unwrap();

    for (file, target) in [(rotated, "/?first"), (path, "/?second")] {
        let line: serde_json::Value = serde_json::from_str(&lines(&file).concat()).unwrap();
        assert_eq!((line["target"].as_str(), line["status"].as_u64()), (Some(target), Some(200)));
        assert_eq!(line["peer"], client.stream().local_addr().unwrap().to_string());
    }
}

#[test]
fn a_log_that_nobody_reads_blocks_no_worker_and_counts_what_it_drops() {
    const REQUESTS: usize = 500;
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut service = Service::new();
    service.start(service.command().env("CORELANE_ACCESS_LOG", "stdout").stdout(writer));
    let (mut client, target) =
        (Client::connect(service.address()), format!("/?{}", "a".repeat(8000)));
    (0..REQUESTS).for_each(|_| assert_eq!(client.get(&target).status, 200));
    let dropped = metric(service.admin(), DROPPED) as usize;
    assert!(dropped > 0);

    drop(client);
    service.signal("TERM");
    let mut written = String::new();
    reader.read_to_string(&mut written).unwrap();
    assert_eq!(written.lines().filter(|line| line.contains(&target)).count() + dropped, REQUESTS);
    service.await_log("the access log has dropped", 1);
}

#[test]
fn a_log_that_stays_blocked_does_not_hold_up_the_exit() {
    let mut service = Service::new();
    service.start(service.command().env("CORELANE_ACCESS_LOG", "stdout").stdout(Stdio::piped()));
    (0..30).for_each(|_| _ = service.get(&format!("/?{}", "a".repeat(8000))));
    service.signal("TERM");
    assert!(service.wait().success());
    service.await_log("its last lines are lost", 1);
}

#[test]
fn a_full_disk_drops_lines_and_nothing_else() {
    let service = Service::with(&[("CORELANE_ACCESS_LOG", "/dev/full")]);
    (0..3).for_each(|_| assert_eq!(service.get("/").status, 200));
    eventually("they are counted", || metric(service.admin(), DROPPED) == 3.0);
    service.await_log("No space left", 1);
}

#[test]
fn a_log_at_the_limit_on_file_sizes_drops_lines_and_nothing_else() {
    let mut service = Service::new();
    service.install(r#"ulimit -f 16 && exec "$ECHO""#);
    service.start(service.command().env("CORELANE_ACCESS_LOG", service.path("access.log")));
    (0..5).for_each(|_| _ = service.get(&format!("/?{}", "a".repeat(8000))));
    service.await_log("File too large", 1);
    assert_eq!(service.get("/").status, 200);
}

/// A service whose log ends inside its second line. A limit on file sizes stands in for the disk.
///
/// `setting` is `access.log`, or `stdout`, which goes to that file too.
fn service_with_a_torn_log(setting: &str) -> Service {
    let mut service = Service::new();
    service.install(r#"ulimit -S -f 16 && exec "$ECHO" >>access.log"#);
    let folder = service.path("");
    service.start(service.command().current_dir(folder).env("CORELANE_ACCESS_LOG", setting));
    for _ in 0..2 {
        service.get(&format!("/?{}", "a".repeat(8150)));
    }
    eventually("the torn line is counted", || metric(service.admin(), DROPPED) == 1.0);
    let log = fs::read(service.path("access.log")).unwrap();
    assert_eq!((log.len(), log.last()), (16 << 10, Some(&b'a')));
    service
}

/// Checks that the log has one line for each target, and that each line has one request.
#[track_caller]
fn assert_separate_lines(path: &Path, targets: &[&str]) {
    let lines = lines(path);
    assert_eq!(lines.len(), targets.len());
    for (line, target) in lines.iter().zip(targets) {
        assert_eq!(line.matches("GET ").count(), 1);
        assert_has(line, target);
    }
    assert!(fs::read(path).unwrap().ends_with(b"\n"));
}

#[test]
fn a_torn_line_is_ended_when_there_is_space_again() {
    for setting in ["access.log", "stdout"] {
        let mut service = service_with_a_torn_log(setting);
        service.get("/?lost");
        eventually("the lost line is counted", || metric(service.admin(), DROPPED) == 2.0);
        let lift = ["--fsize=unlimited", "--pid", &service.pid.to_string()];
        assert!(Command::new("prlimit").args(lift).status().unwrap().success());
        service.get("/?next");
        service.signal("TERM");
        assert!(service.wait().success());
        assert_separate_lines(&service.path("access.log"), &["/?a", "/?a", "/?next"]);
    }
}

#[test]
fn a_torn_line_is_ended_at_rotation_although_the_disk_is_still_full() {
    let mut service = service_with_a_torn_log("access.log");
    let (path, rotated) = (service.path("access.log"), service.path("access.log.1"));
    fs::rename(&path, &rotated).unwrap();
    eventually("the file is made again", || path.exists());
    service.get("/?next");
    service.signal("TERM");
    assert!(service.wait().success());
    assert_separate_lines(&rotated, &["/?a", "/?a"]);
    assert_separate_lines(&path, &["/?next"]);
}

#[test]
fn a_torn_line_is_ended_by_the_next_process() {
    for setting in ["access.log", "stdout"] {
        let mut service = service_with_a_torn_log(setting);
        service.kill();
        service.install(r#"exec "$ECHO" >>access.log"#);
        let folder = service.path("");
        service.start(service.command().current_dir(folder).env("CORELANE_ACCESS_LOG", setting));
        service.get("/?next");
        service.signal("TERM");
        assert!(service.wait().success());
        assert_separate_lines(&service.path("access.log"), &["/?a", "/?a", "/?next"]);
    }
}

#[test]
fn a_line_torn_by_a_process_that_shares_the_file_is_ended_even_if_it_keeps_the_lock() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("access.log");
    let handle = start(server(Backend::Epoll).access_log(&path), router);
    let mut client = Client::connect(handle.local_addr());
    client.get("/?first");
    eventually("the line is written", || lines(&path).len() == 1);

    let mut other = File::options().append(true).open(&path).unwrap();
    other.lock().unwrap();
    other.write_all(b"\"GET /?torn").unwrap();
    client.get("/?next");
    handle.shutdown().unwrap();
    assert_separate_lines(&path, &["/?first", "/?torn", "/?next"]);
}

#[test]
fn a_log_that_cannot_be_opened_fails_the_start() {
    let error = server(Backend::Epoll).access_log("/dev/null/log").start(|_| router()).unwrap_err();
    assert_eq!(error.kind(), ServerErrorKind::Config);
    assert_has(&error.to_string(), "/dev/null/log");
}
