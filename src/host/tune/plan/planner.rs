//! Compares the steps' goals with a host's present values.

use super::goals::{Goal, Goals};
use super::placement::{self, Demand, Slice};
use super::settings::{Plan, Setting, Skipped};
use super::{advice, device, system};
use crate::host::machine::HostError;
use crate::host::probe::nic::Nic;
use crate::host::tune::{Host, Key, Options};

fn layout(host: &Host, options: &Options) -> Vec<Vec<Slice>> {
    let demand = |nic: &Nic| {
        let (queues, _) = device::queues(host, options, nic);
        Demand {
            queues,
            node: nic.node,
            uses_rps: device::uses_rps(options, nic, queues),
            kept: host.earlier.layout.slices(&host.nodes, &nic.id, queues),
        }
    };
    placement::place(&device::cpus_of(host), &host.nics.iter().map(demand).collect::<Vec<_>>())
}

fn goals(host: &Host, options: &Options, layout: &[Vec<Slice>]) -> Goals {
    let mut goals = Goals::default();
    for &step in &options.steps {
        system::add_goals(&mut goals, step, host, layout);
        for (nic, slices) in host.nics.iter().zip(layout) {
            device::add_goals(&mut goals, step, host, options, nic, slices);
        }
    }
    goals
}

/// The settings whose present values [`plan`] will ask for.
pub(in crate::host) fn keys(host: &Host, options: &Options) -> Vec<Key> {
    let (values, _) = goals(host, options, &layout(host, options)).into_parts();
    values.into_iter().map(|(_, key, _)| key).collect()
}

/// Plans the steps of `options` for a host that was inspected with them.
pub fn plan(host: &Host, options: &Options) -> Plan {
    let layout = layout(host, options);
    let (values, mut skipped) = goals(host, options, &layout).into_parts();
    let mut settings = Vec::new();
    for (step, key, goal) in values {
        let mut skip =
            |why| skipped.push(Skipped { step, subject: Some(key.label(&host.nics)), why });
        let present = match host.values.get(&key) {
            Some(Ok(value)) => Some(value.clone()),
            _ if is_of_a_future_queue(host, &key) => None,
            Some(Err(why)) => {
                skip(why.clone());
                continue;
            }
            None => continue,
        };
        let (wanted, at_least) = match goal {
            Goal::Exactly(value) => (value, None),
            Goal::AtLeast(least) => {
                let now = present.as_ref().and_then(|value| value.parse().ok()).unwrap_or(0);
                (least.max(now).to_string(), Some(least))
            }
        };
        let setting = Setting { step, key: key.clone(), present, wanted, at_least };
        match host.earlier.refused.get(&key).filter(|_| setting.differs()) {
            Some(why) => skip(HostError::Unsupported(why.clone())),
            None => settings.push(setting),
        }
    }
    skipped.sort_by_key(|skipped| skipped.step);

    let mut missing_nics = host.missing_nics.clone();
    if options.nics.is_empty() && host.nics.is_empty() && options.tunes_nics() {
        missing_nics.push("no physical NIC is up; name one with --nic".to_owned());
    }
    let mut plan = Plan {
        cpus: host.cpus.clone(),
        nics: host.nics.clone(),
        layout,
        settings,
        skipped,
        environment: Vec::new(),
        notes: Vec::new(),
        missing_nics,
        offline_cpus: host.offline_cpus.clone(),
        differs_from_saved: host.differs_from_saved.clone(),
    };
    plan.environment = advice::environment(&plan, host);
    plan.notes = advice::notes(&plan, host, options);
    plan
}

fn is_of_a_future_queue(host: &Host, key: &Key) -> bool {
    key.nic_among(&host.nics).is_some_and(|nic| match *key {
        Key::Affinity { queue, .. } | Key::Rps { queue, .. } | Key::FlowCount { queue, .. } => {
            queue >= nic.queues.len()
        }
        Key::Xps { queue, .. } => queue >= nic.tx_queues,
        _ => false,
    })
}
