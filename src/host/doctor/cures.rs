//! The command that puts a step in force without dropping the options that the host has.

use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::tune::{CONFIG, Config, Options, Plan, Saved, Step};

pub(super) struct Cures<'a> {
    saved: Option<&'a Saved>,
    plan: &'a Plan,
    /// The options of the tuning file, if it has any.
    declared: Option<Options>,
    nics: Vec<Nic>,
}

impl<'a> Cures<'a> {
    pub fn new(root: &Root, saved: Option<&'a Saved>, file: Config, plan: &'a Plan) -> Self {
        let declared = (!file.is_empty()).then(|| file.options());
        Self { saved, plan, declared, nics: Nic::all(root) }
    }

    pub fn is_saved(&self, step: Step) -> bool {
        self.saved.is_some_and(|saved| saved.options.steps.contains(&step))
    }

    /// What to do so that `step` holds.
    pub fn apply(&self, step: Step) -> String {
        let in_use = self.saved.map(|saved| &saved.options).or(self.declared.as_ref());
        let mut options = in_use.cloned().unwrap_or_default();
        let is_declared = self.declared.as_ref().is_some_and(|it| it.same_as(&options, &self.nics));
        let is_chosen = !options.steps.insert(step);
        match self.saved {
            Some(saved) if is_chosen && saved.paused => "corelane tune resume".to_owned(),
            Some(_) if is_chosen => "corelane tune reapply".to_owned(),
            None if is_chosen => "corelane tune apply".to_owned(),
            _ if is_declared => format!("choose {step} in {CONFIG}, then: corelane tune apply"),
            _ => {
                // The flags have to give the saved options by themselves, whatever the file says.
                let no_file = if self.declared.is_some() { " --config /dev/null" } else { "" };
                format!("corelane tune apply{no_file} {}", options.to_flags(&self.nics))
            }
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
