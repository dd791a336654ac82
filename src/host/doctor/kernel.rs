//! Findings about protections that every system call or packet pays for.

use super::cures::Cures;
use super::finding::Finding;
use crate::host::machine::{HostError, Machine};
use crate::host::probe::root::Root;
use crate::host::probe::tools::netfilter;
use crate::host::tune::Step;

/// The start of the status of a mitigation that costs nothing, or that `mitigations=off` leaves on.
const FREE_OR_FIXED: [&str; 6] = [
    "Mitigation: __user pointer sanitization",
    "Mitigation: PTE Inversion",
    "Mitigation: Speculative Store Bypass disabled via prctl",
    "Mitigation: TSX disabled",
    "Mitigation: Microcode",
    "Mitigation: SMT disabled",
];

pub(super) fn findings(machine: &dyn Machine, cures: &Cures<'_>) -> Vec<Finding> {
    let root = machine.root();
    let mut findings = Vec::new();
    findings.extend(mitigations(root, cures));
    findings.extend(packet_filter(root, cures));
    findings.extend(auditing(machine, cures));
    findings
}

fn lowering_security(step: Step, cures: &Cures<'_>) -> String {
    format!("{} (lowers security: {})", cures.apply(step), step.cost())
}

fn boot_arguments(root: &Root) -> Vec<String> {
    root.read("/proc/cmdline").unwrap_or_default().split(' ').map(str::to_owned).collect()
}

fn mitigations(root: &Root, cures: &Cures<'_>) -> Option<Finding> {
    const FOLDER: &str = "/sys/devices/system/cpu/vulnerabilities";
    let can_be_turned_off = |name: &String| {
        let status = root.read(&format!("{FOLDER}/{name}")).unwrap_or_default();
        // Spectre v1's sanitisation is compiled in, and CSV2 alone is in an Arm CPU's hardware.
        let is_fixed = name == "spectre_v1"
            || status == "Mitigation: CSV2"
            || FREE_OR_FIXED.iter().any(|start| status.starts_with(start));
        status.starts_with("Mitigation") && !is_fixed
    };
    let active: Vec<_> = root.list(FOLDER).into_iter().filter(can_be_turned_off).collect();
    if active.is_empty()
        || boot_arguments(root).iter().any(|argument| argument == "mitigations=off")
    {
        return None;
    }
    // Newer CPUs have most of the defences behind the published gain in their hardware.
    let is_like_published =
        ["meltdown", "spectre_v2"].iter().all(|name| active.iter().any(|defence| defence == name));
    let step = Step::Mitigations;
    let finding = Finding::new(
        step.name(),
        if is_like_published { 28 } else { 5 },
        "the defences against CPU flaws such as Spectre slow every system call",
    )
    .evidence(format!("the kernel mitigates {}", active.join(", ")))
    .gain(step.published_gain().filter(|_| is_like_published))
    .cure(lowering_security(step, cures) + "; then reboot");
    Some(finding)
}

/// Legacy iptables, or nf_tables, on which today's iptables command runs.
fn packet_filter(root: &Root, cures: &Cures<'_>) -> Option<Finding> {
    let loaded = netfilter::loaded(root);
    // `ip_tables` alone hooks nothing, and systemd loads it on every host.
    let is_legacy = |name: &str| name.starts_with("iptable_") || name.starts_with("ip6table_");
    let hooks = |module: &&netfilter::Module| match module.name.as_str() {
        "nf_tables" | "nf_conntrack" | "nf_nat" => module.references > 0,
        name => is_legacy(name),
    };
    let names: Vec<_> = loaded.iter().filter(hooks).map(|module| module.name.as_str()).collect();
    if names.is_empty() {
        return None;
    }
    let cure = if names.iter().all(|name| is_legacy(name)) {
        format!("if the tables are empty: {}", lowering_security(Step::Netfilter, cures))
    } else {
        "tuning never removes a rule; `nft list ruleset` and `iptables-legacy-save` show whose they \
         are. Docker needs none with host networking and \"iptables\": false (lowers security)"
            .to_owned()
    };
    let has_nat = names.contains(&"nf_nat");
    let gain = "22% more requests/s from turning off Docker's iptables support, with its NAT";
    let finding = Finding::new(
        Step::Netfilter.name(),
        if has_nat { 22 } else { 4 },
        "the kernel's firewall (netfilter) looks at every packet",
    )
    .evidence(format!("in use: {}", names.join(", ")))
    .gain(has_nat.then_some(gain))
    .cure(cure);
    Some(finding)
}

fn auditing(machine: &dyn Machine, cures: &Cures<'_>) -> Option<Finding> {
    let root = machine.root();
    let evidence = match machine.run(&["auditctl", "-s"]) {
        Ok(status) => {
            let enabled = status.lines().any(|line| matches!(line, "enabled 1" | "enabled 2"));
            let rules = machine.run(&["auditctl", "-l"]).unwrap_or_default();
            (enabled && !rules.contains("never,task"))
                .then(|| "auditing is enabled, and has no rule never,task".to_owned())?
        }
        // Tuning has put the rule in, although it cannot be seen from here.
        Err(_) if cures.is_saved(Step::Audit) => return None,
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
    let finding = Finding::new(Step::Audit.name(), 11, "system calls are audited")
        .evidence(evidence)
        .gain(Step::Audit.published_gain())
        .cure(lowering_security(Step::Audit, cures));
    Some(finding)
}
