//! Nothing that a host's files or tools say can make `tune`, `doctor` or a server's start panic.
//!
//! An input is a line that names a file or a command, and then its text. The rest of the host is
//! the imaginary one of the tests.

#![no_main]
#![allow(dead_code, reason = "it uses a part of the fixtures")]

#[path = "../../fixtures/simulator.rs"]
mod simulator;
#[path = "../../fixtures/tree.rs"]
mod tree;

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use corelane::internal::host::doctor::{self, Sample, Target};
use corelane::internal::host::tune::{self, Options, Step};
use corelane::internal::host::{
    cpu_quota, format_cpu_list, parse_cpu_list, steering_verdict_among,
};
use simulator::Simulator;
use tree::Tree;

const FILES: &[&str] = &[
    "cg/cpu.max",
    "proc/cmdline",
    "proc/interrupts",
    "proc/irq/101/smp_affinity_list",
    "proc/modules",
    "proc/net/netstat",
    "proc/net/packet",
    "proc/net/softnet_stat",
    "proc/self/cgroup",
    "proc/self/limits",
    "proc/self/mountinfo",
    "proc/self/net/dev",
    "proc/self/status",
    "proc/sys/net/ipv4/ip_local_port_range",
    "proc/sys/net/netfilter/nf_conntrack_max",
    "lib/systemd/system/irqbalance.service",
    "sys/class/net/eth0/queues/rx-0/rps_cpus",
    "sys/class/net/eth0/queues/tx-0/xps_cpus",
    "sys/devices/system/cpu/isolated",
    "sys/devices/system/cpu/online",
    "sys/devices/system/node/node0/cpulist",
    "var/lib/corelane-tune/journal.json",
];

const COMMANDS: &[&str] = &[
    "ethtool -l",
    "ethtool -g",
    "ethtool -c",
    "ethtool -k",
    "ethtool -S",
    "tc -j qdisc",
    "ip -j address",
    "ip -4 -N -j route",
    "ip -4 -N -j rule",
    "iptables-legacy-save",
    "auditctl -l",
];

thread_local! {
    static MACHINE: (&'static Tree, Simulator<'static>) = {
        let tree = Tree::new(&["0-1", "2-3"]).with_nic("eth0", "ena", 2).with_nic("eth1", "ena", 1);
        let tree: &Tree = Box::leak(Box::new(tree.with_kernel().with_irqbalance()));
        tree.write("proc/self/cgroup", "0::/");
        tree.write("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw");
        tree.write("cg/cpu.max", "200000 100000");
        (tree, Simulator::new(tree))
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = String::from_utf8_lossy(input);
    let Some((source, text)) = input.split_once('\n') else { return };
    if let Ok(cpus) = parse_cpu_list(text) {
        assert_eq!(parse_cpu_list(&format_cpu_list(&cpus)), Ok(cpus));
    }
    MACHINE.with(|(tree, machine)| {
        if FILES.contains(&source) {
            let (path, before) = (tree.path(source), fs::read(tree.path(source)));
            tree.write(source, text);
            examine(tree, machine);
            before.map_or_else(|_| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
        } else if COMMANDS.contains(&source) {
            machine.answer(source, Ok(text.to_owned()));
            examine(tree, machine);
            machine.answers.borrow_mut().clear();
        }
    });
});

fn examine(tree: &Tree, machine: &Simulator<'_>) {
    assert_ne!(cpu_quota(tree.dir()), Some(0));
    let _ = steering_verdict_among(tree.dir(), &[], Ipv4Addr::UNSPECIFIED.into(), &[0, 1]);

    let options = Options { steps: Step::ALL.iter().copied().collect(), ..Options::default() };
    let mut texts = Vec::new();
    if let Ok(host) = tune::inspect(machine, &options) {
        let plan = tune::plan(&host, &options);
        let _ = (tune::plan_to_json(&plan), tune::plan_to_shell(&plan));
        texts.push(tune::plan_to_text(&plan));
    }
    texts.extend(doctor::examine(machine, &Target::default()).map(|report| report.to_text()));
    let sample = Sample::take(machine, &Target::default());
    texts.extend(sample.map(|it| it.since(&it, Duration::from_secs(1)).to_text()));

    for text in texts {
        assert!(!text.contains('\x1b'), "a host's text can steer the terminal:\n{text:?}");
    }
    assert!(machine.changes.borrow().is_empty(), "looking at a host has changed it");
}
