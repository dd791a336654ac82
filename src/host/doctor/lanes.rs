//! The path from each queue, through its interrupt's CPU, to the workers.

use serde::Serialize;

use super::cures::Cures;
use super::finding::Finding;
use crate::host::probe::cpulist::{format_cpu_list, name_cpus, parse_mask};
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::text::{printable, table};
use crate::host::tune::{Options, Step};

const NO_WORKER: &str = "no worker runs on its CPUs";

/// Stands above the tables of all NICs.
pub(super) const INTRODUCTION: &str = "\
The server runs one thread, a worker, on each CPU. It is fastest when each receive queue of a
network card interrupts one CPU, whose worker answers the requests. Here the packets go this way:

";

/// The lanes of one NIC. A lane is the way from a queue to its workers.
#[derive(Clone, Debug, Serialize)]
pub struct Lanes {
    /// The NIC's name.
    pub name: String,
    /// Its driver.
    pub driver: Option<String>,
    /// One for each receive queue.
    pub lanes: Vec<Lane>,
    /// The workers' CPUs that no lane is sure to reach.
    pub unreached_cpus: Vec<usize>,
    /// Why `auto` would not steer this NIC's connections.
    pub steering_obstacle: Option<String>,
}

/// The way that one queue's packets take.
#[derive(Clone, Debug, Serialize)]
pub struct Lane {
    queue: usize,
    irq: Option<u32>,
    irq_cpus: Vec<usize>,
    rps_cpus: Vec<usize>,
    /// Indexes into the list of workers.
    workers: Vec<usize>,
    faults: Vec<String>,
}

/// Follows each queue of a NIC. What only a step that is not `chosen` would change is no fault.
pub(super) fn trace(root: &Root, nic: &Nic, workers: &[usize], chosen: &Options) -> Lanes {
    let irqbalance = Irqbalance::read(root);
    let lanes = nic.queues.iter().enumerate().map(|(index, queue)| {
        let receivers = queue.receivers();
        let reached = (0..workers.len()).filter(|&worker| receivers.contains(&workers[worker]));
        let reached: Vec<_> = reached.collect();

        let mut faults = Vec::new();
        if chosen.steps.contains(&Step::Irq) {
            faults.extend(interrupt_faults(nic, index, &irqbalance, workers.len()));
        }
        if let [cpu] = queue.affinity[..]
            && chosen.steps.contains(&Step::Rps)
            && queue.rps.len() > 1
            && queue.rps.contains(&cpu)
        {
            faults.push("the interrupt's CPU is also one of the helpers".to_owned());
        }
        if !receivers.is_empty() && reached.is_empty() {
            faults.push(NO_WORKER.to_owned());
        }
        let xps = root.read(&format!("/sys/class/net/{}/queues/tx-{index}/xps_cpus", nic.name));
        if let Some(xps) = xps.and_then(|mask| parse_mask(&mask))
            && chosen.steps.contains(&Step::Xps)
            && nic.tx_queues > 1
            && receivers.iter().any(|cpu| !xps.contains(cpu))
        {
            faults.push("replies leave by another queue".to_owned());
        }
        Lane {
            queue: index,
            irq: queue.irq,
            irq_cpus: queue.affinity.clone(),
            rps_cpus: queue.rps.clone(),
            workers: reached,
            faults,
        }
    });
    let unreached = |cpu: &usize| nic.queues.iter().all(|queue| !queue.receivers().contains(cpu));
    let moved = || irqbalance.moves(nic).then(|| "irqbalance may move its interrupts".to_owned());
    Lanes {
        name: nic.name.clone(),
        driver: nic.driver.clone(),
        lanes: lanes.collect(),
        unreached_cpus: workers.iter().copied().filter(unreached).collect(),
        steering_obstacle: nic.covers(workers).err().or_else(moved),
    }
}

