//! What stands in for `gunzip.rs` without the feature `gzip`: there is no decoder.

use crate::message::BodyError;

pub(crate) const DECODER_SIZE: usize = 0;

pub(super) fn free_spare() -> usize {
    0
}

pub(crate) enum Decoder {}

impl Decoder {
    pub(super) fn new(_limit: u64) -> Option<Self> {
        None
    }

    pub(crate) fn step(&mut self, _input: &mut &[u8]) -> Result<Vec<u8>, BodyError> {
        match *self {}
    }

    pub(crate) fn finish(self) -> Result<(), BodyError> {
        match self {}
    }
}
