//! The server as its users meet it: the router, the start, the variables and the examples.

mod api;
#[path = "../common/mod.rs"]
mod common;
mod examples;
mod pinning;
mod requests;
mod router;
mod seccomp;
mod start;
