//! What a handler sees: the request, the reply, the router and errors.

// Without the feature nothing makes an async route, and so parts of these go unused.
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod async_handler;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod body;
mod budget;
pub(crate) mod coding;
mod culprit;
mod draft;
mod error;
mod head;
mod output;
mod owned;
pub(crate) mod panic;
mod parse;
mod piece;
pub(crate) mod pipe;
mod probe;
mod reply;
mod request;
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
mod request_body;
#[cfg(feature = "tokio")]
pub mod response;
mod router;
mod routes;
mod short_paths;

pub use async_handler::AsyncHandler;
#[cfg(feature = "tokio")]
pub use async_handler::RequestExt;
pub(crate) use async_handler::{Answer, Origin, Passed};
pub use body::Body;
#[cfg(feature = "files")]
pub(crate) use body::Pieces;
pub(crate) use budget::{Budget, Reservation};
pub(crate) use draft::{Draft, Framing, Persistence, has_token, is_framing_field};
pub(crate) use error::report_broken_body;
pub use error::{BodyError, BoxError, Error};
pub(crate) use head::{BodyLength, Coding, Head, Span, split_fields};
pub use output::Output;
pub(crate) use owned::{Spares, copy_head};
pub(crate) use piece::{FilePiece, Piece};
pub use probe::{RouteTable, write_reply};
pub use reply::{Reply, Sent};
pub use request::Request;
pub use request_body::RequestBody;
pub use router::{Next, Router};
pub(crate) use routes::{Route, Routes};
