//! Routes that send a call back, for the conversations in HTTP/2 and HTTP/3.

use corelane::http::{HeaderMap, Response};
use corelane::{Body, Router};

/// Whether a header is one of those that are generated.
fn is_sent_back(name: &str) -> bool {
    name.starts_with('x') || matches!(name, "vary" | "cache-control" | "etag")
}

pub fn sent_back(headers: &HeaderMap) -> HeaderMap {
    let ours = headers.iter().filter(|(name, _)| is_sent_back(name.as_str()));
    ours.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub fn router() -> Router {
    Router::new()
        .post("/inline", |req, mut reply| {
            for (name, value) in req.headers().filter(|(name, _)| is_sent_back(name)) {
                reply = reply.header(name, value);
            }
            reply.bytes(req.body())
        })
        .post_async("/relay", async |req| {
            let headers = sent_back(req.headers());
            let mut response = Response::new(Body::new(req.into_body()));
            *response.headers_mut() = headers;
            Ok(response)
        })
}
