//! Conditions, ranges and codings, from the cache, past it, and for a large file.

use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use corelane::Backend;

use super::{LARGE, SIBLINGS, Site, get, get_checked, packed, tag};
use crate::common::{Client, on_both_backends};
use crate::support::{head, pattern};

const EARLIER: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
const LATER: &str = "Sun, 09 Sep 2001 01:46:41 GMT";

/// Runs `test` for each way in which `/file.txt` can be sent, with the file's content and tag.
fn each_way(backend: Backend, test: impl Fn(&mut Client, &[u8], &str)) {
    for (len, is_cached) in [(100, true), (100, false), (LARGE, true)] {
        let (site, content) = (Site::new(), pattern(len));
        let file = File::open(site.write("file.txt", &content).path("file.txt")).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(1_000_000_000_500)).unwrap();
        if is_cached {
            site.settle();
        }
        let (_server, mut client) =
            if is_cached { site.serve(backend) } else { site.serve_uncached(backend) };
        let first = client.get("/file.txt");
        assert_eq!(
            (first.header("last-modified"), first.header("accept-ranges")),
            (Some(MODIFIED), Some("bytes"))
        );
        let etag = tag(&mut client, "/file.txt");
        test(&mut client, &content, &etag);
    }
}

on_both_backends!(
    fn conditions_give_304_and_412(backend: Backend) {
        each_way(backend, |client, _, etag| {
            for (fields, status) in [
                (format!("If-None-Match: {etag}"), 304),
                (format!("if-none-match: \"a,b\" , W/{etag}"), 304),
                (format!("If-None-Match: \"a\"\r\nIf-None-Match: {etag}"), 304),
                (format!("If-None-Match: {etag}\r\nRange: bytes=0-0"), 304),
                ("If-None-Match: *".to_owned(), 304),
                (format!("If-None-Match: \"a\"\r\nIf-Modified-Since: {LATER}"), 200),
                (format!("If-Modified-Since: {MODIFIED}"), 304),
                (format!("If-Modified-Since: {LATER}"), 200),
                ("If-Modified-Since: Sun Sep  9 01:46:40 2001".to_owned(), 304),
                (format!("If-Modified-Since: {EARLIER}"), 200),
                ("If-Modified-Since: yesterday".to_owned(), 200),
                (format!("If-Match: {etag}\r\nIf-Unmodified-Since: {EARLIER}"), 200),
                (format!("If-Match: W/{etag}"), 412),
                (format!("If-Match: \"a\"\r\nIf-None-Match: {etag}"), 412),
                (format!("If-Unmodified-Since: {MODIFIED}"), 200),
                (format!("If-Unmodified-Since: {EARLIER}"), 412),
            ] {
                let response = get(client, "/file.txt", &[&fields]);
                assert_eq!(
                    (response.status, response.header("etag")),
                    (status, (status != 412).then_some(etag)),
                    "{fields}"
                );
            }
        });
    }

    fn range_gives_206_or_416(backend: Backend) {
        each_way(backend, |client, content, _| {
            let len = content.len();
            for (spec, part) in [
                ("0-0", 0..1),
                ("7-", 7..len),
                ("-9", len - 9..len),
                ("5-99999999", 5..len),
                ("1-2,3-9", 1..10),
            ] {
                let response = get(client, "/file.txt", &[&format!("Range: bytes={spec}")]);
                let stated = format!("bytes {}-{}/{len}", part.start, part.end - 1);
                assert_eq!(
                    (response.status, response.header("content-range")),
                    (206, Some(&*stated))
                );
                assert!(response.body == content[part], "{spec}");
            }
            let beyond = get(client, "/file.txt", &[&format!("Range: bytes={len}-")]);
            assert_eq!(
                (beyond.status, beyond.header("content-range")),
                (416, Some(&*format!("bytes */{len}")))
            );
            let too_many = format!("Range: bytes={}", "0-0,5-5,".repeat(101));
            for ignored in ["Range: bytes=9-1", &too_many] {
                assert!(get(client, "/file.txt", &[ignored]).body == content, "{ignored}");
            }
            assert_eq!(
                client.send(head("HEAD /file.txt", &["Range: bytes=0-0"])).head().status,
                200
            );
        });
    }

    fn range_of_another_version_gives_the_whole_file(backend: Backend) {
        each_way(backend, |client, _, etag| {
            for (validator, status) in [
                (etag, 206),
                (MODIFIED, 206),
                (&format!("W/{etag}"), 200),
                ("\"a\"", 200),
                (LATER, 200),
            ] {
                let response = get(
                    client,
                    "/file.txt",
                    &["Range: bytes=0-0", &format!("If-Range: {validator}")],
                );
                assert_eq!(response.status, status, "{validator}");
            }
        });
    }

    fn several_ranges_come_as_multipart_and_no_byte_twice(backend: Backend) {
        each_way(backend, |client, content, _| {
            let len = content.len();
            let range = format!("Range: bytes=-4,0-3,9-{},2-5,20-30", len - 11);
            let response = get(client, "/file.txt", &[&range]);
            assert_eq!((response.status, response.header("content-range")), (206, None));
            let content_type = response.header("content-type").unwrap();
            let boundary = content_type.strip_prefix("multipart/byteranges; boundary=").unwrap();
            let mut expected = Vec::new();
            for part in [len - 4..len, 0..6, 9..len - 10] {
                let stated = format!("bytes {}-{}/{len}", part.start, part.end - 1);
                expected.extend(format!("\r\n--{boundary}\r\n").bytes());
                expected.extend(b"Content-Type: text/plain; charset=utf-8\r\n");
                expected.extend(format!("Content-Range: {stated}\r\n\r\n").bytes());
                expected.extend(&content[part]);
            }
            expected.extend(format!("\r\n--{boundary}--\r\n").bytes());
            assert!(response.body == expected);
        });
    }

    fn range_from_the_start_of_an_empty_file_gets_the_file(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.write("empty", "").serve(backend);
        for _ in 0..2 {
            let response = get(&mut client, "/empty", &["Range: bytes=0-"]);
            assert_eq!((response.status, response.text()), (200, ""));
        }
    }

    fn file_time_in_the_future_gives_a_valid_date(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        let time = UNIX_EPOCH + Duration::from_secs(1 << 39);
        File::open(site.path("index.html")).unwrap().set_modified(time).unwrap();
        let date = httpdate::parse_http_date(client.get("/").header("last-modified").unwrap());
        assert!(date.unwrap() <= SystemTime::now());
    }

    fn svgz_is_declared_as_gzip_to_a_client_that_takes_it(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.write("a.svgz", "packed").serve(backend);
        let response = get(&mut client, "/a.svgz", &["Accept-Encoding: br, gzip"]);
        assert_eq!(
            (response.header("content-encoding"), response.text()),
            (Some("gzip"), "packed")
        );
        assert_eq!(client.get("/a.svgz").header("content-encoding"), None);
    }

    fn sibling_is_sent_to_a_client_that_takes_it(backend: Backend) {
        let site = Site::new();
        site.write("a.css", "identity");
        for (coding, suffix) in SIBLINGS {
            site.write(format!("a.css{suffix}"), packed(coding, b"identity"));
        }
        for (_server, mut client) in [site.serve(backend), site.serve_uncached(backend)] {
            SIBLINGS.iter().for_each(|(coding, _)| _ = get_checked(&mut client, "/a.css", coding));
            let mut tags = std::collections::BTreeSet::new();
            for (accepted, coding) in [
                ("", "identity"),
                ("gzip, deflate, br, zstd", "br"),
                ("GZIP", "gzip"),
                ("x-gzip", "gzip"),
                ("deflate\r\nAccept-Encoding: gzip", "gzip"),
                ("br;q=0.5, gzip ; Q=0.8", "gzip"),
                ("*", "br"),
                ("gzip, zstd", SIBLINGS[1].0),
                ("*, br;q=0, zstd;q=0", "gzip"),
                ("gzip;q=0.000, brotli", "identity"),
                ("gzip;q=0.5, identity", "identity"),
            ] {
                let response =
                    get(&mut client, "/a.css", &[&format!("Accept-Encoding: {accepted}")]);
                let body =
                    if coding == "identity" { coding.into() } else { packed(coding, b"identity") };
                assert_eq!(
                    (&response.body, response.header("content-encoding").unwrap_or("identity")),
                    (&body, coding),
                    "{accepted}"
                );
                assert_eq!(response.header("content-type"), Some("text/css; charset=utf-8"));
                assert_eq!(response.header("vary"), Some("Accept-Encoding"));
                tags.insert(response.header("etag").unwrap().to_owned());
            }
            assert_eq!(tags.len(), SIBLINGS.len() + 1, "each coding has a tag of its own");
            let known = get(&mut client, "/a.css", &["If-None-Match: *"]);
            assert_eq!((known.status, known.header("vary")), (304, Some("Accept-Encoding")));
            assert_eq!(
                get(&mut client, "/a.css", &["Accept-Encoding: gzip", "Range: bytes=1-"]).body,
                packed("gzip", b"identity")[1..]
            );
        }
    }

    fn sibling_needs_its_file_which_may_be_large(backend: Backend) {
        let site = Site::new();
        let sibling = packed("gzip", &pattern(LARGE));
        site.write("large", pattern(LARGE)).write("large.gz", &sibling).write("alone.gz", &sibling);
        let (_server, mut client) = site.serve(backend);
        assert!(get_checked(&mut client, "/large", "gzip").body == sibling);
        assert_eq!(client.get("/large").body.len(), LARGE);
        assert_eq!(get(&mut client, "/alone", &["Accept-Encoding: gzip"]).status, 404);
    }
);
