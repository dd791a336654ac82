//! Which coding a request gets, which responses are compressed, and what their heads say.

use http::StatusCode;

use super::codings::CODINGS;
use super::etag;
use crate::message::{
    Headers, Negotiation, ResponseCoding, ResponseHead, has_token, is_named, joined, preferred,
};

/// A shorter body fits one packet anyway, and gains less than the headers cost.
pub(crate) const MIN_LEN: u64 = 256;

/// The coding that a request's `Accept-Encoding` prefers.
pub(crate) fn negotiate(headers: Headers<'_>) -> Option<ResponseCoding> {
    let accepted = joined(headers, b"accept-encoding")?;
    preferred(&accepted, CODINGS.iter().map(|&coding| (coding.name(), coding)))
}

/// The coding to apply to a response whose body has `len` bytes, if any.
///
/// It adds `Vary` to the head, and gives a 304 the tag that the client has asked about.
pub(crate) fn coding_for(
    head: &mut ResponseHead,
    negotiation: Negotiation,
    len: Option<u64>,
) -> Option<ResponseCoding> {
    let mut content_type = head.default_type.map(|it| it.as_str().as_bytes());
    let mut has_vary = false;
    let mut must_stay = false;
    for (name, value) in head.headers.iter() {
        if is_named(name, b"content-type") {
            content_type = Some(value);
        } else if is_named(name, b"vary") {
            has_vary |= has_token(value, b"accept-encoding") || has_token(value, b"*");
        } else if is_named(name, b"cache-control") {
            must_stay |= forbids_transform(value);
        } else {
            must_stay |= describes_exact_bytes(name);
        }
    }
    let is_compressible = content_type.is_some_and(is_compressible);
    // A 304 has no type to go by, and has to vary as its 200 does.
    let is_not_modified = head.status == StatusCode::NOT_MODIFIED;
    if (is_compressible || is_not_modified) && !has_vary {
        head.headers.push(b"Vary", b"Accept-Encoding");
    }
    let coding = negotiation.coding?;
    if is_not_modified && negotiation.revalidates {
        rewrite_headers(head, coding);
    }
    let has_whole_body = !head.forbids_body() && head.status != StatusCode::PARTIAL_CONTENT;
    let is_worth_it = is_compressible && len.is_none_or(|len| len >= MIN_LEN);
    (has_whole_body && is_worth_it && !must_stay).then_some(coding)
}

/// Makes the head that of a body with this coding.
pub(crate) fn mark_compressed(head: &mut ResponseHead, coding: ResponseCoding) {
    rewrite_headers(head, coding);
    head.headers.push(b"Content-Encoding", coding.name().as_bytes());
}

/// Gives the `ETag` its coding, and removes `Accept-Ranges`, which is about the plain bytes.
fn rewrite_headers(head: &mut ResponseHead, coding: ResponseCoding) {
    let changes = |name: &[u8]| is_named(name, b"etag") || is_named(name, b"accept-ranges");
    if !head.headers.iter().any(|(name, _)| changes(name)) {
        return;
    }
    for (name, value) in std::mem::take(&mut head.headers).iter() {
        if is_named(name, b"etag") {
            head.headers.push(name, &etag::with_coding(value, coding));
        } else if !is_named(name, b"accept-ranges") {
            head.headers.push(name, value);
        }
    }
}

/// Whether a value of `Cache-Control` says that the body has to arrive as it is.
pub(crate) fn forbids_transform(cache_control: &[u8]) -> bool {
    has_token(cache_control, b"no-transform")
}

/// Whether compressing the body would make this header untrue.
fn describes_exact_bytes(name: &[u8]) -> bool {
    is_named(name, b"content-encoding")
        || is_named(name, b"content-range")
        || is_named(name, b"content-digest")
        || is_named(name, b"repr-digest")
        || is_named(name, b"digest")
        || is_named(name, b"content-md5")
}

/// Whether a body with this `Content-Type` gains from compression.
pub(crate) fn is_compressible(content_type: &[u8]) -> bool {
    const PREFIXES: [&str; 2] = ["text/", "application/json"];
    const SUFFIXES: [&str; 3] = ["+json", "+xml", "+yaml"];
    const OTHERS: [&str; 17] = [
        "application/javascript",
        "application/sql",
        "application/toml",
        "application/vnd.apple.mpegurl",
        "application/wasm",
        "application/x-javascript",
        "application/x-ndjson",
        "application/x-protobuf",
        "application/x-www-form-urlencoded",
        "application/xml",
        "application/yaml",
        "font/otf",
        "font/ttf",
        "image/bmp",
        "image/vnd.microsoft.icon",
        "image/x-icon",
        "model/obj",
    ];
    let media_type = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
    let media_type = media_type.trim_ascii();
    let is = |part: Option<&[u8]>, known: &str| {
        part.is_some_and(|part| part.eq_ignore_ascii_case(known.as_bytes()))
    };
    // An event stream is mostly idle, and would hold an encoder for hours.
    if is(Some(media_type), "text/event-stream") {
        return false;
    }
    PREFIXES.iter().any(|prefix| is(media_type.get(..prefix.len()), prefix))
        || SUFFIXES.iter().any(|suffix| is(media_type.rchunks(suffix.len()).next(), suffix))
        || OTHERS.iter().any(|other| is(Some(media_type), other))
}
