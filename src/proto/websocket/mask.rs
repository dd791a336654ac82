//! Removing a client's mask from a payload, where it lies (RFC 6455, 5.3).

use crate::sys::scan::{Scan, Vector, Vectors};

/// From this length on, the widest vectors repay the call.
const LONG: usize = 128;

#[inline(always)]
pub(super) fn unmask(payload: &mut [u8], mask: [u8; 4], vectors: Vectors) {
    if payload.len() < LONG {
        unmask_words(payload, mask);
    } else {
        vectors.run(UnmaskLong { payload, mask }, &[]);
    }
}

#[inline(always)]
fn unmask_words(payload: &mut [u8], mask: [u8; 4]) {
    let half = u32::from_ne_bytes(mask);
    let whole = u64::from(half) << 32 | u64::from(half);
    let (words, mut tail) = payload.as_chunks_mut::<8>();
    for word in words {
        *word = (u64::from_ne_bytes(*word) ^ whole).to_ne_bytes();
    }
    if tail.len() >= 4 {
        let word;
        (word, tail) = tail.split_first_chunk_mut().expect("it has four bytes");
        *word = (u32::from_ne_bytes(*word) ^ half).to_ne_bytes();
    }
    for (byte, mask) in tail.iter_mut().zip(mask) {
        *byte ^= mask;
    }
}

/// [`unmask_words`], which the compiler makes once for each width of vector.
struct UnmaskLong<'a> {
    payload: &'a mut [u8],
    mask: [u8; 4],
}

impl Scan for UnmaskLong<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Vector, _: &[u8]) {
        unmask_words(self.payload, self.mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_unmasked_byte_for_byte() {
        let mask = [0x37, 0xfa, 0x21, 0x3d];
        for len in 0..400 {
            for vectors in [Vectors::BASELINE, Vectors::widest()] {
                let plain: Vec<_> = (0..len).map(|at| at as u8).collect();
                let mut payload: Vec<_> = (0..len).map(|at| plain[at] ^ mask[at % 4]).collect();
                unmask(&mut payload, mask, vectors);
                assert_eq!(payload, plain);
            }
        }
    }
}
