//! The client's dynamic table (RFC 7541, 2.3.2 and 4).

use std::collections::VecDeque;

use crate::proto::fields::field::{Field, Name};

/// The size of each dynamic table, unless the client asks for a smaller one of ours.
pub(super) const TABLE_SIZE: usize = 4096;
/// RFC 7541, 4.1: an entry's size is that of its name and its value, and this much more.
pub(super) const ENTRY_OVERHEAD: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    start: u16,
    end: u16,
    /// The entry's size, as the table's limit counts it.
    size: u16,
    pub(super) name: Name,
    pub(super) field: Field,
}

/// Each entry is kept as the record that a request's head needs, so using it is one copy.
#[derive(Debug)]
pub(super) struct DynamicTable {
    /// The newest is first.
    entries: VecDeque<Entry>,
    /// The entries' records, the oldest first. Some that were evicted may come before them.
    records: Vec<u8>,
    size: usize,
    limit: usize,
}

impl DynamicTable {
    pub(super) fn new() -> Self {
        Self { entries: VecDeque::new(), records: Vec::new(), size: 0, limit: TABLE_SIZE }
    }

    /// The entry and its record. The newest is at 0.
    #[inline(always)]
    pub(super) fn get(&self, position: usize) -> Option<(Entry, &[u8])> {
        let entry = *self.entries.get(position)?;
        Some((entry, &self.records[entry.start.into()..entry.end.into()]))
    }

    pub(super) fn set_limit(&mut self, limit: usize) {
        debug_assert!(limit <= TABLE_SIZE);
        self.limit = limit;
        self.make_room(0);
    }

    /// RFC 7541, 4.4: an entry that is larger than the table only empties it.
    pub(super) fn insert(&mut self, record: &[u8], size: usize, name: Name, field: Field) {
        debug_assert!(record.len() <= size);
        self.make_room(size);
        if size > self.limit {
            return;
        }
        // Moving no more than was evicted keeps the work linear, and the records within 8 KiB.
        let evicted = self.entries.back().map_or(self.records.len(), |oldest| oldest.start.into());
        if evicted > 0 && evicted >= self.records.len() - evicted {
            self.records.drain(..evicted);
            for entry in &mut self.entries {
                entry.start -= evicted as u16;
                entry.end -= evicted as u16;
            }
        }
        let start = self.records.len() as u16;
        self.records.extend_from_slice(record);
        let end = self.records.len() as u16;
        self.entries.push_front(Entry { start, end, size: size as u16, name, field });
        self.size += size;
    }

    fn make_room(&mut self, size: usize) {
        while self.size + size > self.limit
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size -= usize::from(oldest.size);
        }
    }
}
