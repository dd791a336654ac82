//! Findings about the NICs, their tuning, and whatever listens in on them.

use std::collections::BTreeSet;

use super::{Finding, Report};
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::tune::{Key, Options, Plan, Step, Tier, saved_options};

/// How many differences of one step are spelled out.
const SHOWN: usize = 3;

pub(super) fn examine(report: &mut Report, root: &Root, plan: &Plan) {
    let irqbalance = Irqbalance::read(root);
    for nic in &plan.nics {
        report.findings.extend(paravirtual(nic));
        report.findings.extend(balanced(nic, &irqbalance));
    }
    let saved = saved_options(root).ok().flatten();
    report
        .findings
        .extend(Step::ALL.iter().filter_map(|&step| untuned(plan, step, saved.as_ref())));
    report.findings.extend(packet_sockets(root));
}

fn paravirtual(nic: &Nic) -> Option<Finding> {
    let driver = nic.driver.as_deref().filter(|&driver| driver == "vif")?;
    let finding = Finding::new("xen-vif", 1200, "enhanced networking is off")
        .evidence(format!("{} is a Xen paravirtual NIC (driver {driver})", nic.name))
        .gain("85k against 1.1M packets/s (Ather)")
        .cure(
            "stop the instance and run `aws ec2 modify-instance-attribute` with --ena-support or \
             --sriov-net-support simple, or move to a Nitro instance type",
        );
    Some(finding)
}

fn balanced(nic: &Nic, irqbalance: &Irqbalance) -> Option<Finding> {
    let irqs = nic.queues.iter().filter_map(|queue| queue.irq);
    let free: Vec<_> =
        irqs.filter(|irq| !irqbalance.banned.contains(irq)).map(|n| n.to_string()).collect();
    (irqbalance.active && !free.is_empty()).then(|| {
        Finding::new(
            "irqbalance",
            38,
            format!("irqbalance may move the interrupts of {}", nic.name),
        )
        .evidence(format!("it is running or enabled, and not kept off {}", free.join(", ")))
        .gain(Step::Irq.published_gain())
        .cure("corelane tune apply")
    })
}

fn untuned(plan: &Plan, step: Step, saved: Option<&Options>) -> Option<Finding> {
    // An irqbalance that matters has a finding of its own.
    let changes = plan.changes().filter(|s| s.step == step && s.key != Key::IrqbalanceBans);
    // So has a missing queue; and any busy polling at all is a choice.
    let changes: Vec<_> = changes
        .filter(|s| s.present.as_deref().is_some_and(|now| step != Step::BusyPoll || now == "0"))
        .collect();
    let mut evidence: Vec<_> =
        changes.iter().take(SHOWN).map(|setting| plan.line(setting)).collect();
    if changes.len() > SHOWN {
        evidence.push(format!("and {} more", changes.len() - SHOWN));
    }
    let needs_helpers = plan.layout.iter().flatten().any(|slice| !slice.rps().is_empty());
    let (weight, title) = match step {
        _ if changes.is_empty() => return None,
        Step::Rps if needs_helpers => {
            (168, "there are too few queues, and RPS does not make up for it")
        }
        Step::Rps => (15, "RPS moves packets away from the CPUs that they arrive on"),
        Step::Channels => (50, "the queues do not match the CPUs"),
        Step::Routes => (47, "NICs share a subnet, and their replies all leave by one"),
        Step::Irq => (38, "interrupts are not pinned to their queues' CPUs"),
        Step::Xps => (30, "replies do not leave by the queue that their requests came in on"),
        Step::BusyPoll => (14, "busy polling is off, unless the server asks for it"),
        Step::Coalesce => (14, "interrupts are not moderated"),
        Step::Backlog => (4, "the kernel's backlogs are short"),
        Step::Rings => (3, "the receive ring is short"),
        Step::Clocksource => (2, "the clock is slow to read"),
        _ => (2, "a step that was applied no longer holds"),
    };
    let cure = match step.tier() {
        _ if saved.is_some_and(|saved| saved.steps.contains(&step)) => {
            "corelane tune reapply".to_owned()
        }
        Tier::Safe => "corelane tune apply".to_owned(),
        _ => format!("add --with {step} to `corelane tune apply` (cost: {})", step.cost()),
    };
    let gain = step.published_gain().filter(|_| step != Step::Rps || needs_helpers);
    Some(
        Finding::new(step.name(), weight, title)
            .evidence(evidence.join("; "))
            .gain(gain)
            .cure(cure),
    )
}

/// Packet sockets that get a copy of every packet, or of every IP packet, before any filter.
fn packet_sockets(root: &Root) -> Option<Finding> {
    let table = root.read("/proc/net/packet")?;
    let inodes =
        table.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, "0003" | "0800" | "86dd", _, "1", _, _, inode] => {
                Some(format!("socket:[{inode}]"))
            }
            _ => None,
        });
    let sockets: BTreeSet<_> = inodes.collect();
    if sockets.is_empty() {
        return None;
    }
    let holds_one = |pid: &u32| {
        let descriptors = root.list(&format!("/proc/{pid}/fd"));
        let mut targets =
            descriptors.iter().filter_map(|fd| root.link_name(&format!("/proc/{pid}/fd/{fd}")));
        targets.any(|target| sockets.contains(&target))
    };
    let name = |pid| {
        format!("{} (pid {pid})", root.read(&format!("/proc/{pid}/comm")).unwrap_or_default())
    };
    let holders: Vec<_> = root.processes().filter(holds_one).map(name).collect();
    let holders = match holders.is_empty() {
        true => "a process that only root can identify".to_owned(),
        false => holders.join(", "),
    };
    let finding = Finding::new("packet-socket", 6, "a packet socket sees every packet")
        .evidence(format!("{} in /proc/net/packet, held by {holders}", sockets.len()))
        .gain("+6% (Richards)")
        .cure(
            "end the capture; for dhclient, change to a client that closes its socket once it has \
             a lease, such as systemd-networkd",
        );
    Some(finding)
}
