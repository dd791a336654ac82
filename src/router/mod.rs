//! Building routes, putting middleware around them, and finding the one for a request.

#[cfg(feature = "tokio")]
mod async_routes;
mod builder;
mod short_paths;
mod table;

pub use builder::{Next, Router};
pub(crate) use table::{Route, Routes};
