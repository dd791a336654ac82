//! What a real service needs: async handlers, streaming, tower, groups of routes and static files.

#![cfg(feature = "tokio")]

#[path = "../common/mod.rs"]
mod common;

mod bodies;
mod compression;
mod drop_in;
mod edges;
mod errors;
mod extensions;
mod files;
mod groups;
mod handlers;
#[cfg(feature = "tower")]
mod layers;
mod middleware;
mod mounting;
mod panics;
mod request_ids;
mod responses;
mod runtimes;
mod shutdown;
mod streaming;
mod support;
mod test_client;
mod tower;
mod upgrades;
