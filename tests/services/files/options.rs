//! What a site needs: fallbacks, headers, listings, dot files, links and charsets.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use corelane::{Backend, Files, Router, ServerHandle};

use super::{LARGE, Site, get};
use crate::common::{Client, Response, on_both_backends};
use crate::support::{self, head, pattern};

const PAGE: &str = "Accept: text/html,application/xhtml+xml,*/*;q=0.8";

fn serve(backend: Backend, files: Files) -> (ServerHandle, Client) {
    support::serve(backend, move || files.router())
}

fn links(listing: &Response) -> Vec<&str> {
    listing.text().split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

#[test]
fn files_can_still_cross_threads_and_panics() {
    fn check<T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    check::<Files>();
}

on_both_backends!(
    fn fallback_goes_only_to_a_page_request_for_a_missing_file(backend: Backend) {
        let site = Site::new();
        site.write("terms.html", "terms").write(".env", "secret").write("assets/app.js", "");
        let (_server, mut client) = serve(backend, site.files().fallback("/index.html").unwrap());
        for target in ["/orders/42", "/users/a.b/", "/a%2Fb", "/.env", "/assets/", "/terms.html/x"]
        {
            let response = get(&mut client, target, &[PAGE]);
            assert_eq!((response.status, response.text()), (200, "home"), "{target}");
            assert_eq!(response.header("vary"), Some("Accept"));
        }
        assert_eq!(get(&mut client, "/terms.html", &[PAGE]).text(), "terms");
        assert_eq!(
            get(&mut client, "/x", &["Accept: a/b", "Accept: TEXT/HTML;level=1"]).status,
            200
        );
        for accept in ["Accept: */*", "Accept: text/*", "Accept: text/html;q=0, */*", "Other: 1"] {
            let response = get(&mut client, "/assets/old.js", &[accept]);
            assert_eq!(
                (response.status, response.header("vary")),
                (404, Some("Accept")),
                "{accept}"
            );
        }
        let known = format!("If-None-Match: {}", client.get("/").header("etag").unwrap());
        assert_eq!(get(&mut client, "/orders/42", &[PAGE, &known]).status, 304);
        site.write("orders/42", "now real");
        assert_eq!(get(&mut client, "/orders/42", &[PAGE]).text(), "now real");
    }

    fn page_of_a_404_stays_a_404_whatever_is_asked(backend: Backend) {
        for content in [pattern(10), pattern(LARGE)] {
            let site = Site::new();
            site.write("errors/404.html", &content);
            let files = site.files().not_found("errors/404.html").unwrap().cache_size(0);
            let (_server, mut client) = serve(backend, files);
            for (target, header) in
                [("/x", PAGE), ("/.env", "Range: bytes=0-0"), ("/..", "If-None-Match: *")]
            {
                let response = get(&mut client, target, &[header]);
                assert_eq!((response.status, response.header("etag")), (404, None));
                assert_eq!(response.header("content-type"), Some("text/html; charset=utf-8"));
                assert!(response.body == content);
            }
            let response = client.send(head("HEAD /x", &[])).head();
            assert_eq!(response.header("content-length"), Some(&*content.len().to_string()));
            fs::remove_file(site.path("errors/404.html")).unwrap();
            assert_eq!(client.get("/x").text(), "no such file\n");
        }
    }

    fn cache_control_is_that_of_the_first_glob_that_matches_the_file_sent(backend: Backend) {
        let site = Site::new();
        for name in ["assets/a/b.html", "docs/index.html", "a/b.css", "robots.txt"] {
            site.write(name, "x");
        }
        site.write("a/b.css.gz", super::packed("gzip", b"x"));
        let files = site.files().fallback("index.html").unwrap();
        let files = files.cache_control("/assets/*", "immutable").unwrap();
        let files = files.cache_control("*.{html,css}", "no-cache").unwrap();
        for general in [None, Some("private")] {
            let files = match general {
                Some(value) => files.clone().header("cache-control", value).unwrap(),
                None => files.clone(),
            };
            let (_server, mut client) =
                support::serve(backend, move || Router::new().nest("/app", files.router()));
            for (target, expected) in [
                ("/app/assets/a/b.html", Some("immutable")),
                ("/app/assets/missing", Some("no-cache")),
                ("/app/docs/", Some("no-cache")),
                ("/app/a/b.css", Some("no-cache")),
                ("/app/robots.txt", general),
            ] {
                for header in ["Accept-Encoding: gzip", "If-None-Match: *", "Range: bytes=0-0"] {
                    let response = get(&mut client, target, &[PAGE, header]);
                    assert_eq!(response.header("cache-control"), expected, "{target}, {header}");
                }
            }
        }
    }

    fn header_is_on_every_reply(backend: Backend) {
        let site = Site::new();
        site.write("sub/large", pattern(LARGE));
        let (_server, mut client) =
            serve(backend, site.files().header("X-Frame-Options", "DENY").unwrap());
        for target in ["/", "/", "/sub/large", "/sub", "//sub", "/missing", "/.env"] {
            assert_eq!(client.get(target).header("x-frame-options"), Some("DENY"), "{target}");
        }
    }

    fn listing_links_to_exactly_what_would_be_served(backend: Backend) {
        let site = Site::new();
        let names = [&b"<b>&\"'.txt"[..], b"a b#?%", b"Caf\xe9\n", b"javascript:x", b"zoo/file"];
        for name in names {
            site.write(OsStr::from_bytes(&[b"<i>/", name].concat()), "x");
        }
        site.write("<i>/.env", "").link("<i>/out", "../../secret.txt").link("<i>/broken", "absent");
        site.link("<i>/in", "zoo/file");
        let _socket = std::os::unix::net::UnixListener::bind(site.path("<i>/socket")).unwrap();
        let (_server, mut client) = serve(backend, site.files().list(true));
        let listing = client.get("/%3Ci%3E/");
        assert_eq!(listing.header("content-type"), Some("text/html; charset=utf-8"));
        let expected = [
            "../",
            "zoo/",
            "%3Cb%3E%26%22%27.txt",
            "a%20b%23%3F%25",
            "Caf%E9%0A",
            "in",
            "javascript%3Ax",
        ];
        assert_eq!(links(&listing), expected);
        assert!(!listing.text().contains("<b>") && !listing.text().contains("<i>"));
        for link in &expected[1..] {
            assert_eq!(client.get(&format!("/%3Ci%3E/{link}")).status, 200, "{link}");
        }
        assert_eq!(client.get("/").text(), "home", "an index wins");
        for target in ["/absent/", "/index.html/", "/%3Ci%3E/out/"] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }

    fn listing_sorts_numbers_by_their_value(backend: Backend) {
        let site = Site::new();
        let names = [
            "../",
            "9",
            "build-02",
            "build-2",
            "Build-10",
            "build-10.1",
            "build-a",
            "v1.9",
            "v1.10",
        ];
        names[1..].iter().for_each(|name| _ = site.write(format!("builds/{name}"), ""));
        let (_server, mut client) = serve(backend, site.files().list(true));
        assert_eq!(links(&client.get("/builds/")), names);
    }

    fn listing_of_a_huge_folder_is_cut_and_says_so(backend: Backend) {
        let site = Site::new();
        fs::remove_file(site.path("index.html")).unwrap();
        let names: Vec<_> = (0..2_100).map(|number| format!("{number:04}")).collect();
        for name in &names {
            site.write(name, "");
        }
        let (_server, mut client) = serve(backend, site.files().list(true));
        let listing = client.get("/");
        assert_eq!(links(&listing), names[..2_000]);
        assert!(listing.text().contains("Only 2000 of its entries are shown"));
    }

    fn dot_files_and_links_that_leave_each_need_their_own_option(backend: Backend) {
        let site = Site::new();
        site.write(".pnpm/a/file", "x").link("a", ".pnpm/a");
        site.write("../.cache/uploads/file", "x").write("../.cache/uploads/.env", "x");
        site.link("uploads", "../.cache/uploads");
        let targets = ["/.pnpm/a/file", "/a/file", "/uploads/file", "/uploads/.env"];
        for (hidden, follow, statuses) in [
            (true, false, [200, 200, 404, 404]),
            (false, true, [404, 404, 200, 404]),
            (true, true, [200; 4]),
        ] {
            let (_server, mut client) =
                serve(backend, site.files().hidden(hidden).follow_symlinks(follow));
            assert_eq!(targets.map(|target| client.get(target).status), statuses);
            for target in
                ["/../secret.txt", "/%2e%2e/secret.txt", "/uploads/../../secret.txt", "/./"]
            {
                assert_eq!(client.get(target).status, 404, "{target}");
            }
        }
    }

    fn charset_applies_to_text_alone(backend: Backend) {
        let site = Site::new();
        site.write("a.png", "");
        for (charset, expected) in
            [(Some("Shift_JIS"), "text/html; charset=Shift_JIS"), (None, "text/html")]
        {
            let (_server, mut client) = serve(backend, site.files().charset(charset).unwrap());
            assert_eq!(client.get("/").header("content-type"), Some(expected));
            assert_eq!(client.get("/a.png").header("content-type"), Some("image/png"));
        }
    }
);
