//! A deploy draws no stale 304, and replicas agree on a file's version.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use super::{LARGE, Site, get};
use crate::common::{self, on_both_backends};
use crate::support::{head, pattern};

/// Renames a new `file` into place, with this time of modification in Unix seconds.
fn deploy(site: &Site, content: &[u8], mtime: u64) {
    let draft = site.write("draft", content).path("draft");
    File::open(&draft).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(mtime)).unwrap();
    fs::rename(draft, site.path("file")).unwrap();
}

on_both_backends!(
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
        let mut tag =
            || client.send(head("HEAD /file", &[])).head().header("etag").unwrap().to_owned();
        let mut content = pattern(LARGE);
        deploy(&site, &content, 1);
        let old = tag();
        content[LARGE / 4] ^= 1;
        // File times tick coarsely.
        common::eventually("a new tag", || {
            deploy(&site, &content, 1);
            tag() != old
        });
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
        let same = format!("If-Range: {}", client.get("/file").header("etag").unwrap());
        for (mtime, status) in [(1_700_000_000, 206), (1_700_000_001, 200)] {
            let replica = Site::new();
            deploy(&replica, &content, mtime);
            let (_server, mut client) = replica.serve(backend);
            assert_eq!(get(&mut client, "/file", &["Range: bytes=9-", &same]).status, status);
        }
    }
);
