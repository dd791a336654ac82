//! One worker's handler for files: inline if the kernel has all that it takes, and else by the pool.

use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::{HeaderValue, LOCATION, VARY};
use http::{Method, Response, StatusCode};

use super::conditions::Conditions;
use super::file_reply::FileReply;
use super::hot::{Hit, HotFiles};
use super::lookup::{Lookup, Needs};
use super::open_file::is_change;
use super::options::Options;
use super::path;
use super::pool::{self, Lane};
use super::resource::Resource;
use super::shortage;
use super::snapshot::{Access, Found};
use crate::handler::{AsyncHandler, Body, Error, Reply, Request, RequestBody, Sent};
use crate::message::ResponseCoding;
use crate::sys::Time;

/// How long a request waits for a descriptor to become free.
const DESCRIPTOR_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Site {
    options: Arc<Options>,
    hot: HotFiles,
}

/// Why a file is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Asked,
    /// It is the page of a single-page app, in the place of a missing file.
    Fallback,
    /// It is the body of a 404.
    NotFound,
}

impl Role {
    fn reply<'r>(self, resource: &'r Resource, conditions: &Conditions<'_>) -> FileReply<'r> {
        match self {
            Self::Asked | Self::Fallback => FileReply::new(resource, conditions),
            Self::NotFound => FileReply::whole(resource, conditions, StatusCode::NOT_FOUND),
        }
    }
}

/// A resource, and when its look-up began if it has just been looked up.
type Checked = (Arc<Resource>, Option<Time>);

/// What the inline handler leaves to the async one.
struct Pending {
    /// `None` if no file that is served can have the request's path.
    name: Option<Box<[u8]>>,
    /// The coding that the router would compress the reply with.
    coding: Option<ResponseCoding>,
    /// The resource to send, if it has been found.
    found: Option<(Role, Arc<Resource>)>,
}

impl Site {
    pub(super) fn new(options: Options) -> Self {
        Self { hot: HotFiles::new(&options), options: Arc::new(options) }
    }

