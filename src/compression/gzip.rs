//! gzip, by zlib-rs. Choosing that through flate2 would choose it for the whole program.

use std::io;

use zlib_rs::{Deflate, DeflateConfig, DeflateFlush, Status};

use super::encoder::{Encoder, Flush};

/// zlib-rs's level 6 searches less than zlib's does, and gives larger output.
const LEVEL: i32 = 7;
/// The largest window, 32 KiB. Adding 16 asks for gzip's header and checksum.
const WINDOW_BITS: i32 = 15 + 16;

pub(super) struct Gzip(Deflate);

impl Default for Gzip {
    fn default() -> Self {
        let config = DeflateConfig { window_bits: WINDOW_BITS, ..DeflateConfig::new(LEVEL) };
        Self(Deflate::new_with_config(config))
    }
}

impl Encoder for Gzip {
    fn begin(&mut self, _len: Option<u64>) -> io::Result<()> {
        self.0.reset();
        Ok(())
    }

    fn encode(&mut self, mut input: &[u8], flush: Flush, out: &mut Vec<u8>) -> io::Result<()> {
        let flush = match flush {
            Flush::No => DeflateFlush::NoFlush,
            Flush::Sync => DeflateFlush::SyncFlush,
            Flush::Finish => DeflateFlush::Finish,
        };
        let mut buffer = [0; 4096];
        loop {
            let (read_before, written_before) = (self.0.total_in(), self.0.total_out());
            let status = self.0.compress(input, &mut buffer, flush);
            let status = status.map_err(|error| io::Error::other(error.as_str()))?;
            let written = (self.0.total_out() - written_before) as usize;
            input = &input[(self.0.total_in() - read_before) as usize..];
            out.extend_from_slice(&buffer[..written]);
            // zlib leaves room in the buffer only when it has done all that it was asked to.
            if status == Status::StreamEnd || written < buffer.len() {
                debug_assert!(input.is_empty());
                return Ok(());
            }
        }
    }
}
