//! `corelane doctor`: what costs a host speed. It only reads, and needs no root.

mod conflicts;
mod counters;
mod cures;
mod finding;
mod kernel;
mod lanes;
mod network;
mod process;
mod prometheus;
mod report;
mod target;
mod watch;

pub use finding::Finding;
pub use report::{Report, examine};
pub use target::Target;
pub use watch::{Rates, Sample};
