//! A reply is one version of its file, a deploy draws no stale 304, and replicas agree.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use corelane::Backend;

use super::{LARGE, Site, get, tag};
use crate::common::{self, on_both_backends};
use crate::support::{head, pattern};

/// Renames a new `file` into place, with this time of modification in Unix seconds.
fn deploy(site: &Site, content: &[u8], mtime: u64) {
    let draft = site.write("draft", content).path("draft");
    File::open(&draft).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(mtime)).unwrap();
    fs::rename(draft, site.path("file")).unwrap();
}

/// Too large for the buffers between the server and its client.
const HUGE: usize = 24 << 20;

/// What arrives of `file` if `change` happens during its download.
fn download_across(backend: Backend, len: usize, change: impl FnOnce(&Site)) -> Vec<u8> {
    let site = Site::new();
    deploy(&site, &vec![b'o'; len], 1_700_000_000);
    let (_server, mut client) = site.serve(backend);
    tag(&mut client, "/file");
    assert_eq!(client.send(head("GET /file", &["Connection: close"])).head().status, 200);
    change(&site);
    let mut body = Vec::new();
    let _ = client.0.read_to_end(&mut body);
    assert!(body.iter().all(|&byte| byte == b'o'), "a byte of another version has arrived");
    body
}

fn opened(site: &Site) -> File {
    File::options().write(true).open(site.path("file")).unwrap()
}

#[cfg(all(feature = "http2", feature = "tls"))]
#[test]
fn overwritten_file_is_cut_on_every_protocol() {
    use crate::common::any_client::{AnyClient, Length, Scheme, test_certificate};

    let site = Site::new();
    let files = site.files();
    let server = common::server(Backend::Epoll).listen_tls("127.0.0.1:0", test_certificate());
    let server = common::start(server, move || files.router());
    for scheme in Scheme::ALL {
        site.write("file", vec![b'o'; HUGE]);
        let mut client = AnyClient::connect(scheme, server.local_addrs());
        client.send_head("GET", "/file", &[], Length::NoBody).unwrap();
        std::thread::sleep(Duration::from_millis(400));
        site.write("file", vec![b'n'; HUGE]);
        // On a busy machine, the reply may not have begun yet.
        if let Ok(response) = client.response() {
            assert!(!response.body.contains(&b'o'), "{scheme:?}");
        }
    }
}

