//! From a request's path to a name in the folder, and back.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

/// No file has a longer name.
const PATH_MAX: usize = 4096;

/// Decodes a path that is relative to the folder, unless no file below the folder can have it.
///
/// The result has no NUL, and each of its segments descends, except that the last is empty for a
/// folder's index. Nothing is normalised: `a//b`, `a/./b` and `a%2Fb` name nothing.
pub fn decode(raw: &str) -> Option<Cow<'_, [u8]>> {
    let name: Cow<'_, [u8]> = percent_decode(raw.as_bytes()).into();
    let slashes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'/').count();
    let has_escaped_slash = name.len() != raw.len() && slashes(&name) != slashes(raw.as_bytes());
    let mut segments = name.split(|&byte| byte == b'/');
    let last = segments.next_back()?;
    let is_below = (last.is_empty() || descends(last)) && segments.all(descends);
    (is_below && !has_escaped_slash && !name.contains(&0) && name.len() < PATH_MAX).then_some(name)
}

/// Whether a segment of a path names an entry of its folder, and not the folder or its parent.
pub(super) fn descends(segment: &[u8]) -> bool {
    !matches!(segment, b"" | b"." | b"..")
}

/// Whether a file or folder of this name is served only on request.
pub(super) fn is_hidden(segment: &[u8]) -> bool {
    segment.starts_with(b".") && segment != b".well-known"
}

/// The `Location` for a folder that was asked for without its final slash. It is relative, so that
/// it keeps a prefix that a proxy has taken off.
pub(super) fn with_slash(path: &str, query: Option<&str>) -> String {
    let last = path.rsplit('/').next().unwrap_or_default();
    // Without the dot, a colon in the name would start a scheme.
    format!(".{}", location(&format!("{last}/"), query))
}

/// A `Location` on this host: `path` with each run of slashes made one, and `query`.
pub(super) fn location(path: &str, query: Option<&str>) -> String {
    // A browser takes what follows `//` or `/\` for another host.
    const UNFIT: &AsciiSet = &CONTROLS.add(b'\\').add(b'"').add(b'<').add(b'>').add(b'#');
    let mut location = String::new();
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        location.push('/');
        location.extend(utf8_percent_encode(segment, UNFIT));
    }
    if path.ends_with('/') {
        location.push('/');
    }
    if let Some(query) = query {
        location.push('?');
        location.extend(utf8_percent_encode(query, UNFIT));
    }
    location
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Component, Path};

    use super::*;

    proptest::proptest! {
        #[test]
        fn name_only_ever_descends(raw in r"(a|/|\.|\\|%|%2e|%2F|%00|%25|2e|\.well-known){0,8}") {
            if let Some(name) = decode(&raw) {
                let mut parts = Path::new(OsStr::from_bytes(&name)).components();
                assert!(parts.all(|it| matches!(it, Component::Normal(it) if descends(it.as_bytes()))));
                assert!(!name.contains(&0));
            }
        }
    }

    #[test]
    fn redirect_stays_on_this_host() {
        assert_eq!(with_slash("//example.com", None), "./example.com/");
        assert_eq!(location("//\\example.com//a", None), "/%5Cexample.com/a");
        assert_eq!(with_slash("/a/https:b", None), "./https:b/");
        assert_eq!(location("///", Some("a//b")), "/?a//b");
        assert_eq!(with_slash("/\\example.com", Some("é=%20")), "./%5Cexample.com/?%C3%A9=%20");
    }
}
