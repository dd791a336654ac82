//! Files that the server compresses itself.

use std::io::Read;

use super::{LARGE, Site, get, packed, tag};
use crate::common::{self, Response, on_both_backends};
use crate::support::serve;

const GZIP: &str = "Accept-Encoding: gzip";

fn styles(len: usize) -> String {
    let rules = (0..).map(|number| format!(".column-{number} {{ margin: 0 auto }}\n"));
    rules.flat_map(String::into_bytes).map(char::from).take(len).collect()
}

fn unpacked(response: &Response) -> String {
    assert_eq!(response.header("content-encoding"), Some("gzip"));
    let mut text = String::new();
    flate2::read::GzDecoder::new(&response.body[..]).read_to_string(&mut text).unwrap();
    text
}

on_both_backends!(
    fn text_of_any_size_is_compressed_and_revalidates_but_ranges_stay_plain(backend: Backend) {
        let site = Site::new();
        let sizes = [1000, 100_000, LARGE, 3 << 20];
        for len in sizes {
            site.write(format!("{len}.css"), styles(len));
        }
        site.settle();
        for files in [site.files(), site.files().cache_size(0)] {
            let files = files.compress(true);
            let (_server, mut client) = serve(backend, move || files.router());
            // The second request for each file meets the cache.
            for len in sizes.into_iter().flat_map(|len| [len, len]) {
                let target = format!("/{len}.css");
                tag(&mut client, &target);
                let coded = get(&mut client, &target, &[GZIP]);
                assert!(unpacked(&coded) == styles(len));
                assert_eq!(coded.header("accept-ranges"), None);
                let plain = get(&mut client, &target, &[]);
                assert!(plain.text() == styles(len));
                assert_ne!(coded.header("etag"), plain.header("etag"));

                let tag = coded.header("etag").unwrap();
                let same = get(&mut client, &target, &[GZIP, &format!("If-None-Match: {tag}")]);
                assert_eq!((same.status, same.header("etag")), (304, Some(tag)));
                let part = get(&mut client, &target, &[GZIP, "Range: bytes=0-499"]);
                assert_eq!((part.status, part.text()), (206, &*styles(500)));
                let resume = [GZIP, "Range: bytes=9-", &format!("If-Range: {tag}")];
                assert_eq!(get(&mut client, &target, &resume).status, 200);
                for response in [coded, plain, same, part] {
                    assert_eq!(response.headers.iter().filter(|it| it.0 == "vary").count(), 1);
                }
            }
        }
    }

    fn coding_is_made_for_the_client_that_asks_and_follows_the_file(backend: Backend) {
        let site = Site::new();
        let files = site.files().compress(true);
        let (_server, mut client) = serve(backend, move || files.router());
        for len in [LARGE, LARGE - 1] {
            site.write("a.css", styles(len)).settle();
            tag(&mut client, "/a.css");
            let coded = get(&mut client, "/a.css", &[GZIP]);
            assert!(unpacked(&coded) == styles(len));
            // The router would have streamed a body of this size.
            assert_eq!(coded.header("content-length"), Some(&*coded.body.len().to_string()));
        }
    }

    fn siblings_images_and_no_transform_are_left_alone(backend: Backend) {
        let site = Site::new();
        for name in ["a.css", "b.png", "signed.css"] {
            site.write(name, styles(1000));
        }
        site.write("a.css.br", packed("br", styles(1000).as_bytes()));
        let files = site.files().compress(true).cache_control("signed*", "no-transform").unwrap();
        let (_server, mut client) = serve(backend, move || files.router());
        let sibling = std::fs::read(site.path("a.css.br")).unwrap();
        let is_sent = || get(&mut client, "/a.css", &["Accept-Encoding: gzip, br"]).body == sibling;
        common::eventually("the sibling is sent", is_sent);
        for target in ["/b.png", "/signed.css"] {
            assert_eq!(get(&mut client, target, &[GZIP]).text(), styles(1000));
        }
    }
);
