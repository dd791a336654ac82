//! The path from each queue, through its interrupt's CPU, to the workers.

use serde::Serialize;

use crate::host::probe::cpulist::{format_cpu_list, name_cpus, parse_mask};
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::table::{printable, table};

/// The lanes of one NIC.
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

pub(super) fn trace(root: &Root, nic: &Nic, workers: &[usize]) -> Lanes {
    let irqbalance = Irqbalance::read(root);
    let lanes = nic.queues.iter().enumerate().map(|(index, queue)| {
        let receivers = queue.receivers();
        let reached = (0..workers.len()).filter(|&worker| receivers.contains(&workers[worker]));
        let reached: Vec<_> = reached.collect();
        let xps = root.read(&format!("/sys/class/net/{}/queues/tx-{index}/xps_cpus", nic.name));
        let xps = xps.and_then(|mask| parse_mask(&mask)).filter(|_| nic.tx_queues > 1);
        let pinned = queue.affinity.len() == 1;
        let twin = nic.queues[..index].iter().position(|other| other.affinity == queue.affinity);

        let mut faults = Vec::new();
        let mut fault = |found: bool, text: &str| faults.extend(found.then(|| text.to_owned()));
        fault(queue.irq.is_none() && queue.rps.is_empty(), "no interrupt of its own and no RPS");
        fault(queue.irq.is_some() && !pinned, "interrupt not pinned");
        fault(
            irqbalance.active && queue.irq.is_some_and(|irq| !irqbalance.banned.contains(&irq)),
            "irqbalance may move it",
        );
        if let Some(twin) = twin.filter(|_| pinned && nic.queues.len() <= workers.len()) {
            fault(true, &format!("same CPU as rx-{twin}"));
        }
        fault(
            pinned && queue.rps.len() > 1 && queue.rps.contains(&queue.affinity[0]),
            "RPS includes the interrupt's CPU",
        );
        fault(!receivers.is_empty() && reached.is_empty(), "no worker there");
        fault(
            xps.is_some_and(|xps| receivers.iter().any(|cpu| !xps.contains(cpu))),
            "replies leave by another queue",
        );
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

impl Lanes {
    pub(super) fn draw(&self) -> String {
        let any_rps = self.lanes.iter().any(|lane| !lane.rps_cpus.is_empty());
        let rows: Vec<_> = self.lanes.iter().map(|lane| lane.row(any_rps)).collect();
        let driver = self.driver.as_deref().unwrap_or("virtual");
        let mut text = format!("{} ({driver})\n{}", printable(&self.name), table("  ", &rows));
        if !self.unreached_cpus.is_empty() {
            text += &format!("  no lane is sure to reach {}\n", name_cpus(&self.unreached_cpus));
        }
        text + &match &self.steering_obstacle {
            Some(why) => format!("  cannot be steered: {}\n", printable(why)),
            None => "  can be steered: every worker has a lane\n".to_owned(),
        }
    }
}

impl Lane {
    fn row(&self, with_rps: bool) -> Vec<String> {
        let mut row = vec![format!("rx-{}", self.queue)];
        row.extend(match self.irq {
            Some(irq) => [format!("-> irq {irq}"), format!("-> {}", name_cpus(&self.irq_cpus))],
            None => ["-> no irq".to_owned(), "-> any CPU".to_owned()],
        });
        row.extend(with_rps.then(|| match self.rps_cpus.is_empty() {
            true => "-> no RPS".to_owned(),
            false => format!("-> RPS to {}", name_cpus(&self.rps_cpus)),
        }));
        row.push(match self.workers[..] {
            [] => "-x ?".to_owned(),
            [worker] => format!("-> worker {worker}"),
            _ => format!("-> workers {}", format_cpu_list(&self.workers)),
        });
        row.push(match self.faults.is_empty() {
            true => "ok".to_owned(),
            false => format!("BROKEN: {}", self.faults.join("; ")),
        });
        row
    }
}
