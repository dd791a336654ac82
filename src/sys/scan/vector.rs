//! What a set of vector instructions has to offer.

/// The fewest bytes that a scanner takes: those of the widest vector.
pub(crate) const LEAST: usize = 32;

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
