//! Findings about the NICs, their tuning, and whatever listens in on them.

use std::collections::BTreeSet;

use super::cures::Cures;
use super::finding::Finding;
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::tune::{
    ENA_QUEUE_CURE, Host, Key, Options, Plan, Setting, Step, Tier, lacks_ena_queues,
};

/// How many differences of one step are spelled out.
const SHOWN: usize = 3;

pub(super) fn findings(
    root: &Root,
    host: &Host,
    plan: &Plan,
    chosen: &Options,
    is_paused: bool,
    cures: &Cures<'_>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for why in &plan.missing_nics {
        let cure = format!("bring the card up, or to tune another: {}", cures.name_another_nic());
        findings.push(
            Finding::new("nic-missing", 900, "a network card to tune is missing")
                .evidence(why)
                .cure(cure),
        );
    }
    if is_paused {
        let finding = Finding::new(
            "paused",
            2,
            "tuning is paused, so nothing restores a setting that changes",
        );
        findings
            .push(finding.evidence("`corelane tune pause` was run").cure("corelane tune resume"));
    }
    let irqbalance = Irqbalance::read(root);
    for (nic, slices) in plan.nics.iter().zip(&plan.layout) {
        findings.extend(paravirtual(nic));
        if chosen.steps.contains(&Step::Irq) {
            findings.extend(moved_by_irqbalance(nic, &irqbalance, plan, cures));
        }
        if lacks_ena_queues(plan, chosen, nic, slices) {
            let title = format!("{} has fewer queues than there are CPUs", nic.name);
            let evidence = format!("{} queues for {} CPUs", slices.len(), plan.cpus.len());
            findings.push(
                Finding::new("ena-queues", 20, title).evidence(evidence).cure(ENA_QUEUE_CURE),
            );
        }
    }
    // The sysctl does little without steering, and from Linux 6.9 the server needs none.
    let busy_poll_helps = host.polls_only_by_sysctl && plan.allows_steering();
    for &step in Step::ALL {
        if step != Step::BusyPoll || busy_poll_helps || chosen.steps.contains(&step) {
            findings.extend(untuned(plan, step, chosen, cures));
        }
    }
    findings.extend(packet_sockets(root));
    findings
}

fn paravirtual(nic: &Nic) -> Option<Finding> {
    let driver = nic.driver.as_deref().filter(|&driver| driver == "vif")?;
    let finding = Finding::new("xen-vif", 1200, "EC2's enhanced networking is off")
        .evidence(format!("{} is a Xen paravirtual NIC (driver {driver})", nic.name))
        .gain("85k packets/s without it, and 1.1M with it")
        .cure(
            "stop the instance and run `aws ec2 modify-instance-attribute` with --ena-support or \
             --sriov-net-support simple, or move to a Nitro instance type",
        );
    Some(finding)
}

fn moved_by_irqbalance(
    nic: &Nic,
    irqbalance: &Irqbalance,
    plan: &Plan,
    cures: &Cures<'_>,
) -> Option<Finding> {
    let irqs = nic.queues.iter().filter_map(|queue| queue.irq);
    let free: Vec<_> =
        irqs.filter(|irq| !irqbalance.banned.contains(irq)).map(|irq| irq.to_string()).collect();
    if !irqbalance.active || free.is_empty() {
        return None;
    }
    let cure = if plan.changes().any(|setting| setting.key == Key::IrqbalanceBans) {
        cures.apply(Step::Irq)
    } else {
        "restart irqbalance; if systemd does not run it, give it --banirq for each".to_owned()
    };
    let title = format!("irqbalance may move the interrupts of {}", nic.name);
    let finding = Finding::new("irqbalance", 38, title)
        .evidence(format!(
            "it is running or enabled, and may move the interrupts {}",
            free.join(", ")
        ))
        .gain(plan.published_gain(Step::Irq))
        .cure(cure);
    Some(finding)
}

fn untuned(plan: &Plan, step: Step, chosen: &Options, cures: &Cures<'_>) -> Option<Finding> {
    let is_chosen = chosen.steps.contains(&step);
    let is_evidence = |setting: &&Setting| match setting.present.as_deref() {
        // A queue that is missing has a finding of its own, and so has an irqbalance that matters.
        None => false,
        Some(_) if setting.key == Key::IrqbalanceBans => false,
        // Any busy polling at all is somebody's choice.
        Some(present) if step == Step::BusyPoll && !is_chosen => present == "0",
        Some(_) => true,
    };
    let changes: Vec<_> =
        plan.changes().filter(|change| change.step == step).filter(is_evidence).collect();
    let describe = |setting: &&Setting| {
        let (present, wanted) = setting.shown();
        format!("{}: {present} (tuned: {wanted})", setting.key.label(&plan.nics))
    };
    let mut evidence: Vec<_> = changes.iter().take(SHOWN).map(describe).collect();
    if changes.len() > SHOWN {
        evidence.push(format!("and {} more", changes.len() - SHOWN));
    }
    let needs_helpers = plan.layout.iter().flatten().any(|slice| !slice.rps().is_empty());
    let (weight, title) = match step {
        _ if changes.is_empty() => return None,
        Step::Rps if needs_helpers => (
            168,
            "the network card has too few queues, and other CPUs do not help with its packets",
        ),
        Step::Rps => (15, "packets are passed on to other CPUs (RPS), although there is no need"),
        Step::Channels => (50, "the number of queues of the network card does not match the CPUs"),
        Step::Routes => (47, "replies leave by another card than the one that has their address"),
        Step::Irq => (38, "the network card's interrupts are not each tied to one CPU"),
        Step::Xps => (30, "replies do not leave by the queue that their requests came in on"),
        Step::BusyPoll => (14, "workers sleep without first looking for packets (busy polling)"),
        Step::Coalesce => (14, "under load, the network card interrupts more often than it has to"),
        Step::Backlog => (4, "the kernel's limits may drop a burst of connections or packets"),
        Step::Rings => (3, "the network card's receive buffer may drop a burst of packets"),
        Step::Clocksource => (2, "the clock is slow to read"),
        _ => (2, "a step that was applied no longer holds"),
    };
    let mut cure = cures.apply(step);
    if !is_chosen && step.tier() != Tier::Safe {
        cure += &format!(" (cost: {})", step.cost());
    }
    let finding = Finding::new(step.name(), weight, title).evidence(evidence.join("; "));
    Some(finding.gain(plan.published_gain(step)).cure(cure))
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
    let finding = Finding::new("packet-socket", 6, "a program gets a copy of every packet")
        .evidence(format!(
            "packet sockets: {} in /proc/net/packet, held by {holders}",
            sockets.len()
        ))
        .gain("6% more requests/s")
        .cure(
            "end the capture; for dhclient, change to a client that closes its socket once it has \
             a lease, such as systemd-networkd",
        );
    Some(finding)
}
