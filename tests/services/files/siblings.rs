//! Which precompressed siblings are up to date.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use super::{LARGE, Site, get, tag};
use crate::common::on_both_backends;
use crate::support::pattern;

/// A time of modification, in milliseconds since 1970.
const BUILT: u64 = 1_700_000_000_500;
const WEEK: u64 = 7 * 86_400_000;

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// Writes two files, one a moment after the other.
fn write_pair(site: &Site, pair: [(&str, &[u8], u64); 2]) {
    for (name, content, modified) in pair {
        let file = File::open(site.write(name, content).path(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(modified)).unwrap();
        std::thread::sleep(Duration::from_millis(25));
    }
}

on_both_backends!(
    fn gzip_sibling_is_used_if_it_holds_the_file_whatever_their_times(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for len in [100, LARGE] {
            let (old, new) = (vec![0; len], pattern(len));
            for (packed, coding) in [(gzip(&old), None), (gzip(&new), Some("gzip"))] {
                for times in
                    [(BUILT - WEEK, BUILT), (BUILT - 1, BUILT), (0, 0), (BUILT, BUILT - WEEK)]
                {
                    write_pair(&site, [("a.js.gz", &packed, times.0), ("a.js", &new, times.1)]);
                    ["/a.js", "/a.js.gz"]
                        .into_iter()
                        .for_each(|target| _ = tag(&mut client, target));
                    let response = get(&mut client, "/a.js", &["Accept-Encoding: gzip"]);
                    assert_eq!(response.header("content-encoding"), coding, "{len}, {times:?}");
                    assert!(response.body == *if coding.is_some() { &packed } else { &new });
                }
            }
        }
    }

    fn old_gzip_that_was_copied_after_its_file_is_passed_over_with_its_build(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        // A checkout or `cp -r` writes each file just before its siblings.
        write_pair(&site, [("a.js", b"new", BUILT), ("a.js.gz", &gzip(b"old"), BUILT + 1)]);
        site.write("a.js.br", "br");
        let brotli = File::open(site.path("a.js.br")).unwrap();
        for (packed_at, expected) in [(BUILT + 2, "new"), (BUILT + 60_000, "br")] {
            brotli.set_modified(UNIX_EPOCH + Duration::from_millis(packed_at)).unwrap();
            assert_eq!(get(&mut client, "/a.js", &["Accept-Encoding: gzip"]).body, b"new");
            assert_eq!(get(&mut client, "/a.js", &["Accept-Encoding: br"]).text(), expected);
        }
    }

    fn real_svgz_stays_its_own_sibling(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.write("a.svgz", gzip(b"<svg/>")).serve(backend);
        let response = get(&mut client, "/a.svgz", &["Accept-Encoding: gzip"]);
        assert_eq!(response.header("content-encoding"), Some("gzip"));
    }

    fn new_sibling_of_a_known_file_is_found(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) =
            site.write("sub/a.js", "plain").settle().serve_uncached(backend);
        for _ in 0..3 {
            assert_eq!(get(&mut client, "/sub/a.js", &["Accept-Encoding: br"]).text(), "plain");
        }
        site.write("sub/a.js.br", "packed");
        assert_eq!(get(&mut client, "/sub/a.js", &["Accept-Encoding: br"]).text(), "packed");
    }

    fn other_sibling_is_used_unless_it_is_clearly_older(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for (packed_at, plain_at, expected) in [
            (BUILT, BUILT, "packed"),
            (BUILT + 60_000, BUILT, "packed"),
            (BUILT - 1500, BUILT, "packed"),
            (0, 0, "packed"),
            (BUILT - 60_000, BUILT, "plain"),
            (BUILT - WEEK, BUILT, "plain"),
        ] {
            write_pair(&site, [("a.js.br", b"packed", packed_at), ("a.js", b"plain", plain_at)]);
            assert_eq!(get(&mut client, "/a.js", &["Accept-Encoding: br"]).text(), expected);
        }
        site.write("a.js.br", "");
        assert_eq!(get(&mut client, "/a.js", &["Accept-Encoding: br"]).text(), "plain");
    }
);
