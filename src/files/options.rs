//! How a folder is served, and the checks on what the builder is given.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobMatcher};
use http::{HeaderName, HeaderValue};

use super::budget::Budget;
use super::folder::Folder;

/// The headers that describe one reply or its connection, and so cannot be the same for all.
const RESERVED_HEADERS: [&str; 11] = [
    "accept-ranges",
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "date",
    "etag",
    "last-modified",
    "location",
    "transfer-encoding",
];

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) folder: Folder,
    pub(super) budget: Budget,
    /// The name of the file that a page request for a missing file gets.
    pub(super) fallback: Option<Vec<u8>>,
    /// The name of the file that is the body of a 404.
    pub(super) not_found: Option<Vec<u8>>,
    /// The first rule that matches a file gives its `Cache-Control`.
    pub(super) cache_rules: Vec<CacheRule>,
    /// The names and values of the headers that every reply gets.
    pub(super) headers: Vec<(String, String)>,
    pub(super) lists_folders: bool,
    /// The charset that text is declared in, if any.
    pub(super) charset: Option<String>,
    /// The codings that the router would make are made once, and cached.
    pub(super) compresses: bool,
    pub(super) uses_sendfile: bool,
}

impl Options {
    pub(super) fn new(folder: Folder) -> Self {
        Self {
            folder,
            budget: Budget::new(usize::MAX),
            fallback: None,
            not_found: None,
            cache_rules: Vec::new(),
            headers: Vec::new(),
            lists_folders: false,
            charset: Some("utf-8".into()),
            compresses: false,
            uses_sendfile: false,
        }
    }

    /// The `Cache-Control` of the file with this name.
    pub(super) fn cache_control(&self, name: &[u8]) -> Option<String> {
        let rule = self.cache_rules.iter().find(|rule| rule.glob.is_match(OsStr::from_bytes(name)));
        rule.map(|rule| rule.value.clone())
    }

    /// Where there are rules, makes a `Cache-Control` for all replies the last of them. Otherwise a
    /// file would get two that contradict each other.
    pub(super) fn merge_cache_control(&mut self) {
        if self.cache_rules.is_empty() {
            return;
        }
        let general =
            self.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("cache-control"));
        let values: Vec<_> = general.map(|(_, value)| value).collect();
        if !values.is_empty() {
            let glob = Glob::new("*").expect("this is a valid glob").compile_matcher();
            self.cache_rules.push(CacheRule { glob, value: values.join(", ") });
        }
    }

    /// Checks that `name` is a file below the folder, and returns it without a leading `/` or `./`.
    pub(super) fn page(&self, name: &Path) -> io::Result<Vec<u8>> {
        let mut below = PathBuf::new();
        for component in name.components() {
            match component {
                Component::Normal(segment) => below.push(segment),
                Component::ParentDir => {
                    return Err(invalid(format!("{name:?} leaves the served folder")));
                }
                _ => {}
            }
        }
        let path = self.folder.path().join(&below);
        if !path.is_file() {
            let message =
                format!("{name:?} is named from the served folder, and there is no file {path:?}");
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
        Ok(below.as_os_str().as_bytes().to_vec())
    }
}

#[derive(Clone, Debug)]
pub(super) struct CacheRule {
    glob: GlobMatcher,
    value: String,
}

impl CacheRule {
    pub(super) fn new(glob: &str, value: &str) -> io::Result<Self> {
        let pattern = glob.strip_prefix("./").unwrap_or(glob).trim_start_matches('/');
        if pattern.is_empty() || pattern.ends_with('/') {
            return Err(invalid(format!(
                "the glob {glob:?} matches no file: end it with `*` or a file's name"
            )));
        }
        let glob =
            Glob::new(pattern).map_err(|error| invalid(error.to_string()))?.compile_matcher();
        // This also catches `--cache-control max-age=60`, which would be the glob `max-age`.
        if !value.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(invalid(format!(
                "{value:?} is not a value of Cache-Control, such as max-age=60"
            )));
        }
        check_value(value)?;
        Ok(Self { glob, value: value.to_owned() })
    }
}

pub(super) fn check_header(name: &str, value: &str) -> io::Result<()> {
    let parsed = HeaderName::try_from(name)
        .map_err(|_| invalid("what comes before the value is not a header's name".into()))?;
    if RESERVED_HEADERS.contains(&parsed.as_str()) {
        return Err(invalid(format!("the server sets {name} itself, for each reply")));
    }
    check_value(value)
}

fn check_value(value: &str) -> io::Result<()> {
    match HeaderValue::try_from(value) {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(invalid("the value holds a control character, or text that is not ASCII".into()))
        }
    }
}

pub(super) fn check_charset(name: &str) -> io::Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return Err(invalid(format!(
            "{name:?} is not the name of a charset, such as windows-1252"
        )));
    }
    Ok(())
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
