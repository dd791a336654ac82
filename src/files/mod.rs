//! Static files: on the worker if the kernel has them cached, and otherwise by a pool of threads.
//!
//! A [`site`] answers a request from its worker's [`hot`] files, or else by a [`lookup`]. That opens
//! the file, by the [`root`] on the worker or by the [`folder`] on the [`pool`], and finds its
//! [`version`] in the process's [`cache`]. Each read is then held to that version's [`stamp`]. What is
//! too large for one read is sent by a [`file_body`], from the version's [`shared_file`].

mod budget;
mod cache;
mod conditions;
mod descriptors;
mod digest;
mod file_body;
mod file_reply;
mod folder;
mod hashing;
mod hot;
mod key;
mod listing;
mod lock;
mod lookup;
mod media_type;
mod medium;
mod multipart;
mod open_file;
mod options;
pub(crate) mod path;
mod pool;
pub(crate) mod range;
mod resource;
mod root;
mod shared_file;
mod shortage;
mod site;
mod snapshot;
mod stamp;
mod timer;
mod version;

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use self::budget::Budget;
use self::folder::Folder;
use self::options::{CacheRule, Options};
use self::site::Site;
use crate::compression::forbids_transform;
use crate::router::Router;
use crate::sys;

/// The files in a folder, served for `GET` and `HEAD`.
///
/// It answers conditional and range requests, serves `index.html` for a folder, and prefers a
/// file's `.br`, `.zst` or `.gz` sibling if that unpacks to the file and the client accepts its
/// coding. By default nothing outside the folder is reachable, and names that start with a dot are
/// hidden, except `.well-known`. A change to a file shows within a second, and a reply holds one
/// version of its file or else is cut.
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
    options: Options,
}

