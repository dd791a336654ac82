//! Finds a request body's bytes, and its end, in the connection's input.

use http::HeaderMap;

use super::Limits;
use super::chunked::{Announced, Framer};
use super::refusal::Refusal;
use crate::message::BodyLength;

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
    /// How much more the chunks may announce.
    allowed: u64,
    framer: Option<Framer>,
}

impl Decoder {
    pub(crate) fn new(length: BodyLength, limit: u64) -> Result<Self, Refusal> {
        match length {
            BodyLength::Exactly(len) if len > limit => Err(Refusal::TOO_LARGE),
            BodyLength::Exactly(remaining) => Ok(Self { remaining, allowed: 0, framer: None }),
            BodyLength::Chunked => {
                Ok(Self { remaining: 0, allowed: limit, framer: Some(Framer::default()) })
            }
        }
    }

    /// How much data is still to come, if that is known.
    pub(crate) fn remaining(&self) -> Option<u64> {
        self.framer.is_none().then_some(self.remaining)
    }

    /// Consumes the next piece from the front of `input`. Data is at most `most` bytes long.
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
                Some(Announced::Chunk(size)) => {
                    self.allowed = self.allowed.checked_sub(size).ok_or(Refusal::TOO_LARGE)?;
                    self.remaining = size;
                }
            }
        }
        let len = self.remaining.min(input.len().min(most) as u64);
        self.remaining -= len;
        let data = input.split_off(..len as usize).filter(|data| !data.is_empty());
        Ok(data.map_or(Decoded::NeedMore, Decoded::Data))
    }
}
