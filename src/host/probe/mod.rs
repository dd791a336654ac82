//! Reading a host: its CPUs, NICs and interrupts, and what other programs report about it.

pub(super) mod cgroup;
pub(super) mod cpulist;
mod interrupts;
pub(super) mod irqbalance;
pub(super) mod nic;
pub(super) mod root;
pub(super) mod steering;
#[cfg(feature = "cli")]
pub(super) mod tools;
#[cfg(feature = "cli")]
pub(super) mod topology;
