//! Which precompressed siblings are up to date.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use super::{LARGE, SIBLINGS, Site, get, get_checked, packed};
use crate::common::on_both_backends;
use crate::support::pattern;

/// A time of modification, in milliseconds since 1970.
const BUILT: u64 = 1_700_000_000_500;
const WEEK: u64 = 7 * 86_400_000;

fn write_at(site: &Site, name: &str, content: &[u8], modified: u64) {
    let file = File::open(site.write(name, content).path(name)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_millis(modified)).unwrap();
}

on_both_backends!(
    fn sibling_is_used_if_it_holds_the_file_whatever_their_times(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for (&(coding, suffix), len) in SIBLINGS.iter().flat_map(|it| [(it, 100), (it, LARGE)]) {
            let (old, new) = (vec![0; len], pattern(len));
            for (sibling, used) in [(packed(coding, &old), false), (packed(coding, &new), true)] {
                for times in
                    [(BUILT - WEEK, BUILT), (BUILT - 1, BUILT), (0, 0), (BUILT, BUILT - WEEK)]
                {
                    write_at(&site, &format!("{coding}.js{suffix}"), &sibling, times.0);
                    write_at(&site, &format!("{coding}.js"), &new, times.1);
                    let response = get_checked(&mut client, &format!("/{coding}.js"), coding);
                    let sent = response.header("content-encoding");
                    assert_eq!(sent, used.then_some(coding), "{len}, {times:?}");
                    assert!(response.body == *if used { &sibling } else { &new });
                }
            }
        }
    }

    fn hot_sibling_is_passed_over_while_its_file_differs(backend: Backend) {
        let site = Site::new();
        for (coding, suffix) in SIBLINGS {
            write_at(&site, &format!("a.js{suffix}"), &packed(coding, b"one"), 0);
        }
        let (_server, mut client) = site.serve(backend);
        for content in ["one", "two", "longer", "one"] {
            write_at(&site, "a.js", content.as_bytes(), 0);
            site.settle();
            for &(coding, _) in SIBLINGS.iter().chain(SIBLINGS) {
                let expected =
                    if content == "one" { packed(coding, b"one") } else { content.into() };
                assert_eq!(get_checked(&mut client, "/a.js", coding).body, expected, "{coding}");
            }
        }
    }

    fn each_sibling_is_judged_by_itself(backend: Backend) {
        let site = Site::new();
        site.write("a.js", "new").write("a.js.gz", packed("gzip", b"new"));
        site.write("a.js.br", packed("br", b"old"));
        let (_server, mut client) = site.serve(backend);
        get_checked(&mut client, "/a.js", "gzip");
        let response = get(&mut client, "/a.js", &["Accept-Encoding: br, gzip"]);
        assert_eq!(response.header("content-encoding"), Some("gzip"));
        assert_eq!(client.get("/a.js.br").body, packed("br", b"old"));
    }

    fn sibling_that_is_cut_empty_or_not_compressed_is_passed_over(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve_uncached(backend);
        for &(coding, suffix) in SIBLINGS {
            let whole = packed(coding, b"plain");
            for sibling in [&whole[..whole.len() - 1], b"", b"plain"] {
                site.write(coding, "plain").write(format!("{coding}{suffix}"), sibling);
                let response = get_checked(&mut client, &format!("/{coding}"), coding);
                assert_eq!((response.text(), response.header("content-encoding")), ("plain", None));
            }
        }
    }

    fn real_svgz_stays_its_own_sibling(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.write("a.svgz", packed("gzip", b"<svg/>")).serve(backend);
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
        site.write("sub/a.js.br", packed("br", b"plain"));
        assert_eq!(get_checked(&mut client, "/sub/a.js", "br").body, packed("br", b"plain"));
    }

    #[cfg(not(feature = "zstd"))]
    fn sibling_that_this_build_cannot_unpack_is_passed_over(backend: Backend) {
        let site = Site::new();
        // A frame of one raw block (RFC 8878, 3.1.1).
        site.write("a.js", "old").write("a.js.zst", b"\x28\xb5\x2f\xfd\x20\x03\x19\0\0old");
        let (_server, mut client) = site.write("a.js", "new").serve(backend);
        assert_eq!(get(&mut client, "/a.js", &["Accept-Encoding: zstd"]).text(), "new");
    }
);
