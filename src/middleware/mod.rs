//! A route's handler with middleware around it, and calling the whole.

mod async_next;
mod chain;
mod error_map;

pub use async_next::{AsyncMiddleware, AsyncNext};
pub(crate) use chain::{Handler, MiddlewareFn};
pub use chain::{InlineMiddleware, Next};
pub(crate) use error_map::ErrorMap;
