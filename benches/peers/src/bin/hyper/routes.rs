//! `/json`, `/plaintext`, `/records` and `/bytes/{n}`.

use std::sync::LazyLock;

use bytes::Bytes;
use corelane_peers::{GREETING, Greeting, RECORDS};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};

/// Untouched zeros, as in the `echo` example, so that both send from the same kind of memory.
static ZEROS: LazyLock<Bytes> = LazyLock::new(|| vec![0; 64 << 20].into());

pub async fn route(request: Request<Incoming>) -> serde_json::Result<Response<Full<Bytes>>> {
    let (request, body) = request.into_parts();
    if request.method == Method::POST {
        // In one piece, as a handler of the `echo` example gets an upload.
        std::hint::black_box(body.collect().await.map(|whole| whole.to_bytes()).ok());
    }
    Ok(match request.uri.path() {
        "/json" => found("application/json", serde_json::to_vec(&Greeting::default())?.into()),
        "/records" => found("application/json", serde_json::to_vec(&*RECORDS)?.into()),
        "/plaintext" => found("text/plain", Bytes::from_static(GREETING.as_bytes())),
        path => match path.strip_prefix("/bytes/").and_then(|len| len.parse::<usize>().ok()) {
            Some(len) if len <= ZEROS.len() => {
                found("application/octet-stream", ZEROS.slice(..len))
            }
            _ => {
                let mut response = Response::default();
                *response.status_mut() = StatusCode::NOT_FOUND;
                response
            }
        },
    })
}

fn found(content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::SERVER, HeaderValue::from_static("hyper"));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
