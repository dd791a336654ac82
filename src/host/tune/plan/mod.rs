//! From a host and options to a plan. Nothing in here reads or writes anything.

mod advice;
mod device;
mod placement;
mod routes;
mod system;

pub(in crate::host) use advice::{ENA_QUEUE_CURE, lacks_ena_queues};
use placement::{Cpus, Demand};
pub use placement::{SavedLayout, Slice};

use super::host::Host;
use super::key::Key;
use super::options::Options;
use super::step::Step;
use crate::host::machine::HostError;
use crate::host::probe::nic::Nic;

/// What tuning would do to a host.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The CPUs that it uses.
    pub cpus: Vec<usize>,
    /// The NICs that it tunes.
    pub nics: Vec<Nic>,
    /// For each of those NICs, the CPUs of each queue that it will have.
    pub layout: Vec<Vec<Slice>>,
    /// Every setting that it has a view on, in the order in which to change them.
    pub settings: Vec<Setting>,
    /// What it leaves out, and why.
    pub skipped: Vec<Skipped>,
    /// The `CORELANE_` variables that suit the result.
    pub environment: Vec<(&'static str, String)>,
    /// What else the operator should know.
    pub notes: Vec<String>,
    /// Why the NICs that the options ask for are not all there. While so, the host is not tuned.
    pub missing_nics: Vec<String>,
    /// A sentence on the CPUs of the saved options that are not online. The plan does without them.
    pub offline_cpus: Option<String>,
    /// The saved options as flags, if they are not the ones that this plan was made for.
    pub differs_from_saved: Option<String>,
}

/// One value and what it should be.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The step that wants it.
    pub step: Step,
    /// What it is.
    pub key: Key,
    /// Its value now. `None` for a queue that an earlier step will add.
    pub present: Option<String>,
    /// The value that it should have.
    pub wanted: String,
    /// For a limit that is only ever raised, the least that will do.
    pub at_least: Option<u64>,
}

impl Setting {
    /// It is not yet what it should be.
    pub fn differs(&self) -> bool {
        !self.present.as_ref().is_some_and(|present| self.key.same(present, &self.wanted))
    }
}

/// A step, or part of one, that cannot be taken.
#[derive(Clone, Debug)]
pub struct Skipped {
    /// The step.
    pub step: Step,
    /// The NIC or setting, unless it is the whole step.
    pub subject: Option<String>,
    /// Why not.
    pub why: HostError,
}

enum Goal {
    Exactly(String),
    AtLeast(u64),
}

/// The values that the steps ask for, before they are compared with the present ones.
#[derive(Default)]
struct Goals {
    values: Vec<(Step, Key, Goal)>,
    skipped: Vec<Skipped>,
}

impl Goals {
    fn set(&mut self, step: Step, key: Key, value: impl ToString) {
        // `static-coalesce` overrules `coalesce`.
        if step == Step::StaticCoalesce {
            self.values.retain(|(_, earlier, _)| *earlier != key);
        }
        self.values.push((step, key, Goal::Exactly(value.to_string())));
    }

    fn raise(&mut self, step: Step, key: Key, least: u64) {
        self.values.push((step, key, Goal::AtLeast(least)));
    }

    fn leave_out(&mut self, step: Step, nic: Option<&Nic>, why: HostError) {
        self.skipped.push(Skipped { step, subject: nic.map(|nic| nic.name.clone()), why });
    }

    fn skip(&mut self, step: Step, nic: Option<&Nic>, why: &str) {
        self.leave_out(step, nic, HostError::Unsupported(why.to_owned()));
    }
}

fn cpus_of(host: &Host) -> Cpus<'_> {
    Cpus { all: &host.cpus, nodes: &host.nodes, isolated: &host.isolated }
}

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
    placement::place(&cpus_of(host), &host.nics.iter().map(demand).collect::<Vec<_>>())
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
pub(super) fn keys(host: &Host, options: &Options) -> Vec<Key> {
    goals(host, options, &layout(host, options)).values.into_iter().map(|(_, key, _)| key).collect()
}

/// Plans the steps of `options` for a host that was inspected with them.
pub fn plan(host: &Host, options: &Options) -> Plan {
    let layout = layout(host, options);
    let Goals { values, mut skipped } = goals(host, options, &layout);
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

impl Plan {
    /// The settings that are not yet what they should be.
    pub fn changes(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(|setting| setting.differs())
    }

    /// What could not be read although it should have been possible, so that the plan has a hole.
    pub fn failures(&self) -> impl Iterator<Item = &Skipped> {
        self.skipped.iter().filter(|skipped| matches!(skipped.why, HostError::Failed(_)))
    }
}
