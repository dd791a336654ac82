//! What has been decoded comes back from the encoder as it was. An input is one block.

#![no_main]

use corelane::internal::http3::{decode_fields, encode_fields};

libfuzzer_sys::fuzz_target!(|block: &[u8]| {
    let Some(mut fields) = decode_fields(block) else { return };
    // The encoder writes names in lower case.
    fields.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    let encoded = encode_fields(fields.iter().map(|(name, value)| (&name[..], &value[..])));
    assert_eq!(decode_fields(&encoded), Some(fields));
});
