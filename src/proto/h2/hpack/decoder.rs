//! Decoding a header block into records.

use http::Version;

use super::dynamic_table::{DynamicTable, ENTRY_OVERHEAD, TABLE_SIZE};
use super::static_table::{ENTRIES, FIRST_DYNAMIC};
use crate::message::{push_record, split_record};
use crate::proto::fields::field::{Field, Name};
use crate::proto::fields::{FieldDecoder, integer, literal};

/// Decodes the header blocks of one connection. After a failure it is of no further use.
#[derive(Debug)]
pub struct HpackDecoder {
    table: DynamicTable,
}

impl Default for HpackDecoder {
    fn default() -> Self {
        Self { table: DynamicTable::new() }
    }
}

impl HpackDecoder {
    /// Decodes a whole block. The values of headers lose the whitespace around them.
    pub fn decode(&mut self, mut block: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
        self.begin(&mut block)?;
        let mut fields = Vec::new();
        while !block.is_empty() {
            let mut record = Vec::new();
            let index = usize::from(block[0] & 0x7f);
            self.next(&mut block, &mut record)?;
            let unwritten = || ENTRIES.get(index - 1).map(|entry| (entry.name, entry.value));
            let (name, value) = split_record(&mut &record[..]).or_else(unwritten)?;
            fields.push((name.to_vec(), value.to_vec()));
        }
        Some(fields)
    }

    #[inline(always)]
    fn indexed(&self, index: usize, records: &mut Vec<u8>) -> Option<Field> {
        if let Some(position) = index.checked_sub(FIRST_DYNAMIC) {
            let (entry, record) = self.table.get(position)?;
            crate::sys::append(records, [record]);
            return Some(entry.field);
        }
        let entry = ENTRIES.get(index.checked_sub(1)?)?;
        push_record(records, entry.name, entry.value);
        Some(Field::of(entry.meaning, entry.value))
    }

    fn literal(
        &mut self,
        name_index: usize,
        is_added: bool,
        block: &mut &[u8],
        records: &mut Vec<u8>,
    ) -> Option<Field> {
        let start = records.len();
        let name = self.read_name(name_index, block, records)?;
        let (field, len) = literal::read_value(name, start, block, records)?;
        if is_added {
            self.table.insert(&records[start..], len + ENTRY_OVERHEAD, name, field);
        }
        Some(field)
    }

    /// Appends the start of a record, whose prefix is yet to be filled in.
    #[inline(always)]
    fn read_name(&self, index: usize, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Name> {
        /// Clients send this name as a literal with nearly every request.
        const PATH: usize = super::static_table::index_of(b":path");
        let (name, meaning) = match index {
            0 => {
                push_record(records, b"", b"");
                let start = records.len();
                literal::read_string(*block.split_off_first()?, 0x7f, block, records)?;
                return Some(Name::of(&records[start..]));
            }
            PATH => {
                push_record(records, b":path", b"");
                return Some(Name::Path);
            }
            _ if index < FIRST_DYNAMIC => (ENTRIES[index - 1].name, ENTRIES[index - 1].meaning),
            _ => {
                let (entry, mut record) = self.table.get(index - FIRST_DYNAMIC)?;
                (split_record(&mut record)?.0, entry.name)
            }
        };
        push_record(records, name, b"");
        Some(meaning)
    }
}

impl FieldDecoder for HpackDecoder {
    const VERSION: Version = Version::HTTP_2;

    /// Consumes the updates of the table's size with which a block may start (RFC 7541, 6.3).
    #[inline(always)]
    fn begin(&mut self, block: &mut &[u8]) -> Option<()> {
        while let [first @ 0x20..0x40, rest @ ..] = *block {
            *block = rest;
            let limit = integer::read(*first, 0x1f, block).filter(|&limit| limit <= TABLE_SIZE)?;
            self.table.set_limit(limit);
        }
        Some(())
    }

    #[inline(always)]
    fn next(&mut self, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Field> {
        let first = *block.split_off_first()?;
        match first {
            0x82 => Some(Field::Get),
            0x83 => Some(Field::Post),
            0x86 | 0x87 => Some(Field::Scheme),
            // RFC 7541, 6.1 to 6.3: the first bits tell the representation.
            0x80.. => self.indexed(integer::read(first, 0x7f, block)?, records),
            0x40..0x80 => self.literal(integer::read(first, 0x3f, block)?, true, block, records),
            0x20..0x40 => None,
            ..0x20 => self.literal(integer::read(first, 0x0f, block)?, false, block, records),
        }
    }
}
