//! Encoding a response's head. As in HPACK, no string is Huffman-coded.

use http::StatusCode;

use super::static_table::{index_of, index_of_name};
use crate::message::{ContentType, ResponseHead, SERVER};
use crate::proto::fields::integer;
use crate::sys::append;

/// Encodes a whole block.
pub fn encode_fields<'a>(fields: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let mut block = Vec::new();
    begin(&mut block);
    for (name, value) in fields {
        write_header(name, value, &mut block);
    }
    block
}

/// Starts a block that requires no entry of a dynamic table.
#[inline(always)]
pub(in crate::proto::h3) fn begin(out: &mut Vec<u8>) {
    out.extend_from_slice(&[0, 0]);
}

#[inline(always)]
pub(in crate::proto::h3) fn write_status(status: StatusCode, out: &mut Vec<u8>) {
    if status == StatusCode::OK {
        write_index(const { index_of(b":status", b"200") }, out);
    } else {
        write_value(const { index_of(b":status", b"200") }, status.as_str().as_bytes(), out);
    }
}

/// Writes `server`, `date` and the default `content-type`.
#[inline(always)]
pub(in crate::proto::h3) fn write_own_headers(head: &ResponseHead, out: &mut Vec<u8>) {
    const JSON: usize = index_of(b"content-type", ContentType::Json.as_str().as_bytes());
    if !head.has_server {
        write_value(const { index_of(b"server", b"") }, SERVER.as_bytes(), out);
    }
    write_value(const { index_of(b"date", b"") }, &head.date, out);
    match head.default_type {
        Some(ContentType::Json) => write_index(JSON, out),
        Some(other) => write_value(JSON, other.as_str().as_bytes(), out),
        None => {}
    }
}

#[inline(always)]
pub(in crate::proto::h3) fn write_length(len: u64, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    write_value(const { index_of(b"content-length", b"0") }, digits.format(len).as_bytes(), out);
}

/// Writes a header, whose name may be in any case.
pub(in crate::proto::h3) fn write_header(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    if let Some(index) = index_of_name(name) {
        return write_value(index, value, out);
    }
    integer::write(0x20, 0x07, name.len(), out);
    out.extend(name.iter().map(u8::to_ascii_lowercase));
    write_string(value, out);
}

#[inline(always)]
fn write_index(index: usize, out: &mut Vec<u8>) {
    integer::write(0xc0, 0x3f, index, out);
}

/// Writes a field with the name of the static table's entry at `index`.
#[inline(always)]
fn write_value(index: usize, value: &[u8], out: &mut Vec<u8>) {
    integer::write(0x50, 0x0f, index, out);
    write_string(value, out);
}

#[inline(always)]
fn write_string(string: &[u8], out: &mut Vec<u8>) {
    integer::write(0, 0x7f, string.len(), out);
    append(out, [string]);
}
