//! A plan: the settings that tuning wants, and what it has to leave out.

use std::collections::BTreeSet;
use std::fmt;

use super::placement::Slice;
use crate::host::machine::HostError;
use crate::host::probe::nic::Nic;
use crate::host::tune::{Key, Step};

/// What tuning would do to a host.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The CPUs that it uses.
    pub cpus: Vec<usize>,
    /// The NICs that it tunes.
    pub nics: Vec<Nic>,
    /// For each of those NICs, the CPUs of each queue that it will have.
    pub layout: Vec<Vec<Slice>>,
    /// Every setting that a step wants, in the order in which to change them.
    pub settings: Vec<Setting>,
    /// What it leaves out, and why.
    pub skipped: Vec<Skipped>,
    /// The `CORELANE_` variables that suit the result.
    pub environment: Vec<(&'static str, String)>,
    /// What else the operator should know.
    pub notes: Vec<String>,
    /// A sentence for each NIC that the options ask for and that is missing.
    pub missing_nics: Vec<String>,
    /// A sentence on the CPUs of the saved options that are not online. The plan does without them.
    pub offline_cpus: Option<String>,
    /// The saved options as flags, if they are not the ones that this plan was made for.
    pub differs_from_saved: Option<String>,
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

    /// One change in one line: `eth0 rx ring: 1024 -> 4096`.
    pub fn line(&self, setting: &Setting) -> String {
        let (present, wanted) = setting.shown();
        format!("{}: {present} -> {wanted}", setting.key.label(&self.nics))
    }

    /// The steps that have a setting or a skipped part, in order.
    pub(in crate::host) fn steps(&self) -> BTreeSet<Step> {
        let skipped = self.skipped.iter().map(|skipped| skipped.step);
        self.settings.iter().map(|setting| setting.step).chain(skipped).collect()
    }

    pub(super) fn has(&self, step: Step) -> bool {
        self.settings.iter().any(|setting| setting.step == step)
    }

    /// Whether, once the plan holds, some NIC's packets arrive on each of its CPUs.
    pub(in crate::host) fn allows_steering(&self) -> bool {
        let reaches_all = |(nic, slices): (&Nic, &Vec<Slice>)| {
            let receivers = self.receivers(nic, slices);
            self.cpus.iter().all(|cpu| receivers.contains(cpu))
        };
        !self.has(Step::Rfs) && self.nics.iter().zip(&self.layout).any(reaches_all)
    }

    /// What others gained from a step, if this plan does what they did on hardware like theirs.
    pub fn published_gain(&self, step: Step) -> Option<&'static str> {
        let is = |nic: &Nic, driver: &str| nic.driver.as_deref() == Some(driver);
        let has_driver = |driver| self.nics.iter().any(|nic| is(nic, driver));
        let spreads_ixgbevf = |(nic, slices): (&Nic, &Vec<Slice>)| {
            is(nic, "ixgbevf") && slices.iter().any(|slice| !slice.rps().is_empty())
        };
        let applies = match step {
            Step::Coalesce if !has_driver("ena") && has_driver("ixgbevf") => {
                return Some("from 120k to 250k requests/s with an ixgbevf card");
            }
            Step::Coalesce => has_driver("ena"),
            Step::Irq | Step::Xps => self.allows_steering(),
            Step::BusyPoll | Step::StaticCoalesce => has_driver("ena") && self.allows_steering(),
            Step::Rps => self.nics.iter().zip(&self.layout).any(spreads_ixgbevf),
            _ => true,
        };
        step.published_gain().filter(|_| applies)
    }

    /// The CPUs that are sure to receive for a NIC once the settings hold.
    pub(super) fn receivers(&self, nic: &Nic, slices: &[Slice]) -> Vec<usize> {
        if !nic.is_physical() && slices.len() > 1 {
            return Vec::new();
        }
        let planned = |key: Key| self.settings.iter().any(|setting| setting.key == key);
        let mut cpus = BTreeSet::new();
        for (queue, slice) in slices.iter().enumerate() {
            let present = nic.queues.get(queue);
            let rps = if planned(Key::Rps { nic: nic.id.clone(), queue }) {
                slice.rps()
            } else {
                present.map_or(&[][..], |present| &present.rps)
            };
            if !rps.is_empty() {
                cpus.extend(rps);
            } else if planned(Key::Affinity { nic: nic.id.clone(), queue, tx_only: false }) {
                cpus.insert(slice.irq());
            } else if let Some(&[cpu]) = present.map(|present| &present.affinity[..]) {
                cpus.insert(cpu);
            }
        }
        Vec::from_iter(cpus)
    }
}

/// One value and what it should be.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The step that wants it.
    pub step: Step,
    /// Which value of the host this is.
    pub key: Key,
    /// Its value now. `None` for a queue that an earlier step will add.
    pub present: Option<String>,
    /// The value that it should have.
    pub wanted: String,
    /// For a limit that is only ever raised, the least that will do.
    pub at_least: Option<u64>,
}

impl Setting {
    /// Whether the present value is not the wanted one.
    pub fn differs(&self) -> bool {
        !self.present.as_ref().is_some_and(|present| self.key.same(present, &self.wanted))
    }

    /// The present value and the wanted one, for people.
    pub(in crate::host) fn shown(&self) -> (String, String) {
        let present = self.present.as_ref().map(|value| self.key.show(value));
        (present.unwrap_or("(new queue)".to_owned()), self.key.show(&self.wanted))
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

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "{}: {subject}: {}", self.step, self.why),
            None => write!(f, "{}: {}", self.step, self.why),
        }
    }
}
