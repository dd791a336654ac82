//! tower services and layers, and so axum and gRPC.

#[cfg(feature = "grpc")]
mod grpc;
mod layer;
pub(crate) mod service;
mod upgrade;

pub use layer::{RouteBody, RouteService};
