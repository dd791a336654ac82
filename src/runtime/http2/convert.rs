//! Between HTTP/2's messages and the forms that inline handlers read and write.

use bytes::Bytes;
use http::header::{CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version};

use crate::buffer::Output;
use crate::handler::{Body, BodyError, Persistence};
use crate::message::{BodyLength, Coding, RequestHead, Span, split_lines};
use crate::proto::h1::{ControlHeaders, Limits};

/// Writes the target and the fields to `raw` as a [`RequestHead`] describes them, whether or not the
/// request is then refused.
pub(super) fn head(parts: &Parts, has_body: bool, raw: &mut Vec<u8>) -> RequestHead {
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let query = target.find('?').unwrap_or(target.len());
    raw.extend_from_slice(target.as_bytes());
    let mut line = |name: &[u8], value: &[u8]| {
        [name, b":", value, b"\n"].into_iter().for_each(|part| raw.extend_from_slice(part));
    };
    // RFC 9113, 8.3.1 and 8.2.3: the authority overrides Host, and cookies come in crumbs.
    let authority = parts.uri.authority();
    authority.into_iter().for_each(|it| line(b"host", it.as_str().as_bytes()));
    for (name, value) in &parts.headers {
        if name != COOKIE && (name != HOST || authority.is_none()) {
            line(name.as_ref(), value.as_bytes());
        }
    }
    if parts.headers.contains_key(COOKIE) {
        let crumbs: Vec<_> =
            parts.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        line(b"cookie", &crumbs.join(&b"; "[..]));
    }
    RequestHead {
        method: parts.method.clone(),
        path: Span::new(0..query),
        query: Span::new(query..target.len()),
        authority: Span::default(),
        fields: Span::new(target.len()..raw.len()),
        version: Version::HTTP_2,
        body: if has_body { BodyLength::Chunked } else { BodyLength::Exactly(0) },
        coding: Coding::Identity,
        persistence: Persistence::Implied,
        expects_continue: false,
    }
}

/// Applies the rules that HTTP/1.1's parser would have, and enters the findings in `head`.
pub(super) fn check(
    parts: &Parts,
    head: &mut RequestHead,
    raw: &[u8],
    limits: &Limits,
) -> Result<(), BodyError> {
    let refuse = |status, message| Err(BodyError::new(status, message));
    if parts.method == Method::CONNECT {
        return refuse(StatusCode::NOT_IMPLEMENTED, "this server is not a proxy");
    }
    if !matches!((head.path(raw), &parts.method), ([b'/', ..], _) | (b"*", &Method::OPTIONS)) {
        return refuse(StatusCode::BAD_REQUEST, "the request's :path does not start with a slash");
    }
    if head.target().len() > limits.max_request_line {
        return refuse(StatusCode::URI_TOO_LONG, "the request's :path is longer than the limit");
    }
    if parts.headers.len() > limits.max_headers {
        let message = "the request has too many header fields";
        return refuse(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message);
    }
    ControlHeaders::of(head.fields.of(raw))?.conclude_for_http2(head)
}

/// The reply that an inline handler has written in HTTP/1.1's form.
pub(super) fn response(status: StatusCode, written: Output) -> Response<Body> {
    let (buffer, shared) = written.into_parts();
    let mut head = Bytes::from(buffer);
    let len = memchr::memmem::find(&head, b"\r\n\r\n").map_or(head.len(), |at| at + 4);
    let body = head.split_off(len);
    let mut response = Response::new(Body::from(shared.unwrap_or(body)));
    *response.status_mut() = status;
    add_fields(
        response.headers_mut(),
        &head.slice(memchr::memchr(b'\n', &head).map_or(0, |at| at + 1)..),
    );
    response
}

/// Adds field lines that have been checked before.
pub(super) fn add_fields(headers: &mut HeaderMap, lines: &Bytes) {
    for (name, value) in split_lines(lines) {
        let value = HeaderValue::from_maybe_shared(lines.slice_ref(value));
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), value) {
            // Only a map with tens of thousands of fields is full, and h2 could not send that.
            let _ = headers.try_append(name, value);
        }
    }
}

/// RFC 9113, 8.2.2: a message with one of these is malformed.
pub(super) fn remove_connection_fields(headers: &mut HeaderMap) {
    let old = ["keep-alive", "proxy-connection"].map(HeaderName::from_static);
    for name in [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE].into_iter().chain(old) {
        headers.remove(name);
    }
}
