//! Which CPUs serve which queue.
//!
//! A NIC with a queue for every CPU needs no choice. The others share the host out in three passes:
//! each queue gets a node, then a CPU for its interrupt, and then the CPUs that follow that one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::host::probe::topology::Node;

/// More CPUs in an RPS mask gain nothing: the interrupt's CPU cannot feed them.
const MAX_RPS_CPUS: usize = 7;

/// The CPUs that belong to one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// There is at least one. The first takes the interrupt.
    cpus: Vec<usize>,
    rps: Vec<usize>,
}

impl Slice {
    /// The CPU that takes the interrupt.
    pub fn irq(&self) -> usize {
        self.cpus[0]
    }

    /// The CPUs that RPS hands packets to. The interrupt's CPU is busy enough without them.
    pub fn rps(&self) -> &[usize] {
        &self.rps
    }

    /// The CPUs that send on the queue.
    pub fn xps(&self) -> &[usize] {
        &self.cpus
    }

    /// The CPUs on which its connections arrive.
    pub fn receivers(&self) -> &[usize] {
        if self.rps.is_empty() { &self.cpus[..1] } else { &self.rps }
    }
}

/// Where an earlier run put the NICs' queues. The journal keeps it, so that they stay there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedLayout {
    /// The CPUs that were shared out. The layout applies only while they are the same.
    pub nodes: Vec<Node>,
    /// The CPUs of each queue's slice, by the NIC's id.
    pub nics: BTreeMap<String, Vec<Vec<usize>>>,
}

impl SavedLayout {
    /// A NIC's slices, if they still fit the host and the NIC.
    pub(super) fn slices(&self, nodes: &[Node], id: &str, queues: usize) -> Option<&[Vec<usize>]> {
        let slices = self.nics.get(id)?;
        let is_usable = |cpu: &usize| nodes.iter().any(|node| node.has(*cpu));
        let are_sound = slices.iter().all(|cpus| !cpus.is_empty() && cpus.iter().all(is_usable));
        (self.nodes == nodes && slices.len() == queues && are_sound).then_some(slices)
    }
}

/// What placement has to know of a NIC.
pub(super) struct Demand<'a> {
    pub queues: usize,
    /// The NUMA node that the NIC is attached to.
    pub node: Option<u64>,
    pub uses_rps: bool,
    /// The slices that the NIC has already, and keeps.
    pub kept: Option<&'a [Vec<usize>]>,
}

/// The CPUs to share out.
pub(super) struct Cpus<'a> {
    /// In the order in which they take queues.
    pub all: &'a [usize],
    pub nodes: &'a [Node],
    /// The kernel strips these from an RPS mask.
    pub isolated: &'a [usize],
}

impl Cpus<'_> {
    fn slice(&self, cpus: Vec<usize>, uses_rps: bool) -> Slice {
        let helpers = cpus[1..].iter().copied().filter(|cpu| !self.isolated.contains(cpu));
        let mut rps = if uses_rps { helpers.take(MAX_RPS_CPUS).collect() } else { Vec::new() };
        // A mask has no order, and reads back in this one.
        rps.sort_unstable();
        Slice { cpus, rps }
    }
}

/// Gives each queue of each NIC its slice.
pub(super) fn place(cpus: &Cpus<'_>, nics: &[Demand<'_>]) -> Vec<Vec<Slice>> {
    let mut layout = vec![Vec::new(); nics.len()];
    let mut kept = Vec::new();
    let mut unplaced = Vec::new();
    for (index, nic) in nics.iter().enumerate() {
        if nic.queues >= cpus.all.len() {
            let in_turn = cpus.all.iter().cycle().take(nic.queues);
            layout[index] = in_turn.map(|&cpu| cpus.slice(vec![cpu], false)).collect();
        } else if let Some(slices) = nic.kept {
            layout[index] =
                slices.iter().map(|slice| cpus.slice(slice.clone(), nic.uses_rps)).collect();
            kept.extend(layout[index].iter().cloned());
        } else {
            unplaced.push(index);
        }
    }

    let dealt = deal_to_nodes(cpus.nodes, nics, &unplaced, &kept);
    let mut slices = BTreeMap::new();
    for (node, queues) in cpus.nodes.iter().zip(dealt) {
        let interrupts = choose_interrupt_cpus(node, &queues, &kept);
        for (queue, &cpu) in queues.into_iter().zip(&interrupts) {
            slices.insert(queue, slice_from(node, cpu, &interrupts));
        }
    }
    for (queue, slice) in slices {
        layout[queue.nic].push(cpus.slice(slice, nics[queue.nic].uses_rps));
    }
    layout
}

