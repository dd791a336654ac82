//! What all the connections of one worker can read: its limits, its time and its accounts.

mod arrival;
mod budget;
mod lateness;
#[cfg(feature = "tokio")]
pub(crate) mod pool;
mod wake;
mod worker_state;

#[cfg(feature = "tower")]
pub(crate) use arrival::PATIENCE;
pub(crate) use budget::{Budget, Clock, SLICE};
pub(crate) use lateness::Lateness;
pub(crate) use wake::{WakeQueue, Wakeup};
pub(crate) use worker_state::WorkerState;
