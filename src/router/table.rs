//! The routes of one host by their paths: checked, wrapped and indexed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use http::{Method, StatusCode};
use matchit::Params;

use super::entry::{Entry, Selector};
use super::misses::{Miss, Misses};
use super::resource::Resource;
use super::route::Route;
use super::short_paths::{ShortPath, ShortPaths};
use super::spelling::Pattern;
use crate::handler::{Error, ErrorHandler};

pub(super) struct Table {
    /// Paths without parameters. Peers choose no key, so the hash need not resist them.
    short: ShortPaths<Resource>,
    long: foldhash::HashMap<Box<[u8]>, Resource>,
    patterns: matchit::Router<Resource>,
    /// Whether a path that is not in `short`, and has no percent sign, may still have a route.
    has_others: bool,
    misses: Rc<Misses>,
    /// Sends a path to its route's spelling.
    redirect: Rc<Route>,
    fallback: Rc<Route>,
    /// For `OPTIONS *`.
    server_options: Rc<Route>,
    /// For requests that are refused before they have a route.
    pub(super) on_error: Option<ErrorHandler>,
}

impl Table {
    /// `outermost` has the middleware and the settings for the requests that no entry takes.
    pub(super) fn new(entries: Vec<Entry>, outermost: Entry) -> Result<Self, String> {
        let mut by_path = BTreeMap::<String, Vec<Entry>>::new();
        let mut fallbacks = Vec::new();
        for mut entry in entries {
            entry.route.pattern = entry.pattern();
            let is_fallback = matches!(entry.selector, Selector::Fallback);
            if !(entry.path.starts_with('/') || is_fallback && entry.path.is_empty()) {
                return Err(format!("the route {:?} does not start with a slash", entry.path));
            } else if is_fallback {
                fallbacks.push(entry);
            } else {
                by_path.entry(entry.path.clone()).or_default().push(entry);
            }
        }

        let mut paths = Vec::new();
        for (path, entries) in by_path {
            let resource = Resource::new(&path, entries, service_behind(&path, &fallbacks))?;
            paths.push((path, resource));
        }
        let (mut fallback, mut prefixes) = (None, Vec::new());
        for Entry { path, route, middleware, .. } in fallbacks {
            let route = route.wrapped(&middleware);
            if !path.is_empty() {
                prefixes.push((path, Resource::of_fallback(route)));
            } else if fallback.replace(route).is_some() {
                return Err("the router has two fallbacks".to_owned());
            }
        }
        let ends_in_files = fallback.as_ref().is_some_and(|route| route.serves_files);
        let misses = Rc::new(Misses::new(&paths, &prefixes, ends_in_files)?);

        let mut has_others = misses.has_plain_paths();
        let (mut short, mut long) = (Vec::new(), foldhash::HashMap::default());
        let mut patterns = matchit::Router::new();
        // A route is also found by the spellings in which clients send it, unless another is so written.
        let mut known: BTreeSet<String> = paths.iter().map(|(path, _)| path.clone()).collect();
        let written = paths.len();
        for index in 0..written {
            let encodings = Pattern::new(&paths[index].0).encodings();
            for encoding in encodings.into_iter().filter(|path| known.insert(path.clone())) {
                paths.push((encoding, paths[index].1.clone()));
            }
        }
        for (index, (path, resource)) in paths.into_iter().enumerate() {
            if path.contains(['{', '}']) {
                has_others = true;
                if let Err(error) = patterns.insert(&path, resource)
                    && index < written
                {
                    return Err(format!("the route {path} is not valid: {error}"));
                }
            } else if let Some(key) = ShortPath::new(path.as_bytes()) {
                short.push((key, resource));
            } else {
                has_others = true;
                long.insert(path.into_bytes().into(), resource);
            }
        }

        let on_error = outermost.route.on_error.clone();
        let builtin = |route: Route| route.on_behalf_of(&outermost.route);
        let not_found = || builtin(Route::no_handler(None, on_error.is_some()));
        Ok(Self {
            short: ShortPaths::new(short),
            long,
            patterns,
            has_others,
            redirect: builtin(redirect(Rc::clone(&misses))).wrapped(&outermost.middleware),
            misses,
            fallback: fallback.unwrap_or_else(|| not_found().wrapped(&outermost.middleware)),
            server_options: Rc::new(builtin(Route::builtin(|_, reply| reply.empty()))),
            on_error,
        })
    }

    /// The route for a request. If it has parameters, they are left in `params`.
    #[inline(always)]
    pub(super) fn find<'r, 'p>(
        &'r self,
        method: &Method,
        path: &'p [u8],
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Rc<Route> {
        match self.short.get(path) {
            Some(resource) => resource.route(method),
            None => self.find_other(method, path, params),
        }
    }

    #[inline(never)]
    fn find_other<'r, 'p>(
        &'r self,
        method: &Method,
        path: &'p [u8],
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Rc<Route> {
        if path == b"*" {
            return &self.server_options;
        } else if !self.has_others && !path.contains(&b'%') {
            return &self.fallback;
        } else if let Some(resource) = self.long.get(path) {
            return resource.route(method);
        }
        let path = str::from_utf8(path).unwrap_or_default();
        let found =
            self.patterns.at(path).ok().map(|found| Miss::Served(found.value, found.params));
        match found.or_else(|| self.misses.find(path)) {
            Some(Miss::Served(resource, matched)) => {
                *params = Some(matched);
                resource.route(method)
            }
            Some(Miss::Respelled(_)) => &self.redirect,
            None => &self.fallback,
        }
    }
}

/// The tower service that would get `path` if it had no route.
fn service_behind<'a>(path: &str, fallbacks: &'a [Entry]) -> Option<&'a Entry> {
    let covers = |fallback: &&Entry| {
        let rest = path.strip_prefix(&fallback.path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let nearest = fallbacks.iter().filter(covers).max_by_key(|fallback| fallback.path.len());
    nearest.filter(|fallback| fallback.route.kind.is_tower())
}

/// The route for the paths that `misses` respells.
fn redirect(misses: Rc<Misses>) -> Route {
    Route::builtin(move |req, reply| {
        // Async middleware may have changed the path.
        let Some(Miss::Respelled(mut location)) = misses.find(req.path()) else {
            return Err(Error::new(StatusCode::NOT_FOUND, "no such path"));
        };
        if let Some(query) = req.query() {
            location.push('?');
            location.push_str(query);
        }
        reply.status(StatusCode::PERMANENT_REDIRECT).header("Location", location).empty()
    })
}
