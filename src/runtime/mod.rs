//! What joins a worker to tokio and to the libraries that run on it.

#[cfg(feature = "grpc")]
mod grpc;
mod host;
#[cfg(feature = "tower")]
mod layer;
#[cfg(feature = "tower")]
pub(crate) mod tower;
#[cfg(feature = "tower")]
mod upgrade;

pub(crate) use host::{host, runtime};
#[cfg(feature = "tower")]
pub use layer::{RouteBody, RouteService};
pub(crate) use tokio::runtime::LocalRuntime as Runtime;
