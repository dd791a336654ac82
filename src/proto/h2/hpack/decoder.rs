//! Decoding a header block into records.

use super::dynamic_table::{DynamicTable, ENTRY_OVERHEAD, TABLE_SIZE};
use super::static_table::{ENTRIES, FIRST_DYNAMIC};
use super::{huffman, integer};
use crate::message::{RECORD_PREFIX, push_record, record_prefix, split_record};
use crate::proto::h2::field::{Field, Name};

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

    /// Consumes the updates of the table's size with which a block may start (RFC 7541, 6.3).
    #[inline(always)]
    pub(in crate::proto::h2) fn begin(&mut self, block: &mut &[u8]) -> Option<()> {
        while let [first @ 0x20..0x40, rest @ ..] = *block {
            *block = rest;
            let limit = integer::read(*first, 0x1f, block).filter(|&limit| limit <= TABLE_SIZE)?;
            self.table.set_limit(limit);
        }
        Some(())
    }

    /// Consumes a field, and appends its record to `records`. The methods and the schemes of the
    /// static table get no record, since the [`Field`] says all.
    #[inline(always)]
    pub(in crate::proto::h2) fn next(
        &mut self,
        block: &mut &[u8],
        records: &mut Vec<u8>,
    ) -> Option<Field> {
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
        let value_start = records.len();
        read_string(block, records)?;
        let size = records.len() - start - RECORD_PREFIX + ENTRY_OVERHEAD;
        if let [b' ' | b'\t', ..] | [.., b' ' | b'\t'] = records[value_start..]
            && !name.is_pseudo_header()
        {
            trim(records, value_start);
        }
        let value = &records[value_start..];
        let field = Field::of(name, value);
        let prefix = record_prefix(value_start - start - RECORD_PREFIX, value.len());
        records[start..start + RECORD_PREFIX].copy_from_slice(&prefix);
        if is_added {
            self.table.insert(&records[start..], size, name, field);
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
                read_string(block, records)?;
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

#[inline(always)]
fn read_string(block: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let first = *block.split_off_first()?;
    let len = integer::read(first, 0x7f, block)?;
    let string = block.split_off(..len)?;
    if first >= 0x80 {
        return huffman::decode(string, out);
    }
    out.extend_from_slice(string);
    Some(())
}

/// Removes spaces and tabs around the value, as HTTP/1.1 does. RFC 9113 forbids them, but clients
/// pass on whatever their programs give them. A pseudo-header keeps them and is refused for them,
/// since a proxy in front may have judged `/admin ` as another path than `/admin`.
#[cold]
fn trim(records: &mut Vec<u8>, value_start: usize) {
    let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\t');
    let trailing = records[value_start..].iter().rev().take_while(is_blank).count();
    records.truncate(records.len() - trailing);
    let leading = records[value_start..].iter().take_while(is_blank).count();
    records.drain(value_start..value_start + leading);
}
