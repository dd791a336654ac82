//! Appending several parts to a vector, with one check of its capacity.

use std::mem::MaybeUninit;

/// Like `extend_from_slice` for each of `parts`.
#[inline(always)]
pub(crate) fn append<const N: usize>(buffer: &mut Vec<u8>, parts: [&[u8]; N]) {
    let total = parts.iter().fold(0, |sum, part| part.len().saturating_add(sum));
    buffer.reserve(total);
    let (start, mut len) = (buffer.as_mut_ptr(), buffer.len());
    for part in parts {
        // SAFETY: there is room for all the parts, and none lies in the borrowed vector.
        unsafe { start.add(len).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        len += part.len();
    }
    // SAFETY: all that is added has just been written.
    unsafe { buffer.set_len(len) };
}

/// Appends what `fill` puts into a [`SpareCapacity`] of `size` bytes.
#[inline(always)]
pub(crate) fn append_with(
    buffer: &mut Vec<u8>,
    size: usize,
    fill: impl FnOnce(&mut SpareCapacity<'_>),
) {
    buffer.reserve(size);
    let start = buffer.len();
    // SAFETY: the spare capacity is at least what has just been reserved.
    let bytes = unsafe { buffer.spare_capacity_mut().get_unchecked_mut(..size) };
    let mut spare = SpareCapacity { bytes, filled: 0 };
    fill(&mut spare);
    let filled = spare.filled;
    // SAFETY: that many of the spare bytes are written. No other module can make a `SpareCapacity`,
    // and the closure has to take one of any lifetime, so it cannot swap this one for another.
    unsafe { buffer.set_len(start + filled) };
}

/// Spare capacity of a vector. Unlike the vector's length, its position can stay in a register.
pub(crate) struct SpareCapacity<'a> {
    bytes: &'a mut [MaybeUninit<u8>],
    /// How many of the bytes, from the first on, are written.
    filled: usize,
}

impl SpareCapacity<'_> {
    /// # Panics
    ///
    /// If `part` does not fit.
    #[inline(always)]
    pub(crate) fn put(&mut self, part: &[u8]) {
        self.put_first(part.len(), part);
    }

    /// Keeps only the first `len` bytes of `part`. A copy of a constant size needs no call.
    ///
    /// # Panics
    ///
    /// If the whole of `part` does not fit, or it is shorter than `len`.
    #[inline(always)]
    pub(crate) fn put_first(&mut self, len: usize, part: &[u8]) {
        assert!(len <= part.len());
        // SAFETY: `filled` grows only by bytes that have fitted.
        let unfilled = unsafe { self.bytes.get_unchecked_mut(self.filled..) };
        unfilled[..part.len()].write_copy_of_slice(part);
        self.filled += len;
    }
}
