//! Appending several parts to a vector, with one check of its capacity.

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
