//! What the operator asked for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::step::{Step, Tier};

/// A set of steps to start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// Steps that suit any server.
    #[default]
    Safe,
    /// Those, and steps that give something up for speed.
    Benchmark,
}

/// Which steps to take, and on what. The journal keeps them for the next boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// NICs by name or bus address. None means every physical NIC that is up.
    pub nics: Vec<String>,
    /// The CPUs for queues 0, 1 and so on. None means all that are online and not isolated.
    pub cpus: Vec<usize>,
    /// The steps.
    pub steps: BTreeSet<Step>,
    /// These come from the journal, so a NIC or CPU that has gone since is passed over.
    #[serde(skip)]
    pub saved: bool,
}

impl Options {
    /// The steps of `profile`, or else just `only`; with `with`, and without `skip`.
    pub fn new(profile: Profile, only: &[Step], with: &[Step], skip: &[Step]) -> Self {
        let in_base = |step: &Step| match step.tier() {
            _ if !only.is_empty() => only.contains(step),
            Tier::Safe => true,
            Tier::TradeOff => profile == Profile::Benchmark,
            Tier::OnRequest | Tier::LowersSecurity => false,
        };
        let chosen = |step: &Step| (in_base(step) || with.contains(step)) && !skip.contains(step);
        let steps = Step::ALL.iter().copied().filter(chosen).collect();
        Self { nics: Vec::new(), cpus: Vec::new(), steps, saved: false }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Profile::Safe, &[], &[], &[])
    }
}
