//! Decoding a header block into records.

use http::Version;

use super::recent::RecentFields;
use super::static_table::ENTRIES;
use crate::message::{push_record, split_record};
use crate::proto::fields::field::{Field, Name};
use crate::proto::fields::{FieldDecoder, integer, literal};

/// Decodes one block.
pub(in crate::proto::h3) struct QpackDecoder<'a> {
    recent: &'a mut RecentFields,
    /// Which of those the next literal may repeat.
    place: usize,
}

impl<'a> QpackDecoder<'a> {
    #[inline(always)]
    pub(in crate::proto::h3) fn new(recent: &'a mut RecentFields) -> Self {
        Self { recent, place: 0 }
    }

    #[inline(never)]
    fn read_new_literal(&mut self, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Field> {
        let (whole, start) = (*block, records.len());
        let first = *block.split_off_first()?;
        let field = read_literal(first, block, records)?;
        // RFC 9204, 7.1.3: nothing may tell whether a later field equals a secret one.
        let is_secret = matches!(first, 0x30..0x40 | 0x70..0x80);
        let coded = &whole[..whole.len() - block.len()];
        if !is_secret && self.recent.keep(self.place, coded, &records[start..], field) {
            self.place += 1;
        }
        Some(field)
    }
}

/// Decodes a whole block. The values of headers lose the whitespace around them.
pub fn decode_fields(mut block: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut recent = RecentFields::default();
    let mut decoder = QpackDecoder::new(&mut recent);
    decoder.begin(&mut block)?;
    let mut fields = Vec::new();
    while let Some(&first) = block.first() {
        let mut record = Vec::new();
        decoder.next(&mut block, &mut record)?;
        let unwritten = || ENTRIES.get(usize::from(first & 0x3f)).map(|it| (it.name, it.value));
        let (name, value) = split_record(&mut &record[..]).or_else(unwritten)?;
        fields.push((name.to_vec(), value.to_vec()));
    }
    Some(fields)
}

impl FieldDecoder for QpackDecoder<'_> {
    const VERSION: Version = Version::HTTP_3;

    /// RFC 9204, 4.5.1: a block may require no entry, and its base must not be negative.
    #[inline(always)]
    fn begin(&mut self, block: &mut &[u8]) -> Option<()> {
        let &[0, base @ ..0x80] = block.split_off(..2)? else { return None };
        integer::read(base, 0x7f, block).map(drop)
    }

    #[inline(always)]
    fn next(&mut self, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Field> {
        // RFC 9204, 4.5.2 to 4.5.6: the first bits tell the representation.
        if *block.first()? < 0xc0 {
            let Some(field) = self.recent.recall(self.place, block, records) else {
                return self.read_new_literal(block, records);
            };
            self.place += 1;
            return Some(field);
        }
        match *block.split_off_first()? {
            0xd1 => Some(Field::Get),
            0xd4 => Some(Field::Post),
            0xd6 | 0xd7 => Some(Field::Scheme),
            first => {
                let entry = ENTRIES.get(integer::read(first, 0x3f, block)?)?;
                push_record(records, entry.name, entry.value);
                Some(Field::of(entry.meaning, entry.value))
            }
        }
    }
}

fn read_literal(first: u8, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Field> {
    let start = records.len();
    let name = match first {
        0x50..0x60 | 0x70..0x80 => {
            let entry = ENTRIES.get(integer::read(first, 0x0f, block)?)?;
            push_record(records, entry.name, b"");
            entry.meaning
        }
        0x20..0x40 => {
            push_record(records, b"", b"");
            let name_start = records.len();
            literal::read_string(first, 0x07, block, records)?;
            Name::of(&records[name_start..])
        }
        // Every other form refers to the dynamic table.
        _ => return None,
    };
    literal::read_value(name, start, block, records).map(|(field, _)| field)
}