    pub(super) fn serve(
        self: &Rc<Self>,
        req: &Request<'_>,
        mut reply: Reply<'_>,
    ) -> Result<Sent, Error> {
        let is_get = req.method() == Method::GET;
        if !is_get && req.method() != Method::HEAD {
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "files take only GET and HEAD");
            return Err(error.with_header("Allow", "GET, HEAD"));
        }
        // Serving such a path directly would let it slip past middleware that guards the single slash.
        let sent = req.path();
        if sent.as_bytes().windows(2).any(|pair| pair == b"//") {
            let location = path::location(sent, req.query());
            return redirect(StatusCode::PERMANENT_REDIRECT, location, reply);
        }
        let with_slash = || path::with_slash(sent, req.query());
        let Some(raw) = below_prefix(req, sent) else {
            return redirect(StatusCode::MOVED_PERMANENTLY, with_slash(), reply);
        };
        let name = path::decode(raw).filter(|name| self.shows(name));
        let (conditions, coding) = (Conditions::new(is_get, req.headers()), reply.coding());
        let pass = |found, reply: Reply<'_>| {
            self.pass(Pending { name: name.as_deref().map(Box::from), coding, found }, reply)
        };
        for (role, name) in self.candidates(name.as_deref(), &conditions) {
            let (resource, begun) = match self.find_inline(name, &conditions) {
                Ok(Found::File(checked)) => checked,
                Ok(Found::Folder) if role == Role::Asked => {
                    return redirect(StatusCode::MOVED_PERMANENTLY, with_slash(), reply);
                }
                Ok(Found::Folder | Found::Nothing) => continue,
                Err(_) => return pass(None, reply),
            };
            let mut file_reply = role.reply(&resource, &conditions);
            let mut takes_file = self.options.uses_sendfile && reply.takes_file();
            let mut is_ready = true;
            if let Some(coding) = coding.filter(|_| file_reply.is_compressible()) {
                takes_file = false;
                is_ready = !resource.caches_codings(&self.options) || file_reply.compress(coding);
            }
            let chunk = if is_ready {
                file_reply.chunk(takes_file, &self.options.budget)
            } else {
                Ok(None)
            };
            let Ok(chunk) = chunk else { return pass(None, reply) };
            self.remember(name, &resource, begun);
            let Some(chunk) = chunk else {
                return pass(Some((role, Arc::clone(&resource))), reply);
            };
            if self.varies_by_accept(role) {
                reply = reply.header("Vary", "Accept");
            }
            return file_reply.reply(chunk, reply);
        }
        Err(self.not_found())
    }

    fn shows(&self, name: &[u8]) -> bool {
        self.options.folder.serves_hidden || !name.split(|&byte| byte == b'/').any(path::is_hidden)
    }

    /// The files that may answer a request for `name`. The first that exists does.
    fn candidates<'a>(
        &'a self,
        name: Option<&'a [u8]>,
        conditions: &Conditions<'_>,
    ) -> impl Iterator<Item = (Role, &'a [u8])> + use<'a> {
        let fallback = self.options.fallback.as_deref().filter(|_| conditions.is_for_page());
        let not_found = self.options.not_found.as_deref();
        let all = [(Role::Asked, name), (Role::Fallback, fallback), (Role::NotFound, not_found)];
        all.into_iter().filter_map(|(role, name)| Some((role, name?)))
    }

    /// Without that `Vary`, a cache would give the app's page to a script, or the 404 to a reader.
    fn varies_by_accept(&self, role: Role) -> bool {
        role != Role::Asked && self.options.fallback.is_some()
    }

    fn not_found(&self) -> Error {
        let error = Error::new(StatusCode::NOT_FOUND, "no such file");
        if self.varies_by_accept(Role::NotFound) {
            error.with_header("Vary", "Accept")
        } else {
            error
        }
    }

    /// Finds what is under `name`, unless that takes any wait.
    fn find_inline(
        &self,
        name: &[u8],
        conditions: &Conditions<'_>,
    ) -> Result<Found<Checked>, Delay> {
        let now = Time::now();
        let is_hot = match self.hot.get(name, now) {
            Hit::Fresh(resource) if resource.variants().all(|it| it.snapshot.is_intact()) => {
                return Ok(Found::File((resource, None)));
            }
            Hit::Fresh(_) | Hit::Expired => true,
            Hit::None => false,
        };
        let needs = Needs { accepts_coding: conditions.accepts_coding(), is_hot };
        let root = self.hot.root(&self.options, now).map_err(|_| Delay::Lookup(needs))?;
        match Lookup::new(&self.options, name, needs, Access::Worker(&root)) {
            Ok(Found::File(lookup)) if lookup.is_hashed() => {
                Ok(Found::File((Arc::new(lookup.into_resource()), Some(now))))
            }
            Ok(Found::File(lookup)) => Err(Delay::Hashing(Box::new(lookup))),
            Ok(Found::Folder) => Ok(Found::Folder),
            Ok(Found::Nothing) => Ok(Found::Nothing),
            Err(_) => Err(Delay::Lookup(needs)),
        }
    }

    /// Finds what is under `name`. A small file that is not hot is read by the pool, since the worker
    /// may have just failed to.
    async fn find(&self, name: &[u8], conditions: &Conditions<'_>) -> io::Result<Found<Checked>> {
        let begun = Time::now();
        let delay = match self.find_inline(name, conditions) {
            Ok(Found::File((resource, Some(_)))) if !resource.is_kept => {
                let needs = Needs { accepts_coding: conditions.accepts_coding(), is_hot: false };
                Delay::Lookup(needs)
            }
            Ok(found) => return Ok(found),
            Err(delay) => delay,
        };
        let mut lookup = match delay {
            Delay::Hashing(lookup) => *lookup,
            Delay::Lookup(needs) => match self.look_up_on_pool(name, needs).await? {
                Found::File(lookup) => lookup,
                Found::Folder => return Ok(Found::Folder),
                Found::Nothing => return Ok(Found::Nothing),
            },
        };
        lookup.hash(&self.options).await;
        Ok(Found::File((Arc::new(lookup.into_resource()), Some(begun))))
    }

    async fn look_up_on_pool(&self, name: &[u8], needs: Needs) -> io::Result<Found<Lookup>> {
        let job = || {
            let (options, name) = (Arc::clone(&self.options), name.to_vec());
            move || Lookup::new(&options, &name, needs, Access::Pool)
        };
        // Another mount may be remote, and must not take the threads that the folder's disk needs.
        if let Ok(root) = self.hot.root(&self.options, Time::now()) {
            let (name, job) = (name.to_vec(), job());
            let on_own_mount = move || (!root.leaves_mount(&name)).then(job).transpose();
            if let Some(found) = pool::run(Lane::Local, on_own_mount).await? {
                return Ok(found);
            }
        }
        pool::run(Lane::Remote, job()).await
    }

    /// Notes a request for a resource that has just been looked up, and keeps that if it is hot.
    fn remember(&self, name: &[u8], resource: &Arc<Resource>, begun: Option<Time>) {
        let Some(begun) = begun else { return };
        let now = Time::now();
        resource.variants().for_each(|variant| variant.snapshot.version.note_request(now));
        if resource.is_kept {
            self.hot.put(name, resource, begun, &self.options);
        }
    }

    fn pass(self: &Rc<Self>, pending: Pending, reply: Reply<'_>) -> Result<Sent, Error> {
        let (site, pending) = (Rc::clone(self), Rc::new(pending));
        reply.pass(&AsyncHandler::of_futures(move |req| {
            let (site, pending) = (Rc::clone(&site), Rc::clone(&pending));
            Box::pin(async move { site.serve_async(&pending, &req).await })
        }))
    }

    async fn serve_async(
        &self,
        pending: &Pending,
        req: &http::Request<RequestBody>,
    ) -> Result<Response<Body>, Error> {
        let headers = req.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let conditions = Conditions::new(req.method() == Method::GET, headers);
        if let Some((role, resource)) = &pending.found {
            return self.respond(*role, resource, &conditions, pending.coding).await;
        }
        for (role, name) in self.candidates(pending.name.as_deref(), &conditions) {
            let found = shortage::retry(DESCRIPTOR_PATIENCE, || self.find(name, &conditions));
            match found.await.map_err(|error| failure(name, &error))? {
                Found::File((resource, begun)) => {
                    self.remember(name, &resource, begun);
                    return self.respond(role, &resource, &conditions, pending.coding).await;
                }
                Found::Folder if role == Role::Asked => {
                    let location = path::with_slash(req.uri().path(), req.uri().query());
                    let response = Response::builder().status(StatusCode::MOVED_PERMANENTLY);
                    return Ok(response.header(LOCATION, location).body(Body::empty())?);
                }
                Found::Folder | Found::Nothing => {}
            }
        }
        Err(self.not_found())
    }

    async fn respond(
        &self,
        role: Role,
        resource: &Resource,
        conditions: &Conditions<'_>,
        coding: Option<ResponseCoding>,
    ) -> Result<Response<Body>, Error> {
        let mut file_reply = role.reply(resource, conditions);
        if let Some(coding) = coding
            && file_reply.is_compressible()
            && resource.caches_codings(&self.options)
        {
            resource.compress(coding, &self.options).await;
            file_reply.compress(coding);
        }
        let mut response = file_reply.response(&self.options)?;
        if self.varies_by_accept(role) {
            response.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
        }
        Ok(response)
    }
}

