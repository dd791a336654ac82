//! Building routes, putting middleware around them, and finding the one for a request.

#[cfg(feature = "tokio")]
mod async_routes;
mod builder;
mod compress;
mod misses;
mod route;
mod short_paths;
mod shutdown;
mod spelling;
mod table;

pub use builder::Router;
pub use route::Next;
pub(crate) use route::{Route, RouteKind};
pub(crate) use shutdown::ShutdownWork;
pub(crate) use table::Routes;
