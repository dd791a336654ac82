//! Findings about the limits and the sandbox of the server's process.

use std::collections::BTreeSet;

use super::finding::Finding;
use crate::backend::probe_io_uring;
use crate::host::machine::Machine;
use crate::host::probe::cgroup;
use crate::host::probe::cpulist::parse_cpu_list;
use crate::host::probe::root::Root;

const ENOUGH_DESCRIPTORS: u64 = 65536;

/// The default since Linux 5.16. Before, it was 64 KiB, which a few rings use up.
const ENOUGH_LOCKED_MEMORY: u64 = 8 << 20;

pub(super) fn findings(machine: &dyn Machine, process: &str, workers: usize) -> Vec<Finding> {
    let root = machine.root();
    let who =
        if process == "self" { "this process".to_owned() } else { format!("process {process}") };
    let mut findings = Vec::new();
    if let Some(quota) = cgroup::quota_of(root, process).filter(|&quota| quota < workers) {
        findings.push(
            Finding::new("cpu-quota", 100, "the CPU quota is below the number of CPUs")
                .evidence(format!("the cgroup of {who} allows {quota} of {workers} CPUs"))
                .cure(
                    "raise the quota (CPUQuota=, or docker's --cpus), or give whole CPUs instead \
                     (AllowedCPUs=, --cpuset-cpus)",
                ),
        );
    }
    if status(root, process, "Seccomp").as_deref() == Some("2") {
        findings.push(
            Finding::new("seccomp", 10, "a sandbox's filter (seccomp) checks every system call")
                .evidence(format!("{who} has Seccomp: 2"))
                .gain("11% more requests/s, together with turning off auditing")
                .cure(
                    "remove the systemd unit's filtering settings, or use docker's --security-opt \
                     seccomp=unconfined (lowers security)",
                ),
        );
    }
    // The hard limit, since a program may raise its soft one that far.
    if let Some(most) =
        limit(root, process, "Max open files", 1).filter(|&count| count < ENOUGH_DESCRIPTORS)
    {
        findings.push(
            Finding::new("descriptor-limit", 5, "the limit on open files caps the connections")
                .evidence(format!("{who} may have at most {most} files and connections open"))
                .cure("set LimitNOFILE=1048576 in the systemd unit, or docker's --ulimit nofile=1048576"),
        );
    }
    if let Some(bytes) =
        limit(root, process, "Max locked memory", 0).filter(|&bytes| bytes < ENOUGH_LOCKED_MEMORY)
    {
        findings.push(
            Finding::new(
                "memlock-limit",
                5,
                "io_uring, the kernel's faster interface, may not get its memory",
            )
            .evidence(format!("{who} may lock {} KiB", bytes / 1024))
            .cure(
                "set LimitMEMLOCK=64M in the systemd unit, or docker's --ulimit memlock=67108864",
            ),
        );
    }
    findings.extend(io_uring(machine));
    findings
}

fn io_uring(machine: &dyn Machine) -> Option<Finding> {
    let finding = Finding::new(
        "io-uring",
        8,
        "io_uring, the kernel's faster interface, is denied, so the server uses epoll",
    );
    let mode = machine.root().number("/proc/sys/kernel/io_uring_disabled").unwrap_or(0);
    if mode > 0 {
        let whom = if mode == 1 { "all but root and kernel.io_uring_group" } else { "everyone" };
        let evidence = format!("kernel.io_uring_disabled is {mode}, which denies it to {whom}");
        return Some(finding.evidence(evidence).cure("sysctl kernel.io_uring_disabled=0"));
    }
    let why = machine.runs_commands().then(probe_io_uring)?.err()?;
    Some(match why.split_once("): ") {
        Some((cause, cure)) => finding.evidence(format!("{cause})")).cure(cure),
        None => finding.evidence(why).cure("set CORELANE_BACKEND=epoll, which needs no ring"),
    })
}

/// The CPUs that threads of a process are pinned to, or if none is, those that it may use.
pub(super) fn worker_cpus(root: &Root, pid: u32) -> Option<Vec<usize>> {
    let allowed = |task: &str| parse_cpu_list(&status(root, task, "Cpus_allowed_list")?).ok();
    let threads = root.list(&format!("/proc/{pid}/task"));
    let each = threads.iter().filter_map(|thread| allowed(&format!("{pid}/task/{thread}")));
    let pinned: BTreeSet<_> = each.filter(|cpus| cpus.len() == 1).flatten().collect();
    if pinned.is_empty() { allowed(&pid.to_string()) } else { Some(pinned.into_iter().collect()) }
}

fn status(root: &Root, process: &str, field: &str) -> Option<String> {
    let text = root.read(&format!("/proc/{process}/status"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// The soft (0) or hard (1) limit, unless it is unlimited.
fn limit(root: &Root, process: &str, name: &str, column: usize) -> Option<u64> {
    let text = root.read(&format!("/proc/{process}/limits"))?;
    text.lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .nth(column)?
        .parse()
        .ok()
}
