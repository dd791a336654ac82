//! Encoding a response's head.
//!
//! Only headers that tend to repeat enter the client's table. The encoder keeps no copy of that
//! table: it remembers when it added an entry, which tells its index and whether it is still there.
//! Strings are not Huffman-coded, since that costs more time than the bytes are worth.

use http::StatusCode;

use super::dynamic_table::{ENTRY_OVERHEAD, TABLE_SIZE};
use super::static_table::{FIRST_DYNAMIC, index_of};
use crate::message::{ResponseHead, SERVER};
use crate::proto::fields::integer;

/// How many of the program's headers are remembered, and the longest name and value together.
const REMEMBERED: usize = 12;
const LONGEST_REMEMBERED: usize = 62;

/// A point in the history of the table: how many entries, and bytes, had been added before.
#[derive(Clone, Copy, Debug)]
struct Mark {
    entries: u64,
    bytes: u64,
}

impl Mark {
    /// A new table starts more than its size behind this mark, so the mark counts as evicted.
    const NEVER_ADDED: Self = Self { entries: 0, bytes: 0 };
}

#[derive(Debug)]
struct Remembered {
    mark: Mark,
    name_len: u8,
    len: u8,
    text: [u8; LONGEST_REMEMBERED],
}

impl Remembered {
    #[inline]
    fn is(&self, name: &[u8], value: &[u8]) -> bool {
        let (own_name, own_value) = self.text[..self.len.into()].split_at(self.name_len.into());
        own_value == value && own_name == name
    }
}

/// The client's copy of the table, as far as the encoder knows it.
#[derive(Debug)]
struct Table {
    end: Mark,
    limit: u64,
}

impl Table {
    /// Writes the index of the entry at `mark`, or returns `false` if that has been evicted.
    #[inline(always)]
    fn write_index(&self, mark: Mark, out: &mut Vec<u8>) -> bool {
        let is_present = self.end.bytes - mark.bytes <= self.limit;
        if is_present {
            let position = (self.end.entries - mark.entries - 1) as usize;
            integer::write(0x80, 0x7f, FIRST_DYNAMIC + position, out);
        }
        is_present
    }

    /// Writes a field by its index, or else as a literal that is added to the table.
    #[inline(always)]
    fn write_field(&mut self, mark: &mut Mark, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
        if !self.write_index(*mark, out) {
            *mark = self.add(name, value, out);
        }
    }

    #[cold]
    fn add(&mut self, name: &[u8], value: &[u8], out: &mut Vec<u8>) -> Mark {
        write_literal(0x40, 0x3f, name, value, out);
        // An entry that is too large empties the table, which these sums show too.
        let mark = self.end;
        self.end.entries += 1;
        self.end.bytes += (name.len() + value.len() + ENTRY_OVERHEAD) as u64;
        mark
    }

    fn evict_all(&mut self) {
        self.end.bytes += TABLE_SIZE as u64 + 1;
    }
}

/// Encodes the header blocks of one connection.
#[derive(Debug)]
pub struct HpackEncoder {
    table: Table,
    /// The next block has to tell the client of the table's new limit.
    is_resized: bool,
    server: Mark,
    date: Mark,
    date_value: [u8; 29],
    /// By [`ContentType`](crate::message::ContentType).
    default_types: [Mark; 3],
    /// The oldest is first.
    remembered: Vec<Remembered>,
}

impl Default for HpackEncoder {
    fn default() -> Self {
        let mut table = Table { end: Mark::NEVER_ADDED, limit: TABLE_SIZE as u64 };
        table.evict_all();
        Self {
            table,
            is_resized: false,
            server: Mark::NEVER_ADDED,
            date: Mark::NEVER_ADDED,
            date_value: [0; _],
            default_types: [Mark::NEVER_ADDED; _],
            remembered: Vec::new(),
        }
    }
}

impl HpackEncoder {
    /// Obeys the client's `SETTINGS_HEADER_TABLE_SIZE`.
    pub fn set_table_size(&mut self, size: u32) {
        let limit = u64::from(size).min(TABLE_SIZE as u64);
        if limit != self.table.limit {
            self.table.limit = limit;
            self.table.evict_all();
            self.is_resized = true;
        }
    }

