//! Names, types, folders, the cache and large files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::task::{Context, Waker};
use std::time::Duration;

use corelane::http::Request;
use corelane::{Files, Router, TestClient};

use super::{LARGE, Site, get, get_checked, packed, tag};
use crate::common::{self, Client, on_both_backends};
use crate::support::{head, pattern, request, serve};

#[test]
fn folder_that_cannot_be_served_is_named() {
    let site = Site::new();
    for (name, kind) in [("absent", ErrorKind::NotFound), ("index.html", ErrorKind::NotADirectory)]
    {
        let error = Files::new(site.path(name)).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(name), "{error}");
    }
}

/// Whether `target` is answered without another thread. That thread might finish before the first
/// poll, but not that often in a row.
fn is_inline(client: &mut TestClient, target: &str) -> bool {
    (0..50).all(|_| {
        let response = std::pin::pin!(client.send_async(Request::get(target).body("").unwrap()));
        response.poll(&mut Context::from_waker(Waker::noop())).is_ready()
    })
}

#[test]
fn what_the_kernel_has_cached_needs_no_other_thread() {
    // Unlike the usual folder for temporary files, this one is a tmpfs in a container too.
    let site = Site(tempfile::tempdir_in("/dev/shm").unwrap());
    site.write("sub/small", "x")
        .write("large", pattern(100_000))
        .link("link", "sub/small")
        .settle();
    let mut client = TestClient::new(site.files().cache_size(0).router());
    for target in ["/sub/small", "/sub", "/absent"] {
        assert!(is_inline(&mut client, target), "{target}");
    }
    assert!(!is_inline(&mut client, "/link"));
    common::eventually("the file is hashed", || is_inline(&mut client, "/large"));
}

#[tokio::test]
async fn hot_file_is_answered_from_memory_after_a_crawl_and_on_another_worker() {
    let site = Site::new();
    (0..100).for_each(|name| _ = site.write(name.to_string(), pattern(20_000)));
    // Only the pool follows a link, so an inline answer comes from the cache.
    site.write("hot", pattern(20_000)).link("link", "hot").settle();
    let files = site.files().cache_size(30_000);
    let mut workers = [0, 1].map(|_| TestClient::new(files.router()));
    let get = |target: &str| Request::get(target).body("").unwrap();
    let give_up = std::time::Instant::now() + common::PATIENCE;
    // On a busy machine, an entry may expire between two requests.
    while !workers.iter_mut().all(|worker| is_inline(worker, "/link")) {
        assert!(std::time::Instant::now() < give_up, "both workers hold the one copy");
        for worker in [0, 0, 1] {
            assert!(*workers[worker].send_async(get("/link")).await.body() == pattern(20_000));
        }
        for name in 0..100 {
            assert_eq!(workers[0].send_async(get(&format!("/{name}"))).await.status(), 200);
        }
    }
}

