//! Decoding Huffman-coded strings (RFC 7541, 5.2).
//!
//! The code is canonical: in order of length, and then of symbol, each code is the next number. So
//! the lengths define it, and the tables here are worked out from them.

/// The length of each byte's code, and last that of the end-of-string symbol (appendix B).
#[rustfmt::skip]
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
    30,
];

const LONGEST: u32 = 30;
/// A code up to this long is found by one look-up. Those of letters, digits and most signs are.
const SHORT: u32 = 10;

struct Code {
    /// The symbols, in the order of their codes.
    symbols: [u16; LENGTHS.len()],
    /// How many codes there are of each length.
    counts: [u32; LONGEST as usize + 1],
    /// The byte and the length of the short code that starts these bits. A long code has length 0.
    short: [(u8, u8); 1 << SHORT],
}

static CODE: Code = {
    let mut code = Code { symbols: [0; _], counts: [0; _], short: [(0, 0); _] };
    let (mut rank, mut short_end) = (0, 0);
    let mut len = 1;
    while len <= LONGEST {
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as u32 == len {
                code.symbols[rank] = symbol as u16;
                code.counts[len as usize] += 1;
                rank += 1;
                let mut endings = if len <= SHORT { 1 << (SHORT - len) } else { 0 };
                while endings > 0 {
                    code.short[short_end] = (symbol as u8, len as u8);
                    short_end += 1;
                    endings -= 1;
                }
            }
            symbol += 1;
        }
        len += 1;
    }
    code
};

/// Appends the decoded string to `out`.
pub(in crate::proto) fn decode(mut coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.reserve(coded.len() * 8 / 5);
    // The `count` bits that are yet to be decoded are the highest of `bits`.
    let (mut bits, mut count) = (0u64, 0);
    loop {
        if count < LONGEST {
            if let Some((next, rest)) = coded.split_first_chunk() {
                bits |= u64::from(u32::from_be_bytes(*next)) << (32 - count);
                count += 32;
                coded = rest;
            } else {
                while let Some(&next) = coded.split_off_first() {
                    bits |= u64::from(next) << (56 - count);
                    count += 8;
                }
                // The padding is fewer than eight ones, and no code is so short and all ones.
                if count < 8 && bits.leading_ones() == count {
                    return Some(());
                }
            }
        }
        let (byte, len) = match CODE.short[(bits >> (64 - SHORT)) as usize] {
            (_, 0) => find_long(bits)?,
            (byte, len) => (byte, u32::from(len)),
        };
        count = count.checked_sub(len)?;
        bits <<= len;
        out.push(byte);
    }
}

/// The byte and the length of the code that starts `bits`. The end-of-string symbol is an error.
#[cold]
fn find_long(bits: u64) -> Option<(u8, u32)> {
    let (mut first_code, mut first_rank) = (0, 0);
    for len in 1..=LONGEST {
        let count = CODE.counts[len as usize];
        let offset = (bits >> (64 - len)) as u32 - first_code;
        if offset < count {
            let symbol = CODE.symbols[(first_rank + offset) as usize];
            return Some((symbol.try_into().ok()?, len));
        }
        first_code = (first_code + count) << 1;
        first_rank += count;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        decode(coded, &mut out).map(|()| out)
    }

    #[test]
    fn decodes_the_example_of_the_specification() {
        let coded = [0xf1, 0xe3, 0xc2, 0xe5, 0xf2, 0x3a, 0x6b, 0xa0, 0xab, 0x90, 0xf4, 0xff];
        assert_eq!(decoded(&coded).unwrap(), b"www.example.com");
        assert_eq!(decoded(&[0xff, 0xff, 0xff, 0xf3]).unwrap(), b"\n");
        assert_eq!(decoded(&[]).unwrap(), b"");
    }

    #[test]
    fn refuses_bad_padding_and_the_end_of_string_symbol() {
        assert_eq!(decoded(&[0b0001_1111]).unwrap(), b"a");
        assert_eq!(decoded(&[0b0001_1110]), None);
        assert_eq!(decoded(&[0b0001_1111, 0xff]), None);
        assert_eq!(decoded(&[0xff; 4]), None);
    }
}
