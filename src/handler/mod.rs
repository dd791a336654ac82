//! What a handler sees: the request, the reply, bodies and errors.

// Without the feature nothing makes an async route, and so parts of these go unused.
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod async_handler;
mod async_request;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod body;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod call_state;
mod draft;
mod error;
mod field_path;
mod header_layouts;
#[cfg(feature = "tower")]
mod layer_body;
mod origin;
#[cfg(feature = "tokio")]
mod owned_reply;
pub(crate) mod panic;
mod parse;
pub(crate) mod pipe;
mod plain_reply;
mod reply;
mod request;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod request_body;
#[cfg(feature = "tokio")]
pub mod response;
mod signatures;
mod staged_call;

pub use async_handler::AsyncHandler;
#[cfg(feature = "tokio")]
pub use async_handler::RequestExt;
pub(crate) use async_handler::{AsyncRequest, ResponseFuture};
pub(crate) use async_request::{Spares, copy_head, restore_target};
pub use body::Body;
#[cfg(feature = "files")]
pub(crate) use body::FileSource;
pub(crate) use call_state::CallState;
pub(crate) use draft::{Outcome, ReplyState, Shortcuts};
pub(crate) use error::report_broken_body;
pub use error::{BoxError, Error};
#[cfg(feature = "tokio")]
pub(crate) use owned_reply::OwnedReply;
pub use reply::{Reply, Sent};
pub use request::Request;
pub use request_body::RequestBody;
pub use signatures::InlineHandler;
pub(crate) use signatures::{ErrorHandler, Handler};