    /// Starts a block.
    #[inline(always)]
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        if self.is_resized {
            self.is_resized = false;
            // RFC 7541, 4.2: the smallest size in between has to be told too, and none is below 0.
            integer::write(0x20, 0x1f, 0, out);
            integer::write(0x20, 0x1f, self.table.limit as usize, out);
        }
    }

    #[inline(always)]
    pub(in crate::proto::h2) fn write_status(status: StatusCode, out: &mut Vec<u8>) {
        const STATUS: u8 = index_of(b":status") as u8;
        match [200, 204, 206, 304, 400, 404, 500].iter().position(|&code| code == status.as_u16()) {
            Some(offset) => out.push(0x80 | (STATUS + offset as u8)),
            None => {
                out.extend_from_slice(&[STATUS, 3]);
                out.extend_from_slice(status.as_str().as_bytes());
            }
        }
    }

    /// Writes `server`, `date` and the default `content-type`.
    #[inline(always)]
    pub(in crate::proto::h2) fn write_own_headers(
        &mut self,
        head: &ResponseHead,
        out: &mut Vec<u8>,
    ) {
        if !head.has_server {
            self.table.write_field(&mut self.server, b"server", SERVER.as_bytes(), out);
        }
        if self.date_value != head.date {
            self.date_value = head.date;
            self.date = Mark::NEVER_ADDED;
        }
        self.table.write_field(&mut self.date, b"date", &head.date, out);
        if let Some(content_type) = head.default_type {
            let mark = &mut self.default_types[content_type as usize];
            self.table.write_field(mark, b"content-type", content_type.as_str().as_bytes(), out);
        }
    }

    #[inline(always)]
    pub(in crate::proto::h2) fn write_length(len: u64, out: &mut Vec<u8>) {
        const NAME: [u8; 2] = [0x0f, index_of(b"content-length") as u8 - 0x0f];
        if (10..100).contains(&len) {
            let (tens, ones) = (b'0' + len as u8 / 10, b'0' + len as u8 % 10);
            return out.extend_from_slice(&[NAME[0], NAME[1], 2, tens, ones]);
        }
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(len).as_bytes();
        crate::sys::append(out, [&NAME, &[digits.len() as u8], digits]);
    }

    /// Writes a header, whose name may be in any case.
    pub fn write_header(&mut self, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
        if let Some(known) = self.remembered.iter_mut().find(|known| known.is(name, value)) {
            return self.table.write_field(&mut known.mark, name, value, out);
        }
        let len = name.len() + value.len();
        if len > LONGEST_REMEMBERED || !tends_to_repeat(name) {
            return write_literal(0, 0x0f, name, value, out);
        }
        let mut text = [0; LONGEST_REMEMBERED];
        text[..name.len()].copy_from_slice(name);
        text[name.len()..len].copy_from_slice(value);
        if self.remembered.len() == REMEMBERED {
            self.remembered.remove(0);
        }
        let mark = self.table.add(name, value, out);
        self.remembered.push(Remembered { mark, name_len: name.len() as u8, len: len as u8, text });
    }
}

/// None of these holds a secret, which a shared table could give away (RFC 7541, 7.1).
fn tends_to_repeat(name: &[u8]) -> bool {
    const NAMES: [&str; 15] = [
        "content-type",
        "accept-ranges",
        "access-control-allow-origin",
        "alt-svc",
        "cache-control",
        "content-encoding",
        "content-language",
        "grpc-accept-encoding",
        "grpc-encoding",
        "grpc-status",
        "referrer-policy",
        "server",
        "vary",
        "x-content-type-options",
        "x-frame-options",
    ];
    NAMES.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

fn write_literal(tag: u8, mask: u8, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let index = index_of(name);
    integer::write(tag, mask, index, out);
    if index == 0 {
        integer::write(0, 0x7f, name.len(), out);
        out.extend(name.iter().map(u8::to_ascii_lowercase));
    }
    integer::write(0, 0x7f, value.len(), out);
    out.extend_from_slice(value);
}
