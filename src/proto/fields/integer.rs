//! Integers with a prefix of some bits (RFC 7541, 5.1).

/// Reads the integer whose first byte is `first`, of which the bits in `mask` count.
#[inline(always)]
pub(in crate::proto) fn read(first: u8, mask: u8, input: &mut &[u8]) -> Option<usize> {
    let prefix = usize::from(first & mask);
    if prefix < usize::from(mask) { Some(prefix) } else { Some(prefix + read_rest(input)?) }
}

fn read_rest(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    // Five bytes hold any length or index that can be valid.
    for shift in [0, 7, 14, 21, 28] {
        let byte = *input.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Writes `value` in the bits of `mask`, with `tag` in those above.
#[inline(always)]
pub(in crate::proto) fn write(tag: u8, mask: u8, value: usize, out: &mut Vec<u8>) {
    match value.checked_sub(usize::from(mask)) {
        None => out.push(tag | value as u8),
        Some(mut rest) => {
            out.push(tag | mask);
            while rest >= 0x80 {
                out.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            out.push(rest as u8);
        }
    }
}
