//! Where a path goes that no route has as it was sent: to a route that is spelled otherwise, or to
//! a nested fallback.

use matchit::{InsertError, Params};

use super::resource::Resource;
use super::spelling::{Pattern, file_form, normal_form};

/// The routes are tried before the nested fallbacks, and both in the same way.
#[derive(Default)]
pub(super) struct Misses {
    routes: Spellings,
    fallbacks: Spellings,
    /// Some route has a percent sign, as it is written or once it is encoded.
    has_escapes: bool,
    /// The outermost fallback serves files.
    ends_in_files: bool,
}

pub(super) enum Miss<'r, 'p> {
    Served(&'r Resource, Params<'r, 'p>),
    /// The path is another spelling of this one, which the client is sent to.
    Respelled(String),
}

impl Misses {
    /// `paths` have their own place in the table, so they are only redirected to from here.
    /// `prefixes` are those of the nested fallbacks.
    pub(super) fn new(
        paths: &[(String, Resource)],
        prefixes: &[(String, Resource)],
        ends_in_files: bool,
    ) -> Result<Self, String> {
        let mut misses = Self { ends_in_files, ..Self::default() };
        for (path, resource) in paths {
            misses.routes.add(path, resource);
        }
        for (prefix, resource) in prefixes {
            for tail in ["", "/", "/{*_}"] {
                let added = misses.fallbacks.add_as_written(&(prefix.clone() + tail), resource);
                added.map_err(|error| {
                    format!("the fallback under {prefix} is not valid: {error}")
                })?;
            }
        }
        misses.fallbacks.add_encodings();
        for spellings in [&misses.routes, &misses.fallbacks] {
            misses.has_escapes |=
                spellings.entries.iter().any(|(pattern, _)| pattern.has_escapes());
        }
        Ok(misses)
    }

    /// Whether a path without a percent sign can find anything here.
    pub(super) fn has_plain_paths(&self) -> bool {
        self.has_escapes || !self.fallbacks.entries.is_empty()
    }

    pub(super) fn find<'r, 'p>(&'r self, path: &'p str) -> Option<Miss<'r, 'p>> {
        let normal = (self.has_escapes || path.contains('%')).then(|| normal_form(path));
        let normal = normal.as_deref();
        let found = self.routes.find(path, normal).or_else(|| self.fallbacks.find(path, normal));
        let (is_file, own) = match &found {
            None => (self.ends_in_files, None),
            Some(Miss::Served(resource, _)) => (resource.serves_files(), Some(*resource)),
            Some(Miss::Respelled(_)) => (false, None),
        };
        if !is_file {
            return found;
        } else if normal.is_none() {
            return self.routes.find_index(path).or(found);
        }
        // A file has more spellings than a route, and none may get past the route that covers it.
        let as_file = file_form(path);
        let route = self.routes.find_as_file(&as_file);
        if route.is_none()
            && let Some(index) = self.routes.find_index(&as_file)
        {
            return Some(index);
        }
        let covering = route.or_else(|| self.fallbacks.find_as_file(&as_file));
        match covering {
            Some((resource, respelled))
                if !own.is_some_and(|own| std::ptr::eq(own, resource))
                    && leads_on(path, &respelled) =>
            {
                Some(Miss::Respelled(respelled))
            }
            _ => found,
        }
    }
}

/// Resources by the spellings of their paths. Of two with the same spelling, the first wins.
#[derive(Default)]
struct Spellings {
    entries: Vec<(Pattern, Resource)>,
    /// Indices into `entries`, by the spellings that are served as they are.
    served: matchit::Router<usize>,
    /// The same, by the normal form that all spellings share.
    normal: matchit::Router<usize>,
    /// The same, by their form as a file's path.
    as_file: matchit::Router<usize>,
    /// Those that end in `{*name}`, by their [folders](Pattern::folder).
    folders: matchit::Router<usize>,
}

impl Spellings {
    fn add(&mut self, path: &str, resource: &Resource) {
        let pattern = Pattern::new(path);
        let _ = self.normal.insert(pattern.normal(), self.entries.len());
        let _ = self.as_file.insert(pattern.as_file(), self.entries.len());
        if let Some(folder) = pattern.folder() {
            let _ = self.folders.insert(folder, self.entries.len());
        }
        self.entries.push((pattern, resource.clone()));
    }

    fn add_as_written(&mut self, path: &str, resource: &Resource) -> Result<(), InsertError> {
        self.served.insert(path, self.entries.len())?;
        self.add(path, resource);
        Ok(())
    }

    /// Comes after all paths are added, so that a path that is written encoded wins.
    fn add_encodings(&mut self) {
        for (index, (pattern, _)) in self.entries.iter().enumerate() {
            for encoding in pattern.encodings() {
                let _ = self.served.insert(encoding, index);
            }
        }
    }

    /// `normal` is the normal form of `path`, if that could find anything else.
    fn find<'r, 'p>(&'r self, path: &'p str, normal: Option<&str>) -> Option<Miss<'r, 'p>> {
        let served =
            self.served.at(path).ok().map(|found| (&self.entries[*found.value], found.params));
        if let Some(equivalent) = normal.and_then(|normal| self.normal.at(normal).ok()) {
            let (pattern, _) = &self.entries[*equivalent.value];
            let is_served =
                served.as_ref().is_some_and(|((own, _), _)| own.normal() == pattern.normal());
            let respelled = pattern.filled(&equivalent.params);
            if !is_served && leads_on(path, &respelled) {
                return Some(Miss::Respelled(respelled));
            }
        }
        served.map(|((_, resource), params)| Miss::Served(resource, params))
    }

    /// The resource that covers the file with this path, and the spelling that reaches it.
    fn find_as_file(&self, as_file: &str) -> Option<(&Resource, String)> {
        let found = self.as_file.at(as_file).ok()?;
        let (pattern, resource) = &self.entries[*found.value];
        Some((resource, pattern.filled(&found.params)))
    }

    /// `/admin/{*rest}` does not match `/admin/`, which would show that folder's index or listing.
    /// So that path leads to the index's full name, which the route has.
    fn find_index<'r, 'p>(&self, as_file: &str) -> Option<Miss<'r, 'p>> {
        let found = self.folders.at(as_file).ok()?;
        let (pattern, _) = &self.entries[*found.value];
        let index = pattern.filled(&found.params) + "index.html";
        leads_on(as_file, &index).then_some(Miss::Respelled(index))
    }
}

/// Whether a redirect from `path` to `location` leads to another path on this host.
fn leads_on(path: &str, location: &str) -> bool {
    // A browser takes what follows `//` for another host.
    location != path && !location.starts_with("//")
}