/// How many bytes this thread has read from files.
fn bytes_read() -> usize {
    let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
    counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn file_that_is_asked_for_now_and_then_is_checked_and_not_read_again() {
    let site = Site(tempfile::tempdir_in("/dev/shm").unwrap());
    let mut client = TestClient::new(site.write("file", pattern(50_000)).files().router());
    let get = || Request::get("/file").body("").unwrap();
    let mut reads = Vec::new();
    for _ in 0..3 {
        site.settle();
        let before = bytes_read();
        assert!(*client.send_async(get()).await.body() == pattern(50_000));
        reads.push((bytes_read() - before) / 50_000);
    }
    assert_eq!(reads, [1, 1, 0]);
    site.write("file", [7; 50_000]).settle();
    assert!(*client.send_async(get()).await.body() == [7; 50_000][..]);
}

on_both_backends!(
    fn ranges_of_a_file_in_memory_are_right(backend: Backend) {
        let (site, content) = (Site::new(), pattern(700_000));
        let (_server, mut client) = site.write("file", &content).settle().serve(backend);
        tag(&mut client, "/file");
        for range in [0..700_000, 0..700_000, 5..10, 1..700_000, 100_000..400_000] {
            let header = format!("Range: bytes={}-{}", range.start, range.end - 1);
            assert!(get(&mut client, "/file", &[&header]).body == content[range]);
        }
    }

    fn pipelined_files_and_ranges_arrive_intact_through_a_slow_client(backend: Backend) {
        let (site, sizes) = (Site::new(), [40_000, 600, LARGE, 100_000, 5_000_000]);
        let content: Vec<_> = (0..5_000_000).map(|at| (at % 251) as u8).collect();
        sizes.iter().for_each(|size| _ = site.write(size.to_string(), &content[..*size]));
        site.settle();
        for (_server, mut client) in [site.serve(backend), site.serve_by_sendfile(backend)] {
            let asked = sizes.repeat(3).into_iter().flat_map(|size| [(size, 0), (size, 7)]);
            for (size, from) in asked.clone() {
                let range = format!("Range: bytes={from}-");
                client.send(head(&format!("GET /{size}"), &[&*range][..from.min(1)]));
            }
            client.half_close();
            std::thread::sleep(Duration::from_millis(50));
            for (size, from) in asked {
                let response = client.response();
                let status = response.status;
                assert!(response.body == content[from..size], "{size} from {from}: {status}");
            }
        }
    }

    fn file_that_is_rewritten_in_place_is_never_sent_with_its_old_length(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        for size in [100_000, LARGE] {
            let name = size.to_string();
            site.write(&name, vec![1; size]).settle();
            (0..2).for_each(|_| assert!(client.get(&format!("/{name}")).body == vec![1; size]));
            site.write(&name, vec![2; size - 1]);
            let body = client.get(&format!("/{name}")).body;
            assert!(body == vec![1; size] || body == vec![2; size - 1]);
        }
    }

    fn few_files_stay_open_and_none_for_long(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        let open = || {
            let targets = fs::read_dir("/proc/self/fd")
                .unwrap()
                .flatten()
                .flat_map(|it| fs::read_link(it.path()));
            targets.filter(|target| target.starts_with(site.path(""))).count()
        };
        (0..200).for_each(|name| _ = site.write(name.to_string(), vec![0; 300_000]));
        (0..200).for_each(|name| assert_eq!(client.get(&format!("/{name}")).status, 200));
        assert!(open() < 100);
        site.write("0", pattern(LARGE)).settle();
        (0..3).for_each(|_| assert_eq!(client.get("/0").status, 200));
        crate::common::eventually("the files are closed", || open() == 0);
    }

    fn folder_gives_its_index_and_redirects_without_its_slash(backend: Backend) {
        let site = Site::new();
        site.write("docs/index.html", "docs").write("a b/c/x", "").write("odd/index.html/x", "");
        let (_server, mut client) = site.serve(backend);
        for (target, text) in
            [("/", "home"), ("/?v=2", "home"), ("/index.html", "home"), ("/docs/", "docs")]
        {
            let response = client.get(target);
            assert_eq!(
                (response.text(), response.header("content-type")),
                (text, Some("text/html; charset=utf-8"))
            );
        }
        for (target, location) in [("/docs", "./docs/"), ("/a%20b/c?x=%26", "./c/?x=%26")] {
            let response = client.get(target);
            assert_eq!((response.status, response.header("location")), (301, Some(location)));
        }
        for target in ["/a%20b/", "/odd/", "/index.html/", "/absent", "/absent/"] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }

    fn type_follows_the_extension(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        for (name, expected) in [
            ("a.css", "text/css; charset=utf-8"),
            ("a.min.js", "text/javascript; charset=utf-8"),
            ("a.json", "application/json"),
            ("a.PNG", "image/png"),
            ("a.svg", "image/svg+xml"),
            ("a.wasm", "application/wasm"),
            ("a.woff2", "font/woff2"),
            ("a.woff", "font/woff"),
            ("a.mjs", "text/javascript; charset=utf-8"),
            ("a.xml", "application/xml"),
            ("a.webmanifest", "application/manifest+json"),
            ("a.avif", "image/avif"),
            ("a.M4A", "audio/mp4"),
            ("a.m3u8", "application/vnd.apple.mpegurl"),
            ("a.ts", "video/mp2t"),
            ("a.rpm", "application/x-rpm"),
            ("a.tar.zst", "application/zstd"),
            ("a.tar.gz", "application/gzip"),
            ("plain", "application/octet-stream"),
        ] {
            site.write(name, "x");
            let response = get(&mut client, &format!("/{name}"), &["Accept-Encoding: gzip"]);
            assert_eq!(
                (response.header("content-type"), response.header("content-encoding")),
                (Some(expected), None)
            );
        }
    }

    fn names_are_percent_decoded_once(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        for (name, target) in [
            (&b"a b+c"[..], "/a%20b+c"),
            ("größe".as_bytes(), "/gr%C3%b6%C3%9Fe"),
            ("é".as_bytes(), "/é"),
            (b"latin\xe9", "/latin%E9"),
            (b"%41?#", "/%2541%3F%23"),
            (b"100%", "/100%"),
            (b"a..b", "/a..b"),
        ] {
            site.write(OsStr::from_bytes(name), target);
            assert_eq!(client.get(target).text(), target);
        }
    }

    fn file_of_any_size_arrives_intact_and_head_states_its_length(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        for len in [0, 1, 20_000, 256 << 10, (256 << 10) + 1, 512 << 10, 1 << 20, LARGE] {
            site.write(len.to_string(), pattern(len));
            let lines =
                ["HEAD", "GET", "HEAD", "GET"].map(|method| head(&format!("{method} /{len}"), &[]));
            client.send(lines.concat());
            for _ in 0..2 {
                assert_eq!(client.head().header("content-length"), Some(&*len.to_string()));
                assert!(client.response().body == pattern(len), "{len}");
            }
        }
    }

    fn other_methods_get_a_405(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        let response = client.send(request("PUT /index.html", &[], "new")).response();
        assert_eq!((response.status, response.header("allow")), (405, Some("GET, HEAD")));
    }

    fn files_nest_under_a_prefix_and_behind_routes(backend: Backend) {
        let site = Site::new();
        site.write("docs/index.html", "docs").write("api", "the file");
        let files = site.files();
        let (_server, mut client) = serve(backend, move || {
            let assets = files
                .router()
                .wrap(|req, reply, next| next.run(req, reply.header("Cache-Control", "no-cache")));
            let site = files.router().get("/api", |_req, reply| reply.text("the route"));
            Router::new().nest("/v/{version}", assets).merge(site)
        });
        for (target, text) in [
            ("/api", "the route"),
            ("/", "home"),
            ("/v/1/", "home"),
            ("/v/2/docs/", "docs"),
            ("/v/3/api", "the file"),
        ] {
            let response = client.get(target);
            assert_eq!(
                (response.text(), response.header("cache-control").is_some()),
                (text, target.starts_with("/v"))
            );
        }
        assert_eq!(client.get("/v/1//").header("location"), Some("/v/1/"));
        assert_eq!(client.get("/v/1//api").header("location"), Some("/v/1/api"));
        assert_eq!(client.get("/v/1?x").header("location"), Some("./1/?x"));
        assert_eq!(client.get("/v/1/docs").header("location"), Some("./docs/"));
        for target in ["/v/1/../secret.txt", "/v/1/.."] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }

    fn change_shows_within_a_second(backend: Backend) {
        let site = Site::new();
        site.write("same", "old").write("gone", "x").settle();
        let (_server, mut client) = site.serve(backend);
        ["/same", "/gone", "/"].into_iter().for_each(|target| _ = client.get(target));
        let old = client.get("/same");
        assert_eq!(["/gone", "/new", "/"].map(|target| client.get(target).status), [200, 404, 200]);

        let modified = fs::metadata(site.path("same")).unwrap().modified().unwrap();
        site.write("same", "new").write("new", "x").write("index.html.gz", packed("gzip", b"home"));
        File::open(site.path("same")).unwrap().set_modified(modified).unwrap();
        fs::remove_file(site.path("gone")).unwrap();
        assert_eq!(client.get("/new").status, 200, "a 404 is not cached");
        std::thread::sleep(Duration::from_secs(1));

        let condition = format!("If-None-Match: {}", old.header("etag").unwrap());
        assert_eq!(get(&mut client, "/same", &[&condition]).text(), "new");
        assert_eq!(client.get("/gone").status, 404);
        assert_eq!(get_checked(&mut client, "/", "gzip").body, packed("gzip", b"home"));
    }

    fn folder_can_be_a_symlink_that_is_switched(backend: Backend) {
        let site = Site::new();
        site.write("v1/index.html", "one").write("v2/index.html", "two").link("current", "v1");
        let files = Files::new(site.path("current")).unwrap().cache_size(0);
        let (_server, mut client) = serve(backend, move || files.router());
        assert_eq!(client.get("/").text(), "one");
        fs::rename(site.link("next", "v2").path("next"), site.path("current")).unwrap();
        assert_eq!(client.get("/").text(), "two");
    }

    fn crowd_gets_one_file_while_some_leave(backend: Backend) {
        let site = Site::new();
        site.write("small", pattern(5000)).write("large", pattern(LARGE));
        let (server, _) = site.serve_uncached(backend);
        for (target, len) in [("GET /small", 5000), ("GET /large", LARGE)] {
            let mut clients: Vec<_> =
                (0..60).map(|_| Client::connect(server.local_addr())).collect();
            clients.iter_mut().for_each(|client| _ = client.send(head(target, &[])));
            clients.drain(..30).for_each(Client::reset);
            let expected = pattern(len);
            clients.iter_mut().for_each(|client| assert!(client.response().body == expected));
        }
    }

    fn download_finishes_with_the_old_file_after_a_rename(backend: Backend) {
        let site = Site::new();
        File::create(site.path("huge")).unwrap().set_len(64 << 20).unwrap();
        let (_server, mut client) = site.serve(backend);
        let old = client.send(head("GET /huge", &["Connection: close"])).head();
        fs::rename(site.write("new", "new").path("new"), site.path("huge")).unwrap();
        let received = std::io::copy(&mut client.0, &mut std::io::sink()).unwrap();
        assert_eq!((old.status, received), (200, 64 << 20));
    }

    fn large_file_that_changes_gets_a_new_tag(backend: Backend) {
        let site = Site::new();
        let file = File::open(site.write("large", pattern(LARGE)).path("large")).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        let (_server, mut client) = site.serve(backend);
        let mut tag = || tag(&mut client, "/large");
        let old = tag();
        assert_eq!(tag(), old);
        // File times tick coarsely.
        common::eventually("a new tag", || {
            site.write("large", vec![0; LARGE]);
            file.set_modified(modified).unwrap();
            tag() != old
        });
    }

    fn file_that_shrinks_while_it_is_sent_ends_the_connection(backend: Backend) {
        let site = Site::new();
        let file = File::create(site.path("huge")).unwrap();
        file.set_len(1 << 30).unwrap();
        let (_server, mut client) = site.serve(backend);
        assert_eq!(client.send(head("GET /huge", &[])).head().status, 200);
        file.set_len(0).unwrap();
        assert!(std::io::copy(&mut client.0, &mut std::io::sink()).unwrap() < 1 << 30);
    }
);
