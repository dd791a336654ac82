//! A thread-per-core HTTP server for Linux, on io_uring or epoll.
//!
//! ```no_run
//! use corelane::{Router, Server, ServerError};
//!
//! fn main() -> Result<(), ServerError> {
//!     Server::from_env()?.handle_signals().serve(|_worker| {
//!         Router::new().get("/hello/{name}", |req, reply| reply.display(req.param("name")?))
//!     })
//! }
//! ```
//!
//! A [`Server`] runs one worker on each CPU. Each worker builds its own [`Router`], and shares
//! nothing with the others. A [`TestClient`] tries a router without a socket.
//!
//! | feature | adds |
//! |---|---|
//! | `tokio` | async handlers, and streaming both ways |
//! | `tower` | tower layers, and tower services such as an axum `Router` |
//! | `axum` | `corelane::serve`, which takes the place of `axum::serve` |
//! | `gzip` | requests with `Content-Encoding: gzip`, and gzip for `Router::compress` |
//! | `brotli`, `zstd` | those codings for `Router::compress` |
//! | `files` | static files |
//! | `tls` | TLS 1.2 and 1.3 |
//! | `http2` | HTTP/2 |
//! | `http3` | HTTP/3, for a server that turns it on |
//! | `grpc` | gRPC services, such as those of tonic |
//! | `websocket` | WebSocket |
//! | `cli` (default) | the `corelane` command; a library turns it off with `default-features = false` |
//!
//! The crate logs through [`log`], from a thread of its own, so that a logger that blocks holds up
//! no worker. It installs no logger, allocator or signal handler, and reads no `CORELANE_`
//! variable, unless it is asked to.
//!
//! # Stability
//!
//! A program that follows one release's docs keeps working in the next, apart from the upgrade steps
//! in the changelog. That does not cover the text of errors and log lines, `Debug` output, what these
//! pages hide, such as the module `internal`, or the oldest Rust that builds the crate.
//!
//! The API has types and traits of http 1, http-body 1, bytes 1, serde 1, futures-core 0.3,
//! futures-sink 0.3, tower-service 0.3, tower-layer 0.3, axum 0.8 and rustls 0.23. Async handlers run
//! on tokio 1, and a tower service gets the `OnUpgrade` of hyper 1.

#![cfg_attr(docsrs, feature(doc_cfg))]
// A build that lacks a feature still compiles the plumbing for it. The full build finds dead code.
#![cfg_attr(
    not(all(
        feature = "axum",
        feature = "brotli",
        feature = "cli",
        feature = "grpc",
        feature = "gzip",
        feature = "http3",
        feature = "tls",
        feature = "websocket",
        feature = "zstd"
    )),
    allow(dead_code, unused_imports)
)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("corelane runs only on Linux, on x86-64 and aarch64");

mod backend;
mod buffer;
mod compression;
mod config;
#[cfg(feature = "files")]
mod files;
mod handler;
mod host;
mod json;
mod logging;
mod message;
mod metrics;
mod middleware;
mod proto;
mod router;
#[cfg_attr(not(feature = "tokio"), path = "runtime/no_tokio.rs")]
mod runtime;
mod server;
mod service;
#[cfg(all(test, feature = "tokio"))]
mod simulation;
mod state;
mod sys;
mod testing;
#[cfg(feature = "tower")]
mod tower;
mod transport;
#[cfg(feature = "websocket")]
pub mod websocket;
mod worker;

pub use bytes::Bytes;
pub use config::Limits;
#[cfg(feature = "files")]
pub use files::Files;
pub use handler::{BoxError, Error, ErrorKind, InlineHandler, Reply, Request, Sent};
pub use http::{self, Method, StatusCode};
pub use message::{ConnectionInfo, PeerCredentials};
pub use middleware::{InlineMiddleware, Next};
pub use router::{Router, redirect_to_https};
pub use server::api::*;
pub use testing::{TestBody, TestClient};
#[cfg(feature = "tower")]
pub use tower::{RouteBody, RouteService};
#[cfg(feature = "tls")]
pub use transport::Tls;
#[cfg(feature = "tokio")]
pub use {
    handler::response::{self, ResponseExt},
    handler::{AsyncHandler, AsyncHandlerFn, Body, RequestBody, RequestExt},
    http_body,
    message::BodyError,
    middleware::{AsyncMiddleware, AsyncNext},
};

/// Internals for the tests, the benchmarks, the fuzz targets and the command. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::backend::probe_io_uring;
    pub use crate::proto::h1::{check_fast_path, head_length};
    #[cfg(feature = "http2")]
    pub use crate::proto::h2::{HpackDecoder, HpackEncoder};
    pub use crate::server::internal::*;
    pub use crate::testing::{RouteTable, Session, write_reply};
    pub use crate::transport::read_proxy_header;

    /// Static files' parsers.
    #[cfg(feature = "files")]
    pub mod files {
        pub use crate::files::path::decode;
        pub use crate::files::range::{Selection, select};
    }

    /// HTTP/3's frames and its header compression.
    #[cfg(feature = "http3")]
    pub mod http3 {
        pub use crate::proto::h3::{FrameReader, Piece, decode_fields, encode_fields};
    }

    /// A machine as data.
    pub mod host {
        pub use crate::host::*;
    }
}

/// The manual's samples are compiled with the tests, so that they cannot rot.
#[cfg(all(doctest, feature = "files", feature = "tls", feature = "axum", feature = "websocket"))]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal),*) => {$(
            #[doc = include_str!($path)]
            struct $name;
        )*};
    }

    pages! {
        Readme "../README.md",
        Axum "../docs/axum.md",
        Configuration "../docs/configuration.md",
        Deployment "../docs/deployment.md",
        Monitoring "../docs/monitoring.md",
        Files "../docs/files.md",
        Handlers "../docs/handlers.md",
        Middleware "../docs/middleware.md",
        Overload "../docs/overload.md",
        Protocols "../docs/protocols.md",
        Sites "../docs/sites.md"
    }
}
