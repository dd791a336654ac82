//! Finds the end of a run of bytes, a vector at a time.
//!
//! SSE2 and NEON are part of their architecture's baseline. AVX2 is found at run time.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod scanner;
mod vector;

pub(crate) use arch::Vectors;
pub(crate) use scanner::{Scanner, find};
pub(crate) use vector::{Class, LEAST, Scan, Vector};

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
