//! What a handler sees: the request, the reply, bodies and errors.

mod async_handler;
mod async_request;
mod body;
mod call_state;
mod draft;
mod error;
mod error_kind;
mod header_layouts;
mod inline_handler;
mod label;
mod origin;
pub(crate) mod panic;
mod params;
mod parse;
mod parsed_request;
pub(crate) mod pipe;
mod reply;
mod request;
mod request_body;
mod request_ext;
pub mod response;
mod spare_parts;
mod tunnel;

pub use async_handler::{AsyncHandler, AsyncHandlerFn};
pub(crate) use async_handler::{AsyncRequest, ResponseFuture};
pub(crate) use async_request::RequestCopier;
pub use body::Body;
pub(crate) use body::{Demand, FileSource};
pub(crate) use call_state::CallState;
pub(crate) use draft::{Draft, LARGEST_KEPT_BODY, Preset};
pub(crate) use error::report_broken_body;
pub use error::{BoxError, Error};
pub use error_kind::ErrorKind;
pub use inline_handler::InlineHandler;
pub(crate) use inline_handler::{InlineFn, contained};
pub(crate) use label::{KeptLabel, Label};
pub(crate) use origin::{Origin, ShedTerms};
pub(crate) use params::Params;
pub(crate) use parsed_request::ParsedRequest;
pub(crate) use reply::{ErrorHandler, Outcome, PlainOutput};
pub use reply::{Reply, Sent};
pub use request::Request;
pub use request_body::RequestBody;
pub use request_ext::RequestExt;
pub(crate) use spare_parts::keep_typed_map;
pub(crate) use tunnel::{
    OpenTunnel, TUNNEL_LOOKAHEAD, Tunnel, TunnelContext, attach_tunnel, take_tunnel,
};
