//! Building routes, and finding the one for a request.

mod builder;
mod cost;
mod entry;
mod misses;
mod redirect;
mod resource;
mod route;
mod routes;
mod short_paths;
mod spelling;
mod table;

pub use builder::Router;
pub(crate) use builder::ShutdownWork;
pub use redirect::redirect_to_https;
pub(crate) use route::{Route, RouteKind};
pub(crate) use routes::Routes;
pub(crate) use spelling::{file_form, has_one_form};
