//! What the encoder of every coding does.

use std::io;

/// What an encoder does with the input that it holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flush {
    /// The encoder may keep that input.
    No,
    /// The encoder writes it all out, so that the client can decode all that was given so far.
    Sync,
    /// The encoder writes it all out, and ends the body.
    Finish,
}

pub(super) trait Encoder {
    /// Starts a body, which has `len` bytes if that is known.
    fn begin(&mut self, len: Option<u64>) -> io::Result<()>;

    /// Takes all of `input`, and appends to `out`.
    fn encode(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) -> io::Result<()>;
}
