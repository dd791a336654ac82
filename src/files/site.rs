//! One worker's handler for files: from the cache if it can, else through a read that it waits for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http::header::{ACCEPT, HeaderValue, LOCATION, VARY};
use http::{Method, Response, StatusCode};
use rustix::io::Errno;
use tokio::sync::OnceCell;

use super::cache::{Cache, LIFETIME};
use super::conditions::{Conditions, names_html};
use super::disk::Disk;
use super::file_reply::FileReply;
use super::options::Options;
use super::path;
use super::resource::{Found, Loaded};
use crate::handler::{AsyncHandler, Body, Error, Reply, Request, RequestBody, Sent};

const NO_SUCH_FILE: &str = "no such file";

pub(super) struct Site {
    options: Arc<Options>,
    disk: Disk,
    cache: RefCell<Cache>,
    /// The reads under way. Requests for one name share one, so that a popular file's expiry
    /// sends one thread to the disk and not a crowd.
    reads: RefCell<HashMap<Rc<[u8]>, Rc<PendingRead>>>,
}

/// A read from the disk that one or more requests wait for.
struct PendingRead {
    begun: Instant,
    found: OnceCell<Rc<Loaded>>,
}

impl Site {
    pub(super) fn new(options: Options) -> Self {
        let cache = RefCell::new(Cache::new(options.cache_size));
        Self { options: Arc::new(options), disk: Disk::new(), cache, reads: RefCell::default() }
    }

