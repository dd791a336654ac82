//! What can be wrong with a client's input.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    BadFrame,
    BadText,
    TooLarge,
    NoRoom,
    Late,
}
