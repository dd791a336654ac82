//! The codings that are compiled in, and the encoders that each thread keeps for them.

use std::io;

use super::encoder::{Encoder, Flush};
use super::spare::Spare;
use crate::message::ResponseCoding;

/// The most input that is compressed before other connections get their turn. It takes about a
/// millisecond.
pub(crate) const STEP: usize = 64 * 1024;

/// The codings that are compiled in, cheapest first.
pub(crate) const CODINGS: &[ResponseCoding] = &[
    #[cfg(feature = "zstd")]
    ResponseCoding::Zstd,
    #[cfg(feature = "brotli")]
    ResponseCoding::Brotli,
    #[cfg(any(feature = "gzip", feature = "files"))]
    ResponseCoding::Gzip,
];

thread_local! {
    /// One encoder of each coding.
    static SPARES: [Spare<Box<dyn Encoder>>; 3] = Default::default();
}

/// An encoder that has begun a body.
pub(super) fn take(coding: ResponseCoding, len: Option<u64>) -> io::Result<Box<dyn Encoder>> {
    let spare = SPARES.with(|spares| spares[coding as usize].take());
    let mut encoder = spare.unwrap_or_else(|| new(coding));
    encoder.begin(len)?;
    Ok(encoder)
}

/// Keeps an encoder whose body is finished for the next one, if the bound on memory allows.
pub(super) fn give_back(coding: ResponseCoding, encoder: Box<dyn Encoder>) {
    // Brotli's encoder cannot be used again.
    if coding == ResponseCoding::Brotli {
        return;
    }
    SPARES.with(|spares| spares[coding as usize].keep(encoder, memory_bound(coding)));
}

/// Frees the calling thread's spare encoders and decoder, and returns about how much that is.
pub(crate) fn free_spares() -> usize {
    let encoders: usize = SPARES.with(|spares| spares.iter().map(Spare::free).sum());
    encoders + super::gunzip::free_spare()
}

fn new(coding: ResponseCoding) -> Box<dyn Encoder> {
    match coding {
        #[cfg(feature = "zstd")]
        ResponseCoding::Zstd => Box::<super::zstd::Zstd>::default(),
        #[cfg(feature = "brotli")]
        ResponseCoding::Brotli => Box::<super::brotli::Brotli>::default(),
        #[cfg(any(feature = "gzip", feature = "files"))]
        ResponseCoding::Gzip => Box::<super::gzip::Gzip>::default(),
        #[allow(unreachable_patterns)]
        _ => unreachable!("only a coding that is compiled in is negotiated"),
    }
}

/// The most that an encoder holds, with a step's output. A test holds the crates to these figures.
pub(super) fn memory_bound(coding: ResponseCoding) -> usize {
    match coding {
        ResponseCoding::Zstd => 2048 * 1024,
        ResponseCoding::Brotli => 2560 * 1024,
        ResponseCoding::Gzip => 512 * 1024,
    }
}

/// Compresses a whole body, and appends it to `out`.
pub(crate) fn compress(coding: ResponseCoding, body: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = take(coding, Some(body.len() as u64))?;
    encoder.encode(body, Flush::Finish, out)?;
    give_back(coding, encoder);
    Ok(())
}
