//! Bytes that a worker holds for its peers, and the one bound on them.

#[allow(dead_code)]
mod account;
#[allow(dead_code)]
mod allowance;
mod backlog;
#[cfg_attr(not(feature = "websocket"), allow(dead_code))]
mod backpressure;
#[allow(dead_code)]
mod bound;
mod chunk;
mod input_times;
mod output;
mod pool;
mod ranges;
mod reservation;

pub(crate) use account::MemoryAccount;
#[allow(unused_imports)]
pub(crate) use allowance::Allowance;
pub(crate) use backlog::Backlog;
#[cfg(feature = "websocket")]
pub(crate) use backpressure::{Queue, Ticket};
#[allow(unused_imports)]
pub(crate) use bound::{MemoryBound, Shrink};
pub(crate) use chunk::BodyChunk;
#[cfg(feature = "files")]
pub(crate) use chunk::FileChunk;
pub(crate) use input_times::InputTimes;
pub use output::Output;
pub(crate) use output::SMALLEST_SPLICE;
pub(crate) use pool::Pool;
pub(crate) use reservation::Reservation;