fn interrupt_faults(
    nic: &Nic,
    index: usize,
    irqbalance: &Irqbalance,
    workers: usize,
) -> Vec<String> {
    let queue = &nic.queues[index];
    let mut faults = Vec::new();
    let Some(irq) = queue.irq else {
        if queue.rps.is_empty() {
            faults.push("it has neither an interrupt of its own nor helpers".to_owned());
        }
        return faults;
    };
    let is_pinned = queue.affinity.len() == 1;
    if !is_pinned {
        faults.push("its interrupt is not tied to one CPU".to_owned());
    }
    if irqbalance.active && !irqbalance.banned.contains(&irq) {
        faults.push("irqbalance may move its interrupt".to_owned());
    }
    if let Some(twin) =
        nic.queues[..index].iter().position(|other| other.affinity == queue.affinity)
        && is_pinned
        && nic.queues.len() <= workers
    {
        faults.push(format!("it shares its CPU with rx-{twin}"));
    }
    faults
}

/// A finding for each NIC with a broken lane, unless the cure of one of the `others` would mend it.
pub(super) fn findings(nics: &[Lanes], others: &[Finding], cures: &Cures<'_>) -> Vec<Finding> {
    let mends = |finding: &Finding| matches!(finding.id, "irq" | "irqbalance" | "rps" | "xps");
    let tuning_is_due = others.iter().any(mends);
    let mut findings = Vec::new();
    for nic in nics {
        let faults =
            nic.lanes.iter().flat_map(|lane| lane.faults.iter().map(|fault| (lane.queue, fault)));
        let mut faults = faults.filter(|(_, fault)| *fault == NO_WORKER || !tuning_is_due);
        let Some((queue, fault)) = faults.next() else { continue };
        let cure = if fault == NO_WORKER {
            "give the server's CORELANE_CPUS and tuning's --cpus the same CPUs".to_owned()
        } else {
            let beyond =
                "see what `corelane tune plan` skips: the driver or kernel does not allow it";
            cures.apply_or(Step::Irq, beyond)
        };
        let title = format!("the packets of a queue of {} take a slow path", nic.name);
        let finding = Finding::new("broken-lane", 9, title);
        findings.push(finding.evidence(format!("rx-{queue}: {fault}")).cure(cure));
    }
    findings
}

impl Lanes {
    pub(super) fn draw(&self) -> String {
        let any_rps = self.lanes.iter().any(|lane| !lane.rps_cpus.is_empty());
        let mut headings = vec!["queue", "interrupt", "arrives on"];
        headings.extend(any_rps.then_some("helpers (RPS)"));
        headings.extend(["worker", ""]);
        let mut rows = vec![headings.into_iter().map(str::to_owned).collect()];
        rows.extend(self.lanes.iter().map(|lane| lane.row(any_rps)));
        let driver = self.driver.as_deref().unwrap_or("virtual");
        let mut text = format!("{} ({driver})\n{}", printable(&self.name), table("  ", &rows));
        if !self.unreached_cpus.is_empty() {
            text +=
                &format!("  No queue is sure to deliver to {}.\n", name_cpus(&self.unreached_cpus));
        }
        text +=
            "  Steering, which hands a connection to the worker on the CPU that gets its packets,";
        text + &match &self.steering_obstacle {
            Some(why) => format!("\n  is not possible: {}.\n", printable(why)),
            None => " is possible.\n".to_owned(),
        }
    }
}

impl Lane {
    fn row(&self, with_rps: bool) -> Vec<String> {
        let mut row = vec![format!("rx-{}", self.queue)];
        row.extend(match self.irq {
            Some(irq) => [irq.to_string(), name_cpus(&self.irq_cpus)],
            None => ["none".to_owned(), "any CPU".to_owned()],
        });
        if with_rps && self.rps_cpus.is_empty() {
            row.push("none".to_owned());
        } else if with_rps {
            row.push(name_cpus(&self.rps_cpus));
        }
        row.push(match self.workers[..] {
            [] => "any".to_owned(),
            _ => format_cpu_list(&self.workers),
        });
        if self.faults.is_empty() {
            row.push("ok".to_owned());
        } else {
            row.push(format!("could be faster: {}", self.faults.join("; ")));
        }
        row
    }
}
