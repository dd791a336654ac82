//! What a handler sees: the request, the reply, bodies and errors.

// Without the feature nothing makes an async route, and so parts of these go unused.
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod async_handler;
mod async_request;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod body;
pub(crate) mod coding;
mod draft;
mod error;
mod form_error;
pub(crate) mod panic;
mod parse;
pub(crate) mod pipe;
mod reply;
mod request;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod request_body;
#[cfg(feature = "tokio")]
pub mod response;

pub use async_handler::AsyncHandler;
#[cfg(feature = "tokio")]
pub use async_handler::RequestExt;
pub(crate) use async_handler::{AsyncRequest, Origin, ResponseFuture};
pub(crate) use async_request::{Spares, copy_head};
pub use body::Body;
#[cfg(feature = "files")]
pub(crate) use body::FileSource;
pub(crate) use draft::{Draft, Framing, Persistence, has_token, is_framing_header};
pub(crate) use error::report_broken_body;
pub use error::{BodyError, BoxError, Error};
pub use reply::{Reply, Sent};
pub use request::Request;
pub use request_body::RequestBody;
