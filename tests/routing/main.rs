//! The router and what a handler reads of its request.

mod api;
#[path = "../common/mod.rs"]
mod common;
mod error_kinds;
mod misuse;
mod requests;
mod router;
