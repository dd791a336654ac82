//! A server's settings: the builder, the `CORELANE_` variables, and the checks on both.

pub(super) mod check;
pub(super) mod env;
pub(super) mod names;
mod operations;
pub(super) mod proxies;
#[cfg(feature = "tls")]
pub(super) mod tls_inheritance;
pub(super) mod values;
