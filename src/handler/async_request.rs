//! Copies a borrowed request into the `http::Request` that an async handler takes.

use bytes::{Buf, Bytes, BytesMut};
use http::header::{self, CONTENT_ENCODING, CONTENT_LENGTH};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use percent_encoding::{AsciiSet, percent_encode};

use super::async_handler::AsyncRequest;
use super::error::Error;
use super::header_layouts::HeaderLayouts;
use super::origin::Origin;
use super::request::Request;
use crate::message::Coding;
use crate::sys;

/// A head larger than this is not worth keeping room for.
const USUAL_HEAD: usize = 4096;
/// A head shorter than this has too few headers to gain from [`HeaderLayouts`].
const LONG_HEAD: usize = 256;

/// Memory that one request leaves for the next.
#[derive(Default)]
pub(crate) struct Spares {
    /// The last response's map, emptied.
    pub(crate) headers: HeaderMap,
    /// Where heads are copied to. The space is used again once earlier requests have let go of it.
    heads: BytesMut,
    layouts: HeaderLayouts,
    /// A buffer for a small reply while it is compressed.
    pub(crate) compressed: Vec<u8>,
    /// A buffer in which a protocol can put a request's head together.
    #[cfg_attr(not(feature = "http2"), expect(dead_code))]
    pub(crate) decoded_head: Vec<u8>,
}

/// Gives `request` the head of `req`, copied once: the URI and the header values share that copy.
/// It is filled in where it lies, since moving it costs as much as a header does.
///
/// `decoded` says that the body has lost its content coding.
#[inline]
pub(crate) fn copy_head(
    req: &Request<'_>,
    request: &mut AsyncRequest,
    spares: &mut Spares,
    decoded: bool,
) -> Result<(), Error> {
    let (head, headers) = (req.head, request.headers_mut());
    let mut raw = if head.len() <= USUAL_HEAD {
        spares.heads.extend_from_slice(&req.raw[..head.len()]);
        spares.heads.split().freeze()
    } else {
        Bytes::copy_from_slice(&req.raw[..head.len()])
    };
    // The headers are read where they arrived: the copy is still on its way to the cache.
    let copy_of = |value: &[u8]| {
        let at = value.as_ptr().addr() - req.raw.as_ptr().addr();
        sys::header_value(&raw, at..at + value.len())
    };
    if (LONG_HEAD..=USUAL_HEAD).contains(&head.len())
        && let Some(map) = spares.layouts.build(head.headers(req.raw), copy_of)
    {
        *headers = map;
    } else {
        std::mem::swap(headers, &mut spares.headers);
        for (name, value) in head.headers(req.raw) {
            append(headers, name, value, || copy_of(value))
                .ok_or_else(|| Error::from_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE))?;
        }
    }
    if decoded && head.coding != Coding::Identity {
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }
    raw.truncate(head.target().end);
    raw.advance(head.target().start);
    match PathAndQuery::from_maybe_shared(raw) {
        Ok(target) if !head.path.is_empty() => *request.uri_mut() = target.into(),
        _ => *request.uri_mut() = escaped_uri(&req.raw[head.target()], head.path.is_empty())?,
    }
    // `Request::new` has these two, which most requests have.
    if (&head.method, head.version) != (&Method::GET, Version::HTTP_11) {
        *request.method_mut() = head.method.clone();
        *request.version_mut() = head.version;
    }

    request.extensions_mut().insert(Origin::new(req.info, req.pattern, req.params));
    Ok(())
}

/// Gives `request` the host that its target has named, as a proxy needs it: the authority of a
/// CONNECT, or the whole URL of an HTTP/1 request.
pub(crate) fn restore_target(req: &Request<'_>, request: &mut AsyncRequest) -> Result<(), Error> {
    let head = req.head;
    if head.scheme_len > 0 || head.method == Method::CONNECT {
        *request.uri_mut() = escaped_uri(&req.raw[head.whole_target()], false)?;
    }
    Ok(())
}

/// Knows the headers that nearly every client sends, in their two usual spellings.
#[inline(always)]
fn append(
    headers: &mut HeaderMap,
    name: &[u8],
    value: &[u8],
    copy: impl FnOnce() -> Option<HeaderValue>,
) -> Option<bool> {
    if matches!(name, b"Connection" | b"connection") && value == b"keep-alive" {
        return headers
            .try_append(header::CONNECTION, const { HeaderValue::from_static("keep-alive") })
            .ok();
    }
    let value = copy()?;
    let appended = match name {
        b"Host" | b"host" => headers.try_append(header::HOST, value),
        b"Accept" | b"accept" => headers.try_append(header::ACCEPT, value),
        b"User-Agent" | b"user-agent" => headers.try_append(header::USER_AGENT, value),
        _ => headers.try_append(HeaderName::from_bytes(name).ok()?, value),
    };
    appended.ok()
}

#[cold]
fn escaped_uri(target: &[u8], lacks_path: bool) -> Result<Uri, Error> {
    /// Clients send these bare, and `Uri` holds them only escaped.
    const UNFIT: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');
    let escaped = format!("{}{}", if lacks_path { "/" } else { "" }, percent_encode(target, UNFIT));
    escaped.parse().map_err(|_| Error::from_status(StatusCode::URI_TOO_LONG))
}
