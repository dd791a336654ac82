//! Ready-made responses for async handlers.
//!
//! ```
//! # #[cfg(feature = "tokio")] {
//! use corelane::{ResponseExt, Router, StatusCode, response};
//!
//! let router = Router::new()
//!     .post_async("/notes", async |_req| {
//!         response::json(&7)?.with_status(StatusCode::CREATED).with_header("Location", "/notes/7")
//!     })
//!     .delete_async("/notes/{id}", async |_req| Ok(response::empty(StatusCode::NO_CONTENT)));
//! # }
//! ```

#[cfg(feature = "tokio")]
mod events;
mod ext;

#[cfg(feature = "tokio")]
pub use events::{Event, sse};
pub(crate) use ext::Failure;
pub use ext::ResponseExt;
use http::header::LOCATION;
use http::{HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::body::Body;
use super::error::Error;
use super::spare_parts::set_only_type;
use crate::message::ContentType;

/// A 200 with `value` as `application/json`, in the bytes that serde_json gives.
///
/// # Errors
///
/// A 500 if `value` does not serialise.
pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Response<Body>, Error> {
    let body = Body::written(|buffer| crate::json::write(buffer, value))?;
    Ok(typed(body, ContentType::Json))
}

/// A 200 with `text` as `text/plain; charset=utf-8`.
pub fn text(text: impl Into<Body>) -> Response<Body> {
    typed(text.into(), ContentType::Text)
}

/// A response without a body, such as a 204.
pub fn empty(status: StatusCode) -> Response<Body> {
    Response::new(Body::empty()).with_status(status)
}

/// Sends the client to `location`, which may be relative. What a URL cannot hold is percent-encoded.
///
/// After `SEE_OTHER` the client asks with `GET`. `TEMPORARY_REDIRECT` and `PERMANENT_REDIRECT` keep
/// the method and the body.
pub fn redirect(status: StatusCode, location: &str) -> Response<Body> {
    /// Browsers read a backslash as a slash, so `/\host` would lead to another site.
    const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
    let location = utf8_percent_encode(location, UNFIT).to_string();
    let mut response = empty(status);
    let location = HeaderValue::try_from(location).expect("the encoding leaves visible ASCII");
    response.headers_mut().insert(LOCATION, location);
    response
}

#[inline]
fn typed(body: Body, content_type: ContentType) -> Response<Body> {
    let mut response = Response::new(body);
    set_only_type(response.headers_mut(), content_type);
    response
}

#[cfg(test)]
mod tests {
    use serde::Serializer;
    use serde::ser::Error as _;

    use super::*;

    fn bytes(value: &impl Serialize) -> Result<Vec<u8>, Error> {
        Ok(json(value)?.body().whole().unwrap().to_vec())
    }

    #[test]
    fn json_keeps_nothing_of_an_earlier_value_and_may_be_nested() {
        struct Nested;
        struct Failure;

        impl Serialize for Nested {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(str::from_utf8(&bytes(&[1]).unwrap()).unwrap())
            }
        }

        impl Serialize for Failure {
            fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
                Err(S::Error::custom("on purpose"))
            }
        }

        assert!(bytes(&(1, Failure)).is_err());
        assert_eq!(bytes(&"x".repeat(100_000)).unwrap().len(), 100_002);
        assert_eq!(bytes(&"earlier").unwrap(), br#""earlier""#);
        assert_eq!(bytes(&(0, Nested)).unwrap(), br#"[0,"[1]"]"#);
    }
}