    pub(super) fn serve(
        self: &Rc<Self>,
        req: &Request<'_>,
        reply: Reply<'_>,
    ) -> Result<Sent, Error> {
        let is_get = req.method() == Method::GET;
        if !is_get && req.method() != Method::HEAD {
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "files take only GET and HEAD");
            return Err(error.with_header("Allow", "GET, HEAD"));
        }
        // Serving such a path directly would let it slip past middleware that guards the single slash.
        if req.path().as_bytes().windows(2).any(|pair| pair == b"//") {
            let location = path::location(req.path(), req.query());
            return reply
                .status(StatusCode::PERMANENT_REDIRECT)
                .header("Location", location)
                .empty();
        }
        let Some(raw) = below_prefix(req) else {
            let location = path::with_slash(req.path(), req.query());
            return reply
                .status(StatusCode::MOVED_PERMANENTLY)
                .header("Location", location)
                .empty();
        };
        let name = path::decode(raw).filter(|name| self.shows(name));
        if name.is_none() && self.options.fallback.is_none() && self.options.not_found.is_none() {
            return Err(not_found());
        }
        let can_sendfile = reply.takes_file();
        if let Some(name) = &name
            && let Some(found) = self.cache.borrow().get(name, Instant::now())
            && let Found::Resource(resource) = &**found
        {
            let file_reply = FileReply::new(resource, &Conditions::new(is_get, req.headers()));
            let needs_bytes = reply.may_be_compressed() && file_reply.is_compressible();
            if let Some(chunk) = file_reply.chunk(can_sendfile && !needs_bytes) {
                return file_reply.reply(chunk, reply);
            }
        }
        let site = Rc::clone(self);
        let name = name.map(Rc::<[u8]>::from);
        let miss = move |req| Box::pin(Rc::clone(&site).miss(name.clone(), can_sendfile, req)) as _;
        reply.pass(&AsyncHandler::of_futures(miss))
    }

    fn shows(&self, name: &[u8]) -> bool {
        self.options.folder.serves_hidden || !name.split(|&byte| byte == b'/').any(path::is_hidden)
    }

    /// Answers a request that the cache cannot answer inline. `name` is `None` if no file that is
    /// served can have the request's path.
    async fn miss(
        self: Rc<Self>,
        name: Option<Rc<[u8]>>,
        can_sendfile: bool,
        req: http::Request<RequestBody>,
    ) -> Result<Response<Body>, Error> {
        if let Some(name) = name {
            let loaded = self.load(&name, can_sendfile).await?;
            match &*loaded.found {
                Found::Resource(resource) => {
                    return FileReply::new(resource, &conditions(&req)).response(&self.disk);
                }
                Found::Folder => {
                    let location = path::with_slash(req.uri().path(), req.uri().query());
                    let response = Response::builder().status(StatusCode::MOVED_PERMANENTLY);
                    return Ok(response.header(LOCATION, location).body(Body::empty())?);
                }
                Found::Nothing => {}
            }
        }
        let mut response = self.missing(&req, can_sendfile).await?;
        if self.options.fallback.is_some() {
            // Otherwise a cache would give the app's page to a script, or the 404 to a reader.
            response.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
        }
        Ok(response)
    }

    /// Answers a request for a missing file: with the fallback, or else with a 404.
    async fn missing(
        &self,
        req: &http::Request<RequestBody>,
        can_sendfile: bool,
    ) -> Result<Response<Body>, Error> {
        let is_for_page = req.headers().get_all(ACCEPT).iter().any(|it| names_html(it.as_bytes()));
        if let Some(name) = &self.options.fallback
            && is_for_page
        {
            let loaded = self.load(&name[..].into(), can_sendfile).await?;
            if let Found::Resource(resource) = &*loaded.found {
                return FileReply::new(resource, &conditions(req)).response(&self.disk);
            }
        }
        if let Some(name) = &self.options.not_found {
            let loaded = self.load(&name[..].into(), can_sendfile).await?;
            if let Found::Resource(resource) = &*loaded.found {
                let file_reply =
                    FileReply::whole(resource, &conditions(req), StatusCode::NOT_FOUND);
                return file_reply.response(&self.disk);
            }
        }
        if self.options.fallback.is_none() {
            return Err(not_found());
        }
        Err(not_found().with_header("Vary", "Accept"))
    }

    /// What is under `name`: from the cache if all its content is there, and else from the disk.
    async fn load(&self, name: &Rc<[u8]>, can_sendfile: bool) -> Result<Rc<Loaded>, Error> {
        if let Some(found) = self.cache.borrow().get(name, Instant::now())
            && let Found::Resource(resource) = &**found
            && resource.variants().all(|variant| variant.bytes.is_some())
        {
            return Ok(Rc::new(Loaded { found: Arc::clone(found), open: Vec::new() }));
        }
        self.read(name, can_sendfile).await.map_err(|error| failure(name, &error))
    }

    async fn read(&self, name: &Rc<[u8]>, can_sendfile: bool) -> io::Result<Rc<Loaded>> {
        let waiter = Waiter::join(self, name);
        let load = async || {
            let options = Arc::clone(&self.options);
            let owned_name = name.to_vec();
            let now = Instant::now();
            let job = move || Loaded::new(&options, &owned_name, can_sendfile);
            let loaded = self.disk.clone().run(job).await?;
            let mut cache = self.cache.borrow_mut();
            cache.offer(name, &loaded.found, now);
            for file in loaded.open.iter().filter(|file| file.is_warm) {
                cache.keep_open(file);
            }
            Ok(Rc::new(loaded))
        };
        // If the request that reads is dropped or fails, the next in line takes over.
        waiter.read.found.get_or_try_init(load).await.cloned()
    }
}

/// A request that waits for a read. The last one to leave takes the read off the list.
struct Waiter<'a> {
    site: &'a Site,
    name: &'a Rc<[u8]>,
    read: Rc<PendingRead>,
}

impl<'a> Waiter<'a> {
    fn join(site: &'a Site, name: &'a Rc<[u8]>) -> Self {
        let mut reads = site.reads.borrow_mut();
        let now = Instant::now();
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
    // Only a nested fallback has a pattern. `Request::param` would refuse what is not UTF-8.
    match req.matched_path() {
        None => req.path().get(1..),
        Some(_) => req.raw_param("_").or(req.path().ends_with('/').then_some("")),
    }
}

fn conditions(req: &http::Request<RequestBody>) -> Conditions<'_> {
    let headers = req.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Conditions::new(req.method() == Method::GET, headers)
}

fn not_found() -> Error {
    Error::new(StatusCode::NOT_FOUND, NO_SUCH_FILE)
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
