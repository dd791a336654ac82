//! The router as a worker uses it: checked, wrapped and indexed.

use std::collections::BTreeMap;
use std::rc::Rc;

use http::{Method, StatusCode};
use matchit::Params;

use super::builder::{Entry, Router, Selector};
use super::misses::Misses;
use super::route::{Route, RouteKind};
use super::short_paths::{ShortPath, ShortPaths};
use super::spelling::Pattern;
use crate::handler::{Error, ErrorHandler};

/// All that answers on one path.
#[derive(Clone)]
struct Resource {
    /// Also among `methods`. Here it is one pointer closer.
    get: Option<Route>,
    methods: Vec<(Method, Route)>,
    /// The handler for any method, or the 405.
    otherwise: Route,
}

impl Resource {
    /// `behind` is the tower service that would get this path if it had no route.
    fn new(path: &str, entries: Vec<Entry>, behind: Option<&Entry>) -> Result<Self, String> {
        let mut shared = entries.first().map_or_else(Vec::new, |entry| entry.middleware.clone());
        let (mut methods, mut any) = (Vec::<(Method, Route)>::new(), None);
        for Entry { selector, route, middleware, .. } in entries {
            shared.retain(|layer| layer.is_among(&middleware));
            let route = route.wrapped(&middleware);
            match selector {
                Selector::Method(method) if methods.iter().any(|(other, _)| *other == method) => {
                    return Err(format!("{method} {path} has two handlers"));
                }
                Selector::Method(method) => methods.push((method, route)),
                _ if any.is_some() => {
                    return Err(format!("{path} has two handlers for any method"));
                }
                _ => any = Some(route),
            }
        }
        let find = |wanted| methods.iter().find(|(method, _)| *method == wanted);
        if let (Some((_, get)), None) = (find(Method::GET), find(Method::HEAD)) {
            methods.push((Method::HEAD, get.clone()));
        }
        // A whole application has methods of its own on a path, such as its CORS preflight.
        let application = behind.map(|Entry { route, middleware, .. }| {
            let mut around = shared.clone();
            around.retain(|layer| !layer.is_among(middleware));
            around.extend_from_slice(middleware);
            route.clone().wrapped(&around)
        });
        let otherwise = any.or(application).unwrap_or_else(|| {
            let allow: Vec<_> = methods.iter().map(|(method, _)| method.as_str()).collect();
            let (_, first) = &methods[0];
            let route = no_handler(Some(allow.join(", ")), first.on_error.clone());
            let (pattern, handler_timeout) = (first.pattern.clone(), first.handler_timeout);
            Route { pattern, handler_timeout, ..route }.wrapped(&shared)
        });
        let get = methods.iter().find(|(method, _)| method == Method::GET).map(|it| it.1.clone());
        Ok(Self { get, methods, otherwise })
    }

    #[inline(always)]
    fn route(&self, wanted: &Method) -> &Route {
        match &self.get {
            Some(get) if matches!(*wanted, Method::GET) => get,
            _ => self.search(wanted),
        }
    }

    #[inline(never)]
    fn search(&self, wanted: &Method) -> &Route {
        let found = self.methods.iter().find(|(method, _)| method == wanted);
        found.map_or(&self.otherwise, |(_, route)| route)
    }
}

pub(crate) struct Routes {
    /// Paths without parameters. Peers choose no key, so the hash need not resist them.
    short: ShortPaths<Resource>,
    long: foldhash::HashMap<Box<[u8]>, Resource>,
    patterns: matchit::Router<Resource>,
    /// The routes whose text a URL must encode, as clients send them.
    encoded: matchit::Router<Resource>,
    /// Whether a path that is not in `short`, and has no percent sign, may still have a route.
    has_others: bool,
    /// Whether any route has a percent sign, as it is written or once it is encoded.
    has_escapes: bool,
    misses: Rc<Misses>,
    /// Sends a path to its route's spelling.
    redirect: Route,
    fallback: Route,
    /// For `OPTIONS *`.
    server_options: Route,
    /// For requests that are refused before they have a route.
    pub(crate) on_error: Option<ErrorHandler>,
    pub(crate) is_async: bool,
}

