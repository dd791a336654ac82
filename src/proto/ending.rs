//! How a connection ends.

/// What happens to the socket once the output has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The client has asked for the close, and has sent nothing since. So it sends no more.
    Requested,
    Close,
    /// Shut down the write side and discard input for a while. A close with unread input sends a
    /// reset, which would destroy the last reply on its way out.
    Linger,
    /// Reset, where a close would pass for the end of a body.
    Abort,
}
