//! The plain data that a plan is made from.

use std::collections::BTreeMap;

use super::key::Key;
use super::plan::SavedLayout;
use crate::host::machine::HostError;
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::tools::ethtool::{Group, GroupValues};
use crate::host::probe::tools::qdisc::Qdiscs;
use crate::host::probe::tools::routing::Routing;
use crate::host::probe::topology::Node;

/// All that a plan depends on. What only an unchosen step would need is left unread.
#[derive(Clone, Debug)]
pub struct Host {
    /// The CPUs to use, in the order in which they take queues.
    pub cpus: Vec<usize>,
    /// The CPUs that a server would use if it were not told.
    pub(super) default_cpus: Vec<usize>,
    /// `cpus` by NUMA node and core.
    pub(super) nodes: Vec<Node>,
    /// The CPUs that the kernel keeps RPS away from.
    pub(super) isolated: Vec<usize>,
    /// The bytes of memory that the host has.
    pub(super) memory: Option<u64>,
    /// How many CPUs a mask has room for.
    pub(super) mask_width: usize,
    /// The NICs to tune.
    pub nics: Vec<Nic>,
    /// A sentence for each NIC of the saved options that is not there.
    pub(super) missing_nics: Vec<String>,
    /// A sentence on the CPUs of the saved options that are not online.
    pub(super) offline_cpus: Option<String>,
    /// The saved options as flags, if they are not those that the host was inspected for.
    pub(super) differs_from_saved: Option<String>,
    /// Linux is older than 6.9: only epoll can busy-poll, and only through the sysctl.
    pub(in crate::host) polls_only_by_sysctl: bool,
    /// The channels and rings of each NIC, by its id.
    pub(super) limits: BTreeMap<(String, Group), Result<GroupValues, HostError>>,
    pub(super) qdiscs: BTreeMap<String, Qdiscs>,
    pub(super) can_set_default_qdisc: bool,
    pub(super) irqbalance: Irqbalance,
    pub(super) irqbalance_has_unit: bool,
    /// The clock in use, and those on offer.
    pub(super) clocks: (String, String),
    pub(super) routing: Result<Routing, HostError>,
    /// The key that sets boot arguments here.
    pub(super) boot_loader: Option<Key>,
    pub(super) idle_modules: Result<Vec<String>, HostError>,
    /// The present value of every setting that a step wants.
    pub(super) values: BTreeMap<Key, Result<String, HostError>>,
    pub(super) earlier: EarlierRuns,
}

/// What a plan takes over from earlier runs.
#[derive(Clone, Debug, Default)]
pub(super) struct EarlierRuns {
    /// Settings that can be read, but that the driver turned down in this boot, and its words.
    pub refused: BTreeMap<Key, String>,
    pub layout: SavedLayout,
}