on_both_backends!(
    fn download_is_cut_by_any_change_in_place(backend: Backend) {
        let changes: [fn(&Site); 4] = [
            |site| _ = site.write("file", vec![b'n'; HUGE]),
            |site| opened(site).set_len(100).unwrap(),
            |site| {
                opened(site).write_all_at(b"n", HUGE as u64 - 1).unwrap();
                opened(site).set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
            },
            |site| {
                opened(site).write_all_at(b"n", HUGE as u64 - 1).unwrap();
                deploy(site, b"newer", 1_700_000_000);
            },
        ];
        for change in changes {
            assert!(download_across(backend, HUGE, change).len() < HUGE);
        }
    }

    fn truncation_puts_no_zeros_into_what_is_queued(backend: Backend) {
        download_across(backend, LARGE, |site| {
            std::thread::sleep(Duration::from_millis(200));
            opened(site).set_len(100).unwrap();
        });
    }

    fn download_outlasts_a_change_that_leaves_the_content(backend: Backend) {
        let changes: [fn(&Site); 4] = [
            |site| deploy(site, b"new", 1_700_000_000),
            |site| fs::rename(site.path("file"), site.path("old")).unwrap(),
            |site| fs::hard_link(site.path("file"), site.path("backup")).unwrap(),
            |site| opened(site).set_permissions(Permissions::from_mode(0o600)).unwrap(),
        ];
        for change in changes {
            assert_eq!(download_across(backend, HUGE, change).len(), HUGE);
        }
    }

    fn small_file_that_keeps_being_overwritten_is_never_mixed(backend: Backend) {
        let site = Site::new();
        let file = opened(site.write("file", [0; 60_000]));
        let (_server, mut client) = site.serve(backend);
        let stop = AtomicBool::new(false);
        let responses: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                for byte in
                    (0..=255).cycle().take(20_000).take_while(|_| !stop.load(Ordering::Relaxed))
                {
                    file.write_all_at(&[byte; 60_000], 0).unwrap();
                    std::thread::sleep(Duration::from_micros(100));
                }
            });
            let responses = (0..300)
                .map_while(|_| client.send(head("GET /file", &[])).try_response().ok())
                .collect();
            stop.store(true, Ordering::Relaxed);
            responses
        });
        let whole: Vec<_> = responses.iter().filter(|response| response.status == 200).collect();
        assert!(!whole.is_empty());
        assert!(whole.iter().all(|response| response.body == [response.body[0]; 60_000]));
    }

    fn file_that_is_caught_empty_or_half_written_is_not_cached(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.write("file", "").settle().serve(backend);
        for content in ["", "half", "half and whole"] {
            if !content.is_empty() {
                site.write("file", content);
            }
            assert_eq!(client.get("/file").text(), content);
            assert_eq!(client.get("/file").text(), content);
        }
    }

    fn file_that_takes_long_to_hash_is_sent_without_a_tag(backend: Backend) {
        let site = Site::new();
        let file = File::create(site.path("file")).unwrap();
        file.set_len(1 << 40).unwrap();
        let (_server, mut client) = site.serve(backend);
        let response = get(&mut client, "/file", &["Range: bytes=0-3"]);
        assert_eq!((response.status, response.header("etag")), (206, None));
        // The change ends the hashing.
        file.set_len(0).unwrap();
    }

    fn fixed_time_of_a_reproducible_build_validates_nothing(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for mtime in [0, 1, 315_532_800, 499_162_500, 978_307_199] {
            deploy(&site, b"release", mtime);
            let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(mtime));
            let response = get(&mut client, "/file", &[&format!("If-Modified-Since: {date}")]);
            assert_eq!((response.status, response.header("last-modified")), (200, None));
            let resumed =
                get(&mut client, "/file", &["Range: bytes=1-", &format!("If-Range: {date}")]);
            assert_eq!(resumed.status, 200);
            let known = format!("If-None-Match: {}", response.header("etag").unwrap());
            assert_eq!(get(&mut client, "/file", &[&known]).status, 304);
        }
    }

    fn large_file_with_a_fixed_time_gets_a_new_tag_for_any_change(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for mtime in [1, 1_587_038_400] {
            let mut content = pattern(LARGE);
            deploy(&site, &content, mtime);
            let old = tag(&mut client, "/file");
            content[LARGE / 4] ^= 1;
            deploy(&site, &content, mtime);
            assert_ne!(tag(&mut client, "/file"), old);
        }
    }

    fn rollback_to_an_older_file_is_sent(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        deploy(&site, b"second", 1_700_000_000);
        let known =
            format!("If-Modified-Since: {}", client.get("/file").header("last-modified").unwrap());
        deploy(&site, b"first", 1_600_000_000);
        assert_eq!(get(&mut client, "/file", &[&known]).text(), "first");
    }

    fn download_resumes_on_a_replica(backend: Backend) {
        let content = pattern(LARGE);
        let first = Site::new();
        deploy(&first, &content, 1_700_000_000);
        let (_server, mut client) = first.serve(backend);
        let same = format!("If-Range: {}", tag(&mut client, "/file"));
        let other = vec![7; LARGE];
        for (content, mtime, status) in
            [(&content, 1_700_000_000, 206), (&content, 1, 206), (&other, 1_700_000_000, 200)]
        {
            let replica = Site::new();
            deploy(&replica, content, mtime);
            let (_server, mut client) = replica.serve(backend);
            tag(&mut client, "/file");
            assert_eq!(get(&mut client, "/file", &["Range: bytes=9-", &same]).status, status);
        }
    }
);
