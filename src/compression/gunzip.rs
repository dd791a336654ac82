//! Undoing gzip (RFC 1952). zlib-rs can use an inflater again only for bare deflate data, so the
//! framing around that is read here.

use http::StatusCode;
use zlib_rs::crc32::crc32;
use zlib_rs::{Inflate, InflateFlush, Status};

use super::spare::Spare;
use crate::message::BodyError;

const INVALID: BodyError =
    BodyError::new(StatusCode::BAD_REQUEST, "the request body is not complete, valid gzip");

/// About what a decoder holds: its window of 32 KiB and its tables.
pub(crate) const DECODER_SIZE: usize = 48 * 1024;

/// A step ends with the first output beyond this.
const STEP: usize = 32 * 1024;

/// How a member begins: two magic bytes, and the number of deflate.
const START: [u8; 3] = [0x1f, 0x8b, 8];
const RESERVED_FLAGS: u8 = 0xe0;

/// The optional parts of a header in their order, each with its flag.
const OPTIONS: [(u8, Part); 4] =
    [(4, Part::ExtraLength), (8, Part::Text), (16, Part::Text), (2, Part::HeaderSum)];

thread_local! {
    static SPARE: Spare<Inflate> = Spare::default();
}

pub(super) fn free_spare() -> usize {
    SPARE.with(Spare::free)
}

/// What comes next in a member. A body is one member or more.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Header,
    ExtraLength,
    /// So many more bytes of the extra field.
    Extra(u16),
    /// A file's name or a comment, up to a zero.
    Text,
    HeaderSum,
    Data,
    Trailer,
}

pub(crate) struct Decoder {
    inflater: Inflate,
    part: Part,
    /// The flags of the optional parts that are still to come.
    flags: u8,
    /// What has come of a part with a fixed length.
    field: [u8; 10],
    filled: usize,
    /// The checksum of the header so far, and then of the output.
    sum: u32,
    has_member: bool,
    allowed: u64,
}

impl Decoder {
    pub(super) fn new(limit: u64) -> Option<Self> {
        Some(Self {
            inflater: SPARE.with(Spare::take).unwrap_or_else(|| Inflate::new(false, 15)),
            part: Part::Header,
            flags: 0,
            field: [0; 10],
            filled: 0,
            sum: 0,
            has_member: false,
            allowed: limit,
        })
    }

    /// Decodes a bounded piece from the front of `input`, and leaves the rest there.
    pub(crate) fn step(&mut self, input: &mut &[u8]) -> Result<Vec<u8>, BodyError> {
        let mut output = Vec::new();
        while !input.is_empty() && output.len() < STEP {
            if self.part == Part::Data {
                self.inflate(input, &mut output)?;
            } else {
                self.read_framing(input)?;
            }
        }
        self.allowed = self.allowed.checked_sub(output.len() as u64).ok_or(BodyError::TOO_LARGE)?;
        Ok(output)
    }

    /// Checks that the input was complete.
    pub(crate) fn finish(self) -> Result<(), BodyError> {
        SPARE.with(|spare| spare.keep(self.inflater, DECODER_SIZE));
        let is_complete = self.has_member && self.part == Part::Header && self.filled == 0;
        if is_complete { Ok(()) } else { Err(INVALID) }
    }

