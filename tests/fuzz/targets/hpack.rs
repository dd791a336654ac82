//! Skimming a header block in pieces leaves the table as decoding it does, and what has been decoded
//! comes back from the encoder as it was.
//!
//! An input is a byte that chooses the split, and blocks. Each starts with its length and a byte
//! that says how often its last byte is repeated.

#![no_main]

mod pieces;

use corelane::internal::{HpackDecoder, HpackEncoder};

/// The indexes of the dynamic table's first entries.
const NEWEST: std::ops::Range<u8> = 62..127;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [split, rest @ ..] = input else { return };
    let mut rest = rest;
    let (mut decoder, mut skimmer) = (HpackDecoder::default(), HpackDecoder::default());
    let (mut encoder, mut peer) = (HpackEncoder::default(), HpackDecoder::default());
    while let Some((&[len, repeats], after)) = rest.split_first_chunk() {
        let start;
        (start, rest) = after.split_at(after.len().min(len.into()));
        let mut block = start.to_vec();
        // Only a string of many kilobytes is passed over unread.
        if let (Some(&last), 240..) = (start.last(), repeats) {
            block.resize(block.len() + (1 << (repeats - 240)).min(16_384), last);
        }
        let split = if block.len() > 1000 { split | 0x80 } else { *split };
        let is_skimmed = skimmer.skim(pieces::pieces(&block, split));
        let Some(mut fields) = decoder.decode(&block) else { return };
        assert!(is_skimmed, "a valid block is taken for corrupt");
        for index in NEWEST {
            let entry = decoder.decode(&[0x80 | index]);
            assert_eq!(entry, skimmer.decode(&[0x80 | index]));
            if entry.is_none() {
                break;
            }
        }

        fields.truncate(50);
        let mut encoded = Vec::new();
        if repeats % 8 == 1 {
            encoder.set_table_size(repeats.into());
        }
        encoder.begin(&mut encoded);
        for (name, value) in &mut fields {
            encoder.write_header(name, value, &mut encoded);
            name.make_ascii_lowercase();
        }
        assert_eq!(peer.decode(&encoded), Some(fields));
    }
});
