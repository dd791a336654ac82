//! Findings about protections that every system call or packet pays for.

use super::{Finding, Report};
use crate::host::machine::{HostError, Machine};
use crate::host::probe::root::Root;
use crate::host::probe::tools::netfilter;
use crate::host::tune::Step;

pub(super) fn examine(report: &mut Report, machine: &dyn Machine) {
    report.findings.extend(mitigations(machine.root()));
    report.findings.extend(iptables(machine.root()));
    report.findings.extend(auditing(machine));
}

fn lowering_security(step: Step, weight: u32, title: &str, evidence: String) -> Finding {
    Finding::new(step.name(), weight, title).evidence(evidence).gain(step.published_gain()).cure(
        format!("add --with {step} to `corelane tune apply` (lowers security: {})", step.cost()),
    )
}

fn boot_arguments(root: &Root) -> Vec<String> {
    root.read("/proc/cmdline").unwrap_or_default().split(' ').map(str::to_owned).collect()
}

fn mitigations(root: &Root) -> Option<Finding> {
    const FOLDER: &str = "/sys/devices/system/cpu/vulnerabilities";
    let mut active = root.list(FOLDER);
    active.retain(|name| {
        root.read(&format!("{FOLDER}/{name}")).is_some_and(|s| s.starts_with("Mitigation"))
    });
    // Some are in the hardware or cannot be turned off, and stay listed.
    let off = boot_arguments(root).iter().any(|argument| argument == "mitigations=off");
    let evidence = format!("the kernel mitigates {}", active.join(", "));
    (!active.is_empty() && !off)
        .then(|| lowering_security(Step::Mitigations, 28, "CPU mitigations are on", evidence))
}

fn iptables(root: &Root) -> Option<Finding> {
    // The cores alone hook nothing, and systemd loads `ip_tables` on every host.
    let modules = netfilter::modules(root).into_iter().map(|module| module.name);
    let tables: Vec<_> = modules.filter(|name| !name.ends_with("_tables")).collect();
    let evidence = format!("loaded: {}", tables.join(", "));
    (!tables.is_empty())
        .then(|| lowering_security(Step::Netfilter, 22, "iptables sees every packet", evidence))
}

fn auditing(machine: &dyn Machine) -> Option<Finding> {
    let root = machine.root();
    let evidence = match machine.run(&["auditctl", "-s"]) {
        Ok(status) => {
            let enabled = status.lines().any(|line| matches!(line, "enabled 1" | "enabled 2"));
            let rules = machine.run(&["auditctl", "-l"]).unwrap_or_default();
            (enabled && !rules.contains("never,task"))
                .then(|| "auditing is enabled, and has no rule never,task".to_owned())?
        }
        Err(why) => {
            let sign = if !root.processes_named("auditd").is_empty() {
                "auditd is running"
            } else if boot_arguments(root).iter().any(|argument| argument == "audit=1") {
                "the kernel was booted with audit=1"
            } else {
                return None;
            };
            let doubt = if matches!(why, HostError::Failed(_)) {
                "; only root can see its rules"
            } else {
                ""
            };
            format!("{sign}{doubt}")
        }
    };
    Some(lowering_security(Step::Audit, 11, "system calls are audited", evidence))
}
