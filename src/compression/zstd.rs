//! zstd, by its reference library.

use std::io;

use zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;
use zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use super::encoder::{Encoder, Flush};

const PARAMETERS: [CParameter; 5] = [
    CParameter::CompressionLevel(4),
    // The level's own window and tables are 2 MiB each, which every stream would hold.
    CParameter::WindowLog(17),
    CParameter::HashLog(17),
    CParameter::ChainLog(16),
    CParameter::ContentSizeFlag(false),
];

#[derive(Default)]
pub(super) struct Zstd(CCtx<'static>);

impl Encoder for Zstd {
    fn begin(&mut self, len: Option<u64>) -> io::Result<()> {
        self.0.reset(ResetDirective::SessionOnly).map_err(describe)?;
        for parameter in PARAMETERS {
            self.0.set_parameter(parameter).map_err(describe)?;
        }
        // A small body then gets small tables, which are quick to clear.
        self.0.set_pledged_src_size(len).map_err(describe)?;
        Ok(())
    }

    fn encode(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) -> io::Result<()> {
        let directive = match flush {
            Flush::No => Directive::ZSTD_e_continue,
            Flush::Sync => Directive::ZSTD_e_flush,
            Flush::Finish => Directive::ZSTD_e_end,
        };
        let mut input = InBuffer::around(input);
        let mut unwritten = 0;
        loop {
            out.reserve(unwritten.max(4096));
            let end = out.len();
            let mut output = OutBuffer::around_pos(out, end);
            let result = self.0.compress_stream2(&mut output, &mut input, directive);
            unwritten = result.map_err(describe)?;
            if unwritten == 0 && input.pos() == input.src.len() {
                return Ok(());
            }
        }
    }
}

fn describe(code: zstd_safe::ErrorCode) -> io::Error {
    io::Error::other(zstd_safe::get_error_name(code))
}
