//! Building routes, putting middleware around them, and finding the one for a request.

#[cfg(feature = "tokio")]
mod async_chain;
#[cfg(feature = "tokio")]
mod async_middleware;
#[cfg(feature = "tokio")]
mod async_next;
#[cfg(feature = "tokio")]
mod async_routes;
mod builder;
mod compress;
mod middleware;
mod misses;
mod route;
mod short_paths;
mod shutdown;
mod spelling;
mod table;
mod wrapping;

#[cfg(feature = "tokio")]
pub use async_next::AsyncNext;
pub use builder::Router;
pub(crate) use builder::ShutdownWork;
pub use middleware::{InlineMiddleware, Next};
pub(crate) use route::{Route, RouteKind, Wrapping};
pub(crate) use table::Routes;
