//! Finds the end of a run of bytes, a vector at a time.
//!
//! SSE2 and NEON are part of their architecture's baseline. AVX2 is found at run time.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod scanner;

use arch::Baseline;
pub(crate) use arch::Vectors;
pub(crate) use scanner::{LEAST, Scanner};

/// A set of bytes: the union of these inclusive ranges.
pub(crate) type Class<const N: usize> = [(u8, u8); N];

/// A set of vector instructions. A value is the proof that this CPU has them.
///
/// # Safety
///
/// `WIDTH` is at most [`LEAST`], and `first_outside` returns an index from `from` to below `WIDTH`.
pub(crate) unsafe trait Vector: Copy {
    /// How many bytes one vector holds.
    const WIDTH: usize;

    /// The index of the first byte that is outside `class`, among the first `WIDTH` of `bytes`
    /// and from `from` on. `from` is less than `WIDTH`.
    fn first_outside<const N: usize>(
        self,
        bytes: &[u8],
        from: usize,
        class: Class<N>,
    ) -> Option<usize>;
}

/// Work that is compiled once for each [`Vector`]. Only what is inlined into `run` gets to use its
/// instructions, so no closure may stand between the two.
pub(crate) trait Scan {
    type Output;

    fn run(self, vector: impl Vector, bytes: &[u8]) -> Self::Output;
}

/// The index of the first `byte` from `at` on. For short runs it beats a call to memchr.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], at: usize, byte: u8) -> Option<usize> {
    let Some(mut scanner) = Scanner::new(bytes, at) else {
        return Some(at + bytes.get(at..)?.iter().position(|&other| other == byte)?);
    };
    // The one range wraps around.
    scanner.skip([(byte.wrapping_add(1), byte.wrapping_sub(1))]);
    scanner.peek::<1>().map(|_| scanner.at())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLASS: Class<2> = [(b'a', b'z'), (0x80, 0xfe)];

    struct SkipFrom(usize);

    impl Scan for SkipFrom {
        type Output = Option<usize>;

        fn run(self, vector: impl Vector, bytes: &[u8]) -> Option<usize> {
            let mut scanner = Scanner::new(bytes, self.0)?;
            scanner.skip_with(vector, CLASS);
            Some(scanner.at())
        }
    }

    #[test]
    fn finds_every_byte_at_every_place_from_every_start() {
        let inside = |byte: u8| CLASS.iter().any(|&(low, high)| (low..=high).contains(&byte));
        for len in [5, 31, 32, 33, 48, 64, 70] {
            for (place, byte) in (0..len).flat_map(|place| (0..=255).map(move |b| (place, b))) {
                let mut bytes = vec![b'm'; len];
                bytes[place] = byte;
                for at in [0, 1, place, place + 1, len - 1, len, len + 1] {
                    let end = (at..len).find(|&index| !inside(bytes[index])).unwrap_or(len);
                    let expected = (len >= LEAST && at <= len).then_some(end);
                    for vectors in [Vectors::BASELINE, Vectors::widest()] {
                        let found = vectors.run(SkipFrom(at), &bytes);
                        assert_eq!(found, expected, "{len} {place} {byte} {at}");
                    }
                    let first = (at..len).find(|&index| bytes[index] == byte);
                    assert_eq!(find(&bytes, at, byte), first);
                }
            }
        }
    }
}
