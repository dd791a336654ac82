//! Bytes that a worker holds for its peers, and the one account of them.

mod account;
mod backlog;
mod chunk;
mod output;
mod pool;

pub(crate) use account::{MemoryAccount, Reservation};
pub(crate) use backlog::Backlog;
pub(crate) use chunk::{BodyChunk, FileChunk};
pub use output::Output;
pub(crate) use output::{HEAD_END, LENGTH, LENGTH_NAME, set_length, two_digits};
pub(crate) use pool::Pool;
