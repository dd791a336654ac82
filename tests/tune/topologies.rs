//! What must hold on any machine.

use std::collections::BTreeSet;

use corelane::internal::host::tune::{self, Options};
use corelane::internal::host::{Machine, Nic, format_cpu_list};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixtures::{Simulator, Tree, plan};

#[derive(Clone, Debug)]
struct Topology {
    /// The online CPUs of each node that has any.
    nodes: Vec<Vec<usize>>,
    /// CPUs whose numbers differ by this share a core.
    cores: usize,
    /// Whether each NIC is an ENA, and its queues.
    nics: Vec<(bool, usize)>,
}

impl Topology {
    fn count_cores(&self, cpus: impl Iterator<Item = usize>) -> usize {
        cpus.map(|cpu| cpu % self.cores).collect::<BTreeSet<_>>().len()
    }
}

fn topology() -> impl Strategy<Value = Topology> {
    let cpus = prop_oneof![1..=8usize, 1..=192usize];
    let nics = vec((any::<bool>(), prop_oneof![1..=4usize, 1..=32usize]), 1..=4);
    (cpus, any::<bool>(), 1..=4usize, vec(1..192usize, 0..6), nics).prop_map(
        |(cpus, smt, node_count, offline, nics)| {
            // With SMT, Linux numbers every core's first thread before any second one.
            let cores = if smt { cpus.div_ceil(2) } else { cpus };
            let mut nodes = vec![Vec::new(); node_count];
            for cpu in (0..cpus).filter(|cpu| !offline.contains(cpu)) {
                nodes[cpu % cores * node_count / cores].push(cpu);
            }
            nodes.retain(|node| !node.is_empty());
            Topology { nodes, cores, nics }
        },
    )
}

fn build(topology: &Topology) -> Tree {
    let nodes: Vec<_> = topology.nodes.iter().map(|node| format_cpu_list(node)).collect();
    let tree = Tree::new(&nodes.iter().map(String::as_str).collect::<Vec<_>>());
    let tree = tree.with_smt(topology.cores);
    topology.nics.iter().enumerate().fold(tree, |tree, (index, &(ena, queues))| {
        tree.with_nic(&format!("eth{index}"), if ena { "ena" } else { "ixgbevf" }, queues)
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn placement_follows_the_rule(topology in topology()) {
        let tree = build(&topology);
        let plan = plan(&tree.system(), &Options::default());
        let cpus = &plan.cpus;
        prop_assert_eq!(cpus.len(), topology.nodes.concat().len());

        let mut shared = Vec::new();
        for (slices, &(ena, queues)) in plan.layout.iter().zip(&topology.nics) {
            prop_assert_eq!(slices.len(), queues);
            if queues >= cpus.len() {
                for (queue, slice) in slices.iter().enumerate() {
                    prop_assert_eq!(slice.xps(), [cpus[queue % cpus.len()]]);
                    prop_assert!(slice.rps().is_empty());
                }
            } else {
                for slice in slices {
                    let helpers = if ena { 0 } else { (slice.xps().len() - 1).min(7) };
                    prop_assert_eq!(slice.rps().len(), helpers);
                }
                shared.extend(slices);
            }
        }
        for slice in &shared {
            prop_assert!(!slice.rps().contains(&slice.irq()));
            let holds = |node: &Vec<usize>| slice.xps().iter().all(|cpu| node.contains(cpu));
            prop_assert!(topology.nodes.iter().any(holds), "a slice is online and in one node");
        }
        let senders: Vec<_> = shared.iter().flat_map(|slice| slice.xps()).collect();
        let distinct = senders.iter().collect::<BTreeSet<_>>().len();
        // With more queues than that, giving one NIC's interrupts a core each may come first.
        if shared.len() <= topology.count_cores(cpus.iter().copied()) {
            prop_assert_eq!(distinct, senders.len(), "no CPU serves two queues while one is free");
        }
        if shared.len() >= topology.nodes.len() {
            prop_assert_eq!(distinct, cpus.len(), "every CPU has a queue to send on");
        }
        for node in &topology.nodes {
            let local = shared.iter().filter(|slice| node.contains(&slice.irq()));
            let sizes: BTreeSet<_> = local.map(|slice| topology.count_cores(slice.xps().iter().copied())).collect();
            prop_assert!(sizes.first().zip(sizes.last()).is_none_or(|(min, max)| max - min <= 1));
        }
    }

    #[test]
    fn interrupts_share_no_core_while_one_has_none_and_stay_put(
        topology in topology(),
        home in proptest::option::of(0..4usize),
    ) {
        let mut tree = build(&Topology { nics: Vec::new(), ..topology.clone() });
        let cores = topology.count_cores(topology.nodes.concat().into_iter());
        let mut earlier = Vec::new();
        for (index, &(ena, queues)) in topology.nics.iter().enumerate() {
            let name = format!("eth{index}");
            tree = tree.with_nic(&name, if ena { "ena" } else { "ixgbevf" }, queues);
            if let Some(node) = home {
                tree.write(&format!("sys/class/net/{name}/device/numa_node"), node);
            }
            // All at once, as at a boot, and then one after the other.
            let journal = tree.path(tune::JOURNAL);
            let hidden = journal.with_extension("hidden");
            let _ = std::fs::rename(&journal, &hidden);
            let together = plan(&tree.system(), &Options::default()).layout;
            let _ = std::fs::rename(&hidden, &journal);
            tune::apply(&tree.system(), &Options::default(), &mut drop).unwrap();
            let in_turn = plan(&tree.system(), &Options::default()).layout;

            prop_assert_eq!(&in_turn[..index], &earlier[..]);
            for slices in together.iter().chain(&in_turn) {
                let used = topology.count_cores(slices.iter().map(|slice| slice.irq()));
                prop_assert_eq!(used, slices.len().min(cores));
            }
            earlier = in_turn;
        }
    }

    #[test]
    fn apply_reaches_the_plan_and_revert_the_start(topology in topology()) {
        let tree = build(&topology);
        let host = Simulator::new(&tree);
        let (before, options) = (tree.snapshot(), Options::default());
        let planned = plan(&host, &options);
        prop_assert_eq!(tune::apply(&host, &options, &mut drop).unwrap().failed, 0);
        prop_assert_eq!(plan(&host, &options).changes().count(), 0);

        for (nic, slices) in Nic::all(host.root()).iter().zip(&planned.layout) {
            let arrive: Vec<_> = nic.queues.iter().map(|queue| queue.receivers()).collect();
            prop_assert!(slices.iter().map(|slice| slice.receivers()).eq(arrive.iter().copied()));
            let all_served = planned.cpus.iter().all(|cpu| arrive.concat().contains(cpu));
            prop_assert_eq!(nic.covers(&planned.cpus).is_ok(), all_served);
        }
        tune::revert(&host, &mut drop).unwrap();
        prop_assert_eq!(tree.changes_since(&before), [""; 0]);
    }
}
