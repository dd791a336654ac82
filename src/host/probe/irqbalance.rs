//! Whether irqbalance is at work, and which interrupts it was told to leave alone.

use super::nic::Nic;
use super::root::Root;

/// Where tuning gives irqbalance its `--banirq` options. The file lasts for one boot, as the
/// numbers of interrupts do.
pub(in crate::host) const DROP_IN: &str =
    "/run/systemd/system/irqbalance.service.d/zz-corelane.conf";

/// What a sandboxed service can still see of an irqbalance that runs, or is about to at boot.
const TRACES: [&str; 2] = [
    "/sys/fs/cgroup/system.slice/irqbalance.service",
    "/etc/systemd/system/multi-user.target.wants/irqbalance.service",
];

/// irqbalance as it is now.
#[derive(Clone, Debug)]
pub struct Irqbalance {
    /// Whether irqbalance runs, or is enabled.
    pub active: bool,
    /// The interrupts that it does not move.
    pub banned: Vec<u32>,
}

impl Irqbalance {
    pub(in crate::host) fn read(root: &Root) -> Self {
        if let Some(pid) = root.processes_named("irqbalance").first() {
            let command = root.read(&format!("/proc/{pid}/cmdline")).unwrap_or_default();
            return Self { active: true, banned: bans(&command) };
        }
        Self {
            active: TRACES.iter().any(|path| root.path(path).symlink_metadata().is_ok())
                || !root.list("/run/irqbalance").is_empty(),
            banned: bans(&root.read(DROP_IN).unwrap_or_default()),
        }
    }

    /// Whether irqbalance may move an interrupt that decides where packets of `nic` arrive.
    pub(in crate::host) fn moves(&self, nic: &Nic) -> bool {
        let deciding = nic.queues.iter().filter(|queue| queue.rps.is_empty());
        self.active && deciding.filter_map(|queue| queue.irq).any(|irq| !self.banned.contains(&irq))
    }
}

/// The numbers of the `--banirq=N` options in a command line.
pub(in crate::host) fn bans(command: &str) -> Vec<u32> {
    let words = command.split(['\0', ' ', '\n']);
    words.filter_map(|word| word.strip_prefix("--banirq=")?.parse().ok()).collect()
}
