//! `corelane serve`.

#![cfg(feature = "cli")]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Site, get};
use crate::common::{self, Process, on_both_backends};
use crate::support::head;

const CORELANE: &str = env!("CARGO_BIN_EXE_corelane");

fn serve_with(program: impl AsRef<std::ffi::OsStr>, site: &Site) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("CORELANE_LISTEN", "127.0.0.1:0").env("CORELANE_WORKERS", "1");
    command.arg("serve").arg(site.path(""));
    command
}

fn serve(site: &Site) -> Command {
    serve_with(CORELANE, site)
}

fn help(flag: &str) -> String {
    String::from_utf8(Command::new(CORELANE).args(["serve", flag]).output().unwrap().stdout)
        .unwrap()
}

/// What a command that has to fail says.
fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn short_help_fits_on_a_screen() {
    let help = help("-h");
    assert!(help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80), "{help}");
    for flag in ["--listen", "--tls-cert", "--tls-key", "--workers", "--access-log", "--help"] {
        assert!(help.contains(flag), "{flag} in {help}");
    }
}

#[test]
fn long_help_has_every_setting_with_its_kind_and_default() {
    let help = help("--help");
    for setting in corelane::internal::settings() {
        let heading = format!("--{} <{}>\n", setting.flag(), setting.kind);
        let (_, rest) = help.split_once(&heading).unwrap_or_else(|| panic!("{heading} in {help}"));
        let entry =
            rest.split("\n\n").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        let default = format!("[default: {}]", setting.default.unwrap_or("unset"));
        for part in [setting.variable, &setting.accepted, &default] {
            assert!(entry.contains(part), "{part} in {entry}");
        }
    }
}

#[test]
fn no_complaint_about_a_flag_repeats_a_secret() {
    const KEY: &str = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----";
    let site = Site::new();
    for flags in [
        &["--tls-key", KEY][..],
        &["--tls-cert", KEY],
        &[&format!("--tls-cert={KEY}")],
        &["--tls-cert", "cert.pem", "hunter2"],
        &["--password=hunter2"],
        &["--list=hunter2"],
        &["--listen", "postgres://app:hunter2@db"],
        &["--access-log", "/missing/hunter2"],
        &["--header", "Authorization=hunter2"],
        &["--header", "Authorization hunter2:b"],
        &["--header", "Authorization: hunter2\nA: b"],
    ] {
        let said = complaint(serve(&site).args(flags));
        assert!(!said.contains("hunter2"), "{said}");
    }
    assert!(complaint(serve(&site).args(["--wrokers", "2"])).contains("'--wrokers'"));
}

#[test]
fn log_level_is_read_as_it_was_meant_or_is_an_error() {
    let site = Site::new();
    for level in ["\"info\"", "info # or debug", "warning,corelane=notice", ""] {
        let log = Process::start(serve(&site).env("RUST_LOG", level)).log();
        assert!(log.contains("listening on"), "{level}: {log}");
    }
    let mut quiet = serve(&site);
    quiet.env("RUST_LOG", "warning").env("CORELANE_WROKERS", "2").args(["--workers", "9999"]);
    assert!(complaint(&mut quiet).contains("CORELANE_WROKERS is not a setting"));
    assert!(complaint(serve(&site).env("RUST_LOG", "inof")).contains("RUST_LOG is not valid"));
}

#[test]
fn flag_overrides_its_variable() {
    let site = Site::new();
    let mut command = serve(&site);
    command.env("CORELANE_MAX_REQUEST_LINE", "100").env("CORELANE_MAX_HEADERS", "nonsense");
    let server = Process::start(command.args(["--max-headers", "2"]));
    assert_eq!(get(&mut server.connect(), "/", &["A: 1"]).text(), "home");
    assert_eq!(get(&mut server.connect(), "/", &["A: 1", "B: 2"]).status, 431);
    assert_eq!(server.connect().get(&"/a".repeat(100)).status, 414);
}

