//! Every spelling of a file's path meets the same routes and middleware.

use corelane::{Error, Router, StatusCode};

use super::Site;
use crate::common::{Client, on_both_backends};
use crate::support::serve;

/// The name of a folder, and spellings of it.
const NAMES: [(&str, &[&str]); 4] = [
    ("@admin", &["@admin", "%40admin", "%40%61dmin"]),
    ("a+b,c", &["a+b,c", "a%2Bb,c", "a%2bb%2Cc"]),
    ("private", &["private", "%70rivate"]),
    ("caf\u{e9};", &["caf%C3%A9;", "caf%c3%a9%3b", "caf\u{e9}%3B"]),
];

fn site() -> Site {
    let site = Site::new();
    NAMES.iter().for_each(|(name, _)| _ = site.write(format!("{name}/file"), "secret"));
    site.write("logo@2x.png", "logo");
    site
}

fn assert_guarded(client: &mut Client, prefix: &str) {
    for spelling in NAMES.iter().flat_map(|(_, spellings)| *spellings) {
        let mut response = client.get(&format!("{prefix}/{spelling}/file?q"));
        if let (308, Some(location)) = (response.status, response.header("location")) {
            assert!(location.ends_with("/file?q"), "{location}");
            response = client.get(location);
        }
        assert_eq!(response.status, 403, "{prefix}/{spelling}");
    }
    for target in ["/logo@2x.png", "/logo%402x.png"] {
        assert_eq!(client.get(&format!("{prefix}{target}")).text(), "logo");
    }
}

fn is_guarded(path: &str) -> bool {
    NAMES.iter().any(|(_, spellings)| path.contains(&format!("/{}/", spellings[0])))
}

fn forbidden() -> Error {
    Error::from_status(StatusCode::FORBIDDEN)
}

on_both_backends!(
    fn route_or_nested_fallback_guards_the_files_below_it(backend: Backend) {
        let site = site();
        let guards: [fn(Router, &str) -> Router; 3] = [
            |router, name| router.get(&format!("/{name}/file"), |_, _| Err(forbidden())),
            |router, name| router.get(&format!("/{name}/{{*rest}}"), |_, _| Err(forbidden())),
            |router, name| {
                router.nest(&format!("/{name}"), Router::new().fallback(|_, _| Err(forbidden())))
            },
        ];
        // A route may be written in any of the spellings too.
        for (guard, written) in guards.into_iter().flat_map(|guard| [(guard, 0), (guard, 1)]) {
            let files = site.files();
            let (_server, mut client) = serve(backend, move || {
                let guarded = || {
                    NAMES
                        .iter()
                        .fold(files.router(), |router, (_, names)| guard(router, names[written]))
                };
                guarded().nest("/v/{version}", guarded())
            });
            assert_guarded(&mut client, "");
            assert_guarded(&mut client, "/v/1");
        }
    }

    fn route_for_all_below_a_folder_guards_its_index_and_its_listing(backend: Backend) {
        let site = site();
        site.write("@admin/index.html", "secret");
        site.write("open/index.html", "open");
        // Without an escape in any route, a plain path takes a shorter way.
        for count in [3, 4] {
            let names = NAMES[..count].to_vec();
            let (files, routes) = (site.files().list(true), names.clone());
            let (_server, mut client) = serve(backend, move || {
                let guarded = || {
                    routes.iter().fold(files.router(), |router, (name, _)| {
                        router.get(&format!("/{name}/{{*rest}}"), |_, _| Err(forbidden()))
                    })
                };
                guarded().nest("/v/{version}", guarded())
            });
            for prefix in ["", "/v/1"] {
                for spelling in names.iter().flat_map(|(_, spellings)| *spellings) {
                    let response = client.get(&format!("{prefix}/{spelling}/"));
                    assert_eq!(response.status, 308, "{prefix}/{spelling}/");
                    assert_eq!(client.get(response.header("location").unwrap()).status, 403);
                }
                assert_eq!(client.get(&format!("{prefix}/open/")).text(), "open");
            }
        }
    }

    fn route_for_one_segment_leaves_its_folder_to_the_files_as_in_axum(backend: Backend) {
        let site = Site::new();
        site.write("blog/index.html", "posts").write("blog/draft", "secret");
        let files = site.files();
        let (_server, mut client) =
            serve(backend, move || files.router().get("/blog/{post}", |_, _| Err(forbidden())));
        assert_eq!(client.get("/blog/draft").status, 403);
        assert_eq!(client.get("/blog/").text(), "posts");
    }

    fn middleware_sees_one_spelling(backend: Backend) {
        let site = site();
        let files = site.files().compress(true);
        let (_server, mut client) = serve(backend, move || {
            let inline = files.router().wrap(|req, reply, next| {
                if is_guarded(req.path()) { Err(forbidden()) } else { next.run(req, reply) }
            });
            let in_async = files.router().wrap_async(async |req, next| {
                if is_guarded(req.uri().path()) {
                    Err(forbidden())
                } else {
                    Ok(next.run(req).await)
                }
            });
            inline.nest("/async", in_async)
        });
        for prefix in ["", "/async", "http://test", "http://test/async"] {
            assert_guarded(&mut client, prefix);
        }
    }
);
