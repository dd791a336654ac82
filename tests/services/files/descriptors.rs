//! `corelane serve` with few descriptors.

#![cfg(all(feature = "cli", feature = "http2"))]

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use corelane::Backend;

use super::{LARGE, Site, tag};
use crate::common::http2::{self, RawClient};
use crate::common::{self, Client, Process, on_both_backends};
use crate::support::head;

const LIMIT: usize = 200;
/// Together these make many more downloads than there are descriptors.
const CONNECTIONS: usize = 6;
const STREAMS: usize = 100;

fn serve(backend: Backend, site: &Site, flags: &[&str]) -> Process {
    let mut command = Command::new("/bin/sh");
    command.env_clear().args(["-c", &format!(r#"ulimit -n {LIMIT} && exec "$@""#), "sh"]);
    command.args([env!("CARGO_BIN_EXE_corelane"), "serve"]).arg(site.path("")).args(flags);
    command.args(["--listen", "127.0.0.1:0", "--workers", "3"]);
    command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_HTTP2", "on");
    Process::start(&mut command)
}

/// Too large to be read at once.
fn content(name: impl std::fmt::Display) -> String {
    format!("{name:>9}\n").repeat(7000)
}

/// A site with a file for each download, named by its number.
fn large_site() -> Site {
    let site = Site::new();
    for number in 0..CONNECTIONS * STREAMS {
        site.write(number.to_string(), content(number));
    }
    site
}

/// Begins downloads that stand still. `name` gives the file of each by its number.
fn stall(server: &Process, name: impl Fn(usize) -> usize) -> Vec<RawClient<TcpStream>> {
    let begin = |connection| {
        let mut client = RawClient::new(server.connect().0.into_inner(), http2::opening(0));
        let paths = (connection * STREAMS..).map(|number| format!("/{}", name(number)));
        let ids = http2::ids(1, STREAMS);
        client.send(ids.zip(paths).flat_map(|(id, path)| http2::get(id, &path)));
        client
    };
    let mut clients: Vec<_> = (0..CONNECTIONS).map(begin).collect();
    for client in &mut clients {
        for id in http2::ids(1, STREAMS) {
            client.read_until(|seen| seen.answer(id).status != 0);
            assert_eq!(client.seen.answer(id).status, 200);
        }
    }
    clients
}

/// Lets the downloads go on, and returns the body of each that was not cut.
fn resume(clients: Vec<RawClient<TcpStream>>) -> Vec<Option<String>> {
    let mut bodies = Vec::new();
    for mut client in clients {
        client.send(http2::window_update(0, 1 << 30));
        client.send(http2::ids(1, STREAMS).flat_map(|id| http2::window_update(id, 1 << 20)));
        for id in http2::ids(1, STREAMS) {
            let answer = client.answer(id);
            bodies.push(answer.has_ended.then(|| answer.whole().1.to_owned()));
        }
    }
    bodies
}

fn open_files(server: &Process, site: &Site) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().flatten();
    let targets = descriptors.flat_map(|entry| fs::read_link(entry.path()));
    targets.filter(|target| target.parent() == Some(&site.path(""))).count()
}

fn replace(site: &Site, number: usize) {
    site.write("new", content("new"));
    fs::rename(site.path("new"), site.path(number.to_string())).unwrap();
}

/// A client that the server has accepted, without opening a file.
fn accepted(server: &Process) -> Client {
    let mut client = server.connect();
    assert_eq!(client.send(head("DELETE /", &[])).response().status, 405);
    client
}

/// Connections that take all the descriptors that are left.
fn crowd(server: &Process) -> Vec<Client> {
    let crowd = (0..LIMIT).map(|_| server.connect()).collect();
    let is_open = |fd| fs::read_link(format!("/proc/{}/fd/{fd}", server.id())).is_ok();
    common::eventually("no descriptor is left", || (0..LIMIT).all(is_open));
    crowd
}

on_both_backends!(
    fn downloads_of_one_file_share_a_descriptor_and_outlast_a_deploy(backend: Backend) {
        let site = Site::new();
        let server = serve(backend, site.write("0", content(0)), &[]);
        let clients = stall(&server, |_| 0);
        common::eventually("one file is open", || open_files(&server, &site) == 1);
        replace(&site, 0);
        assert!(resume(clients).into_iter().all(|body| body == Some(content(0))));
    }

    fn stalled_downloads_leave_descriptors_to_others_and_lose_nothing(backend: Backend) {
        let site = large_site();
        let server = serve(backend, &site, &[]);
        let clients = stall(&server, |number| number);
        common::eventually("half are free", || open_files(&server, &site) <= LIMIT / 2);
        let mut others: Vec<_> = (0..20).map(|_| server.connect()).collect();
        for (number, other) in others.iter_mut().enumerate() {
            assert!(other.get(&format!("/{number}")).text() == content(number));
        }
        for (number, body) in resume(clients).into_iter().enumerate() {
            assert!(body == Some(content(number)), "download {number}");
        }
        common::eventually("all are closed", || open_files(&server, &site) == 0);
    }

    fn download_whose_file_was_closed_never_goes_on_with_another(backend: Backend) {
        let site = large_site();
        let server = serve(backend, &site, &[]);
        let clients = stall(&server, |number| number);
        (0..CONNECTIONS * STREAMS).for_each(|number| replace(&site, number));
        let bodies = resume(clients);
        assert!(bodies.contains(&None) && bodies.iter().any(Option::is_some));
        for (number, body) in bodies.into_iter().enumerate() {
            assert!(body.is_none_or(|body| body == content(number)), "download {number}");
        }
    }

    #[cfg(feature = "http3")]
    fn stalled_http3_downloads_leave_descriptors_to_others_and_lose_nothing(backend: Backend) {
        use crate::common::http3::{Http3Client, Options};
        use crate::common::keys;

        let site = large_site();
        let (certificate, key) = (keys::path("ec"), keys::path("ec-key"));
        let server = serve(
            backend,
            &site,
            &["--tls-cert", &certificate, "--tls-key", &key, "--http3", "on"],
        );
        // A client reads only while it is waited for.
        let begin = |connection| {
            let options = Options::with_stream_window(1000);
            let mut client = Http3Client::connect_with(server.address, options).unwrap();
            let numbers = (connection * STREAMS..).take(STREAMS);
            let ids: Vec<_> = numbers.map(|it| (it, client.ask(&format!("/{it}")))).collect();
            for &(_, id) in &ids {
                assert_eq!(client.try_head(id).unwrap().status, 200);
            }
            (client, ids)
        };
        let clients: Vec<_> = (0..CONNECTIONS).map(begin).collect();
        assert!(Http3Client::connect(server.address).get("/7").text() == content(7));
        for (mut client, ids) in clients {
            for (number, id) in ids {
                let answer = client.answer_when(id, |answer| answer.has_ended).unwrap();
                assert!(answer.body == content(number).as_bytes(), "download {number}");
            }
        }
    }

    fn steady_download_keeps_its_file_while_others_stall(backend: Backend) {
        let site = large_site();
        let film = content("film").repeat(300);
        let server = serve(backend, site.write("film", &film), &[]);
        let mut viewer = server.connect();
        assert_eq!(viewer.send(head("GET /film", &[])).head().status, 200);
        let mut seen = vec![0; film.len()];
        let (start, rest) = seen.split_at_mut(4 << 20);
        viewer.0.read_exact(start).unwrap();
        let _stalled = stall(&server, |number| number);
        fs::remove_file(site.path("film")).unwrap();
        viewer.0.read_exact(rest).unwrap();
        assert!(seen == film.as_bytes());
    }

    fn deploy_of_many_files_cuts_no_download(backend: Backend) {
        const FILES: usize = LIMIT / 3;
        let site = Site::new();
        // Each is too large to be kept in memory, and takes a while to hash.
        for number in 0..FILES {
            File::create(site.path(number.to_string())).unwrap().set_len(LARGE as u64).unwrap();
        }
        let server = serve(backend, &site, &[]);
        let paths: Vec<_> = (0..FILES).map(|number| format!("/{number}")).collect();
        paths.iter().for_each(|path| _ = tag(&mut server.connect(), path));
        let mut client = RawClient::new(server.connect().0.into_inner(), http2::opening(0));
        let ids = http2::ids(1, FILES);
        client.send(ids.clone().zip(&paths).flat_map(|(id, path)| http2::get(id, path)));
        client.read_until(|seen| ids.clone().all(|id| seen.answer(id).status == 200));
        (0..FILES).for_each(|number| replace(&site, number));
        client.send(http2::window_update(0, 1 << 30));
        client.send(ids.clone().flat_map(|id| http2::window_update(id, 2 << 20)));
        for id in ids {
            assert!(client.answer(id).body == [0; LARGE], "stream {id}");
        }
    }

    fn stalled_download_gives_its_descriptor_up_when_none_is_left(backend: Backend) {
        let site = large_site();
        let server = serve(backend, &site, &[]);
        let (mut client, _stalled) = (accepted(&server), stall(&server, |number| number));
        let _crowd = crowd(&server);
        // The crowd may get the descriptor first, and a download is not stalled in its first second.
        common::eventually("a file is served", || client.get("/").status == 200);
    }

    fn request_waits_a_moment_for_a_descriptor_and_then_gets_a_503(backend: Backend) {
        let site = Site::new();
        let server = serve(backend, &site, &[]);
        let (mut client, crowd) = (accepted(&server), crowd(&server));
        assert_eq!(client.get("/").status, 503);
        client.send(head("GET /", &[]));
        std::thread::sleep(Duration::from_millis(50));
        crowd.into_iter().for_each(Client::reset);
        assert_eq!(client.response().text(), "home");
    }
);
