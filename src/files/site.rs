//! One worker's handler for files: from the cache if it can, else through a read that it waits for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Instant;

use http::header::LOCATION;
use http::{Method, Response, StatusCode};
use rustix::io::Errno;
use tokio::sync::OnceCell;

use super::cache::{Cache, LIFETIME};
use super::conditions::Conditions;
use super::disk::Disk;
use super::file_reply::FileReply;
use super::folder::Folder;
use super::path;
use super::resource::{Found, Loaded};
use crate::handler::{AsyncHandler, Body, Error, Reply, Request, RequestBody, Sent};

pub(super) struct Site {
    folder: Folder,
    disk: Disk,
    cache: RefCell<Cache>,
    /// The reads under way. Requests for one name share one, so that a popular file's expiry
    /// sends one thread to the disk and not a crowd.
    reads: RefCell<HashMap<Rc<[u8]>, Rc<PendingRead>>>,
}

struct PendingRead {
    begun: Instant,
    found: OnceCell<Rc<Loaded>>,
}

impl Site {
    pub(super) fn new(folder: Folder, cache_size: usize) -> Self {
        let cache = RefCell::new(Cache::new(cache_size));
        Self { folder, disk: Disk::new(), cache, reads: RefCell::default() }
    }

    pub(super) fn serve(
        self: &Rc<Self>,
        req: &Request<'_>,
        reply: Reply<'_>,
    ) -> Result<Sent, Error> {
        let is_get = req.method() == Method::GET;
        if !is_get && req.method() != Method::HEAD {
            let reply = reply.status(StatusCode::METHOD_NOT_ALLOWED).header("Allow", "GET, HEAD");
            return reply.text("files take only GET and HEAD\n");
        }
        let Some(raw) = below_prefix(req) else {
            let location = path::with_slash(req.path(), req.query());
            return reply
                .status(StatusCode::MOVED_PERMANENTLY)
                .header("Location", location)
                .empty();
        };
        let name = path::decode(raw).ok_or_else(not_found)?;
        let can_sendfile = reply.takes_file();
        if let Some(Found::Resource(resource)) = self.cache.borrow().get(&name, Instant::now()) {
            let file_reply = FileReply::new(resource, &Conditions::new(is_get, req.headers()));
            if let Some(chunk) = file_reply.chunk(can_sendfile) {
                return file_reply.reply(chunk, reply);
            }
        }
        let (site, name) = (Rc::clone(self), Rc::<[u8]>::from(name));
        let miss =
            move |req| Box::pin(Rc::clone(&site).miss(Rc::clone(&name), can_sendfile, req)) as _;
        reply.pass(&AsyncHandler(Rc::new(miss)))
    }

    async fn miss(
        self: Rc<Self>,
        name: Rc<[u8]>,
        can_sendfile: bool,
        req: http::Request<RequestBody>,
    ) -> Result<Response<Body>, Error> {
        let loaded =
            self.read(&name, can_sendfile).await.map_err(|error| failure(&name, &error))?;
        match &*loaded.found {
            Found::Resource(resource) => {
                let headers = req.headers().iter().map(|(name, it)| (name.as_str(), it.as_bytes()));
                let conditions = Conditions::new(req.method() == Method::GET, headers);
                FileReply::new(resource, &conditions).response(&self.disk)
            }
            Found::Folder => Ok(Response::builder()
                .status(StatusCode::MOVED_PERMANENTLY)
                .header(LOCATION, path::with_slash(req.uri().path(), req.uri().query()))
                .body(Body::empty())?),
            Found::Nothing => Err(not_found()),
        }
    }

    async fn read(&self, name: &Rc<[u8]>, can_sendfile: bool) -> io::Result<Rc<Loaded>> {
        let waiter = Waiter::join(self, name);
        let load = async || {
            let (folder, owned, now) = (self.folder.clone(), name.to_vec(), Instant::now());
            let job = move || Loaded::new(&folder, &owned, can_sendfile);
            let loaded = self.disk.clone().run(job).await?;
            let mut cache = self.cache.borrow_mut();
            cache.offer(name, &loaded.found, now);
            loaded.open.iter().filter(|file| file.is_warm).for_each(|file| cache.keep_open(file));
            Ok(Rc::new(loaded))
        };
        // If the request that reads is dropped or fails, the next in line takes over.
        waiter.read.found.get_or_try_init(load).await.cloned()
    }
}

/// A request's part in a read. The last one to leave takes the read off the list.
struct Waiter<'a> {
    site: &'a Site,
    name: &'a Rc<[u8]>,
    read: Rc<PendingRead>,
}

impl<'a> Waiter<'a> {
    fn join(site: &'a Site, name: &'a Rc<[u8]>) -> Self {
        let (mut reads, now) = (site.reads.borrow_mut(), Instant::now());
        let is_current =
            |read: &&Rc<PendingRead>| !read.found.initialized() && now < read.begun + LIFETIME;
        let read = reads.get(name).filter(is_current).cloned().unwrap_or_else(|| {
            let read = Rc::new(PendingRead { begun: now, found: OnceCell::new() });
            reads.insert(Rc::clone(name), Rc::clone(&read));
            read
        });
        Self { site, name, read }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut reads = self.site.reads.borrow_mut();
        let is_listed = reads.get(self.name).is_some_and(|read| Rc::ptr_eq(read, &self.read));
        if is_listed && Rc::strong_count(&self.read) == 2 {
            reads.remove(self.name);
        }
    }
}

/// The path as it was sent, without the prefix that the router is nested under and the slash
/// after that. `None` if it is the bare prefix.
fn below_prefix<'a>(req: &Request<'a>) -> Option<&'a str> {
    // Only a nested fallback has parameters. `Request::param` would refuse what is not UTF-8.
    match req.params {
        None => req.path().get(1..),
        Some(params) => params.get("_").or(req.path().ends_with('/').then_some("")),
    }
}

fn not_found() -> Error {
    Error::new(StatusCode::NOT_FOUND, "no such file")
}

fn failure(name: &[u8], error: &io::Error) -> Error {
    let cause = format!("cannot read the file {}: {error}", name.escape_ascii());
    if error.kind() == ErrorKind::PermissionDenied {
        Error::new(StatusCode::FORBIDDEN, "the server may not read this file")
    } else if let Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) = Errno::from_io_error(error) {
        Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_source(cause)
    } else {
        Error::internal(cause)
    }
}
