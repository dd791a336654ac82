//! From a request's path to a name in the folder, and back.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

/// `PATH_MAX`: no file has a longer name.
const PATH_MAX: usize = 4096;

/// Decodes a path that is relative to the folder, unless no visible file can have it.
///
/// The result has no NUL, and each of its segments is visible, except that the last
/// is empty for a folder's index. Nothing is normalised: `a//b`, `a/./b` and `a%2Fb` name nothing.
pub fn decode(raw: &str) -> Option<Cow<'_, [u8]>> {
    let name: Cow<'_, [u8]> = percent_decode(raw.as_bytes()).into();
    let slashes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'/').count();
    let has_escaped_slash = name.len() != raw.len() && slashes(&name) != slashes(raw.as_bytes());
    let mut segments = name.split(|&byte| byte == b'/');
    let last = segments.next_back()?;
    let is_visible = (last.is_empty() || is_visible(last)) && segments.all(is_visible);
    (is_visible && !has_escaped_slash && !name.contains(&0) && name.len() < PATH_MAX)
        .then_some(name)
}

/// Whether a file or folder of this name may be served. That rules out `.` and `..` too.
pub(super) fn is_visible(segment: &[u8]) -> bool {
    !matches!(segment, [] | [b'.', ..]) || segment == b".well-known"
}

/// The `Location` for a folder that was asked for without its final slash.
pub(super) fn with_slash(path: &str, query: Option<&str>) -> String {
    // A browser takes what follows `//` or `/\` for another host.
    const UNFIT: &AsciiSet = &CONTROLS.add(b'\\').add(b'"').add(b'<').add(b'>').add(b'#');
    let path = utf8_percent_encode(path.trim_start_matches('/'), UNFIT);
    match query {
        Some(query) => format!("/{path}/?{}", utf8_percent_encode(query, UNFIT)),
        None => format!("/{path}/"),
    }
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
                assert!(parts.all(|it| matches!(it, Component::Normal(it) if is_visible(it.as_bytes()))));
                assert!(!name.contains(&0));
            }
        }
    }

    #[test]
    fn redirect_stays_on_this_host() {
        assert_eq!(with_slash("//example.com", None), "/example.com/");
        assert_eq!(with_slash("/\\example.com", Some("é=%20")), "/%5Cexample.com/?%C3%A9=%20");
    }
}
