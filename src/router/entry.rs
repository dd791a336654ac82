//! A route as it was added, before its middleware is put around it.

use std::sync::Arc;

use http::Method;

use super::route::{Middleware, Route};

/// Which requests an entry takes.
#[derive(Clone)]
pub(super) enum Selector {
    Method(Method),
    AnyMethod,
    /// All that no route takes, under the entry's path.
    Fallback,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) selector: Selector,
    pub(super) path: String,
    pub(super) route: Route,
    /// Innermost first.
    pub(super) middleware: Vec<Middleware>,
}

impl Entry {
    /// What [`matched_path`](crate::Request::matched_path) is to give.
    pub(super) fn pattern(&self) -> Option<Arc<str>> {
        match self.selector {
            Selector::Fallback if self.path.is_empty() => None,
            Selector::Fallback => Some(format!("{}/{{*_}}", self.path).into()),
            Selector::Method(_) | Selector::AnyMethod => Some(self.path.as_str().into()),
        }
    }
}

/// The 404.
impl Default for Entry {
    fn default() -> Self {
        let route = Route::no_handler(None, false);
        Self { selector: Selector::Fallback, path: String::new(), route, middleware: Vec::new() }
    }
}
