//! SSE2 and AVX2.

use std::arch::x86_64::*;

use super::vector::{Class, Scan, Vector};

/// SSE2.
#[derive(Clone, Copy)]
pub(super) struct Baseline;

#[derive(Clone, Copy)]
struct Avx2;

/// A choice of vector instructions that this CPU has.
#[derive(Clone, Copy)]
pub(crate) struct Vectors {
    avx2: bool,
}

impl Vectors {
    pub(crate) const BASELINE: Self = Self { avx2: false };

    pub(crate) fn widest() -> Self {
        Self { avx2: is_x86_feature_detected!("avx2") }
    }

    #[inline(always)]
    pub(crate) fn run<S: Scan>(self, scan: S, bytes: &[u8]) -> S::Output {
        #[target_feature(enable = "avx2")]
        fn wide<S: Scan>(scan: S, bytes: &[u8]) -> S::Output {
            scan.run(Avx2, bytes)
        }
        #[inline(never)]
        fn narrow<S: Scan>(scan: S, bytes: &[u8]) -> S::Output {
            scan.run(Baseline, bytes)
        }
        // SAFETY: `widest` has found the feature.
        if self.avx2 { unsafe { wide(scan, bytes) } } else { narrow(scan, bytes) }
    }
}

/// SSE2 and AVX2 compare only signed bytes. This returns the offset that moves a range to start at
/// -128, and the end of the moved range.
#[inline(always)]
fn signed((low, high): (u8, u8)) -> (i8, i8) {
    (0x80u8.wrapping_sub(low) as i8, high.wrapping_sub(low).wrapping_add(0x80) as i8)
}

#[inline(always)]
fn first_bit(mask: u32, from: usize) -> Option<usize> {
    let mask = mask >> from << from;
    (mask != 0).then(|| mask.trailing_zeros() as usize)
}

// SAFETY: the mask has one bit for each of the 16 bytes.
unsafe impl Vector for Baseline {
    const WIDTH: usize = 16;

    #[inline(always)]
    fn first_outside<const N: usize>(
        self,
        bytes: &[u8],
        from: usize,
        class: Class<N>,
    ) -> Option<usize> {
        // SAFETY: every x86-64 CPU has SSE2, and the unaligned load reads just that slice.
        let mask = unsafe {
            let bytes = _mm_loadu_si128(bytes[..Self::WIDTH].as_ptr().cast());
            let mut outside = _mm_set1_epi8(-1);
            for (offset, end) in class.map(signed) {
                let moved = _mm_add_epi8(bytes, _mm_set1_epi8(offset));
                outside = _mm_and_si128(outside, _mm_cmpgt_epi8(moved, _mm_set1_epi8(end)));
            }
            _mm_movemask_epi8(outside)
        };
        first_bit(mask as u32, from)
    }
}

// SAFETY: the mask has one bit for each of the 32 bytes.
unsafe impl Vector for Avx2 {
    const WIDTH: usize = 32;

    #[inline(always)]
    fn first_outside<const N: usize>(
        self,
        bytes: &[u8],
        from: usize,
        class: Class<N>,
    ) -> Option<usize> {
        // SAFETY: only `wide` makes an `Avx2`, and the unaligned load reads just that slice.
        let mask = unsafe {
            let bytes = _mm256_loadu_si256(bytes[..Self::WIDTH].as_ptr().cast());
            let mut outside = _mm256_set1_epi8(-1);
            for (offset, end) in class.map(signed) {
                let moved = _mm256_add_epi8(bytes, _mm256_set1_epi8(offset));
                let beyond = _mm256_cmpgt_epi8(moved, _mm256_set1_epi8(end));
                outside = _mm256_and_si256(outside, beyond);
            }
            _mm256_movemask_epi8(outside)
        };
        first_bit(mask as u32, from)
    }
}