impl Files {
    /// Serves what is in `folder`. The path is followed anew ten times a second, so it
    /// may be a symlink that a deployment switches.
    ///
    /// # Errors
    ///
    /// The path is not a folder that the process may enter, or the threads that wait for the disk
    /// cannot be started. The error names the path.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot serve the folder {path:?}: {error}"))
        };
        let folder = Folder::new(path).map_err(named)?;
        pool::start().and_then(|()| timer::start()).map_err(named)?;
        Ok(Self { options: Options::new(folder) })
    }

    /// Sets the most bytes that these files take in the process's cache, for all workers together.
    /// By default only the cache's own size limits them. With 0, every request opens and reads its file.
    pub fn cache_size(mut self, bytes: usize) -> Self {
        self.options.budget = Budget::new(bytes);
        self
    }

    /// Sets the file that a page request for a missing file gets, with status 200, as a single-page
    /// app needs. A page request is one whose `Accept` names `text/html`. Real files still win.
    ///
    /// # Errors
    ///
    /// `name`, which is relative to the served folder, is not a file there.
    pub fn fallback(mut self, name: impl AsRef<Path>) -> io::Result<Self> {
        self.options.fallback = Some(self.options.page(name.as_ref())?);
        Ok(self)
    }

    /// Sets the file that is the body of a 404.
    ///
    /// # Errors
    ///
    /// `name`, which is relative to the served folder, is not a file there.
    pub fn not_found(mut self, name: impl AsRef<Path>) -> io::Result<Self> {
        self.options.not_found = Some(self.options.page(name.as_ref())?);
        Ok(self)
    }

    /// Sends `Cache-Control: value` with the files that match `glob`. If several calls match a
    /// file, the first wins.
    ///
    /// The glob is matched against the path, below the folder, of the file that is sent. `*` also
    /// matches slashes, and `?`, `[a-z]` and `{js,css}` work as in a shell.
    ///
    /// ```no_run
    /// let app = corelane::Files::new("dist")?
    ///     .cache_control("assets/*", "public, max-age=31536000, immutable")?
    ///     .cache_control("*", "no-cache")?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The glob or the value is not valid.
    pub fn cache_control(mut self, glob: &str, value: &str) -> io::Result<Self> {
        self.options.cache_rules.push(CacheRule::new(glob, value)?);
        Ok(self)
    }

    /// Adds a header to every reply, including redirects and errors.
    ///
    /// Beside [`cache_control`](Self::cache_control), a `Cache-Control` that is given here goes only
    /// to the files that match no glob.
    ///
    /// # Errors
    ///
    /// The name or the value is not valid, or the server sets that header itself, as it does
    /// `Content-Type` and `ETag`.
    pub fn header(mut self, name: &str, value: &str) -> io::Result<Self> {
        options::check_header(name, value)?;
        self.options.headers.push((name.to_owned(), value.to_owned()));
        Ok(self)
    }

    /// Sets whether files are compressed, as by [`Router::compress`]. It is off by default.
    ///
    /// A file of up to 2 MiB is compressed once for each coding that clients ask for, and a larger one
    /// for each request. A file's own `.br`, `.zst` or `.gz` sibling is preferred.
    pub fn compress(mut self, enabled: bool) -> Self {
        self.options.compresses = enabled;
        self
    }

    /// Sets whether plain HTTP/1.1 clients get files by `sendfile`, which saves copying them. It is
    /// off by default.
    ///
    /// Use it only if files are always replaced by renaming. The kernel sends the file's own pages, so
    /// a write in place or a truncation can change a reply that is already on its way.
    pub fn sendfile(mut self, enabled: bool) -> Self {
        self.options.uses_sendfile = enabled;
        self
    }

    /// Sets whether a folder without an `index.html` is listed. It is off by default.
    ///
    /// A listing shows only what would be served, and at most 2,000 entries.
    pub fn list(mut self, enabled: bool) -> Self {
        self.options.lists_folders = enabled;
        self
    }

    /// Sets whether files and folders whose names start with a dot are served. It is off by default,
    /// which keeps `.git` and `.env` private.
    pub fn hidden(mut self, enabled: bool) -> Self {
        self.options.folder.serves_hidden = enabled;
        self
    }

    /// Sets whether a symlink that leaves the folder is followed. It is off by default. Whoever can
    /// make a link in the folder can then publish any file that the process may read.
    pub fn follow_symlinks(mut self, enabled: bool) -> Self {
        self.options.folder.follows_links_out = enabled;
        self
    }

    /// Sets the charset that text files are declared in (`utf-8`). With `None` they are declared in
    /// none, so a page's own `<meta charset>` counts.
    ///
    /// # Errors
    ///
    /// The name has a character that no charset's name has.
    pub fn charset(mut self, name: Option<&str>) -> io::Result<Self> {
        if let Some(name) = name {
            options::check_charset(name)?;
        }
        self.options.charset = name.map(str::to_owned);
        Ok(self)
    }

    /// A router for one worker.
    ///
    /// The files are its [fallback](Router::fallback). So it can be served as it is, be given
    /// routes, which win over files, or be [nested](Router::nest) under a prefix. It takes no
    /// second fallback.
    pub fn router(&self) -> Router {
        LazyLock::force(&descriptors::LIMIT);
        let mut options = self.options.clone();
        options.budget.join_worker();
        // `sendfile` has no `MSG_NOSIGNAL`. Rust programs ignore the signal unless they opt out.
        options.uses_sendfile &= sys::ignores_sigpipe();
        options.merge_cache_control();
        let headers = std::mem::take(&mut options.headers);
        let compresses = options.compresses;
        let mut cache_control =
            headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("cache-control"));
        if cache_control.any(|(_, value)| forbids_transform(value.as_bytes())) {
            options.compresses = false;
        }
        let site = Rc::new(Site::new(options));
        let mut router =
            Router::new().fallback(move |req, reply| site.serve(req, reply)).serving_files();
        if compresses {
            router = router.compress();
        }
        if headers.is_empty() {
            return router;
        }
        // A header that middleware sets also reaches errors and async replies.
        router.wrap(move |req, mut reply, next| {
            for (name, value) in &headers {
                reply = reply.header(name, value);
            }
            next.run(req, reply)
        })
    }
}
