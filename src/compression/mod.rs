//! Compressing a response, for the routes that ask.
//!
//! A new coding needs a file here, its entries in `codings.rs`, and its name in
//! `message/negotiation.rs`, since static files read `Accept-Encoding` too.
//!
//! Before the handler runs, [`negotiate`] picks a coding from the request. When the response's head
//! is ready, [`coding_for`] says whether that coding applies. A small body is then compressed
//! [at once](compress), and any other as a [`CompressedBody`].

#[cfg(feature = "brotli")]
mod brotli;
mod codings;
pub(crate) mod decoder;
mod encoder;
mod etag;
#[cfg_attr(not(feature = "gzip"), path = "no_gunzip.rs")]
mod gunzip;
#[cfg(any(feature = "gzip", feature = "files"))]
mod gzip;
mod policy;
mod spare;
mod stream;
#[cfg(feature = "files")]
mod unpacker;
#[cfg(feature = "zstd")]
mod zstd;

#[cfg(all(test, feature = "files"))]
pub(crate) use codings::CODINGS;
pub(crate) use codings::{STEP, compress, free_spares};
pub(crate) use etag::{OriginalTags, with_coding};
pub(crate) use policy::{MIN_LEN, forbids_transform, is_compressible};
pub(crate) use policy::{coding_for, mark_compressed, negotiate};
pub(crate) use stream::CompressedBody;
#[cfg(feature = "files")]
pub(crate) use unpacker::Unpacker;
