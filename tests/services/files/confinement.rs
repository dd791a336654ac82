//! Nothing outside the folder, and nothing hidden, is served.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};

use super::{Site, get};
use crate::common::{self, on_both_backends};

on_both_backends!(
    fn no_spelling_of_a_path_leaves_the_folder(backend: Backend) {
        let site = Site::new();
        site.write("sub/file", "x");
        let (_server, mut client) = site.serve(backend);
        assert_eq!(client.get("/sub/file").status, 200);
        let absolute = site.0.path().join("secret.txt").display().to_string();
        for target in [
            "/../secret.txt",
            "/sub/../../secret.txt",
            "/%2e%2E/secret.txt",
            "/..%2fsecret.txt",
            "/sub%2F..%2F..%2Fsecret.txt",
            "/%252e%252e/secret.txt",
            "/..\\secret.txt",
            "/%c0%ae%c0%ae/secret.txt",
            "/.well-known/../../secret.txt",
            "/index.html%00.png",
            "/sub%2Ffile",
            "/sub/./file",
            "/..",
            &absolute,
            &format!("/{}", "a".repeat(300)),
            &"/a".repeat(3000),
        ] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }

    fn doubled_slash_is_redirected_and_so_meets_its_guard(backend: Backend) {
        let site = Site::new();
        let files = site.write("private/file", "secret").files();
        let (_server, mut client) = crate::support::serve(backend, move || {
            files.router().wrap(|req, reply, next| {
                if req.path().starts_with("/private/") {
                    return Err(corelane::Error::from_status(corelane::StatusCode::FORBIDDEN));
                }
                next.run(req, reply)
            })
        });
        for (target, location) in [
            ("//private/file?a//b", "/private/file?a//b"),
            ("/a///b//", "/a/b/"),
            ("//example.com", "/example.com"),
            ("//\\example.com", "/%5Cexample.com"),
            ("//", "/"),
        ] {
            let response = client.get(target);
            assert_eq!((response.status, response.header("location")), (308, Some(location)));
        }
        assert_eq!(client.get("/private/file").status, 403);
    }

    fn config_map_is_served_from_any_subfolder(backend: Backend) {
        let site = Site::new();
        site.write("a/b/..2026_01_31.123/file", "inside")
            .write("a/b/..2026_01_31.123/sub/file", "inside")
            .write("a/b/..2026_01_31.123/.key", "secret")
            .link("a/b/..data", "..2026_01_31.123");
        site.link("a/b/file", "..data/file")
            .link("a/b/sub", "..data/sub")
            .link("a/b/key", "..data/.key");
        let (_server, mut client) = site.serve(backend);
        for target in ["/a/b/file", "/a/b/sub/file"] {
            assert_eq!(client.get(target).text(), "inside", "{target}");
        }
        for target in ["/a/b/key", "/a/b/..data/file", "/a/b/..2026_01_31.123/file"] {
            assert_eq!(client.get(target).status, 404, "{target}");
        }
    }

    fn dotfiles_are_hidden_except_well_known(backend: Backend) {
        let site = Site::new();
        let (_server, mut client) = site.serve(backend);
        for name in [".env", ".git/config", "sub/.htpasswd", ".well-known/.key", ".well-knownx"] {
            site.write(name, "hidden");
            assert_eq!(client.get(&format!("/{name}")).status, 404, "{name}");
            assert_eq!(client.get(&format!("/{}", name.replace('.', "%2e"))).status, 404, "{name}");
        }
        assert_eq!(client.get("/.git").status, 404);
        site.write(".well-known/acme-challenge/token", "proof");
        assert_eq!(client.get("/.well-known/acme-challenge/token").text(), "proof");
    }

    fn symlink_is_followed_within_the_folder(backend: Backend) {
        let site = Site::new();
        site.write("sub/file", "inside").link("relative", "sub/file").link("folder", "sub");
        site.link("absolute", site.path("sub/file")).link("sub/up", "../relative").link("top", ".");
        site.write("..2026_01_31/mounted", "inside")
            .link("..data", "..2026_01_31")
            .link("mounted", "..data/mounted");
        let (_server, mut client) = site.serve(backend);
        for target in
            ["/relative", "/absolute", "/folder/file", "/folder/up", "/top/relative", "/mounted"]
        {
            assert_eq!(client.get(target).text(), "inside", "{target}");
        }
        assert_eq!(
            ["/folder", "/top", "/..data/mounted"].map(|target| client.get(target).status),
            [301, 301, 404]
        );
    }

    fn symlink_to_the_outside_or_to_a_dotfile_is_not(backend: Backend) {
        let site = Site::new();
        site.write(".git/config", "secret")
            .write("../public-not/file", "secret")
            .write("sub/x", "");
        site.link("relative", "../secret.txt").link("absolute", site.0.path().join("secret.txt"));
        site.link("parent", "..").link("near", "../public-not").link("repo", ".git");
        site.link("loop", "loop").link("dangling", "absent").link("chain", "relative");
        site.link("sub/index.html", "../../secret.txt").link("index.html.gz", "../home.gz");
        site.write("../home.gz", super::packed("gzip", b"home"));
        let (_server, mut client) = site.serve(backend);
        for name in [
            "relative",
            "absolute",
            "parent",
            "parent/secret.txt",
            "near/file",
            "repo/config",
            "loop",
            "dangling",
            "chain",
            "sub/",
        ] {
            assert_eq!(client.get(&format!("/{name}")).status, 404, "{name}");
        }
        assert_eq!(get(&mut client, "/", &["Accept-Encoding: gzip"]).text(), "home");
    }

    fn swapping_in_a_symlink_never_wins_the_race(backend: Backend) {
        let site = Site::new();
        site.write("sub/secret.txt", "public").link("sub-out", "..").link("via", "sub");
        site.write("file", "public").link("file-out", "../secret.txt");
        let (_server, mut client) = site.serve_uncached(backend);
        let (stop, give_up) = (AtomicBool::new(false), Instant::now() + common::PATIENCE);
        let mut answers = std::collections::BTreeSet::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) && Instant::now() < give_up {
                    for name in ["sub", "file"] {
                        let (a, b) = (site.path(name), site.path(format!("{name}-out")));
                        renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).unwrap();
                    }
                }
            });
            for (round, target) in
                ["/sub/secret.txt", "/via/secret.txt", "/file"].iter().cycle().enumerate()
            {
                answers.insert(client.get(target).text().to_owned());
                if round > 1000 && answers.len() > 1 || Instant::now() > give_up {
                    break;
                }
            }
            stop.store(true, Ordering::Relaxed);
        });
        assert_eq!(Vec::from_iter(answers), ["no such file\n", "public"]);
    }

    fn fifo_and_socket_are_not_files(backend: Backend) {
        let site = Site::new();
        mknodat(CWD, site.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(site.path("socket")).unwrap();
        let (_server, mut client) = site.serve(backend);
        assert_eq!(["/fifo", "/socket"].map(|target| client.get(target).status), [404, 404]);
    }
);
