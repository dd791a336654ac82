//! Bytes that a worker holds for its peers, and the one bound on them.

mod account;
mod allowance;
mod backlog;
#[cfg_attr(not(feature = "websocket"), allow(dead_code))]
mod backpressure;
#[cfg_attr(not(feature = "files"), allow(dead_code))]
mod bound;
mod chunk;
mod housekeeper;
mod input_times;
mod line;
mod member;
mod output;
mod place;
mod pool;
mod ranges;
mod reservation;

pub(crate) use account::{ALWAYS_GRANTED, MemoryAccount};
pub(crate) use allowance::Allowance;
pub(crate) use backlog::Backlog;
#[cfg(feature = "websocket")]
pub(crate) use backpressure::Queue;
pub(crate) use backpressure::Ticket;
pub(crate) use bound::MemoryBound;
#[cfg(feature = "files")]
pub(crate) use bound::Shrink;
pub(crate) use chunk::BodyChunk;
#[cfg(feature = "files")]
pub(crate) use chunk::FileChunk;
pub(crate) use housekeeper::start_housekeeper;
pub(crate) use input_times::InputTimes;
pub(crate) use member::{Shortage, Stall, StallJudge};
pub use output::Output;
pub(crate) use output::SMALLEST_SPLICE;
pub(crate) use place::Place;
pub(crate) use pool::Pool;
pub(crate) use reservation::Reservation;
