//! What the operator asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::step::{Step, Tier};
use crate::host::probe::cpulist::format_cpu_list;
use crate::host::probe::nic::Nic;
use crate::host::text::quote;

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
    /// The name that each bus address in `nics` had when the options were saved.
    #[serde(default)]
    pub nic_names: BTreeMap<String, String>,
    /// The CPUs for queues 0, 1 and so on. None means all that are online and not set aside.
    pub cpus: Vec<usize>,
    /// The steps.
    pub steps: BTreeSet<Step>,
    /// `rps` was asked for by name, so it is for every NIC that has fewer queues than CPUs.
    #[serde(default)]
    pub rps_is_named: bool,
    /// Whether the options come from the journal. Then a NIC or CPU that is gone is not an error.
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
        let is_named = |step| chosen(step) && (only.contains(step) || with.contains(step));
        Self {
            nics: Vec::new(),
            nic_names: BTreeMap::new(),
            cpus: Vec::new(),
            steps: Step::ALL.iter().copied().filter(chosen).collect(),
            rps_is_named: is_named(&Step::Rps),
            saved: false,
        }
    }

    /// Whether some step has nothing to act on without a NIC.
    pub(super) fn tunes_nics(&self) -> bool {
        use Step::*;
        let of_nics = [
            Channels,
            Rings,
            Coalesce,
            Irq,
            Rps,
            Xps,
            DeferIrqs,
            Noqueue,
            Gro,
            StaticCoalesce,
            Rfs,
        ];
        of_nics.iter().any(|step| self.steps.contains(step))
    }

    /// The NIC that an entry of `nics` stands for. An image may boot where its NIC has another bus
    /// address, so a saved address that is gone falls back on the name that it had.
    pub(super) fn find_nic<'a>(&self, entry: &str, all: &'a [Nic]) -> Option<&'a Nic> {
        let exact = all.iter().find(|nic| nic.name == entry || nic.id == entry);
        let earlier_name = self.nic_names.get(entry);
        exact.or_else(|| all.iter().find(|nic| Some(&nic.name) == earlier_name))
    }

    /// Whether these options tune `nic`, on a host with these NICs.
    pub(in crate::host) fn covers(&self, nic: &Nic, all: &[Nic]) -> bool {
        if self.nics.is_empty() {
            return nic.is_physical() && nic.up;
        }
        self.nics
            .iter()
            .filter_map(|entry| self.find_nic(entry, all))
            .any(|named| named.id == nic.id)
    }

    /// The options in the form that the journal keeps. At the next boot a device may have another
    /// name, so it goes by its bus address. A virtual interface has only its name.
    pub(super) fn to_saved(&self, all: &[Nic]) -> Self {
        let mut saved =
            Self { nics: Vec::new(), nic_names: BTreeMap::new(), saved: true, ..self.clone() };
        for entry in &self.nics {
            match self.find_nic(entry, all).filter(|nic| nic.is_physical()) {
                Some(nic) => {
                    saved.nics.push(nic.id.clone());
                    saved.nic_names.insert(nic.id.clone(), nic.name.clone());
                }
                None => saved.nics.push(entry.clone()),
            }
        }
        saved
    }

    /// Whether both ask for the same on a host with these NICs.
    pub fn same_as(&self, other: &Self, all: &[Nic]) -> bool {
        self.to_saved(all) == other.to_saved(all)
    }

    /// The flags that give these options, on a host with these NICs.
    pub fn to_flags(&self, all: &[Nic]) -> String {
        let mut flags = Vec::new();
        if !self.nics.is_empty() {
            let name =
                |entry: &String| self.find_nic(entry, all).map_or(entry, |nic| &nic.name).clone();
            let names: Vec<_> = self.nics.iter().map(name).collect();
            flags.push(format!("--nic {}", quote(&names.join(","))));
        }
        if !self.cpus.is_empty() {
            flags.push(format!("--cpus {}", format_cpu_list(&self.cpus)));
        }

        let benchmark = Self::new(Profile::Benchmark, &[], &[], &[]).steps;
        let distance = |base: &BTreeSet<Step>| base.symmetric_difference(&self.steps).count();
        let mut base = Self::default().steps;
        if distance(&benchmark) < distance(&base) {
            flags.push("--profile benchmark".to_owned());
            base = benchmark;
        }
        let mut with = &self.steps - &base;
        if self.rps_is_named {
            with.insert(Step::Rps);
        }
        for (flag, steps) in [("--with", with), ("--skip", &base - &self.steps)] {
            if !steps.is_empty() {
                let names: Vec<_> = steps.into_iter().map(Step::name).collect();
                flags.push(format!("{flag} {}", names.join(",")));
            }
        }
        if flags.is_empty() { "--profile safe".to_owned() } else { flags.join(" ") }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Profile::Safe, &[], &[], &[])
    }
}
