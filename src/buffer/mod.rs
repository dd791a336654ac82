//! Bytes that a worker holds for its peers, and the one account of them.

mod account;
mod backlog;
mod chunk;
mod output;
mod pool;
mod ranges;
mod reservation;

pub(crate) use account::MemoryAccount;
pub(crate) use backlog::Backlog;
pub(crate) use chunk::BodyChunk;
#[cfg(feature = "files")]
pub(crate) use chunk::FileChunk;
pub use output::Output;
pub(crate) use output::SMALLEST_SPLICE;
pub(crate) use pool::Pool;
pub(crate) use reservation::Reservation;
