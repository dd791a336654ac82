//! Properties of the protocols, on generated input, with other crates as second opinions.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more cases.

#[path = "../common/mod.rs"]
mod common;
#[cfg(all(any(feature = "http2", feature = "http3"), feature = "tokio"))]
mod echo;
mod heads;
#[cfg(all(feature = "http2", feature = "tokio"))]
mod http2;
#[cfg(all(feature = "http3", feature = "tokio"))]
mod http3;
mod memory;
#[cfg(feature = "tokio")]
mod replies;
mod requests;
mod streams;
#[cfg(feature = "websocket")]
mod websocket;

use proptest::test_runner::{Config, RngSeed};

fn config() -> Config {
    let given = Config::default();
    let rng_seed =
        if given.rng_seed == RngSeed::Random { RngSeed::Fixed(9112) } else { given.rng_seed };
    Config { rng_seed, failure_persistence: None, ..given }
}