impl Routes {
    /// # Errors
    ///
    /// What is wrong with which route.
    pub(crate) fn new(router: Router) -> Result<Self, String> {
        let (on_error, handler_timeout) = (router.on_error, router.handler_timeout);
        let outermost = |route| {
            Route { on_error: on_error.clone(), handler_timeout, ..route }
                .wrapped(&router.middleware)
        };
        let mut fallback = outermost(no_handler(None, on_error.clone()));
        let mut misses = Misses::default();
        let has_escapes = router.entries.iter().any(|it| Pattern::new(&it.path).has_escapes());
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        let (mut has_fallback, mut fallbacks) = (false, Vec::new());
        for mut entry in router.entries {
            entry.route.pattern = entry.pattern();
            if matches!(entry.selector, Selector::Fallback) {
                fallbacks.push(entry.clone());
            }
            match entry.selector {
                Selector::Fallback if entry.path.is_empty() => {
                    if std::mem::replace(&mut has_fallback, true) {
                        return Err("the router has two fallbacks".to_owned());
                    }
                    fallback = entry.route.wrapped(&entry.middleware);
                }
                _ if !entry.path.starts_with('/') => {
                    return Err(format!("the route {:?} does not start with a slash", entry.path));
                }
                Selector::Fallback => misses.add_nested_fallback(entry)?,
                _ => paths.entry(entry.path.clone()).or_default().push(entry),
            }
        }
        misses.add_encoded_fallbacks();
        let mut has_others = has_escapes || misses.has_nested_fallbacks();
        let (mut shorts, mut long) = (Vec::new(), foldhash::HashMap::default());
        let (mut patterns, mut encoded) = (matchit::Router::new(), matchit::Router::new());
        for (path, entries) in paths {
            let covers = |it: &&Entry| {
                path.strip_prefix(&it.path)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            let behind = fallbacks.iter().filter(covers).max_by_key(|it| it.path.len());
            let behind = behind.filter(|it| it.route.kind == RouteKind::Service);
            let resource = Resource::new(&path, entries, behind)?;
            let pattern = Pattern::new(&path);
            for encoding in pattern.encodings() {
                // Of two routes that are encoded alike, the first gets the requests.
                let _ = encoded.insert(encoding, resource.clone());
            }
            misses.spellings.add_route(pattern);
            if path.contains(['{', '}']) {
                has_others = true;
                let inserted = patterns.insert(&path, resource);
                inserted.map_err(|error| format!("the route {path} is not valid: {error}"))?;
            } else if let Some(short) = ShortPath::new(path.as_bytes()) {
                shorts.push((short, resource));
            } else {
                has_others = true;
                long.insert(path.into_bytes().into(), resource);
            }
        }
        let misses = Rc::new(misses);
        Ok(Self {
            short: ShortPaths::new(shorts),
            long,
            patterns,
            encoded,
            has_others,
            has_escapes,
            redirect: outermost(Misses::redirect(Rc::clone(&misses))),
            misses,
            fallback,
            server_options: Route {
                on_error: on_error.clone(),
                ..Route::builtin(|_, reply| reply.empty())
            },
            on_error,
            is_async: router.is_async,
        })
    }

    /// The route for a request. If it has parameters, they are left in `params`.
    #[inline(always)]
    pub(crate) fn find<'r, 'p>(
        &'r self,
        method: &Method,
        path: &'p [u8],
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Route {
        match self.short.get(path) {
            Some(resource) => resource.route(method),
            None if !self.has_others && path != b"*" && !has_percent_sign(path) => &self.fallback,
            None => self.find_other(method, path, params),
        }
    }

    #[inline(never)]
    fn find_other<'r, 'p>(
        &'r self,
        method: &Method,
        path: &'p [u8],
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Route {
        if let Some(resource) = self.long.get(path) {
            return resource.route(method);
        }
        let path = str::from_utf8(path).unwrap_or_default();
        if path == "*" {
            &self.server_options
        } else if let Ok(found) = self.patterns.at(path) {
            *params = Some(found.params);
            found.value.route(method)
        } else {
            self.find_unmatched(method, path, params)
        }
    }

    /// For a path that no route has as it was sent.
    fn find_unmatched<'r, 'p>(
        &'r self,
        method: &Method,
        path: &'p str,
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Route {
        if self.has_escapes || has_percent_sign(path.as_bytes()) {
            if let Ok(found) = self.encoded.at(path) {
                *params = Some(found.params);
                return found.value.route(method);
            }
            if self.misses.respell(path).is_some() {
                return &self.redirect;
            }
        }
        match self.misses.nested_fallback(path) {
            Some((route, found)) => {
                *params = Some(found);
                route
            }
            None => &self.fallback,
        }
    }
}

/// The 405 for a path that takes the methods in `allow`, or else the 404.
fn no_handler(allow: Option<String>, on_error: Option<ErrorHandler>) -> Route {
    let (status, line) = match allow {
        Some(_) => (StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method\n"),
        None => (StatusCode::NOT_FOUND, "no such path\n"),
    };
    // An `Error` allocates, so there is one only if the program wants to see it.
    let is_shaped = on_error.is_some();
    let route = Route::builtin(move |req, reply| match (&allow, is_shaped) {
        // tonic would read the text as a message, and report that fault in place of UNIMPLEMENTED.
        (None, _) if cfg!(feature = "grpc") && req.is_grpc() => reply.status(status).empty(),
        (Some(allow), false) => reply.status(status).header("Allow", allow).text(line),
        (None, false) => reply.status(status).text(line),
        (Some(allow), true) => Err(Error::new(status, line.trim_end()).with_header("Allow", allow)),
        (None, true) => Err(Error::new(status, line.trim_end())),
    });
    Route { on_error, ..route }
}

#[inline(never)]
fn has_percent_sign(path: &[u8]) -> bool {
    path.contains(&b'%')
}
