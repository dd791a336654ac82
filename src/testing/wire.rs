//! The client's side of HTTP/1.1.

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Response, StatusCode};

use crate::message::{BodyLength, Headers, decimal};
use crate::proto::h1::CONTINUE;

pub(super) fn serialise(request: &Request<impl AsRef<[u8]>>) -> Vec<u8> {
    let body = request.body().as_ref();
    let mut headers = request.headers().clone();
    headers.entry(HOST).or_insert(const { http::HeaderValue::from_static("localhost") });
    if !body.is_empty() && !headers.contains_key(TRANSFER_ENCODING) {
        headers.entry(CONTENT_LENGTH).or_insert(body.len().into());
    }
    let mut wire = format!("{} {} HTTP/1.1\r\n", request.method(), request.uri()).into_bytes();
    for (name, value) in &headers {
        wire.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    [&wire, &b"\r\n"[..], body].concat()
}

/// Takes a response's head from the front of `input`, if it is whole.
pub(super) fn take_head(input: &mut Vec<u8>, method: &Method) -> Option<Response<BodyLength>> {
    let wire = input.strip_prefix(CONTINUE).unwrap_or(input);
    let (head, rest) = wire.split_at(memchr::memmem::find(wire, b"\r\n\r\n")? + 4);
    let mut headers = HeaderMap::new();
    for (name, value) in Headers::in_lines(&head[memchr::memchr(b'\n', head)? + 1..]) {
        headers.append(http::HeaderName::from_bytes(name).ok()?, value.try_into().ok()?);
    }
    let length = match headers.get(CONTENT_LENGTH) {
        _ if method == Method::HEAD => BodyLength::Exactly(0),
        Some(length) => BodyLength::Exactly(decimal(length.as_bytes())?),
        None if headers.contains_key(TRANSFER_ENCODING) => BodyLength::Unknown,
        None => BodyLength::Exactly(0),
    };
    let mut response = Response::new(length);
    *response.status_mut() = StatusCode::from_bytes(head.get(9..12)?).ok()?;
    *response.headers_mut() = headers;
    input.drain(..input.len() - rest.len());
    Some(response)
}
