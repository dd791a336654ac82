//! Ready-made responses for async handlers.
//!
//! ```
//! use corelane::{Router, StatusCode, response};
//!
//! let router = Router::new().post_async("/notes", async |_req| {
//!     let mut created = response::json(&7)?;
//!     *created.status_mut() = StatusCode::CREATED;
//!     Ok(created)
//! });
//! ```

use http::Response;
use http::header::CONTENT_TYPE;
use serde::Serialize;

use super::body::Body;
use super::error::Error;
use crate::message::ContentType;

/// A 200 with `value` as `application/json`, in the bytes that serde_json gives.
///
/// # Errors
///
/// A 500 if `value` does not serialise.
pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Response<Body>, Error> {
    let body = crate::json::to_vec(value)?.into();
    Ok(typed(body, ContentType::Json))
}

/// A 200 with `text` as `text/plain; charset=utf-8`.
pub fn text(text: impl Into<Body>) -> Response<Body> {
    typed(text.into(), ContentType::Text)
}

fn typed(body: Body, content_type: ContentType) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, content_type.header_value());
    response
}