    fn inflate(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<(), BodyError> {
        let mut buffer = [0; 4096];
        loop {
            let (read_before, written_before) =
                (self.inflater.total_in(), self.inflater.total_out());
            let status = self.inflater.decompress(input, &mut buffer, InflateFlush::NoFlush);
            let status = status.map_err(|_| INVALID)?;
            *input = &input[(self.inflater.total_in() - read_before) as usize..];
            let written = (self.inflater.total_out() - written_before) as usize;
            self.sum = crc32(self.sum, &buffer[..written]);
            output.extend_from_slice(&buffer[..written]);
            if status == Status::StreamEnd {
                self.part = Part::Trailer;
                return Ok(());
            }
            // With a full buffer the inflater may hold more output, even if it has taken all input.
            if written < buffer.len() || !input.is_empty() {
                return Ok(());
            }
        }
    }

    /// Reads up to the end of the present part.
    fn read_framing(&mut self, input: &mut &[u8]) -> Result<(), BodyError> {
        let wanted = match self.part {
            Part::Header => 10 - self.filled,
            Part::ExtraLength | Part::HeaderSum => 2 - self.filled,
            Part::Trailer => 8 - self.filled,
            Part::Extra(left) => left.into(),
            Part::Text => input.iter().position(|&byte| byte == 0).map_or(usize::MAX, |at| at + 1),
            Part::Data => unreachable!("the inflater reads the data"),
        };
        let bytes = input.split_off(..wanted.min(input.len())).unwrap_or_default();
        if !matches!(self.part, Part::HeaderSum | Part::Trailer) {
            self.sum = crc32(self.sum, bytes);
        }
        match &mut self.part {
            Part::Extra(left) => *left -= bytes.len() as u16,
            Part::Text => {}
            _ => {
                self.field[self.filled..][..bytes.len()].copy_from_slice(bytes);
                self.filled += bytes.len();
            }
        }
        if bytes.len() == wanted {
            self.filled = 0;
            self.part = self.end_part()?;
        }
        Ok(())
    }

    /// Checks the part that is complete, and returns the next.
    fn end_part(&mut self) -> Result<Part, BodyError> {
        let (field, sum) = (self.field, self.sum.to_le_bytes());
        match self.part {
            Part::Header if field[..3] != START || field[3] & RESERVED_FLAGS != 0 => {
                return Err(INVALID);
            }
            Part::Header => self.flags = field[3],
            Part::ExtraLength => return Ok(Part::Extra(u16::from_le_bytes([field[0], field[1]]))),
            Part::HeaderSum if field[..2] != sum[..2] => return Err(INVALID),
            Part::Trailer => {
                let len = (self.inflater.total_out() as u32).to_le_bytes();
                (self.sum, self.has_member) = (0, true);
                let is_right = field[..4] == sum && field[4..8] == len;
                return if is_right { Ok(Part::Header) } else { Err(INVALID) };
            }
            _ => {}
        }
        if let Some(&(flag, part)) = OPTIONS.iter().find(|(flag, _)| self.flags & flag != 0) {
            self.flags &= !flag;
            return Ok(part);
        }
        self.sum = 0;
        self.inflater.reset(false);
        Ok(Part::Data)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use flate2::read::MultiGzDecoder;
    use flate2::{Compress, Compression, FlushCompress, GzBuilder};

    use super::*;

    fn pack(header: GzBuilder, text: &[u8]) -> Vec<u8> {
        let mut encoder = header.write(Vec::new(), Compression::default());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    /// The body, if it is valid, when it arrives in pieces of `size` bytes.
    fn unpack(packed: &[u8], size: usize) -> Option<Vec<u8>> {
        let (mut decoder, mut text) = (Decoder::new(u64::MAX)?, Vec::new());
        for mut piece in packed.chunks(size) {
            while !piece.is_empty() {
                let output = decoder.step(&mut piece).ok()?;
                assert!(output.len() <= 2 * STEP);
                text.extend(output);
            }
        }
        decoder.finish().ok().map(|()| text)
    }

    /// Three members, whose headers have every optional part.
    fn members() -> Vec<u8> {
        let full = GzBuilder::new().extra([0, 1, 0]).filename("bid.json").comment("");
        let mut summed = pack(GzBuilder::new().extra([]), b"two");
        summed[3] |= 2;
        let sum = crc32(0, &summed[..12]).to_le_bytes();
        summed.splice(12..12, [sum[0], sum[1]]);
        [pack(full, b"one, one, one, "), pack(GzBuilder::new(), b""), summed].concat()
    }

    #[test]
    fn body_is_the_same_however_it_is_split() {
        let zeros = vec![0; 1 << 20];
        let packed = pack(GzBuilder::new(), &zeros);
        for size in (1..20).chain([usize::MAX]) {
            assert_eq!(unpack(&members(), size).unwrap(), b"one, one, one, two");
            assert!(unpack(&packed, size).unwrap() == zeros);
        }
    }

    #[test]
    fn damage_is_judged_as_flate2_judges_it() {
        let whole = members();
        let cut = (1..whole.len()).map(|len| whole[..len].to_vec());
        let flipped = (0..whole.len() * 8).map(|bit| {
            let mut packed = whole.clone();
            packed[bit / 8] ^= 1 << (bit % 8);
            packed
        });
        for packed in cut.chain(flipped).chain([[&whole[..], b"more"].concat()]) {
            let mut text = Vec::new();
            let expected = MultiGzDecoder::new(&packed[..]).read_to_end(&mut text).map(|_| text);
            assert_eq!(unpack(&packed, 7), expected.ok(), "{packed:?}");
        }
        assert_eq!(unpack(b"", 1), None);
    }

    #[test]
    fn body_cannot_refer_to_the_one_before_it() {
        let (mut deflater, text) = (Compress::new(Compression::best(), false), b"a secret phrase");
        let mut data = Vec::with_capacity(100);
        deflater.compress_vec(text, &mut data, FlushCompress::Sync).unwrap();
        data.clear();
        deflater.compress_vec(text, &mut data, FlushCompress::Finish).unwrap();

        let first = pack(GzBuilder::new(), text);
        assert_eq!(unpack(&first, 12).unwrap(), text);
        let second = [&first[..10], &data].concat();
        assert!(Decoder::new(100).unwrap().step(&mut &second[..]).is_err());
    }
}
