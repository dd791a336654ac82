//! The entity tags of compressed responses.
//!
//! Compressed bytes need a tag of their own, so `"v1"` goes out as `"v1~gzip"`. The handler knows
//! only `"v1"`, so the suffix is taken off again when a client sends the tag back.

use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderName, Method};

use super::codings::CODINGS;
use crate::message::{RequestHead, ResponseCoding, joined};

const SEPARATOR: u8 = b'~';

pub(crate) fn with_coding(tag: &[u8], coding: ResponseCoding) -> Vec<u8> {
    let (text, quote) = split_quote(tag.trim_ascii());
    [text, &[SEPARATOR], coding.name().as_bytes(), quote].concat()
}

fn without_coding(tag: &[u8], coding: ResponseCoding) -> Option<Vec<u8>> {
    let (text, quote) = split_quote(tag);
    let text = text.strip_suffix(coding.name().as_bytes())?.strip_suffix(&[SEPARATOR])?;
    Some([text, quote].concat())
}

/// Splits off the closing quote, which some programs leave out.
fn split_quote(tag: &[u8]) -> (&[u8], &[u8]) {
    tag.split_at(tag.len() - usize::from(tag.ends_with(b"\"")))
}

/// The tags in a list. A comma between quotes is part of its tag.
fn tags(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let is_separator = move |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == b',' && !is_quoted
    };
    list.split(is_separator).map(<[u8]>::trim_ascii)
}

/// The list with the suffix of any coding taken off each tag.
fn without_any_coding(list: &[u8]) -> Vec<u8> {
    let original = |tag: &[u8]| {
        let stripped = CODINGS.iter().find_map(|&coding| without_coding(tag, coding));
        stripped.unwrap_or_else(|| tag.to_vec())
    };
    tags(list).map(original).collect::<Vec<_>>().join(&b", "[..])
}

/// A request's preconditions, with the tags that its handler has given out.
#[derive(Default)]
pub(crate) struct OriginalTags {
    /// The headers to replace, each with its new value.
    headers: Vec<(HeaderName, Vec<u8>)>,
    /// Every tag in `If-None-Match` has lost the suffix of the negotiated coding.
    pub(crate) revalidates: bool,
}

impl OriginalTags {
    /// `None` if the request has no tag to change.
    pub(crate) fn of(
        head: &RequestHead,
        raw: &[u8],
        negotiated: Option<ResponseCoding>,
    ) -> Option<Self> {
        // Most requests have no separator anywhere, and this spares them a look at each header.
        memchr::memchr(SEPARATOR, head.headers.of(raw))?;
        let mut original = Self::default();
        if let Some(list) = joined(head.headers(raw), b"if-none-match") {
            if !matches!(head.method, Method::GET | Method::HEAD) {
                original.headers.push((IF_NONE_MATCH, without_any_coding(&list)));
            } else if let Some(coding) = negotiated {
                // Other tags are left out, so that it is clear which tag a 304 has to carry.
                let kept: Vec<_> =
                    tags(&list).filter_map(|it| without_coding(it, coding)).collect();
                if !kept.is_empty() {
                    original.headers.push((IF_NONE_MATCH, kept.join(&b", "[..])));
                    original.revalidates = true;
                }
            }
        }
        // A range is cut from the plain bytes, and so cannot continue a compressed download.
        if let Some(list) = joined(head.headers(raw), b"if-match")
            && joined(head.headers(raw), b"range").is_none()
        {
            original.headers.push((IF_MATCH, without_any_coding(&list)));
        }
        (!original.headers.is_empty()).then_some(original)
    }

    /// A copy of the head with these tags.
    pub(crate) fn apply_to_head(&self, head: &RequestHead, raw: &[u8]) -> (RequestHead, Vec<u8>) {
        let replacements = self.headers.iter().map(|(name, value)| (name.as_ref(), &value[..]));
        head.with_headers(raw, replacements)
    }
}
