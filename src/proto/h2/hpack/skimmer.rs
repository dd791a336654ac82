//! Reading a header block that there is no room for, only to keep the table in step.

use super::{HpackDecoder, TABLE_SIZE, integer};
use crate::proto::h2::field::Field;

/// Strings that are longer than this cannot fit the table, even with Huffman's longest codes.
const LONGEST_ENTRY: usize = TABLE_SIZE * 30 / 8;

/// An integer that has not ended after so many bytes is corrupt.
const LONGEST_INTEGER: usize = 6;

/// Takes a block in pieces, and holds no more of it than one entry of the table.
#[derive(Default)]
pub(in crate::proto::h2) struct Skimmer {
    /// The start of a field that may enter the table.
    unread: Vec<u8>,
    /// What is left of a string that is passed over.
    string_left: usize,
    /// That string is a name, so its value is passed over too.
    value_follows: bool,
    /// The request's method is HEAD, so its answer has no body.
    pub(in crate::proto::h2) is_head: bool,
    /// What the fields that were read have decoded to.
    pub(in crate::proto::h2) decoded: usize,
}

/// How a field starts.
enum Start {
    /// It takes this many bytes.
    Small(usize),
    /// It is too large for the table. The string that makes it so has this start and length.
    Large { is_added: bool, is_name: bool, start: usize, len: usize },
}

enum Stop {
    Unfinished,
    Corrupt,
}

impl Skimmer {
    pub(in crate::proto::h2) fn held_bytes(&self) -> usize {
        self.unread.capacity()
    }

    pub(in crate::proto::h2) fn is_between_fields(&self) -> bool {
        self.unread.is_empty() && self.string_left == 0 && !self.value_follows
    }

    /// Fails if the block is corrupt. It stops early once more than `most` has been decoded.
    pub(in crate::proto::h2) fn read(
        &mut self,
        piece: &[u8],
        most: usize,
        decoder: &mut HpackDecoder,
    ) -> Option<()> {
        let bytes = [&std::mem::take(&mut self.unread), piece].concat();
        let (mut rest, mut record) = (&bytes[..], Vec::new());
        while !rest.is_empty() && self.decoded <= most {
            match self.step(rest, &mut record, decoder) {
                Ok(used) => rest = &rest[used..],
                Err(Stop::Unfinished) => {
                    self.unread = rest.to_vec();
                    break;
                }
                Err(Stop::Corrupt) => return None,
            }
        }
        Some(())
    }

    /// Reads one thing from the front of `input`, and returns its length.
    fn step(
        &mut self,
        input: &[u8],
        record: &mut Vec<u8>,
        decoder: &mut HpackDecoder,
    ) -> Result<usize, Stop> {
        if self.string_left > 0 {
            let passed = self.string_left.min(input.len());
            self.string_left -= passed;
            return Ok(passed);
        }
        if self.value_follows {
            let (len, start) = read_integer(0x7f, input, 0)?;
            self.string_left = len;
            self.value_follows = false;
            return Ok(start);
        }
        match measure(input)? {
            Start::Small(len) => {
                let field = input.get(..len).ok_or(Stop::Unfinished)?;
                self.decode(field, record, decoder).ok_or(Stop::Corrupt)?;
                Ok(len)
            }
            Start::Large { is_added, is_name, start, len } => {
                if is_added {
                    decoder.empty_table();
                }
                self.string_left = len;
                self.value_follows = is_name;
                Ok(start)
            }
        }
    }

    fn decode(
        &mut self,
        mut field: &[u8],
        record: &mut Vec<u8>,
        decoder: &mut HpackDecoder,
    ) -> Option<()> {
        decoder.begin(&mut field)?;
        if !field.is_empty() {
            record.clear();
            let field = decoder.next(&mut field, record)?;
            self.is_head |= field == Field::OtherMethod && record.ends_with(b":methodHEAD");
            self.decoded += record.len();
        }
        Some(())
    }
}

/// Reads the lengths of the field at the front of `input`.
fn measure(input: &[u8]) -> Result<Start, Stop> {
    let (mask, is_literal, is_added) = match input[0] {
        0x80.. => (0x7f, false, false),
        0x40.. => (0x3f, true, true),
        0x20.. => (0x1f, false, false),
        _ => (0x0f, true, false),
    };
    let (index, mut end) = read_integer(mask, input, 0)?;
    let strings = if is_literal { 1 + usize::from(index == 0) } else { 0 };
    let mut strings_len = 0;
    for following in (0..strings).rev() {
        let (len, start) = read_integer(0x7f, input, end)?;
        strings_len += len;
        if strings_len > LONGEST_ENTRY {
            return Ok(Start::Large { is_added, is_name: following > 0, start, len });
        }
        end = start + len;
    }
    Ok(Start::Small(end))
}

/// Returns the integer at `start`, and where it ends.
fn read_integer(mask: u8, input: &[u8], start: usize) -> Result<(usize, usize), Stop> {
    let (&first, mut rest) =
        input.get(start..).and_then(<[u8]>::split_first).ok_or(Stop::Unfinished)?;
    match integer::read(first, mask, &mut rest) {
        Some(value) => Ok((value, input.len() - rest.len())),
        None if input.len() < start + LONGEST_INTEGER => Err(Stop::Unfinished),
        None => Err(Stop::Corrupt),
    }
}
