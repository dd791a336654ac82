//! The routes of one path, by their methods.

use std::rc::Rc;

use http::Method;

use super::entry::{Entry, Selector};
use super::route::Route;

/// All that answers on one path.
#[derive(Clone)]
pub(super) struct Resource {
    /// Also among `methods`. Here it is found without a search.
    get: Option<Rc<Route>>,
    methods: Vec<(Method, Rc<Route>)>,
    /// The handler for any method, or the 405.
    otherwise: Rc<Route>,
}

impl Resource {
    /// `behind` is the tower service that would get this path if it had no route.
    pub(super) fn new(
        path: &str,
        entries: Vec<Entry>,
        behind: Option<&Entry>,
    ) -> Result<Self, String> {
        let mut shared = entries.first().map_or_else(Vec::new, |entry| entry.middleware.clone());
        let (mut methods, mut any) = (Vec::<(Method, Rc<Route>)>::new(), None);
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
            Route::no_handler(Some(allow.join(", ")), first.on_error.is_some())
                .on_behalf_of(first)
                .wrapped(&shared)
        });
        let get =
            methods.iter().find(|(method, _)| method == Method::GET).map(|(_, get)| Rc::clone(get));
        Ok(Self { get, methods, otherwise })
    }

    /// A resource that has one route for every method.
    pub(super) fn of_fallback(route: Rc<Route>) -> Self {
        Self { get: None, methods: Vec::new(), otherwise: route }
    }

    pub(super) fn serves_files(&self) -> bool {
        self.otherwise.serves_files
    }

    #[inline(always)]
    pub(super) fn route(&self, wanted: &Method) -> &Rc<Route> {
        match &self.get {
            Some(get) if matches!(*wanted, Method::GET) => get,
            _ => self.search(wanted),
        }
    }

    #[inline(never)]
    fn search(&self, wanted: &Method) -> &Rc<Route> {
        let found = self.methods.iter().find(|(method, _)| method == wanted);
        found.map_or(&self.otherwise, |(_, route)| route)
    }
}
