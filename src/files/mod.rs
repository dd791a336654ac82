//! Static files: inline from a cache, and otherwise from the disk, on other threads.

mod cache;
mod conditions;
mod disk;
mod file_reply;
mod folder;
mod open_file;
pub(crate) mod path;
pub(crate) mod range;
mod resource;
mod site;

use std::io;
use std::path::Path;
use std::rc::Rc;

use self::folder::Folder;
use self::site::Site;
use crate::router::Router;

/// The files in a folder, served for `GET` and `HEAD`.
///
/// It answers conditional and range requests, serves `index.html` for a folder, and prefers a
/// file's `.br` or `.gz` sibling if the client takes it. Nothing outside the folder is reachable,
/// and names that start with a dot are hidden, except `.well-known`. A change shows within a
/// second.
///
/// ```no_run
/// use corelane::{Files, Router, Server};
///
/// let assets = Files::new("public")?;
/// Server::new().serve(move |_worker| {
///     Router::new().get("/", |_req, reply| reply.text("hello")).nest("/assets", assets.router())
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    folder: Folder,
    cache_size: usize,
}

impl Files {
    /// Serves what is in `folder`. The path is followed anew for each read from the disk, so it
    /// may be a symlink that a deployment switches.
    ///
    /// # Errors
    ///
    /// It is not a folder that the process may enter. The error names it.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot serve the folder {path:?}: {error}"))
        };
        Ok(Self { folder: Folder::new(path).map_err(named)?, cache_size: 16 << 20 })
    }

    /// Sets how many bytes each [router](Self::router) keeps in memory (16 MiB). With 0, every
    /// request opens and reads the disk.
    pub fn cache_size(mut self, bytes: usize) -> Self {
        self.cache_size = bytes;
        self
    }

    /// A router for one worker, with a cache of its own.
    ///
    /// The files are its [fallback](Router::fallback). So it can be served as it is, be given
    /// routes, which win over files, or be [nested](Router::nest) under a prefix. It takes no
    /// second fallback.
    pub fn router(&self) -> Router {
        let site = Rc::new(Site::new(self.folder.clone(), self.cache_size));
        let mut router = Router::new();
        // Each miss makes a handler of its own. This one tells the worker to host tokio for them.
        router.async_handler(async |_req| std::future::pending().await);
        router.fallback(move |req, reply| site.serve(req, reply))
    }
}
