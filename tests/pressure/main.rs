//! The server under pressure, on real sockets, while a well-behaved client has to be served.
//!
//! These are the short forms. `tests/long.sh` sets `PRESSURE_FULL` for the full sizes.

#![cfg(feature = "tokio")]

#[path = "../common/mod.rs"]
mod common;

mod bound;
mod connections;
mod growth;
#[cfg(all(feature = "tls", feature = "http2", feature = "websocket"))]
mod live_bytes;
mod memory;
mod mixed;
mod scarcity;
mod soak;
mod subject;
mod witness;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

fn scaled<T>(short: T, full: T) -> T {
    if std::env::var_os("PRESSURE_FULL").is_some() { full } else { short }
}
