//! A machine as data. `probe` reads it, `tune` changes it, and `doctor` judges it.
//!
//! The server needs only `probe`. The rest belongs to the command.

mod probe;

#[cfg(feature = "cli")]
pub mod doctor;
#[cfg(feature = "cli")]
mod machine;
#[cfg(feature = "cli")]
mod text;
#[cfg(feature = "cli")]
pub mod tune;

#[cfg(feature = "cli")]
pub use machine::{HostError, Machine, System};
pub use probe::cgroup::{cpu_quota, memory_limit};
pub use probe::cpulist::{format_cpu_list, parse_cpu_list};
pub use probe::nic::Nic;
pub use probe::root::Root;
pub use probe::steering::{steering_verdict, steering_verdict_among};