/// What a look-up on the worker would have to wait for.
enum Delay {
    /// A look-up on the pool.
    Lookup(Needs),
    Hashing(Box<Lookup>),
}

/// The path as it was sent, without the prefix that the router is nested under and the slash
/// after that. `None` if it is the bare prefix.
fn below_prefix<'a>(req: &Request<'a>, sent: &'a str) -> Option<&'a str> {
    // Only a nested fallback has a pattern. `Request::param` would refuse what is not UTF-8.
    match req.matched_path() {
        None => sent.get(1..),
        Some(_) => req.raw_param("_").or(sent.ends_with('/').then_some("")),
    }
}

fn redirect(status: StatusCode, location: String, reply: Reply<'_>) -> Result<Sent, Error> {
    reply.status(status).header("Location", location).empty()
}

fn failure(name: &[u8], error: &io::Error) -> Error {
    let cause = format!("cannot read the file {}: {error}", name.escape_ascii());
    let is_passing = is_change(error)
        || error.kind() == ErrorKind::OutOfMemory
        || shortage::lacks_descriptor(error);
    if error.kind() == ErrorKind::PermissionDenied {
        Error::new(StatusCode::FORBIDDEN, "the server may not read this file")
    } else if is_passing {
        Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_source(cause)
    } else {
        Error::internal(cause)
    }
}