/// A queue that has no slice yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueId {
    nic: usize,
    index: usize,
}

/// The queues that each node gets. A NIC fills its own node first, and otherwise the nodes take
/// turns. No node gets more of a NIC's queues than it has cores while another has a core to spare.
fn deal_to_nodes(
    nodes: &[Node],
    nics: &[Demand<'_>],
    unplaced: &[usize],
    kept: &[Slice],
) -> Vec<Vec<QueueId>> {
    let mut dealt: Vec<Vec<QueueId>> = vec![Vec::new(); nodes.len()];
    for &nic in unplaced {
        for index in 0..nics[nic].queues {
            let cost = |&at: &usize| {
                let node = &nodes[at];
                let own = dealt[at].iter().filter(|queue| queue.nic == nic).count();
                let all =
                    dealt[at].len() + kept.iter().filter(|slice| node.has(slice.irq())).count();
                let is_remote = nics[nic].node != Some(node.number);
                let cpus = node.cpu_count();
                (own >= node.cores.len(), own >= cpus, is_remote, all >= cpus, all)
            };
            let best = (0..nodes.len()).min_by_key(cost).unwrap_or(0);
            dealt[best].push(QueueId { nic, index });
        }
    }
    dealt
}

/// The CPU of each queue's interrupt: on a core that its NIC does not use yet, and then wherever
/// there is the least work. On an empty node that spaces the interrupts evenly.
fn choose_interrupt_cpus(node: &Node, queues: &[QueueId], kept: &[Slice]) -> Vec<usize> {
    let mut interrupts = BTreeMap::<usize, usize>::new();
    for slice in kept {
        *interrupts.entry(slice.irq()).or_default() += 1;
    }
    let rps_cpus: Vec<usize> = kept.iter().flat_map(Slice::rps).copied().collect();
    let cores = node.cores.len();
    let mut chosen: Vec<usize> = Vec::new();
    for (position, queue) in queues.iter().enumerate() {
        let of_this_nic = queues.iter().zip(&chosen).filter(|(other, _)| other.nic == queue.nic);
        let own: Vec<usize> = of_this_nic.map(|(_, &cpu)| cpu).collect();
        let load = |cpu: &usize| interrupts.get(cpu).copied().unwrap_or(0);
        let cost = |&(core, cpu): &(&Vec<usize>, usize)| {
            let own_on_core = own.iter().filter(|cpu| core.contains(cpu)).count();
            let load_on_core: usize = core.iter().map(load).sum();
            (own.contains(&cpu), own_on_core, load(&cpu), load_on_core, rps_cpus.contains(&cpu))
        };
        // Of equally good CPUs the first wins, so the search starts at the queue's even share.
        let has_a_core = queues.len() <= cores;
        let start = if has_a_core { (position * cores).div_ceil(queues.len()) } else { 0 };
        let in_order = node.cores.iter().cycle().skip(start).take(cores);
        let candidates = in_order.flat_map(|core| core.iter().map(move |&cpu| (core, cpu)));
        let cpu = candidates.min_by_key(cost).map_or(node.cores[0][0], |(_, cpu)| cpu);
        *interrupts.entry(cpu).or_default() += 1;
        chosen.push(cpu);
    }
    chosen
}

/// An interrupt's CPU, its free siblings, and the cores after it up to the next interrupt.
fn slice_from(node: &Node, cpu: usize, interrupts: &[usize]) -> Vec<usize> {
    let is_free = |cpu: &usize| !interrupts.contains(cpu);
    let mut slice = vec![cpu];
    let Some(at) = node.cores.iter().position(|core| core.contains(&cpu)) else { return slice };
    // Where a core has two interrupts, the free CPUs go with the first.
    if node.cores[at].iter().find(|sibling| !is_free(sibling)) == Some(&cpu) {
        slice.extend(node.cores[at].iter().copied().filter(is_free));
        let following = node.cores.iter().cycle().skip(at + 1);
        slice.extend(following.take_while(|core| core.iter().all(is_free)).flatten());
    }
    slice
}
