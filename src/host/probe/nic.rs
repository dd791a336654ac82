//! Network interfaces as sysfs shows them, and the CPUs on which their packets arrive.

use std::fs;

use super::cpulist::{name_cpus, parse_cpu_list, parse_mask};
use super::interrupts::{self, Interrupt, Vector};
use super::root::Root;

/// A network interface.
#[derive(Clone, Debug)]
pub struct Nic {
    /// Its present name.
    pub name: String,
    /// What survives a rename: a device's bus address, or else the interface's index.
    pub id: String,
    /// The kernel driver of its device. A virtual interface has none.
    pub driver: Option<String>,
    /// The NUMA node that its device is attached to, if the firmware names one.
    pub node: Option<u64>,
    /// Whether the interface can carry packets now.
    pub up: bool,
    /// Its active receive queues.
    pub queues: Vec<Queue>,
    /// How many send queues are active.
    pub tx_queues: usize,
    /// Its queues' interrupts. Some drivers keep those of inactive queues too.
    pub vectors: Vec<Vector>,
    /// Whether NAPI is threaded: kernel threads poll on any CPU, not on the interrupts' CPUs.
    pub threaded: bool,
}

/// A receive queue.
#[derive(Clone, Debug)]
pub struct Queue {
    /// The interrupt that announces its packets, if it has one of its own.
    pub irq: Option<u32>,
    /// The CPUs that may take that interrupt.
    pub affinity: Vec<usize>,
    /// The CPUs among which RPS spreads its packets. Empty if RPS is off.
    pub rps: Vec<usize>,
    /// RFS moves each of its flows to wherever the flow was last read.
    pub rfs: bool,
}

impl Queue {
    /// The CPUs that are sure to get a share of this queue's connections.
    pub fn receivers(&self) -> &[usize] {
        // An interrupt that may go to several CPUs goes to one of them, of the kernel's choice.
        if self.rps.is_empty() && self.affinity.len() == 1 { &self.affinity } else { &self.rps }
    }
}

impl Nic {
    /// Every interface but loopback, in the order of their bus addresses.
    pub fn all(root: &Root) -> Vec<Self> {
        let interrupts = interrupts::read(root);
        let mut names = root.list("/sys/class/net");
        names.retain(|name| name != "lo" && root.has(&format!("/sys/class/net/{name}/operstate")));
        let mut nics: Vec<_> =
            names.into_iter().map(|name| Self::read(root, name, &interrupts)).collect();
        nics.sort_by(|a, b| a.id.cmp(&b.id));
        for ports in nics.chunk_by_mut(|a, b| a.id == b.id).filter(|ports| ports.len() > 1) {
            for port in ports {
                port.id = format!("{}/{}", port.id, port.name);
            }
        }
        nics
    }

    fn read(root: &Root, name: String, interrupts: &[Interrupt]) -> Self {
        let dir = format!("/sys/class/net/{name}");
        let device = root.link_name(&format!("{dir}/device"));
        // A virtio device is a child of the PCI device that holds its address and its interrupts.
        let is_virtio = device.as_ref().is_some_and(|device| device.starts_with("virtio"));
        let bus = format!("{dir}/device{}", if is_virtio { "/.." } else { "" });
        let address = fs::canonicalize(root.path(&bus)).ok();
        let address = address.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let id = match (address, root.number(&format!("{dir}/dev_port"))) {
            (Some(address), Some(port @ 1..)) => format!("{address}/{port}"),
            (Some(address), _) => address,
            (None, _) => {
                format!("link/{}", root.read(&format!("{dir}/ifindex")).unwrap_or(name.clone()))
            }
        };

        let owned = root.list(&format!("{bus}/msi_irqs"));
        let owned: Vec<_> = owned.iter().filter_map(|irq| irq.parse().ok()).collect();
        let vectors = match &device {
            Some(device) => interrupts::vectors(interrupts, &[&name, device], &owned),
            None => Vec::new(),
        };

        let folders = root.list(&format!("{dir}/queues"));
        let count = |kind| folders.iter().filter(|name| name.starts_with(kind)).count();
        let queue = |index| {
            let file = |name| format!("{dir}/queues/rx-{index}/{name}");
            let irq = vectors
                .iter()
                .find(|vector| vector.queue == index && !vector.tx_only)
                .map(|vector| vector.irq);
            let affinity =
                irq.and_then(|irq| root.read(&format!("/proc/irq/{irq}/smp_affinity_list")));
            Queue {
                irq,
                affinity: affinity.and_then(|list| parse_cpu_list(&list).ok()).unwrap_or_default(),
                rps: root
                    .read(&file("rps_cpus"))
                    .and_then(|mask| parse_mask(&mask))
                    .unwrap_or_default(),
                rfs: root.number(&file("rps_flow_cnt")).is_some_and(|flows| flows > 0),
            }
        };
        let driver = root.link_name(&format!("{dir}/device/driver"));
        Self {
            id,
            driver: device.map(|_| driver.unwrap_or("unknown".to_owned())),
            // The kernel writes -1 for none, which does not parse.
            node: root.number(&format!("{bus}/numa_node")),
            up: matches!(root.read(&format!("{dir}/operstate")).as_deref(), Some("up" | "unknown")),
            queues: (0..count("rx-")).map(queue).collect(),
            tx_queues: count("tx-"),
            threaded: root.number(&format!("{dir}/threaded")).is_some_and(|mode| mode > 0),
            vectors,
            name,
        }
    }

    /// Whether the interface has a device, which a veth, a bridge or a tunnel has not.
    pub fn is_physical(&self) -> bool {
        self.driver.is_some()
    }

    /// Checks that each of `workers` is sure to get a share of this interface's connections.
    ///
    /// # Errors
    ///
    /// Says which workers might get none, or why that cannot be known.
    pub fn covers(&self, workers: &[usize]) -> Result<(), String> {
        let name = &self.name;
        let without_rps = || self.queues.iter().filter(|queue| queue.rps.is_empty());
        if self.queues.iter().any(|queue| queue.rfs) {
            return Err(format!("RFS moves the flows of {name} from CPU to CPU"));
        }
        if self.threaded && without_rps().next().is_some() {
            return Err(format!("{name} is polled by kernel threads, which run on any CPU"));
        }
        let served = |cpu: &usize| {
            let mut by_queue = self.queues.iter().map(|queue| queue.receivers().contains(cpu));
            // Nothing spreads flows over a virtual interface's queues: all may use the same one.
            if self.is_physical() || self.queues.is_empty() {
                by_queue.any(|serves| serves)
            } else {
                by_queue.all(|serves| serves)
            }
        };
        let starved: Vec<_> = workers.iter().copied().filter(|cpu| !served(cpu)).collect();
        if starved.is_empty() {
            Ok(())
        } else if !self.is_physical() && without_rps().next().is_some() {
            Err(format!("{name} is virtual and has no RPS, so its senders choose the CPU"))
        } else if without_rps().any(|queue| queue.irq.is_none()) {
            Err(format!("the queues of {name} have no interrupts of their own that can be seen"))
        } else if without_rps().any(|queue| queue.affinity.len() != 1) {
            Err(format!("the interrupts of {name} are not pinned"))
        } else {
            Err(format!("no packet of {name} arrives on {}", name_cpus(&starved)))
        }
    }
}
