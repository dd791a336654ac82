//! Names and values that a header block spells out (RFC 7541, 5.2 and RFC 9204, 4.1.2).

use super::field::{Field, Name};
use super::{huffman, integer};
use crate::message::{RECORD_PREFIX, is_named, record_prefix};

/// Appends a string. Its length starts in the bits of `first` that are in `mask`, and the bit above
/// those says whether it is Huffman-coded.
#[inline(always)]
pub(in crate::proto) fn read_string(
    first: u8,
    mask: u8,
    block: &mut &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let len = integer::read(first, mask, block)?;
    let string = block.split_off(..len)?;
    if first & (mask + 1) != 0 {
        return huffman::decode(string, out);
    }
    out.extend_from_slice(string);
    Some(())
}

/// Completes the record at `start`, which has only its name so far. Returns what the field is, and
/// the length of its name and value as they were sent.
#[inline(always)]
pub(in crate::proto) fn read_value(
    name: Name,
    start: usize,
    block: &mut &[u8],
    records: &mut Vec<u8>,
) -> Option<(Field, usize)> {
    let value_start = records.len();
    read_string(*block.split_off_first()?, 0x7f, block, records)?;
    let len = records.len() - start - RECORD_PREFIX;
    if let [b' ' | b'\t', ..] | [.., b' ' | b'\t'] = records[value_start..]
        && !name.is_pseudo_header()
    {
        trim(records, value_start);
    }
    let value = &records[value_start..];
    let field = Field::of(name, value);
    let prefix = record_prefix(value_start - start - RECORD_PREFIX, value.len());
    records[start..start + RECORD_PREFIX].copy_from_slice(&prefix);
    Some((field, len))
}

/// RFC 9113, 8.2 and RFC 9114, 4.2: a header about the connection would make a response malformed.
#[inline]
pub(in crate::proto) fn is_only_for_http1(name: &[u8]) -> bool {
    is_named(name, b"keep-alive")
        || is_named(name, b"proxy-connection")
        || is_named(name, b"te")
        || is_named(name, b"upgrade")
        || is_named(name, b"sec-websocket-accept")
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
