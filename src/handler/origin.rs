//! What the server knows of an owned request besides its bytes.

use std::sync::Arc;

use http::Extensions;
use matchit::Params;

use crate::message::ConnectionInfo;

/// A request's connection and route. As an extension, it stays when the body is taken or replaced.
#[derive(Clone)]
pub(super) struct Origin {
    pub(super) info: ConnectionInfo,
    pub(super) pattern: Option<Arc<str>>,
    /// Names and values in turn, each on a line. A path has no line breaks.
    params: String,
}

/// The origin of a request that the program has made itself.
static UNKNOWN: Origin =
    Origin { info: ConnectionInfo::UNKNOWN, pattern: None, params: String::new() };

impl Origin {
    #[inline]
    pub(super) fn new(
        info: &ConnectionInfo,
        pattern: &Option<Arc<str>>,
        matched: Option<&Params<'_, '_>>,
    ) -> Self {
        let mut params = String::new();
        if let Some(matched) = matched {
            params.reserve(matched.iter().map(|(name, value)| name.len() + value.len() + 2).sum());
            params.extend(matched.iter().flat_map(|(name, value)| [name, "\n", value, "\n"]));
        }
        Self { info: info.clone(), pattern: pattern.clone(), params }
    }

    pub(super) fn of(extensions: &Extensions) -> &Self {
        extensions.get().unwrap_or(&UNKNOWN)
    }

    pub(super) fn param(&self, name: &str) -> Option<&str> {
        let mut lines = self.params.split_terminator('\n');
        let mut pairs = std::iter::from_fn(|| lines.next().zip(lines.next()));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
    }
}
