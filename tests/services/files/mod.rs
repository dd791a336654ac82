//! Static files.

#![cfg(feature = "files")]

mod command;
mod compression;
mod confinement;
mod descriptors;
mod options;
mod protocol;
mod serving;
mod siblings;
mod slow_disk;
mod spellings;
mod versions;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use corelane::{Backend, Files, ServerHandle};
use tempfile::TempDir;

use crate::common::{self, Client, Response};
use crate::support::{head, serve};

/// Too large to be kept in memory.
const LARGE: usize = 1_100_003;

/// The codings whose siblings this build uses, and their suffixes.
const SIBLINGS: &[(&str, &str)] = &[
    ("br", ".br"),
    #[cfg(feature = "zstd")]
    ("zstd", ".zst"),
    ("gzip", ".gz"),
];

/// A folder to serve, inside another that holds `secret.txt`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("index.html", "home").write("../secret.txt", "secret");
        site
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join("public").join(name)
    }

    fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Waits until the files that have been written are old enough to be cached.
    fn settle(&self) -> &Self {
        std::thread::sleep(Duration::from_millis(1050));
        self
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    fn files(&self) -> Files {
        Files::new(self.path("")).unwrap()
    }

    fn serve(&self, backend: Backend) -> (ServerHandle, Client) {
        let files = self.files();
        serve(backend, move || files.router())
    }

    fn serve_by_sendfile(&self, backend: Backend) -> (ServerHandle, Client) {
        let files = self.files().sendfile(true);
        serve(backend, move || files.router())
    }

    fn serve_uncached(&self, backend: Backend) -> (ServerHandle, Client) {
        let files = self.files().cache_size(0);
        serve(backend, move || files.router())
    }
}

fn get(client: &mut Client, target: &str, headers: &[&str]) -> Response {
    client.send(head(&format!("GET {target}"), headers)).response()
}

fn packed(coding: &str, content: &[u8]) -> Vec<u8> {
    match coding {
        "br" => {
            let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 2, 24);
            encoder.write_all(content).unwrap();
            encoder.into_inner()
        }
        #[cfg(feature = "zstd")]
        "zstd" => {
            let mut packed = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
            zstd_safe::compress(&mut packed, content, 3).unwrap();
            packed
        }
        "gzip" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(content).unwrap();
            encoder.finish().unwrap()
        }
        _ => panic!("no coding {coding}"),
    }
}

/// The answer once the sibling in `coding` has been checked, which on a busy machine may take
/// longer than a reply waits. Until then, the plain file comes with a `Vary`.
fn get_checked(client: &mut Client, target: &str, coding: &str) -> Response {
    let give_up = Instant::now() + 10 * common::PATIENCE;
    loop {
        let response = get(client, target, &[&format!("Accept-Encoding: {coding}")]);
        if response.header("content-encoding").is_some() || response.header("vary").is_none() {
            return response;
        }
        assert!(Instant::now() < give_up, "the siblings of {target} are not checked");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The tag of `target`. On a busy machine, a large file's first replies may have none.
fn tag(client: &mut Client, target: &str) -> String {
    // Hashing is slow in a debug build, and the tests of huge files share its threads.
    let give_up = Instant::now() + 10 * common::PATIENCE;
    loop {
        let response = client.send(head(&format!("HEAD {target}"), &[])).head();
        if let Some(tag) = response.header("etag") {
            return tag.to_owned();
        }
        assert!(Instant::now() < give_up, "{target} gets no tag");
        std::thread::sleep(Duration::from_millis(50));
    }
}
