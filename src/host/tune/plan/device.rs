//! The steps' goals for each NIC.

use super::goals::Goals;
use super::placement::{self, Cpus, Demand, Slice};
use crate::host::probe::cpulist::format_mask;
use crate::host::probe::nic::Nic;
use crate::host::probe::tools::ethtool::{Group, GroupValues};
use crate::host::probe::tools::qdisc::Qdiscs;
use crate::host::tune::{Host, Key, Options, Step};

const RX_RING: usize = 4096;

/// The flows that RFS tracks in all.
pub(super) const RFS_FLOWS: usize = 32768;

pub(super) fn cpus_of(host: &Host) -> Cpus<'_> {
    Cpus { all: &host.cpus, nodes: &host.nodes, isolated: &host.isolated }
}

fn ethtool(nic: &Nic, group: Group, name: &str) -> Key {
    Key::Ethtool { nic: nic.id.clone(), group, name: name.to_owned() }
}

/// How many channels of each kind there should be. A driver has combined ones, or the other two.
fn channels(host: &Host, report: &GroupValues) -> Vec<(&'static str, usize)> {
    let kinds: &[_] =
        if report.range("combined").is_some() { &["combined"] } else { &["rx", "tx"] };
    let count = |&kind| Some((kind, report.range(kind)?.1.min(host.cpus.len())));
    kinds.iter().filter_map(count).collect()
}

/// How many receive and send queues the NIC will have after the `channels` step.
pub(super) fn queues(host: &Host, options: &Options, nic: &Nic) -> (usize, usize) {
    let (mut rx, mut tx) = (nic.queues.len(), nic.tx_queues);
    if options.steps.contains(&Step::Channels)
        && let Some(Ok(report)) = host.limits.get(&(nic.id.clone(), Group::Channels))
    {
        for (kind, count) in channels(host, report) {
            if !host.earlier.refused.contains_key(&ethtool(nic, Group::Channels, kind)) {
                if kind != "tx" {
                    rx = count;
                }
                if kind != "rx" {
                    tx = count;
                }
            }
        }
    }
    (rx, tx)
}

/// Whether RPS is to make up for too few queues. ENA's guide offers it only once the interrupts'
/// CPUs are saturated, and a NIC with more than two queues spreads its packets by itself.
pub(super) fn uses_rps(options: &Options, nic: &Nic, queues: usize) -> bool {
    options.rps_is_named
        || match nic.driver.as_deref() {
            Some("ena") => false,
            Some("ixgbevf") => true,
            _ => queues <= 2,
        }
}

pub(super) fn add_goals(
    goals: &mut Goals,
    step: Step,
    host: &Host,
    options: &Options,
    nic: &Nic,
    slices: &[Slice],
) {
    let id = || nic.id.clone();
    let driver = nic.driver.as_deref();
    let mask = |cpus: &[usize]| format_mask(cpus, host.mask_width);
    let mut coalesce = |values: &[(&str, &str)]| {
        for (name, value) in values {
            goals.set(step, ethtool(nic, Group::Coalesce, name), value);
        }
    };
    match step {
        Step::Channels | Step::Rings => resize(goals, step, host, nic),
        Step::Coalesce => match driver {
            Some("ena") => coalesce(&[("adaptive-rx", "on"), ("tx-usecs", "256")]),
            // To ixgbevf 1 means dynamic, and it refuses any `tx-usecs`.
            Some("ixgbevf") => coalesce(&[("rx-usecs", "1")]),
            _ => coalesce(&[("adaptive-rx", "on")]),
        },
        Step::StaticCoalesce if driver == Some("ena") => {
            // In this order: while it adapts, an older ENA driver ignores `rx-usecs`.
            coalesce(&[("adaptive-rx", "off"), ("rx-usecs", "300"), ("tx-usecs", "300")]);
        }
        Step::StaticCoalesce => goals.skip(step, Some(nic), "it is only for ENA"),
        Step::Irq if nic.vectors.is_empty() => {
            goals.skip(step, Some(nic), "its queues have no interrupts of their own");
        }
        Step::Irq => {
            let has_tx_vectors = nic.vectors.iter().any(|vector| vector.tx_only);
            let tx_queues = if has_tx_vectors { queues(host, options, nic).1 } else { 0 };
            for (queue, slice) in slices.iter().enumerate() {
                goals.set(step, Key::Affinity { nic: id(), queue, tx_only: false }, slice.irq());
                if queue < tx_queues {
                    goals.set(step, Key::Affinity { nic: id(), queue, tx_only: true }, slice.irq());
                }
            }
        }
        Step::Rps => {
            for (queue, slice) in slices.iter().enumerate() {
                goals.set(step, Key::Rps { nic: id(), queue }, mask(slice.rps()));
            }
        }
        Step::Xps => {
            let tx_queues = queues(host, options, nic).1;
            // With more send queues than receive queues, those are the ones to share out.
            let alone = Demand { queues: tx_queues, node: nic.node, uses_rps: false, kept: None };
            let own = placement::place(&cpus_of(host), &[alone]);
            let slices = if tx_queues == slices.len() { slices } else { &own[0] };
            for (queue, slice) in slices.iter().enumerate() {
                goals.set(step, Key::Xps { nic: id(), queue }, mask(slice.xps()));
            }
        }
        Step::DeferIrqs => {
            for (name, value) in [("napi_defer_hard_irqs", 2), ("gro_flush_timeout", 200_000)] {
                goals.set(step, Key::Attribute { nic: id(), name: name.to_owned() }, value);
            }
        }
        Step::Noqueue => {
            let under_mq = host.can_set_default_qdisc && queues(host, options, nic).1 > 1;
            let done = host.qdiscs.get(&nic.id).filter(|qdiscs| qdiscs.kind() == "noqueue");
            let wanted = done.cloned().unwrap_or(Qdiscs::noqueue(under_mq));
            goals.set(step, Key::Qdisc { nic: id() }, wanted);
        }
        Step::Gro => goals.set(step, ethtool(nic, Group::Features, "gro"), "off"),
        // The default of this sysctl reaches only interfaces that have no address yet.
        Step::Arp => goals.set(step, Key::NeighbourStaleTime { nic: id() }, 300),
        Step::Rfs => {
            for queue in 0..slices.len() {
                // The kernel rounds up to a power of two.
                let flows = (RFS_FLOWS / slices.len()).next_power_of_two();
                goals.raise(step, Key::FlowCount { nic: id(), queue }, flows as u64);
            }
        }
        _ => {}
    }
}

fn resize(goals: &mut Goals, step: Step, host: &Host, nic: &Nic) {
    let group = if step == Step::Channels { Group::Channels } else { Group::Rings };
    let report = match host.limits.get(&(nic.id.clone(), group)) {
        Some(Ok(report)) => report,
        Some(Err(why)) => return goals.leave_out(step, Some(nic), why.clone()),
        None => return,
    };
    match (group, channels(host, report), report.range("rx")) {
        (Group::Channels, counts, _) if !counts.is_empty() => {
            for (kind, count) in counts {
                goals.set(step, ethtool(nic, group, kind), count);
            }
        }
        (Group::Rings, _, Some((_, most))) => {
            goals.raise(step, ethtool(nic, group, "rx"), most.min(RX_RING) as u64);
        }
        _ => goals.skip(step, Some(nic), "the driver cannot change them"),
    }
}
