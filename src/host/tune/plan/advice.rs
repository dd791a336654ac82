//! What a plan means for the operator: the server's settings, and notes.

use std::collections::BTreeSet;

use super::{Plan, Slice};
use crate::host::probe::cpulist::{format_cpu_list, name_cpus};
use crate::host::probe::nic::Nic;
use crate::host::tune::{Host, Options, Step};

/// How an ENA device gets more queues than its driver offers.
pub(in crate::host) const ENA_QUEUE_CURE: &str = "raise EnaQueueCount on its network interface \
    while the instance is stopped, if the instance type allows that; add --with rps only if the \
    interrupts' CPUs are saturated";

/// Whether an ENA device has fewer queues than there are CPUs, although `channels` asks for all.
pub(in crate::host) fn lacks_ena_queues(
    plan: &Plan,
    options: &Options,
    nic: &Nic,
    slices: &[Slice],
) -> bool {
    nic.driver.as_deref() == Some("ena")
        && options.steps.contains(&Step::Channels)
        && slices.len() < plan.cpus.len()
}

/// The server's variables that suit the tuned host.
pub(super) fn environment(plan: &Plan, host: &Host) -> Vec<(&'static str, String)> {
    let mut environment = Vec::new();
    if host.cpus != host.default_cpus {
        environment.push(("CORELANE_CPUS", format_cpu_list(&host.cpus)));
    }
    environment.push(("CORELANE_STEERING", "auto".to_owned()));
    if plan.has(Step::BusyPoll) || plan.has(Step::DeferIrqs) {
        environment.push(("CORELANE_BUSY_POLL", "1us".to_owned()));
        if host.polls_only_by_sysctl {
            environment.push(("CORELANE_BACKEND", "epoll".to_owned()));
        }
    }
    if plan.has(Step::DeferIrqs) {
        environment.push(("CORELANE_BUSY_POLL_PREFER", "on".to_owned()));
    }
    environment
}

/// Notes on steering, and on what tuning cannot cure.
pub(super) fn notes(plan: &Plan, host: &Host, options: &Options) -> Vec<String> {
    let mut notes = Vec::new();
    let mut everywhere = BTreeSet::new();
    let mut partly_steerable = 0;
    for (nic, slices) in plan.nics.iter().zip(&plan.layout) {
        let name = &nic.name;
        let cpus = plan.receivers(nic, slices);
        everywhere.extend(cpus.iter().copied());
        notes.push(if options.steps.contains(&Step::Rfs) {
            format!("{name}: steering will stay off, since the step rfs moves packets between CPUs")
        } else if cpus.len() < 2 {
            format!("{name}: steering will stay off, since it takes two CPUs that are sure to get packets")
        } else if plan.cpus.iter().all(|cpu| cpus.contains(cpu)) {
            format!("{name}: steering will turn on, since each of the server's CPUs will get packets")
        } else {
            partly_steerable += 1;
            format!(
                "{name}: only {} will get packets, so steering will stay off and the server \
                 will use every CPU; to steer on its address instead, set CORELANE_CPUS={}",
                name_cpus(&cpus),
                format_cpu_list(&cpus)
            )
        });
        if lacks_ena_queues(plan, options, nic, slices) {
            notes
                .push(format!("{name}: it has fewer queues than there are CPUs; {ENA_QUEUE_CURE}"));
        }
    }
    if partly_steerable > 1 {
        notes.push(format!(
            "to steer on all NICs, if clients use them all, set CORELANE_CPUS={} and \
             CORELANE_STEERING=cpu",
            format_cpu_list(&Vec::from_iter(everywhere))
        ));
    }
    if !plan.allows_steering() && (plan.has(Step::BusyPoll) || plan.has(Step::StaticCoalesce)) {
        let found = "the step busy-poll gains little, and static-coalesce costs speed";
        notes.push(format!("without steering, others found that {found}"));
    }
    if options.cpus.is_empty() && host.cpus != host.default_cpus {
        let is_set_aside = |cpu: &usize| !host.cpus.contains(cpu);
        let set_aside: Vec<_> = host.default_cpus.iter().copied().filter(is_set_aside).collect();
        notes.push(format!(
            "no queue goes to {}, which nohz_full or irqbalance's settings set aside; --cpus \
             overrules that",
            name_cpus(&set_aside)
        ));
    }
    notes.extend(host.offline_cpus.clone());
    notes
}
