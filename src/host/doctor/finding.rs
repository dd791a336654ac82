//! One thing that doctor has found.

use serde::Serialize;

use crate::host::tune::Step;

/// The ids that are not the name of a step.
const OTHER_IDS: [&str; 23] = [
    "broken-lane",
    "conntrack-full",
    "cpu-quota",
    "descriptor-limit",
    "ec2-allowance",
    "ena-express",
    "ena-queues",
    "io-uring",
    "irqbalance",
    "journal",
    "link-file",
    "listen-overflows",
    "memlock-limit",
    "nic-missing",
    "nic-resets",
    "packet-socket",
    "paused",
    "rx-drops",
    "seccomp",
    "softnet",
    "tuned",
    "udp-overflows",
    "xen-vif",
];

/// Something that costs speed.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// A name for programs, which does not change.
    pub id: &'static str,
    /// What is wrong.
    pub title: String,
    /// What shows it.
    pub evidence: String,
    /// What others gained by curing it, on their hardware.
    pub published_gain: Option<&'static str>,
    /// What to do.
    pub cure: String,
    #[serde(skip)]
    weight: u32,
}

impl Finding {
    /// Every id that a finding can have.
    pub fn ids() -> impl Iterator<Item = &'static str> {
        Step::ALL.iter().map(|step| step.name()).chain(OTHER_IDS)
    }

    pub(super) fn new(id: &'static str, weight: u32, title: impl Into<String>) -> Self {
        debug_assert!(Self::ids().any(|known| known == id), "{id} is missing from OTHER_IDS");
        Self {
            id,
            title: title.into(),
            evidence: String::new(),
            published_gain: None,
            cure: String::new(),
            weight,
        }
    }

    /// Sets the order: the published gain in percent, or where there is none, an estimate of it.
    pub(super) fn weight(&self) -> u32 {
        self.weight
    }

    pub(super) fn evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }

    pub(super) fn gain(self, gain: impl Into<Option<&'static str>>) -> Self {
        Self { published_gain: gain.into(), ..self }
    }

    pub(super) fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: cure.into(), ..self }
    }
}
