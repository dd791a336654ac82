//! The counters of packets and connections that were lost, and the findings from them.

use std::collections::BTreeMap;

use super::cures::Cures;
use super::finding::Finding;
use crate::host::machine::{HostError, Machine};
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::probe::tools::ethtool;
use crate::host::tune::Step;

const IF_RISING: &str = "if `corelane doctor --watch` shows it rising";

/// A host's counters at one moment.
#[derive(Clone, Debug)]
pub(super) struct Counters {
    pub nics: Vec<NicCounters>,
    /// Packets that were dropped from a CPU's full backlog.
    pub softnet_dropped: u64,
    /// Times that a CPU ran out of budget while it received.
    pub softnet_squeezed: u64,
    /// The kernel's counters of connections that found a listener's queue full.
    pub listen_overflows: Vec<(&'static str, u64)>,
    /// The kernel's counters of datagrams that found a UDP socket's receive buffer full.
    pub udp_overflows: Vec<(&'static str, u64)>,
}

#[derive(Clone, Debug)]
pub(super) struct NicCounters {
    pub nic: Nic,
    pub received: Option<u64>,
    pub sent: Option<u64>,
    /// The kernel's counters of packets that arrived and were not delivered.
    pub dropped: [(&'static str, u64); 4],
    /// The driver's own counters, from `ethtool -S`.
    pub driver: BTreeMap<String, u64>,
    /// Why the driver's counters could not be read, although it should have been possible.
    failure: Option<String>,
}

impl Counters {
    pub fn read(machine: &dyn Machine, nics: &[Nic]) -> Self {
        let softnet = machine.root().read("/proc/net/softnet_stat").unwrap_or_default();
        let column = |index| {
            let cells = softnet.lines().filter_map(|cpu| cpu.split_whitespace().nth(index));
            cells.filter_map(|cell| u64::from_str_radix(cell, 16).ok()).fold(0, u64::saturating_add)
        };
        Self {
            nics: nics.iter().map(|nic| NicCounters::read(machine, nic)).collect(),
            softnet_dropped: column(1),
            softnet_squeezed: column(2),
            listen_overflows: read_listen_overflows(machine.root()),
            udp_overflows: read_udp_overflows(machine.root()),
        }
    }

    /// Why drivers' counters could not be read.
    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.nics.iter().filter_map(|nic| nic.failure.as_deref())
    }
}

fn read_listen_overflows(root: &Root) -> Vec<(&'static str, u64)> {
    let text = root.read("/proc/net/netstat").unwrap_or_default();
    let counter = |name| Some((name, snmp_counter(&text, "TcpExt:", name)?));
    ["ListenOverflows", "TCPReqQFullDrop"].into_iter().filter_map(counter).collect()
}

fn read_udp_overflows(root: &Root) -> Vec<(&'static str, u64)> {
    let (v4_name, v6_name) = ("RcvbufErrors", "Udp6RcvbufErrors");
    let v4 = root.read("/proc/net/snmp").and_then(|text| snmp_counter(&text, "Udp:", v4_name));
    // This file has a line for each counter.
    let v6 = root.read("/proc/net/snmp6").and_then(|text| {
        text.lines().find_map(|line| line.strip_prefix(v6_name)?.trim().parse().ok())
    });
    [(v4_name, v4), (v6_name, v6)]
        .into_iter()
        .filter_map(|(name, count)| Some((name, count?)))
        .collect()
}

/// Reads a file that has two lines for each `protocol`: one of names, and one of values.
fn snmp_counter(text: &str, protocol: &str, name: &str) -> Option<u64> {
    let mut rows = text.lines().filter_map(|line| line.strip_prefix(protocol));
    let column = rows.next()?.split_whitespace().position(|heading| heading == name)?;
    rows.next()?.split_whitespace().nth(column)?.parse().ok()
}

impl NicCounters {
    fn read(machine: &dyn Machine, nic: &Nic) -> Self {
        let count =
            |name| machine.root().number(&format!("/sys/class/net/{}/statistics/{name}", nic.name));
        let (driver, failure) = match ethtool::statistics(machine, &nic.name) {
            Ok(statistics) => (statistics, None),
            Err(HostError::Failed(why)) => (BTreeMap::new(), Some(why)),
            Err(HostError::Unsupported(_)) => (BTreeMap::new(), None),
        };
        // Amazon's ENA driver counts a full ring in `rx_over_errors`, apart from `rx_dropped`.
        let dropped = ["rx_dropped", "rx_missed_errors", "rx_fifo_errors", "rx_over_errors"];
        Self {
            nic: nic.clone(),
            received: count("rx_packets"),
            sent: count("tx_packets"),
            dropped: dropped.map(|name| (name, count(name).unwrap_or(0))),
            driver,
            failure,
        }
    }

    /// How many packets went over each of EC2's allowances, by its short name, such as `pps`.
    pub fn allowances(&self) -> impl Iterator<Item = (&str, u64)> {
        let counters = self.driver.iter();
        counters
            .filter_map(|(name, &count)| Some((name.strip_suffix("_allowance_exceeded")?, count)))
    }

    /// The first of `names` that the driver has, with `#` for the queue's index.
    pub fn queue_counter(&self, names: &[&str], queue: usize) -> Option<u64> {
        let queue = queue.to_string();
        names.iter().find_map(|name| self.driver.get(&name.replace('#', &queue)).copied())
    }

    pub fn interrupts(&self, of_queue: impl Fn(usize) -> bool) -> Option<u64> {
        let vectors = self.nic.vectors.iter().filter(|vector| of_queue(vector.queue));
        vectors.map(|vector| vector.count).reduce(u64::saturating_add)
    }

    /// How often ENA's driver has reset the device. The driver in Linux counts only two causes.
    pub fn resets(&self) -> Option<u64> {
        let count = |name: &str| self.driver.get(name).copied();
        count("total_resets")
            .or_else(|| Some(count("wd_expired")?.saturating_add(count("tx_timeout")?)))
    }
}

pub(super) fn findings(counters: &Counters, root: &Root, cures: &Cures<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for nic in &counters.nics {
        findings.extend(allowances(nic));
        findings.extend(rx_drops(nic, cures));
        findings.extend(resets(nic));
        findings.extend(ena_express(nic));
    }
    findings.extend(listen_overflows(counters, cures));
    findings.extend(udp_overflows(counters, root, cures));
    findings.extend(softnet(counters, cures));
    findings.extend(conntrack(root, cures));
    findings
}

/// `a 1, b 2` for the counters that are not zero, if there are any.
fn nonzero(counters: &[(&str, u64)]) -> Option<String> {
    let counters = counters.iter().filter(|&&(_, count)| count > 0);
    let listed: Vec<_> = counters.map(|(name, count)| format!("{name} {count}")).collect();
    (!listed.is_empty()).then(|| listed.join(", "))
}

fn allowances(counters: &NicCounters) -> Vec<Finding> {
    let finding = |(allowance, count): (&str, u64)| {
        let (weight, title, cure) = match allowance {
            "linklocal" => (
                30,
                "EC2 has dropped packets to its DNS, metadata or time service",
                "ask those services less often, as with a local DNS cache: the allowance is per \
                 interface, and a larger instance does not raise it",
            ),
            "conntrack" => (
                500,
                "EC2 has refused connections that its security groups could not track",
                "keep connections open for longer, shorten the interface's idle timeout for \
                 tracking, or use a larger instance",
            ),
            _ => (
                500,
                "EC2 has queued or dropped packets over one of the instance's caps",
                "use a larger or network-optimised instance: the caps are per instance, and more \
                 NICs do not raise them",
            ),
        };
        let nic = &counters.nic.name;
        Finding::new("ec2-allowance", weight, title)
            .evidence(format!(
                "{nic}: {allowance}_allowance_exceeded {count}, since the driver started"
            ))
            .cure(format!("{IF_RISING}, {cure}"))
    };
    counters.allowances().filter(|&(_, count)| count > 0).map(finding).collect()
}

fn rx_drops(counters: &NicCounters, cures: &Cures<'_>) -> Option<Finding> {
    let received = counters.received.unwrap_or(0);
    // A few are normal: a frame of a protocol that nobody handles counts too.
    let serious =
        counters.dropped.iter().any(|&(_, count)| count > received / 1000 && count > 1000);
    let title = format!("{} has dropped packets", counters.nic.name);
    let beyond = "lengthen the receive buffer with `ethtool -G`, or keep other work off the \
                  interrupts' CPUs";
    let finding = Finding::new("rx-drops", if serious { 45 } else { 1 }, title)
        .evidence(format!("{}, of {received} received", nonzero(&counters.dropped)?))
        .cure(format!("{IF_RISING}: {}", cures.apply_or(Step::Rings, beyond)));
    Some(finding)
}

fn resets(counters: &NicCounters) -> Option<Finding> {
    let resets = counters.resets().filter(|&resets| resets > 0)?;
    let finding =
        Finding::new("nic-resets", 35, format!("the driver has reset {}", counters.nic.name))
            .evidence(format!("{resets} in all since the driver started; each loses packets"))
            .cure(
                "`journalctl -k --grep ena` gives the cause; timeouts usually mean that the \
             interrupts' CPUs are starved",
            );
    Some(finding)
}

fn ena_express(counters: &NicCounters) -> Option<Finding> {
    let percent =
        counters.driver.get("ena_srd_resource_utilization").filter(|&&percent| percent >= 90)?;
    let finding = Finding::new("ena-express", 12, "ENA Express has nearly run out of resources")
        .evidence(format!("{}: ena_srd_resource_utilization {percent}", counters.nic.name))
        .cure("use a larger instance, or spread the peers over more instances");
    Some(finding)
}

fn listen_overflows(counters: &Counters, cures: &Cures<'_>) -> Option<Finding> {
    let lost = nonzero(&counters.listen_overflows)?;
    let beyond = "look for a handler that blocks its worker, or a listener that was opened before \
                  the backlog was raised";
    let finding =
        Finding::new("listen-overflows", 40, "connections were dropped before they were accepted")
            .evidence(format!("{lost} since boot, over all listeners"))
            .cure(cures.apply_or(Step::Backlog, beyond));
    Some(finding)
}

fn udp_overflows(counters: &Counters, root: &Root, cures: &Cures<'_>) -> Option<Finding> {
    let lost = nonzero(&counters.udp_overflows)?;
    let limit = root.number("/proc/sys/net/core/rmem_max");
    let limit = limit.map(|bytes| format!("; net.core.rmem_max is {bytes}")).unwrap_or_default();
    let beyond = "reload a server that was started before the limit was raised, or look for a \
                  handler that blocks its worker";
    let finding =
        Finding::new("udp-overflows", 25, "datagrams have found a UDP socket's buffer full")
            .evidence(format!("{lost} since boot, over all programs{limit}"))
            .cure(format!(
                "if the server's corelane_udp_dropped_total rises: {}",
                cures.apply_or(Step::Backlog, beyond)
            ));
    Some(finding)
}

fn softnet(counters: &Counters, cures: &Cures<'_>) -> Option<Finding> {
    let dropped = counters.softnet_dropped;
    let counts = nonzero(&[("dropped", dropped), ("time_squeeze", counters.softnet_squeezed)])?;
    let (weight, cure) = if dropped > 0 {
        (42, cures.apply_or(Step::Backlog, "raise net.core.netdev_max_backlog further"))
    } else {
        (1, cures.apply_or(Step::Irq, "raise net.core.netdev_budget"))
    };
    let title = match dropped {
        0 => "at times a CPU has had to put off some of its packets, and has lost none",
        _ => "a CPU has dropped packets that it could not keep up with",
    };
    let finding = Finding::new("softnet", weight, title)
        .evidence(format!("/proc/net/softnet_stat: {counts} since boot"))
        .cure(format!("{IF_RISING}: {cure}"));
    Some(finding)
}

fn conntrack(root: &Root, cures: &Cures<'_>) -> Option<Finding> {
    let number = |name| root.number(&format!("/proc/sys/net/netfilter/nf_conntrack_{name}"));
    let (count, max) = number("count").zip(number("max"))?;
    let beyond = "raise nf_conntrack_max and nf_conntrack_buckets together, or exempt the server's \
                  port with NOTRACK";
    (max > 0 && count >= max - max / 10).then(|| {
        Finding::new(
            "conntrack-full",
            400,
            "the firewall's table of connections (conntrack) is full, or nearly",
        )
        .evidence(format!("{count} of {max} entries are in use"))
        .cure(cures.apply_or(Step::Backlog, beyond))
    })
}
