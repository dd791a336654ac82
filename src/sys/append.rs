//! Appending several pieces to a vector, with one check of its capacity.

/// Like `extend_from_slice` for each of `pieces`.
#[inline(always)]
pub(crate) fn append<const N: usize>(buffer: &mut Vec<u8>, pieces: [&[u8]; N]) {
    let total = pieces.iter().fold(0, |sum, piece| piece.len().saturating_add(sum));
    buffer.reserve(total);
    let (start, mut len) = (buffer.as_mut_ptr(), buffer.len());
    for piece in pieces {
        // SAFETY: there is room for all the pieces, and none lies in the borrowed vector.
        unsafe { start.add(len).copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        len += piece.len();
    }
    // SAFETY: all that is added has just been written.
    unsafe { buffer.set_len(len) };
}
