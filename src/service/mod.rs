//! A request's life, written once for every protocol: routing, the call, the body's limits and
//! deadlines, errors, the response's length, the counters and the access log.
//!
//! A protocol gives each request's head to [`serve`], with a [`Responder`] that encodes the
//! response. A request that cannot be finished in that call comes back as an [`Exchange`], which
//! the protocol feeds with body and advances until it is done.
//!
//! Nothing here touches a socket, and the time comes from the worker's budget.

mod call;
mod collector;
mod compress;
mod context;
mod dispatch;
mod entry;
mod exchange;
mod recv_body;
mod request_log;
mod respond;
mod responder;
mod send_body;
mod stage;
mod state;
mod tasks;
mod timing;

pub(crate) use context::ConnContext;
pub(crate) use entry::{refuse, serve};
pub(crate) use exchange::{Exchange, Progress};
pub(crate) use request_log::RequestLine;
pub(crate) use responder::Responder;
pub(crate) use state::Service;
pub(crate) use tasks::{HandlerTask, Tasks};

/// The largest trailer section. It is small because trailers are never refused for lack of memory.
pub(crate) const MAX_TRAILERS: usize = 8 * 1024;
