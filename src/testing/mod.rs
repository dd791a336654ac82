//! The server's own code without a socket, for users' tests and for ours.

mod benchmarks;
mod client;

pub use benchmarks::{RouteTable, write_reply};
pub use client::{Session, TestClient};
