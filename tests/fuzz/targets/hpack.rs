//! What has been decoded comes back from the encoder as it was.
//!
//! An input is blocks. Each starts with its length and a byte that says how often its last byte is
//! repeated.

#![no_main]

use corelane::internal::{HpackDecoder, HpackEncoder};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    let mut decoder = HpackDecoder::default();
    let (mut encoder, mut peer) = (HpackEncoder::default(), HpackDecoder::default());
    while let Some((&[len, repeats], after)) = rest.split_first_chunk() {
        let start;
        (start, rest) = after.split_at(after.len().min(len.into()));
        let mut block = start.to_vec();
        // Only a string of many kilobytes is larger than the table.
        if let (Some(&last), 240..) = (start.last(), repeats) {
            block.resize(block.len() + (1 << (repeats - 240)).min(16_384), last);
        }
        let Some(mut fields) = decoder.decode(&block) else { return };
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
