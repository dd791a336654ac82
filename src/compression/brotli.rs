//! Brotli. Its encoder cannot be reset, so each body gets a new one.

use std::io::{self, Write};

use brotli::CompressorWriter;

use super::encoder::{Encoder, Flush};

/// Higher qualities are for files that are compressed ahead of time.
const QUALITY: u32 = 4;
/// The usual window is 4 MiB, and each stream would hold twice that.
const WINDOW_BITS: u32 = 16;
const BUFFER_SIZE: usize = 4096;

/// The writer is there from the start of a body to its end.
#[derive(Default)]
pub(super) struct Brotli(Option<CompressorWriter<Vec<u8>>>);

impl Encoder for Brotli {
    fn begin(&mut self, _len: Option<u64>) -> io::Result<()> {
        self.0 = Some(CompressorWriter::new(Vec::new(), BUFFER_SIZE, QUALITY, WINDOW_BITS));
        Ok(())
    }

    fn encode(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) -> io::Result<()> {
        let writer = self.0.as_mut().expect("a body has begun");
        writer.write_all(input)?;
        if flush == Flush::Sync {
            writer.flush()?;
        }
        out.append(writer.get_mut());
        if let Some(writer) = self.0.take_if(|_| flush == Flush::Finish) {
            out.append(&mut writer.into_inner());
        }
        Ok(())
    }
}