#[test]
fn flags_for_a_site_reach_its_files() {
    let site = Site::new();
    site.write("404.html", "lost").write("sub/.dot", "dot").link("out", "../secret.txt");
    let mut command = serve(&site);
    command.args(["--fallback", "index.html", "--not-found", "404.html", "--charset", "OFF"]);
    command.args(["--cache-control", "index.html=\"max-age=1\"", "--cache-control", "*=no-store"]);
    command.args([
        "--header",
        "A: b:c",
        "--header",
        "D:e",
        "--list",
        "--hidden",
        "--follow-symlinks",
    ]);
    let server = Process::start(&mut command);
    let mut client = server.connect();
    let page = get(&mut client, "/deep", &["Accept: text/html"]);
    assert_eq!(
        ["content-type", "cache-control", "a", "d"].map(|name| page.header(name).unwrap()),
        ["text/html", "max-age=1", "b:c", "e"]
    );
    for (target, text) in [("/deep", "lost"), ("/sub/.dot", "dot"), ("/out", "secret")] {
        assert_eq!(client.get(target).text(), text);
    }
    assert!(client.get("/sub/").text().contains("href=\".dot\""));
}

#[test]
fn bad_setting_or_folder_is_named() {
    let site = Site::new();
    assert!(
        complaint(serve(&site).args(["--backend", "x"]))
            .contains(r#"--backend is "x", but it accepts"#)
    );
    assert!(complaint(serve(&site).env("CORELANE_BACKEND", "x")).contains("CORELANE_BACKEND is"));
    for (flags, expected) in [
        (["--idle-timeout", "0s"], "--idle-timeout accepts a time above zero"),
        (["--max-body", "0"], "or off"),
        (["--cpus", "1000"], "--cpus accepts CPUs that are online"),
        (["--fallback", "public/index.html"], "is named from the served folder"),
        (["--not-found", "../secret.txt"], "leaves the served folder"),
        (["--cache-control", "no-cache"], "GLOB=VALUE"),
        (["--cache-control", "max-age=60"], "\"60\" is not a value of Cache-Control"),
        (["--cache-control", "assets/=no-cache"], "matches no file"),
        (["--cache-control", "[a=no-cache"], "error parsing glob"),
        (["--header", "X-Frame-Options=DENY"], "NAME: VALUE"),
        (["--header", "A B: c"], "not a header's name"),
        (["--header", "A: b\r\nC: d"], "control character"),
        (["--header", "X-Author: Zoë"], "not ASCII"),
        (["--header", "content-length: 5"], "sets content-length itself"),
        (["--charset", "latin 1"], "not the name of a charset"),
    ] {
        let said = complaint(serve(&site).args(flags));
        assert!(said.contains(flags[0]) && said.contains(expected), "{said}");
    }
    fs::remove_dir_all(site.path("")).unwrap();
    assert!(complaint(&mut serve(&site)).contains("cannot serve the folder"));
}

#[test]
fn unreadable_file_gives_a_403() {
    let site = Site::new();
    site.write("locked", "x")
        .write("index.html.gz", super::packed("gzip", b"home"))
        .write("unlisted/file", "reached");
    let open = ["..", "", "index.html", "unlisted/file"].map(|name| (name, 0o755));
    for (name, mode) in
        open.into_iter().chain([("locked", 0), ("index.html.gz", 0), ("unlisted", 0o311)])
    {
        fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
    }
    let mut command = serve(&site);
    if site.path("").metadata().unwrap().uid() == 0 {
        // Root reads everything, and another user may not reach the program where it was built.
        let copy = site.path("../corelane");
        let installed = Command::new("install").arg(CORELANE).arg(&copy).status();
        assert!(installed.unwrap().success());
        command = serve_with(copy, &site);
        command.uid(65534).gid(65534);
    }
    let server = Process::start(&mut command);
    let mut client = server.connect();
    assert_eq!(client.get("/locked").status, 403);
    assert_eq!(get(&mut client, "/", &["Accept-Encoding: gzip"]).text(), "home");
    assert_eq!(client.get("/unlisted/file").text(), "reached");
    fs::set_permissions(site.path("unlisted"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn limit_on_the_size_of_written_files_stops_no_download() {
    let site = Site::new();
    let content = "0123456789".repeat(10_000);
    site.write("medium", &content);
    let mut command = Command::new("/bin/sh");
    command.env_clear().args(["-c", r#"ulimit -f 64 && exec "$@""#, "sh", CORELANE, "serve"]);
    command.arg(site.path("")).args(["--listen", "127.0.0.1:0", "--workers", "1"]);
    let server = Process::start(&mut command);
    let mut client = server.connect();
    for _ in 0..2 {
        assert_eq!(client.get("/medium").text(), content);
    }
}

on_both_backends!(
    fn it_serves_until_a_signal(backend: Backend) {
        let site = Site::new();
        let mut server = Process::start(serve(&site).args(["--backend", &backend.to_string()]));
        assert_eq!(server.connect().get("/").text(), "home");
        server.signal("TERM");
        assert!(server.wait().success());
    }

    fn huge_file_and_many_small_ones_take_bounded_memory(backend: Backend) {
        let site = Site::new();
        let sparse = |name: &str, len| {
            File::create(site.path(name)).unwrap().write_all_at(b"end", len).unwrap()
        };
        sparse("huge", 5_000_000_000);
        let server = Process::start(serve(&site).args(["--backend", &backend.to_string()]));
        let (mut stalled, mut client) = (server.connect(), server.connect());
        assert_eq!(
            stalled.send(head("GET /huge", &[])).head().header("content-length"),
            Some("5000000003")
        );
        assert_eq!(get(&mut client, "/huge", &["Range: bytes=5000000000-"]).text(), "end");
        for name in (0..500).map(|n| n.to_string()) {
            sparse(&name, 200_000);
            assert_eq!(client.get(&format!("/{name}")).body.len(), 200_003);
        }
        assert!(server.memory("VmHWM") < 64_000_000, "{} bytes", server.memory("VmHWM"));

        stalled.reset();
        common::eventually("the file is closed", || {
            let open = fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap();
            !open
                .flatten()
                .flat_map(|it| fs::read_link(it.path()))
                .any(|path| path.ends_with("huge"))
        });
    }
);

#[cfg(feature = "tls")]
#[test]
fn a_plain_port_redirects_to_https_and_serves_only_acme_challenges() {
    let site = Site::new();
    let pem = |name| format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"));
    let start = |flags: &[&str]| {
        let mut command = serve(&site);
        command.args(["--tls-cert", &pem("ec"), "--tls-key", &pem("ec-key")]);
        command.args(["--fallback", "index.html", "--redirect-http", "127.0.0.1:0"]).args(flags);
        let server = Process::start(&mut command);
        let log = server.log();
        let address = log.split(r#" as "redirect""#).next().unwrap().rsplit(' ').next().unwrap();
        (common::Client::connect(address.parse().unwrap()), server)
    };
    let (mut client, server) = start(&[]);
    let challenge = "/.well-known/acme-challenge/a-B_1";
    assert_eq!(get(&mut client, challenge, &["Accept: text/html"]).status, 404);
    site.write(&challenge[1..], "proof");
    assert_eq!(client.get(challenge).text(), "proof");
    for target in [
        "/",
        "/index.html?a=b",
        "//other.test/",
        "/.well-known/acme-challenge/../../index.html",
        "/.well-known/acme-challenge/..%2F..%2Findex.html",
    ] {
        let response = client.get(target);
        let location = format!("https://test:{}{target}", server.address.port());
        assert_eq!((response.status, response.header("location")), (308, Some(&*location)));
    }

    let (mut client, _server) = start(&["--https-port", "443"]);
    assert_eq!(client.post("/form", "a=b").header("location"), Some("https://test/form"));
    assert!(complaint(serve(&site).args(["--redirect-http", "nowhere"])).contains("redirect"));
}
