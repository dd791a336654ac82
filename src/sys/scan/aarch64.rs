//! NEON.

use std::arch::aarch64::*;

use super::vector::{Class, Scan, Vector};

/// NEON.
#[derive(Clone, Copy)]
pub(super) struct Baseline;

/// A choice of vector instructions that this CPU has. Here there is only one.
#[derive(Clone, Copy)]
pub(crate) struct Vectors;

impl Vectors {
    pub(crate) const BASELINE: Self = Self;

    pub(crate) fn widest() -> Self {
        Self
    }

    #[inline(never)]
    pub(crate) fn run<S: Scan>(self, scan: S, bytes: &[u8]) -> S::Output {
        scan.run(Baseline, bytes)
    }
}

// SAFETY: the mask has four bits for each of the 16 bytes.
unsafe impl Vector for Baseline {
    const WIDTH: usize = 16;

    #[inline(always)]
    fn first_outside<const N: usize>(
        self,
        bytes: &[u8],
        from: usize,
        class: Class<N>,
    ) -> Option<usize> {
        // SAFETY: every aarch64 Linux target has NEON, and the load reads just that slice.
        let nibbles = unsafe {
            let bytes = vld1q_u8(bytes[..Self::WIDTH].as_ptr());
            let mut outside = vdupq_n_u8(0xff);
            for (low, high) in class {
                let moved = vsubq_u8(bytes, vdupq_n_u8(low));
                outside = vandq_u8(outside, vcgtq_u8(moved, vdupq_n_u8(high.wrapping_sub(low))));
            }
            // NEON has no move-mask. Narrowing each pair of lanes keeps four bits of each.
            let nibbles = vshrn_n_u16::<4>(vreinterpretq_u16_u8(outside));
            vget_lane_u64::<0>(vreinterpret_u64_u8(nibbles))
        };
        let nibbles = nibbles >> (4 * from) << (4 * from);
        (nibbles != 0).then(|| nibbles.trailing_zeros() as usize / 4)
    }
}
