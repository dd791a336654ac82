//! Finds a request body's bytes, and its end, in the connection's input (RFC 9112, 6.3).

use http::HeaderMap;

use super::chunked::{Announced, Framer};
use crate::config::Limits;
use crate::message::{BodyLength, Refusal};

pub(crate) enum Decoded<'a> {
    Data(&'a [u8]),
    /// The body is whole, with these trailers.
    End(Option<HeaderMap>),
    NeedMore,
}

#[derive(Debug)]
pub(crate) struct Decoder {
    /// Data before the next framing, or before the end.
    remaining: u64,
    framer: Option<Framer>,
}

impl Decoder {
    pub(crate) fn new(length: BodyLength) -> Self {
        match length {
            BodyLength::Exactly(remaining) => Self { remaining, framer: None },
            BodyLength::Unknown => Self { remaining: 0, framer: Some(Framer::default()) },
        }
    }

    /// How much data the framing has promised and not yet delivered.
    pub(crate) fn announced(&self) -> u64 {
        self.remaining
    }

    /// Consumes the next part from the front of `input`. Data is at most `most` bytes long.
    pub(crate) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        most: usize,
        limits: &Limits,
    ) -> Result<Decoded<'a>, Refusal> {
        if self.remaining == 0 {
            let Some(framer) = &mut self.framer else { return Ok(Decoded::End(None)) };
            match framer.advance(input, limits)? {
                None => return Ok(Decoded::NeedMore),
                Some(Announced::End(trailers)) => return Ok(Decoded::End(trailers)),
                Some(Announced::Chunk(size)) => self.remaining = size,
            }
        }
        let len = self.remaining.min(input.len().min(most) as u64);
        self.remaining -= len;
        let data = input.split_off(..len as usize).filter(|data| !data.is_empty());
        Ok(data.map_or(Decoded::NeedMore, Decoded::Data))
    }
}
