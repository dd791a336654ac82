//! The server's own code without a socket, for users' tests and for ours.

mod benchmarks;
mod client;
mod connection;
mod session;
mod wire;

pub use benchmarks::{RouteTable, write_reply};
pub use client::{TestBody, TestClient};
pub use session::Session;
