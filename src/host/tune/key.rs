//! The names of settings. The journal stores them, so none holds what a rename or a reset changes.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::host::probe::cpulist::{name_cpus, parse_cpu_list, parse_mask};
use crate::host::probe::nic::Nic;
use crate::host::probe::tools::ethtool::Group;

/// The value of a file, rule, route or module that is not there.
pub(super) const ABSENT: &str = "absent";
/// The value of a rule, boot argument or module that is there.
pub(super) const PRESENT: &str = "present";
/// The value of a route without a gateway.
pub(super) const DIRECT: &str = "direct";

pub(super) const GRUB_DROP_IN: &str = "/etc/default/grub.d/99-corelane.cfg";
pub(super) const CLOCKSOURCES: &str = "/sys/devices/system/clocksource/clocksource0";

/// Something on a host that has a value. `nic` is always a [`Nic::id`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Key {
    /// A sysctl, by its dotted name.
    Sysctl { name: String },
    /// The clock that the kernel reads.
    Clocksource,
    /// A driver's setting, by the name that ethtool changes it under.
    Ethtool { nic: String, group: Group, name: String },
    /// The CPUs of a queue's interrupt.
    Affinity { nic: String, queue: usize, tx_only: bool },
    /// A receive queue's RPS mask.
    Rps { nic: String, queue: usize },
    /// A send queue's XPS mask.
    Xps { nic: String, queue: usize },
    /// The size of a receive queue's RFS table.
    FlowCount { nic: String, queue: usize },
    /// A file in the NIC's folder in sysfs.
    Attribute { nic: String, name: String },
    /// Whether the NIC answers ARP only for addresses that are routed through it.
    ArpFilter { nic: String },
    /// For how long the NIC's unused ARP entries are kept.
    NeighbourStaleTime { nic: String },
    /// The NIC's queueing disciplines.
    Qdisc { nic: String },
    /// A route through the NIC. Its value is its gateway.
    Route { nic: String, v6: bool, table: u32, to: String },
    /// A rule that sends packets from one address to a table.
    Rule { from: IpAddr, table: u32 },
    /// The interrupts that irqbalance is told to leave alone.
    IrqbalanceBans,
    /// The text of our drop-in for GRUB.
    GrubDropIn,
    /// `mitigations=off` in the boot entries that grubby manages.
    Grubby,
    /// The audit rule `never,task`.
    AuditRule,
    /// A kernel module.
    Module { name: String },
}

impl Key {
    pub(super) fn sysctl(name: &str) -> Self {
        Self::Sysctl { name: name.to_owned() }
    }

    /// The id of the NIC that it belongs to.
    pub fn nic(&self) -> Option<&str> {
        match self {
            Self::Ethtool { nic, .. }
            | Self::Affinity { nic, .. }
            | Self::Rps { nic, .. }
            | Self::Xps { nic, .. }
            | Self::FlowCount { nic, .. }
            | Self::Attribute { nic, .. }
            | Self::ArpFilter { nic }
            | Self::NeighbourStaleTime { nic }
            | Self::Qdisc { nic }
            | Self::Route { nic, .. } => Some(nic),
            _ => None,
        }
    }

    pub(super) fn nic_among<'a>(&self, nics: &'a [Nic]) -> Option<&'a Nic> {
        self.nic().and_then(|id| nics.iter().find(|nic| nic.id == id))
    }

    /// Whether a change makes the driver rebuild its queues, while no packet passes.
    pub fn resets_link(&self) -> bool {
        matches!(self, Self::Ethtool { group: Group::Channels | Group::Rings, .. })
    }

    pub(super) fn survives_reboot(&self) -> bool {
        matches!(self, Self::GrubDropIn | Self::Grubby)
    }

    /// Whether a command has to run after the file is written, so that the right text in the file
    /// does not prove that the change is in force.
    pub(super) fn has_follow_up(&self) -> bool {
        matches!(self, Self::GrubDropIn | Self::IrqbalanceBans)
    }

    /// The setting's file under `/proc` or `/sys`. An affinity has none here, since its path has
    /// the interrupt's number.
    pub(super) fn file(&self, nic: &str) -> Option<String> {
        let net = format!("/sys/class/net/{nic}");
        Some(match self {
            Self::Sysctl { name } => format!("/proc/sys/{}", name.replace('.', "/")),
            Self::Clocksource => format!("{CLOCKSOURCES}/current_clocksource"),
            Self::Rps { queue, .. } => format!("{net}/queues/rx-{queue}/rps_cpus"),
            Self::Xps { queue, .. } => format!("{net}/queues/tx-{queue}/xps_cpus"),
            Self::FlowCount { queue, .. } => format!("{net}/queues/rx-{queue}/rps_flow_cnt"),
            Self::Attribute { name, .. } => format!("{net}/{name}"),
            Self::ArpFilter { .. } => format!("/proc/sys/net/ipv4/conf/{nic}/arp_filter"),
            Self::NeighbourStaleTime { .. } => {
                format!("/proc/sys/net/ipv4/neigh/{nic}/gc_stale_time")
            }
            _ => return None,
        })
    }

    /// Its name for people, with the NIC under its present name.
    pub fn label(&self, nics: &[Nic]) -> String {
        let what = match self {
            Self::Sysctl { name } | Self::Attribute { name, .. } => name.clone(),
            Self::Clocksource => "clocksource".to_owned(),
            Self::Ethtool { group: Group::Channels, name, .. } => format!("{name} channels"),
            Self::Ethtool { group: Group::Rings, name, .. } => format!("{name} ring"),
            Self::Ethtool { name, .. } => name.clone(),
            Self::Affinity { queue, tx_only: false, .. } => format!("rx-{queue} interrupt"),
            Self::Affinity { queue, tx_only: true, .. } => format!("tx-{queue} interrupt"),
            Self::Rps { queue, .. } => format!("rx-{queue} rps_cpus"),
            Self::Xps { queue, .. } => format!("tx-{queue} xps_cpus"),
            Self::FlowCount { queue, .. } => format!("rx-{queue} rps_flow_cnt"),
            Self::ArpFilter { .. } => "arp_filter".to_owned(),
            Self::NeighbourStaleTime { .. } => "gc_stale_time".to_owned(),
            Self::Qdisc { .. } => "qdisc".to_owned(),
            Self::Route { table, to, .. } => format!("route to {to} in table {table}"),
            Self::Rule { from, table } => format!("rule from {from} to table {table}"),
            Self::IrqbalanceBans => "interrupts exempt from irqbalance".to_owned(),
            Self::GrubDropIn => GRUB_DROP_IN.to_owned(),
            Self::Grubby => "boot argument mitigations=off".to_owned(),
            Self::AuditRule => "audit rule never,task".to_owned(),
            Self::Module { name } => format!("module {name}"),
        };
        match self.nic_among(nics).map(|nic| nic.name.as_str()).or(self.nic()) {
            Some(nic) => format!("{nic} {what}"),
            None => what,
        }
    }

    /// A value for people. Two values mean the same exactly if they are shown the same.
    pub fn show(&self, value: &str) -> String {
        let cpus = match self {
            Self::Rps { .. } | Self::Xps { .. } => parse_mask(value),
            Self::Affinity { .. } => parse_cpu_list(value).ok(),
            _ => None,
        };
        match cpus {
            Some(cpus) if cpus.is_empty() => "off".to_owned(),
            Some(cpus) => name_cpus(&cpus),
            None => value.split_whitespace().collect::<Vec<_>>().join(" "),
        }
    }

    pub(super) fn same(&self, a: &str, b: &str) -> bool {
        self.show(a) == self.show(b)
    }
}
