//! What the encoder of every coding does.

use std::io;

/// What an encoder does with the input that it holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flush {
    /// It may keep it.
    No,
    /// It writes out all of it, so that the client can decode all that was given so far.
    Sync,
    /// It writes out all of it, and ends the body.
    Finish,
}

pub(super) trait Encoder {
    /// Starts a body, which has `len` bytes if that is known.
    fn begin(&mut self, len: Option<u64>) -> io::Result<()>;

    /// Takes all of `input`, and appends to `out`.
    fn encode(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) -> io::Result<()>;
}
