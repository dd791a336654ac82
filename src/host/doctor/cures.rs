//! The command that puts a step in force without dropping the options that the host has.

use super::Target;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::tune::{CONFIG, Config, Options, Plan, Saved, Step};

pub(super) struct Cures<'a> {
    saved: Option<&'a Saved>,
    target: &'a Target,
    plan: &'a Plan,
    /// The options of the tuning file, if it has any.
    declared: Option<Options>,
    /// The saved options, or else those that a plain `apply` would take.
    in_use: Options,
    nics: Vec<Nic>,
}

impl<'a> Cures<'a> {
    pub fn new(
        root: &Root,
        saved: Option<&'a Saved>,
        file: Config,
        target: &'a Target,
        plan: &'a Plan,
    ) -> Self {
        let declared = (!file.is_empty()).then(|| file.options());
        let in_use = saved.map(|saved| saved.options.clone()).or(declared.clone());
        Self {
            saved,
            target,
            plan,
            declared,
            in_use: in_use.unwrap_or_default(),
            nics: Nic::all(root),
        }
    }

    pub fn is_saved(&self, step: Step) -> bool {
        self.saved.is_some_and(|saved| saved.options.steps.contains(&step))
    }

    /// What to do so that `step` holds.
    pub fn apply(&self, step: Step) -> String {
        let mut options = self.for_target();
        if options.steps.insert(step) {
            return self.change_to(&options, &format!("choose {step}"));
        }
        if !options.same_as(&self.in_use, &self.nics) {
            return self.change_to(&options, "choose these NICs and CPUs");
        }
        let action = match self.saved {
            Some(saved) if saved.paused => "resume",
            Some(_) => "reapply",
            None => "apply",
        };
        format!("corelane tune {action}")
    }

    /// What to do to tune another NIC in place of those that are missing.
    pub fn name_another_nic(&self) -> String {
        let mut options = self.for_target();
        options.nics = self.plan.nics.iter().map(|nic| nic.name.clone()).collect();
        options.nics.push("NAME".to_owned());
        self.change_to(&options, "name it")
    }

    /// The options in use, with the CPUs that doctor was asked about, and with its NICs added.
    fn for_target(&self) -> Options {
        let mut options = self.in_use.clone();
        if !self.target.cpus.is_empty() {
            options.cpus = self.target.cpus.clone();
        }
        let is_covered = |nic: &&Nic| self.in_use.covers(nic, &self.nics);
        let added: Vec<_> = self.plan.nics.iter().filter(|nic| !is_covered(nic)).collect();
        if !self.target.nics.is_empty() && !added.is_empty() {
            let all = self.nics.iter().filter(is_covered).chain(added);
            options.nics = all.map(|nic| nic.name.clone()).collect();
        }
        options
    }

    /// How to go over to `options`. Where the tuning file declares those in use, that is `edit`.
    fn change_to(&self, options: &Options, edit: &str) -> String {
        let flags = options.to_flags(&self.nics);
        match &self.declared {
            Some(declared) if declared.same_as(&self.in_use, &self.nics) => {
                format!("{edit} in {CONFIG}, then: corelane tune apply")
            }
            // The flags have to give the saved options by themselves, whatever the file says.
            Some(_) => format!("corelane tune apply --config /dev/null {flags}"),
            None => format!("corelane tune apply {flags}"),
        }
    }

    /// The cure of `step` if it has settings left to change, and otherwise `beyond`.
    pub fn apply_or(&self, step: Step, beyond: &str) -> String {
        let is_left_out = self.saved.is_some() && !self.is_saved(step);
        if is_left_out || self.plan.changes().any(|setting| setting.step == step) {
            format!("{}; if it goes on, {beyond}", self.apply(step))
        } else {
            beyond.to_owned()
        }
    }
}
