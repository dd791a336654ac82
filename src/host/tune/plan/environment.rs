//! The server's settings that suit a tuned host.

use std::collections::BTreeSet;

use super::{Setting, Slice};
use crate::host::probe::cpulist::{format_cpu_list, name_cpus};
use crate::host::probe::nic::Nic;
use crate::host::tune::{Host, Key, Options, Step};

/// The variables to set, and notes on steering.
pub(super) fn advise(
    host: &Host,
    options: &Options,
    layout: &[Vec<Slice>],
    settings: &[Setting],
) -> (Vec<(&'static str, String)>, Vec<String>) {
    let planned = |step| settings.iter().any(|setting| setting.step == step);
    let mut environment = Vec::new();
    if host.cpus != host.default_cpus {
        environment.push(("CORELANE_CPUS", format_cpu_list(&host.cpus)));
    }
    environment.push(("CORELANE_STEERING", "auto".to_owned()));
    if planned(Step::BusyPoll) || planned(Step::DeferIrqs) {
        environment.push(("CORELANE_BUSY_POLL", "1us".to_owned()));
    }
    if planned(Step::DeferIrqs) {
        environment.push(("CORELANE_BUSY_POLL_PREFER", "on".to_owned()));
    }

    let mut notes = Vec::new();
    if host.nics.is_empty() {
        notes.push("no physical NIC is up; name one with --nic".to_owned());
    }
    let mut everywhere = BTreeSet::new();
    let mut short = 0;
    for (nic, slices) in host.nics.iter().zip(layout) {
        let name = &nic.name;
        let cpus = receivers(nic, slices, settings);
        everywhere.extend(cpus.iter().copied());
        notes.push(if options.steps.contains(&Step::Rfs) {
            format!("{name}: with RFS, `auto` does not steer")
        } else if cpus.len() < 2 {
            format!("{name}: its packets will not reach two known CPUs, so `auto` does not steer")
        } else if host.cpus.iter().all(|cpu| cpus.contains(cpu)) {
            format!("{name}: its packets will arrive on every worker's CPU, so `auto` steers")
        } else {
            short += 1;
            format!(
                "{name}: its packets will arrive only on {}, so `auto` keeps the hash and every \
                 CPU works; to steer on its address instead, set CORELANE_CPUS={}",
                name_cpus(&cpus),
                format_cpu_list(&cpus)
            )
        });
    }
    if short > 1 {
        notes.push(format!(
            "to steer on all NICs, if clients use them all, set CORELANE_CPUS={} and \
             CORELANE_STEERING=cpu",
            format_cpu_list(&Vec::from_iter(everywhere))
        ));
    }
    (environment, notes)
}

/// The CPUs that are sure to receive for a NIC once the settings hold.
fn receivers(nic: &Nic, slices: &[Slice], settings: &[Setting]) -> Vec<usize> {
    let planned = |key: Key| settings.iter().any(|setting| setting.key == key);
    let by_queue = slices.iter().enumerate().map(|(queue, slice)| {
        let (id, now) = (nic.id.clone(), nic.queues.get(queue));
        let rps = match planned(Key::Rps { nic: id.clone(), queue }) {
            true => slice.rps(),
            false => now.map_or(&[][..], |now| &now.rps),
        };
        if !rps.is_empty() {
            rps.to_vec()
        } else if planned(Key::Affinity { nic: id, queue, tx_only: false }) {
            vec![slice.irq()]
        } else {
            now.map(|now| now.affinity.clone()).filter(|cpus| cpus.len() == 1).unwrap_or_default()
        }
    });
    if !nic.is_physical() && slices.len() > 1 {
        return Vec::new();
    }
    Vec::from_iter(by_queue.flatten().collect::<BTreeSet<_>>())
}
