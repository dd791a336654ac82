//! Which CPUs share a core, and which cores share a NUMA node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cpulist::parse_cpu_list;
use super::root::Root;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

/// A NUMA node, with only the CPUs that may be used. It has at least one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The kernel's number for the node.
    pub number: u64,
    /// The hyperthreads of each core.
    pub cores: Vec<Vec<usize>>,
}

impl Node {
    pub fn cpu_count(&self) -> usize {
        self.cores.iter().map(Vec::len).sum()
    }

    pub fn has(&self, cpu: usize) -> bool {
        self.cores.iter().any(|core| core.contains(&cpu))
    }
}

/// One of the kernel's lists of CPUs, such as `online`. A list that is missing is empty.
pub fn cpu_list(root: &Root, name: &str) -> Vec<usize> {
    read_list(root, &format!("{CPUS}/{name}"))
}

fn read_list(root: &Root, path: &str) -> Vec<usize> {
    root.read(path).and_then(|list| parse_cpu_list(&list).ok()).unwrap_or_default()
}

/// Groups `cpus` by node and core, and keeps their order. A kernel without NUMA has one node.
pub fn nodes(root: &Root, cpus: &[usize]) -> Vec<Node> {
    let mut node_of_cpu = BTreeMap::new();
    for name in root.list(NODES) {
        if let Some(Ok(number)) = name.strip_prefix("node").map(str::parse::<u64>) {
            for cpu in read_list(root, &format!("{NODES}/{name}/cpulist")) {
                node_of_cpu.insert(cpu, number);
            }
        }
    }
    let mut nodes = BTreeMap::<u64, Vec<Vec<usize>>>::new();
    for &cpu in cpus {
        let cores = nodes.entry(node_of_cpu.get(&cpu).copied().unwrap_or(0)).or_default();
        let siblings = cpu_list(root, &format!("cpu{cpu}/topology/thread_siblings_list"));
        match cores.iter_mut().find(|core| siblings.contains(&core[0])) {
            Some(core) => core.push(cpu),
            None => cores.push(vec![cpu]),
        }
    }
    nodes.into_iter().map(|(number, cores)| Node { number, cores }).collect()
}
