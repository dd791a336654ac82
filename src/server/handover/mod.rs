//! Replacing the running program with a new process, without losing a connection.

pub(super) mod attempt;
pub(super) mod claim;
pub(super) mod protocol;
pub(super) mod stop_notice;
