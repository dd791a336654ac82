//! The steps' goals for the host as a whole.

use super::goals::Goals;
use super::{Slice, device, routes};
use crate::host::tune::key::{ABSENT, PRESENT};
use crate::host::tune::{Host, Key, Step, access};
use crate::sys::udp::WANTED_BUFFER;

const GRUB_TEXT: &str = "GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX mitigations=off\"\n";

const MOST_CONNTRACK_ENTRIES: u64 = 1 << 20;
const CONNTRACK_ENTRY_BYTES: u64 = 256;

/// Limits, which are only ever raised.
const FLOORS: [(Step, &str, u64); 7] = [
    (Step::Backlog, "net.core.somaxconn", 65535),
    (Step::Backlog, "net.ipv4.tcp_max_syn_backlog", 65535),
    (Step::Backlog, "net.core.netdev_max_backlog", 16384),
    // These two only cap what a program asks for, as HTTP/3 does.
    (Step::Backlog, "net.core.rmem_max", WANTED_BUFFER as u64),
    (Step::Backlog, "net.core.wmem_max", WANTED_BUFFER as u64),
    // This is the kernel's default, but some images set 0.
    (Step::Arp, "net.ipv4.neigh.default.gc_thresh1", 128),
    (Step::Rfs, "net.core.rps_sock_flow_entries", device::RFS_FLOWS as u64),
];

const SYSCTLS: [(Step, &str, &str); 8] = [
    (Step::BusyPoll, "net.core.busy_poll", "1"),
    (Step::Reno, "net.ipv4.tcp_congestion_control", "reno"),
    (Step::Ports, "net.ipv4.ip_local_port_range", "2048 64512"),
    (Step::Ports, "net.ipv4.tcp_tw_reuse", "1"),
    (Step::Ports, "net.ipv4.tcp_fin_timeout", "10"),
    (Step::Arp, "net.ipv4.neigh.default.gc_stale_time", "300"),
    (Step::Vm, "vm.swappiness", "0"),
    (Step::Vm, "vm.dirty_ratio", "80"),
];

pub(super) fn add_goals(goals: &mut Goals, step: Step, host: &Host, layout: &[Vec<Slice>]) {
    for &(_, name, least) in FLOORS.iter().filter(|row| row.0 == step) {
        goals.raise(step, Key::sysctl(name), least);
    }
    for &(_, name, value) in SYSCTLS.iter().filter(|row| row.0 == step) {
        goals.set(step, Key::sysctl(name), value);
    }
    match step {
        Step::Backlog => raise_conntrack(goals, host),
        Step::Irq => exempt_from_irqbalance(goals, host, layout),
        Step::Clocksource => match (host.clocks.0.as_str(), &host.clocks.1) {
            ("xen" | "tsc", offered) if offered.split(' ').any(|clock| clock == "tsc") => {
                goals.set(step, Key::Clocksource, "tsc");
            }
            ("xen", _) => goals.skip(step, None, "the kernel does not offer the CPU's clock (tsc)"),
            _ => goals.skip(step, None, "the clock is not Xen's"),
        },
        Step::Routes => routes::add_goals(goals, host),
        Step::Mitigations => match &host.boot_loader {
            Some(Key::Grubby) => goals.set(step, Key::Grubby, "mitigations=off"),
            Some(key) => goals.set(step, key.clone(), GRUB_TEXT),
            None => goals.skip(
                step,
                None,
                "there is neither update-grub nor grubby; boot with mitigations=off",
            ),
        },
        Step::Audit => goals.set(step, Key::AuditRule, PRESENT),
        Step::Netfilter => match &host.idle_modules {
            Ok(names) if names.is_empty() => goals.skip(step, None, "no module is left to unload"),
            Ok(names) => {
                for name in names {
                    goals.set(step, Key::Module { name: name.clone() }, ABSENT);
                }
            }
            Err(why) => goals.leave_out(step, None, why.clone()),
        },
        _ => {}
    }
}

/// Any peer can fill the table, and the kernel cannot reclaim its memory. So a full one may take a
/// sixteenth of the host's.
fn raise_conntrack(goals: &mut Goals, host: &Host) {
    let Some(memory) = host.memory else {
        let why = "/proc/meminfo does not say how much memory conntrack could use";
        return goals.skip(Step::Backlog, None, why);
    };
    let affordable = (memory / 16 / CONNTRACK_ENTRY_BYTES).clamp(1, MOST_CONNTRACK_ENTRIES);
    // A power of two stays the same when the memory differs a little from one boot to the next.
    let entries = 1 << affordable.ilog2();
    // With too few buckets, the kernel drops at a long chain well before the table is full.
    goals.raise(Step::Backlog, Key::sysctl("net.netfilter.nf_conntrack_buckets"), entries / 4);
    goals.raise(Step::Backlog, Key::sysctl("net.netfilter.nf_conntrack_max"), entries);
}

/// The exemption comes before the pinning, which irqbalance would otherwise undo within seconds.
fn exempt_from_irqbalance(goals: &mut Goals, host: &Host, layout: &[Vec<Slice>]) {
    let in_use = host.nics.iter().zip(layout).flat_map(|(nic, slices)| {
        nic.vectors.iter().filter(|vector| vector.queue < slices.len()).map(|vector| vector.irq)
    });
    let irqs: Vec<_> = in_use.collect();
    if irqs.is_empty() {
        return;
    }
    if host.irqbalance_has_unit {
        // A stopped irqbalance gets the bans too, since it may be started at any time.
        goals.set(Step::Irq, Key::IrqbalanceBans, access::join(&irqs));
    } else if host.irqbalance.active && irqs.iter().any(|irq| !host.irqbalance.banned.contains(irq))
    {
        let bans: String = irqs.iter().map(|irq| format!(" --banirq={irq}")).collect();
        let why =
            format!("irqbalance runs without a systemd unit; stop it, or start it with{bans}");
        goals.skip(Step::Irq, None, &why);
    }
}
