//! The fields that a connection's last request spelt out.
//!
//! Without a dynamic table, a browser sends the same half kilobyte with each request. Comparing a
//! field with the last one in its place takes a fraction of decoding and checking it again.

use crate::proto::fields::field::Field;

/// These bounds fit a browser's head. What they allow is part of what any connection costs.
const MOST_FIELDS: usize = 24;
const MOST_BYTES: usize = 2048;

struct Recent {
    /// The field as it was sent, and then its record.
    bytes: Vec<u8>,
    coded_len: u16,
    field: Field,
}

#[derive(Default)]
pub(in crate::proto::h3) struct RecentFields {
    /// In the order in which they came.
    list: Vec<Recent>,
    /// The capacity of all their buffers.
    held: usize,
}

impl RecentFields {
    /// Consumes a field and appends its record, if it is the one that is kept at `place`.
    #[inline(always)]
    pub(super) fn recall(
        &self,
        place: usize,
        block: &mut &[u8],
        records: &mut Vec<u8>,
    ) -> Option<Field> {
        let recent = self.list.get(place)?;
        let (coded, record) = recent.bytes.split_at_checked(recent.coded_len.into())?;
        // A field states its own lengths, so none is the start of another.
        *block = block.strip_prefix(coded)?;
        records.extend_from_slice(record);
        Some(recent.field)
    }

    /// Keeps a field at `place`, which is at most the first free one. Returns whether that place is
    /// taken now, by this field or, if there is no room for it, by an earlier one.
    pub(super) fn keep(&mut self, place: usize, coded: &[u8], record: &[u8], field: Field) -> bool {
        let len = coded.len() + record.len();
        let capacity = self.list.get(place).map_or(0, |recent| recent.bytes.capacity());
        if place < MOST_FIELDS && self.held - capacity + len <= MOST_BYTES {
            if place == self.list.len() {
                self.list.push(Recent { bytes: Vec::new(), coded_len: 0, field });
            }
            let recent = &mut self.list[place];
            recent.bytes.clear();
            recent.bytes.reserve_exact(len);
            recent.bytes.extend_from_slice(coded);
            recent.bytes.extend_from_slice(record);
            (recent.coded_len, recent.field) = (coded.len() as u16, field);
            self.held += recent.bytes.capacity() - capacity;
        }
        place < self.list.len()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{QpackDecoder, encode_fields};
    use super::*;
    use crate::proto::fields::FieldDecoder;

    fn decode(mut block: &[u8], recent: &mut RecentFields) -> (Vec<Field>, Vec<u8>) {
        let mut decoder = QpackDecoder::new(recent);
        decoder.begin(&mut block).unwrap();
        let (mut fields, mut records) = (Vec::new(), Vec::new());
        while !block.is_empty() {
            fields.push(decoder.next(&mut block, &mut records).unwrap());
        }
        (fields, records)
    }

    #[test]
    fn what_came_before_changes_nothing_and_stays_within_the_bounds() {
        let names = [":path", ":authority", "cookie", "x-a", "x-ab", "connection"];
        let long = "/".repeat(700);
        let values = ["", "/", "/a", "/a?b", " a ", "a\n", &long, &long.repeat(4)];
        let (mut recent, mut seed, mut fields) = (RecentFields::default(), 1usize, Vec::new());
        let mut below = |bound: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % bound
        };
        for _ in 0..2000 {
            let field = (names[below(6)].as_bytes(), values[below(8)].as_bytes());
            fields.insert(below(fields.len() + 1), field);
            if fields.len() > below(60) {
                fields.remove(below(fields.len()));
            }
            let block = encode_fields(fields.iter().copied());
            for _ in 0..2 {
                assert_eq!(
                    decode(&block, &mut recent),
                    decode(&block, &mut RecentFields::default())
                );
            }
            let held: usize = recent.list.iter().map(|it| it.bytes.capacity()).sum();
            assert!(held == recent.held && held <= MOST_BYTES && recent.list.len() <= MOST_FIELDS);
        }
    }

    #[test]
    fn a_field_that_is_never_to_be_indexed_is_not_kept() {
        let mut recent = RecentFields::default();
        decode(b"\0\0\x75\x01a\x31x\x01b", &mut recent);
        assert!(recent.list.is_empty());
        decode(b"\0\0\x55\x01a\x21x\x01b", &mut recent);
        assert_eq!(recent.list.len(), 2);
    }
}
