//! Undoing a request's `Content-Encoding`.

use std::sync::Arc;

use http::StatusCode;

use crate::buffer::{MemoryAccount, Reservation};
use crate::message::{BodyError, Coding};

pub(crate) use super::gunzip::{DECODER_SIZE, Decoder};

/// What a 415 offers in `Accept-Encoding` (RFC 9110, 12.5.3).
pub(crate) const ACCEPTED: &str = if cfg!(feature = "gzip") { "gzip" } else { "identity" };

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
