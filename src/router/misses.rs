//! Where a path goes that no route has: to a route's spelling of it, or to a nested fallback.

use std::rc::Rc;

use http::StatusCode;
use matchit::Params;

use super::builder::Entry;
use super::route::Route;
use super::spelling::{Pattern, Spellings};

#[derive(Default)]
pub(super) struct Misses {
    pub(super) spellings: Spellings,
    /// A nested fallback is here three times: for its prefix, with a slash, and with more.
    fallbacks: Vec<(Pattern, Route)>,
    /// Indices into `fallbacks`.
    by_path: matchit::Router<usize>,
}

impl Misses {
    pub(super) fn add_nested_fallback(&mut self, entry: Entry) -> Result<(), String> {
        let (prefix, route) = (entry.path, entry.route.wrapped(&entry.middleware));
        for tail in ["", "/", "/{*_}"] {
            let path = prefix.clone() + tail;
            let inserted = self.by_path.insert(&path, self.fallbacks.len());
            inserted
                .map_err(|error| format!("the fallback under {prefix} is not valid: {error}"))?;
            let pattern = Pattern::new(&path);
            self.spellings.add_fallback(pattern.clone());
            self.fallbacks.push((pattern, route.clone()));
        }
        Ok(())
    }

    /// This comes after all nested fallbacks are added, so that one that is written encoded wins.
    pub(super) fn add_encoded_fallbacks(&mut self) {
        for (index, (pattern, _)) in self.fallbacks.iter().enumerate() {
            for encoding in pattern.encodings() {
                let _ = self.by_path.insert(encoding, index);
            }
        }
    }

    pub(super) fn has_nested_fallbacks(&self) -> bool {
        !self.fallbacks.is_empty()
    }

    pub(super) fn nested_fallback<'p>(&self, path: &'p str) -> Option<(&Route, Params<'_, 'p>)> {
        let found = self.by_path.at(path).ok()?;
        Some((&self.fallbacks[*found.value].1, found.params))
    }

    /// The spelling that `path` is to be redirected to, if any.
    pub(super) fn respell(&self, path: &str) -> Option<String> {
        let fallback = self.by_path.at(path).ok().map(|found| &self.fallbacks[*found.value].0);
        self.spellings.respell(path, fallback)
    }

    /// The route for paths that [`respell`](Self::respell) has a spelling for.
    pub(super) fn redirect(self: Rc<Self>) -> Route {
        Route::builtin(move |req, reply| {
            let mut location = self.respell(req.path()).unwrap_or_default();
            if let Some(query) = req.query() {
                location.push('?');
                location.push_str(query);
            }
            reply.status(StatusCode::PERMANENT_REDIRECT).header("Location", location).empty()
        })
    }
}
