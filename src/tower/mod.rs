//! tower services and layers, and so axum and gRPC, as async handlers.

mod blocking;
mod body;
mod costs;
mod job;
mod layer;
mod pooled;
mod queueing;
mod service;
mod upgrade;

pub(crate) use layer::apply_layer;
pub use layer::{RouteBody, RouteService};
pub(crate) use service::{Mounted, peer_or_unspecified};
