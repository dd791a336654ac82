//! A route's handler with middleware around it, and calling the whole.

mod async_next;
mod chain;

pub use async_next::AsyncNext;
pub(crate) use chain::{Handler, MiddlewareFn};
pub use chain::{InlineMiddleware, Next};
