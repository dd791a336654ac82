//! The router as a worker uses it: checked, wrapped and indexed.

use std::collections::BTreeMap;
use std::rc::Rc;

use http::{Method, StatusCode};
use matchit::Params;

use super::builder::{Entry, Router, Selector};
use super::route::{Route, RouteKind};
use super::short_paths::{ShortPath, ShortPaths};
use crate::handler::Reply;

/// All that answers on one path.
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
            shared.retain(|layer| middleware.iter().any(|other| Rc::ptr_eq(layer, other)));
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
            around.retain(|layer| !middleware.iter().any(|other| Rc::ptr_eq(layer, other)));
            route.clone().wrapped(&around).wrapped(middleware)
        });
        let otherwise = any.or(application).unwrap_or_else(|| {
            let allow: Vec<_> = methods.iter().map(|(method, _)| method.as_str()).collect();
            let allow = allow.join(", ");
            let line = "this path does not take that method\n";
            let status = StatusCode::METHOD_NOT_ALLOWED;
            Route::builtin(move |reply| reply.header("Allow", &allow).error(status, line))
                .wrapped(&shared)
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
    nested_fallbacks: matchit::Router<Route>,
    /// Whether any of the three above has an entry.
    has_others: bool,
    fallback: Route,
    /// For `OPTIONS *`.
    server_options: Route,
    pub(crate) is_async: bool,
}

impl Routes {
    /// # Errors
    ///
    /// What is wrong with which route.
    pub(crate) fn new(router: Router) -> Result<Self, String> {
        let not_found = |reply: Reply<'_>| reply.error(StatusCode::NOT_FOUND, "no such path\n");
        let mut routes = Self {
            short: ShortPaths::new(Vec::new()),
            long: foldhash::HashMap::default(),
            patterns: matchit::Router::new(),
            nested_fallbacks: matchit::Router::new(),
            has_others: false,
            fallback: Route::builtin(not_found).wrapped(&router.middleware),
            server_options: Route::builtin(|reply| reply.empty()),
            is_async: router.is_async,
        };
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        let (mut has_fallback, mut fallbacks) = (false, Vec::new());
        for entry in router.entries {
            if matches!(entry.selector, Selector::Fallback) {
                fallbacks.push(entry.clone());
            }
            match entry.selector {
                Selector::Fallback if entry.path.is_empty() => {
                    if std::mem::replace(&mut has_fallback, true) {
                        return Err("the router has two fallbacks".to_owned());
                    }
                    routes.fallback = entry.route.wrapped(&entry.middleware);
                }
                _ if !entry.path.starts_with('/') => {
                    return Err(format!("the route {:?} does not start with a slash", entry.path));
                }
                Selector::Fallback => routes.add_nested_fallback(entry)?,
                _ => paths.entry(entry.path.clone()).or_default().push(entry),
            }
        }
        let mut shorts = Vec::new();
        for (path, entries) in paths {
            let covers = |it: &&Entry| {
                path.strip_prefix(&it.path)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            let behind = fallbacks.iter().filter(covers).max_by_key(|it| it.path.len());
            let behind = behind.filter(|it| it.route.kind == RouteKind::Service);
            let resource = Resource::new(&path, entries, behind)?;
            if path.contains(['{', '}']) {
                routes.has_others = true;
                let inserted = routes.patterns.insert(&path, resource);
                inserted.map_err(|error| format!("the route {path} is not valid: {error}"))?;
            } else if let Some(short) = ShortPath::new(path.as_bytes()) {
                shorts.push((short, resource));
            } else {
                routes.has_others = true;
                routes.long.insert(path.into_bytes().into(), resource);
            }
        }
        routes.short = ShortPaths::new(shorts);
        Ok(routes)
    }

    fn add_nested_fallback(&mut self, entry: Entry) -> Result<(), String> {
        self.has_others = true;
        let (prefix, route) = (entry.path, entry.route.wrapped(&entry.middleware));
        ["", "/", "/{*_}"]
            .into_iter()
            .try_for_each(|tail| self.nested_fallbacks.insert(prefix.clone() + tail, route.clone()))
            .map_err(|error| format!("the fallback under {prefix} is not valid: {error}"))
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
            None if !self.has_others && path != b"*" => &self.fallback,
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
        } else if let Ok(found) = self.nested_fallbacks.at(path) {
            *params = Some(found.params);
            found.value
        } else {
            &self.fallback
        }
    }
}
