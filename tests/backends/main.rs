//! What a backend has to get right, whatever is spoken over it. Every test runs on both.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "tokio")]
mod cuts;
#[cfg(feature = "tokio")]
mod departures;
mod draining;
mod flow;
#[cfg(feature = "tokio")]
mod inline_tokio;
mod rescue;
mod workers;
