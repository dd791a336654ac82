//! The codings that are compiled in, and the encoders that each thread keeps for them.

use std::cell::RefCell;
use std::io;

use super::encoder::{Encoder, Flush};
use crate::buffer::{Allowance, MemoryBound};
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
    /// One encoder of each coding. Making one costs more than compressing a small body does.
    static SPARES: [RefCell<Spare>; 3] = Default::default();
}

#[derive(Default)]
struct Spare {
    encoder: Option<Box<dyn Encoder>>,
    /// It stays while the encoder is in use, so that a request does not touch the bound.
    allowance: Option<Allowance>,
}

/// An encoder that has begun a body.
pub(super) fn take(coding: ResponseCoding, len: Option<u64>) -> io::Result<Box<dyn Encoder>> {
    let spare = SPARES.with(|spares| spares[coding as usize].borrow_mut().encoder.take());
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
    SPARES.with(|spares| {
        let spare = &mut *spares[coding as usize].borrow_mut();
        if spare.allowance.is_none()
            && let Some(bound) = MemoryBound::current()
        {
            let mut allowance = Allowance::new(&bound);
            if !allowance.try_grow(memory_bound(coding)) {
                return;
            }
            spare.allowance = Some(allowance);
        }
        spare.encoder = Some(encoder);
    });
}

/// Frees the calling thread's spare encoders, and returns about how much that is.
pub(crate) fn free_spare_encoders() -> usize {
    let free = |spare: &RefCell<Spare>| spare.take().allowance.map_or(0, |share| share.bytes());
    SPARES.with(|spares| spares.iter().map(free).sum())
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
