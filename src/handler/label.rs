//! How the server's log names a request.

use std::fmt;

use http::Method;

/// A path is cut to this many bytes, since it is the client's text.
const LONGEST_PATH: usize = 200;

/// It is displayed as `GET /path (id 5f…)`. It has no query, which may hold a secret.
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    pub(crate) method: &'a Method,
    pub(crate) path: &'a [u8],
    pub(crate) id: Option<&'a [u8]>,
}

impl Label<'_> {
    pub(crate) fn keep(&self) -> KeptLabel {
        // One byte more shows that the path has been cut.
        let path = &self.path[..self.path.len().min(LONGEST_PATH + 1)];
        let path_and_id = [path, self.id.unwrap_or_default()].concat().into();
        KeptLabel { method: self.method.clone(), path_and_id, path_len: path.len() }
    }
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, rest) = self.path.split_at(self.path.len().min(LONGEST_PATH));
        let ellipsis = if rest.is_empty() { "" } else { "..." };
        write!(f, "{} {}{ellipsis}", self.method, path.escape_ascii())?;
        self.id.map_or(Ok(()), |id| write!(f, " (id {})", String::from_utf8_lossy(id)))
    }
}

/// A [`Label`] that outlives the request's input.
#[derive(Default)]
pub(crate) struct KeptLabel {
    method: Method,
    path_and_id: Box<[u8]>,
    path_len: usize,
}

impl KeptLabel {
    #[inline]
    pub(crate) fn get(&self) -> Label<'_> {
        let (path, id) = self.path_and_id.split_at(self.path_len);
        Label { method: &self.method, path, id: (!id.is_empty()).then_some(id) }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.path_and_id.len()
    }
}
