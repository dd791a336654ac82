//! A place in some bytes, which moves only forward.

use std::hint::cold_path;

use super::arch::Baseline;
use super::vector::{Class, LEAST, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    /// The bytes to scan. There are at least [`LEAST`].
    bytes: &'a [u8],
    /// The position, counted from the end, so from `-bytes.len()` up to zero. A bounds check then
    /// compares with a constant, and a move changes one register.
    place: isize,
}

impl<'a> Scanner<'a> {
    /// `None` if there are too few bytes, or fewer than `at`.
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], at: usize) -> Option<Self> {
        let left = bytes.len().checked_sub(at).filter(|_| bytes.len() >= LEAST)?;
        Some(Self { bytes, place: -(left as isize) })
    }

    /// How many bytes the scanner has moved past.
    #[inline(always)]
    pub(crate) fn at(&self) -> usize {
        self.bytes.len().wrapping_add_signed(self.place)
    }

    /// The next `len` bytes, if there are as many. `len` is small.
    #[inline(always)]
    fn ahead(&self, len: usize) -> Option<&'a [u8]> {
        // SAFETY: `place` lies within `bytes`, and at least `len` before their end.
        (self.place <= -(len as isize)).then(|| unsafe {
            std::slice::from_raw_parts(self.bytes.as_ptr_range().end.offset(self.place), len)
        })
    }

    #[inline(always)]
    pub(crate) fn peek<const N: usize>(&self) -> Option<&'a [u8; N]> {
        self.ahead(N)?.first_chunk()
    }

    /// Moves past the next `N` bytes, if they pass `test`.
    #[inline(always)]
    pub(crate) fn take_if<const N: usize>(
        &mut self,
        test: impl FnOnce(&[u8; N]) -> bool,
    ) -> Option<()> {
        test(self.peek()?).then(|| self.place += N as isize)
    }

    /// Moves past `expected`, if that comes next.
    #[inline(always)]
    pub(crate) fn take<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        self.take_if(|found| found == expected)
    }

    /// Moves to the next byte that is outside `class`, or else to the end. For short runs.
    #[inline(always)]
    pub(crate) fn skip<const N: usize>(&mut self, class: Class<N>) {
        self.skip_with(Baseline, class);
    }

    /// Like [`skip`](Self::skip), for runs of any length.
    #[inline(always)]
    pub(crate) fn skip_with<V: Vector, const N: usize>(&mut self, vector: V, class: Class<N>) {
        while let Some(next) = self.ahead(V::WIDTH) {
            if let Some(len) = vector.first_outside(next, 0, class) {
                return self.place += len as isize;
            }
            self.place += V::WIDTH as isize;
        }
        cold_path();
        if self.place < 0 {
            // The last vector overlaps bytes that are already behind.
            let (width, known) = (V::WIDTH as isize, V::WIDTH.wrapping_add_signed(self.place));
            let last = Self { place: -width, ..*self }.ahead(V::WIDTH).unwrap_or_default();
            self.place =
                vector.first_outside(last, known, class).map_or(0, |at| at as isize - width);
        }
    }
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
