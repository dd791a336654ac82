//! Copies a borrowed request into the `http::Request` that an async handler takes.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use percent_encoding::{AsciiSet, percent_encode};

use super::async_handler::AsyncRequest;
use super::call_state::CallState;
use super::error::Error;
use super::header_layouts::HeaderLayouts;
use super::origin::Origin;
use super::parsed_request::ParsedRequest;
use crate::sys;

/// A head larger than this is not worth keeping room for.
const USUAL_HEAD: usize = 4096;
/// A head shorter than this has so few headers that filling a spare map beats a layout.
const LONG_HEAD: usize = 256;

/// Makes the requests of one worker's async handlers, out of memory that earlier ones have left.
#[derive(Default)]
pub(crate) struct RequestCopier {
    /// The last response's map, emptied.
    headers: HeaderMap,
    /// Where heads are copied to. The space is used again once earlier requests have let go of it.
    heads: BytesMut,
    layouts: HeaderLayouts,
}

impl RequestCopier {
    /// Gives `request` the head of `parsed`, copied once: the URI and the header values share that
    /// copy. The request is filled in where it lies, since moving it costs as much as a header does.
    ///
    /// The copy's URI has the bytes at `target`.
    #[inline]
    pub(crate) fn copy_head(
        &mut self,
        parsed: &ParsedRequest<'_>,
        target: Range<usize>,
        call: Option<Arc<CallState>>,
        request: &mut AsyncRequest,
    ) -> Result<(), Error> {
        let (head, original, headers) = (parsed.head, parsed.raw, request.headers_mut());
        let mut raw = if head.len() <= USUAL_HEAD {
            self.heads.extend_from_slice(&original[..head.len()]);
            self.heads.split().freeze()
        } else {
            Bytes::copy_from_slice(&original[..head.len()])
        };
        // The headers are read where they arrived: the copy is still on its way to the cache.
        let copy_of = |value: &[u8]| {
            let at = value.as_ptr().addr() - original.as_ptr().addr();
            sys::header_value(&raw, at..at + value.len())
        };
        let fits_spare_map = head.len() < LONG_HEAD && self.headers.capacity() > 0;
        if !fits_spare_map
            && head.len() <= USUAL_HEAD
            && let Some(map) = self.layouts.build(parsed.headers(), copy_of)
        {
            *headers = map;
        } else {
            std::mem::swap(headers, &mut self.headers);
            for (name, value) in parsed.headers() {
                append(headers, name, value, || copy_of(value)).ok_or_else(|| {
                    Error::from_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
                })?;
            }
        }

        let is_origin_form = original.get(target.start) == Some(&b'/') && !target.is_empty();
        raw.truncate(target.end);
        raw.advance(target.start);
        *request.uri_mut() = match PathAndQuery::from_maybe_shared(raw) {
            Ok(path_and_query) if is_origin_form => path_and_query.into(),
            _ => escaped_uri(&original[target])?,
        };
        *request.method_mut() = head.method.clone();
        *request.version_mut() = head.version;
        if let Some(extensions) = parsed.info.extensions() {
            request.extensions_mut().clone_from(extensions);
        }
        request.extensions_mut().insert(Origin::new(parsed, call));
        Ok(())
    }

    /// Takes the map of a response that has been sent, for the next request.
    #[inline]
    pub(crate) fn recycle(&mut self, headers: &mut HeaderMap) {
        if headers.capacity() > 0 {
            headers.clear();
            std::mem::swap(&mut self.headers, headers);
        }
    }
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
fn escaped_uri(target: &[u8]) -> Result<Uri, Error> {
    /// Clients send these bare, and `Uri` holds them only escaped.
    const UNFIT: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');
    // The path of a URL such as `http://host?query` is empty, and stands for `/`.
    let lacks_path = matches!(target, [] | [b'?', ..]);
    let escaped = format!("{}{}", if lacks_path { "/" } else { "" }, percent_encode(target, UNFIT));
    escaped.parse().map_err(|_| Error::from_status(StatusCode::URI_TOO_LONG))
}
