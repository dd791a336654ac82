//! Building routes, and finding the one for a request.

mod builder;
mod entry;
mod misses;
mod resource;
mod route;
mod short_paths;
mod spelling;
mod table;

pub use builder::Router;
pub(crate) use builder::ShutdownWork;
pub(crate) use route::{Route, RouteKind};
pub(crate) use spelling::{file_form, has_one_form};
pub(crate) use table::Routes;
