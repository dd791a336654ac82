//! Undoes the coding of a precompressed file. It accepts only what browsers do.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use zlib_rs::{Inflate, InflateFlush, Status};

use crate::message::ResponseCoding;

/// The largest window, 32 KiB. Adding 16 asks for gzip's header and checksum.
const GZIP_WINDOW_BITS: u8 = 15 + 16;

/// RFC 9659, 3: a client need not take a window of more than 8 MiB.
const ZSTD_WINDOW_BITS: u32 = 23;

/// About what a decoder holds besides its window.
const TABLES_SIZE: usize = 256 * 1024;

pub(crate) struct Unpacker {
    decoder: Decoder,
    is_at_end: bool,
}

enum Decoder {
    #[cfg(feature = "zstd")]
    Zstd(zstd_safe::DCtx<'static>),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Gzip(Inflate),
}

impl Unpacker {
    pub(crate) fn knows(coding: ResponseCoding) -> bool {
        coding != ResponseCoding::Zstd || cfg!(feature = "zstd")
    }

    /// About the most that it takes to unpack `len` bytes.
    pub(crate) fn memory(coding: ResponseCoding, len: u64) -> usize {
        let window: u64 = match coding {
            ResponseCoding::Zstd => 1 << ZSTD_WINDOW_BITS,
            ResponseCoding::Brotli => 16 << 20,
            ResponseCoding::Gzip => 32 << 10,
        };
        window.min(len) as usize + TABLES_SIZE
    }

    /// `None` unless this build [knows](Self::knows) the coding.
    pub(crate) fn new(coding: ResponseCoding) -> Option<Self> {
        let decoder = match coding {
            #[cfg(feature = "zstd")]
            ResponseCoding::Zstd => {
                let mut zstd = zstd_safe::DCtx::try_create()?;
                zstd.set_parameter(zstd_safe::DParameter::WindowLogMax(ZSTD_WINDOW_BITS)).ok()?;
                Decoder::Zstd(zstd)
            }
            #[cfg(not(feature = "zstd"))]
            ResponseCoding::Zstd => return None,
            ResponseCoding::Brotli => {
                let heap = StandardAlloc::default();
                Decoder::Brotli(Box::new(BrotliState::new_strict(heap, heap, heap)))
            }
            ResponseCoding::Gzip => Decoder::Gzip(Inflate::new(true, GZIP_WINDOW_BITS)),
        };
        Some(Self { decoder, is_at_end: false })
    }

    /// Whether the input so far is a whole stream, all of which has been put out.
    pub(crate) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Unpacks from the front of `input`, and returns how much of `output` that has filled. It is
    /// zero once more input is needed, and `None` if the input is not valid.
    pub(crate) fn unpack(&mut self, input: &mut &[u8], output: &mut [u8]) -> Option<usize> {
        while !(self.is_at_end && input.is_empty()) {
            let (read, written) = self.step(input, output)?;
            *input = &input[read..];
            if written > 0 || input.is_empty() {
                return Some(written);
            } else if read == 0 {
                return None;
            }
        }
        Some(0)
    }

    /// Returns how much it has read, and how much it has written.
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize)> {
        match &mut self.decoder {
            #[cfg(feature = "zstd")]
            Decoder::Zstd(zstd) => {
                let mut input = zstd_safe::InBuffer::around(input);
                let mut output = zstd_safe::OutBuffer::around(output);
                self.is_at_end = zstd.decompress_stream(&mut output, &mut input).ok()? == 0;
                Some((input.pos(), output.pos()))
            }
            // zstd may have several frames, but browsers ignore a second member of gzip.
            _ if self.is_at_end => None,
            Decoder::Brotli(brotli) => {
                let (mut read, mut written) = (0, 0);
                let result = BrotliDecompressStream(
                    &mut input.len(),
                    &mut read,
                    input,
                    &mut output.len(),
                    &mut written,
                    output,
                    &mut 0,
                    brotli,
                );
                self.is_at_end = matches!(result, BrotliResult::ResultSuccess);
                (!matches!(result, BrotliResult::ResultFailure)).then_some((read, written))
            }
            Decoder::Gzip(gzip) => {
                let (read, written) = (gzip.total_in(), gzip.total_out());
                let status = gzip.decompress(input, output, InflateFlush::NoFlush).ok()?;
                self.is_at_end = status == Status::StreamEnd;
                Some(((gzip.total_in() - read) as usize, (gzip.total_out() - written) as usize))
            }
        }
    }
}
