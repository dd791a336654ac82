//! Undoing a request's `Content-Encoding`.

use std::sync::Arc;

use http::StatusCode;

use crate::buffer::{MemoryAccount, Reservation};
use crate::message::{BodyError, Coding};

#[cfg(feature = "gzip")]
pub(crate) use gzip::Decoder;

/// What a 415 offers in `Accept-Encoding` (RFC 9110, 12.5.3).
pub(crate) const ACCEPTED: &str = if cfg!(feature = "gzip") { "gzip" } else { "identity" };

/// About what a decoder holds: its window of 32 KiB, its tables and its buffer.
pub(crate) const DECODER_SIZE: usize = 80 * 1024;

/// The decoder that a body needs, if any. It lets at most `limit` bytes out.
pub(crate) fn for_coding(coding: Coding, limit: u64) -> Result<Option<Box<Decoder>>, BodyError> {
    const UNSUPPORTED: BodyError = BodyError::new(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        "the request's Content-Encoding is not supported",
    );
    match coding {
        Coding::Identity => Ok(None),
        Coding::Gzip => Decoder::new(limit).map(Box::new).map(Some).ok_or(UNSUPPORTED),
        Coding::Other => Err(UNSUPPORTED),
    }
}

/// Counts the decoder, if there is one. Whoever owns the decoder keeps the result beside it.
pub(crate) fn reserve(
    decoder: Option<&Decoder>,
    memory: &Arc<MemoryAccount>,
) -> Option<Reservation> {
    decoder.map(|_| Reservation::for_input(DECODER_SIZE, memory))
}

#[cfg(feature = "gzip")]
mod gzip {
    use std::io::Write;

    use flate2::write::MultiGzDecoder;

    use super::{BodyError, StatusCode};

    const INVALID: BodyError =
        BodyError::new(StatusCode::BAD_REQUEST, "the request body is not complete, valid gzip");

    /// Deflate expands by 1,032 at most, so this bounds the output of one step near 256 KiB.
    const STEP: usize = 256;

    pub(crate) struct Decoder {
        inflater: MultiGzDecoder<Vec<u8>>,
        allowed: u64,
    }

    impl Decoder {
        pub(super) fn new(limit: u64) -> Option<Self> {
            Some(Self { inflater: MultiGzDecoder::new(Vec::new()), allowed: limit })
        }

        /// Decodes a bounded piece from the front of `input`, and leaves the rest there.
        pub(crate) fn step(&mut self, input: &mut &[u8]) -> Result<Vec<u8>, BodyError> {
            let piece = input.split_off(..input.len().min(STEP)).unwrap_or_default();
            self.inflater.write_all(piece).map_err(|_| INVALID)?;
            self.take()
        }

        /// Checks that the input was complete, and returns the last of the output.
        pub(crate) fn finish(&mut self) -> Result<Vec<u8>, BodyError> {
            self.inflater.try_finish().map_err(|_| INVALID)?;
            self.take()
        }

        fn take(&mut self) -> Result<Vec<u8>, BodyError> {
            let output = std::mem::take(self.inflater.get_mut());
            let allowed = self.allowed.checked_sub(output.len() as u64);
            self.allowed = allowed.ok_or(BodyError::TOO_LARGE)?;
            Ok(output)
        }
    }
}

/// Without the feature, there is none.
#[cfg(not(feature = "gzip"))]
pub(crate) enum Decoder {}

#[cfg(not(feature = "gzip"))]
impl Decoder {
    fn new(_limit: u64) -> Option<Self> {
        None
    }

    pub(crate) fn step(&mut self, _input: &mut &[u8]) -> Result<Vec<u8>, BodyError> {
        match *self {}
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<u8>, BodyError> {
        match *self {}
    }
}
