//! Building routes, putting middleware around them, and finding the one for a request.

#[cfg(feature = "tokio")]
mod async_middleware;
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

#[cfg(feature = "tokio")]
pub use async_middleware::AsyncNext;
pub use builder::Router;
pub use middleware::{InlineMiddleware, Next};
pub(crate) use route::{Route, RouteKind, Wrapping};
pub(crate) use shutdown::ShutdownWork;
pub(crate) use table::Routes;
