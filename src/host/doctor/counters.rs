//! Findings from the counters of packets and connections that were lost.

use std::collections::BTreeMap;

use super::{Finding, Report};
use crate::host::machine::{HostError, Machine};
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::probe::tools::ethtool;

pub(super) fn examine(report: &mut Report, machine: &dyn Machine, nics: &[Nic]) {
    let root = machine.root();
    for nic in nics {
        match ethtool::statistics(machine, &nic.name) {
            Ok(statistics) => report.findings.extend(allowances(nic, &statistics)),
            Err(HostError::Failed(why)) => report.unchecked.push(format!("EC2 allowances: {why}")),
            Err(HostError::Unsupported(_)) => {}
        }
        report.findings.extend(rx_drops(root, nic));
    }
    report.findings.extend(listen_overflows(root));
    report.findings.extend(softnet(root));
    report.findings.extend(conntrack(root));
}

/// `a 1, b 2` for the counters that are not zero, if there are any.
fn nonzero<'a>(counters: impl IntoIterator<Item = (&'a str, u64)>) -> Option<String> {
    let counters = counters.into_iter().filter(|&(_, count)| count > 0);
    let listed: Vec<_> = counters.map(|(name, count)| format!("{name} {count}")).collect();
    (!listed.is_empty()).then(|| listed.join(", "))
}

fn allowances(nic: &Nic, statistics: &BTreeMap<String, u64>) -> Option<Finding> {
    let exceeded = statistics.iter().filter(|(name, _)| name.ends_with("_allowance_exceeded"));
    let exceeded = nonzero(exceeded.map(|(name, &count)| (name.as_str(), count)))?;
    let finding =
        Finding::new("ec2-allowance", 500, "EC2 has queued or dropped packets over an allowance")
            .evidence(format!("{}: {exceeded}, since the driver started", nic.name))
            .cure(
                "if `corelane doctor --watch` shows it rising, use a larger or network-optimised \
             instance: the caps are per instance, and more NICs do not raise them. For conntrack, \
             a security group that is open to all in both directions is not tracked",
            );
    Some(finding)
}

/// The counters of packets that a NIC received but could not deliver.
pub(super) fn dropped(root: &Root, nic: &Nic) -> [(&'static str, u64); 3] {
    ["rx_dropped", "rx_missed_errors", "rx_fifo_errors"].map(|name| {
        (name, root.number(&format!("/sys/class/net/{}/statistics/{name}", nic.name)).unwrap_or(0))
    })
}

fn rx_drops(root: &Root, nic: &Nic) -> Option<Finding> {
    let dropped = dropped(root, nic);
    let received = root.number(&format!("/sys/class/net/{}/statistics/rx_packets", nic.name));
    let received = received.unwrap_or(0);
    // A few are normal: a frame of a protocol that nobody handles counts too.
    let serious = dropped.iter().any(|&(_, count)| count > received / 1000 && count > 1000);
    let title = format!("{} has dropped packets", nic.name);
    let finding = Finding::new("rx-drops", if serious { 45 } else { 1 }, title)
        .evidence(format!("{}, of {received} received", nonzero(dropped)?))
        .cure(
            "if `corelane doctor --watch` shows it rising: corelane tune apply, for more queues \
             and a longer ring",
        );
    Some(finding)
}

fn listen_overflows(root: &Root) -> Option<Finding> {
    let text = root.read("/proc/net/netstat")?;
    let mut rows = text.lines().filter_map(|line| line.strip_prefix("TcpExt:"));
    let counters = rows.next()?.split_whitespace().zip(rows.next()?.split_whitespace());
    let counters =
        counters.filter(|(name, _)| matches!(*name, "ListenOverflows" | "TCPReqQFullDrop"));
    let lost = nonzero(counters.filter_map(|(name, count)| Some((name, count.parse().ok()?))))?;
    let finding =
        Finding::new("listen-overflows", 40, "connections were dropped before they were accepted")
            .evidence(format!("{lost} since boot, over all listeners"))
            .cure(
                "corelane tune apply, and restart the server; if it goes on, a handler is blocking \
             its worker",
            );
    Some(finding)
}

/// Packets dropped from a full backlog, and times that receiving ran out of budget.
pub(super) fn softnet_totals(root: &Root) -> (u64, u64) {
    let text = root.read("/proc/net/softnet_stat").unwrap_or_default();
    let column = |index| {
        let cells = text.lines().filter_map(|cpu| cpu.split_whitespace().nth(index));
        cells.filter_map(|cell| u64::from_str_radix(cell, 16).ok()).fold(0, u64::saturating_add)
    };
    (column(1), column(2))
}

fn softnet(root: &Root) -> Option<Finding> {
    let (dropped, squeezed) = softnet_totals(root);
    let counts = nonzero([("dropped", dropped), ("time_squeeze", squeezed)])?;
    let finding = Finding::new(
        "softnet",
        if dropped > 0 { 42 } else { 1 },
        "a CPU could not keep up with its packets",
    )
    .evidence(format!("/proc/net/softnet_stat: {counts} since boot"))
    .cure(
        "corelane tune apply, which spreads packets over more CPUs; if squeezes go on, raise \
             net.core.netdev_budget",
    );
    Some(finding)
}

fn conntrack(root: &Root) -> Option<Finding> {
    let number = |name| root.number(&format!("/proc/sys/net/netfilter/nf_conntrack_{name}"));
    let (count, max) = number("count").zip(number("max"))?;
    (max > 0 && count >= max - max / 10).then(|| {
        Finding::new("conntrack-full", 400, "the conntrack table is full, or nearly")
            .evidence(format!("{count} of {max} entries are in use"))
            .cure(
                "raise net.netfilter.nf_conntrack_max, as `corelane tune apply` does, or exempt \
                 the server's port with NOTRACK",
            )
    })
}
