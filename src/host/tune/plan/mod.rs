//! From a host and options to a plan. Nothing in here reads or writes anything.

mod advice;
mod device;
mod goals;
mod placement;
mod planner;
mod routes;
mod settings;
mod system;

pub(in crate::host) use advice::{ENA_QUEUE_CURE, lacks_ena_queues};
pub use placement::{SavedLayout, Slice};
pub(super) use planner::keys;
pub use planner::plan;
pub use settings::{Plan, Setting, Skipped};
