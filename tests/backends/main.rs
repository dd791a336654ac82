//! What a backend has to get right, whatever is spoken over it. Every test runs on both.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "tokio")]
mod cuts;
#[cfg(feature = "tokio")]
mod departures;
mod draining;
mod flow;
mod rescue;
mod workers;
