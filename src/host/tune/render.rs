//! A plan as text for people, and as JSON for programs.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Map, Value, json};

use super::plan::{Plan, Setting, Skipped};
use super::step::{Step, Tier};
use crate::host::machine::HostError;
use crate::host::probe::cpulist::name_cpus;
use crate::host::text::{printable, table};

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "{}: {subject}: {}", self.step, self.why),
            None => write!(f, "{}: {}", self.step, self.why),
        }
    }
}

fn shown(setting: &Setting) -> (String, String) {
    let present = setting.present.as_ref().map(|value| setting.key.show(value));
    (present.unwrap_or("(new queue)".to_owned()), setting.key.show(&setting.wanted))
}

impl Plan {
    /// One change in one line: `eth0 rx ring: 1024 -> 4096`.
    pub fn line(&self, setting: &Setting) -> String {
        let (present, wanted) = shown(setting);
        format!("{}: {present} -> {wanted}", setting.key.label(&self.nics))
    }

    /// The steps that it has anything to say about, in order.
    pub(super) fn steps(&self) -> BTreeSet<Step> {
        self.settings.iter().map(|s| s.step).chain(self.skipped.iter().map(|s| s.step)).collect()
    }

    /// The whole plan, for a terminal.
    pub fn to_text(&self) -> String {
        let mut text = format!("Tuning for {}", name_cpus(&self.cpus));
        for (nic, slices) in self.nics.iter().zip(&self.layout) {
            let driver = nic.driver.as_deref().unwrap_or("virtual");
            let queues = if slices.len() == 1 { "queue" } else { "queues" };
            text += &format!(", {} ({driver}, {} {queues})", printable(&nic.name), slices.len());
        }
        text += "\n";
        for step in self.steps() {
            text += &self.step_text(step);
        }

        text += "\nServer settings for the result:\n";
        for (name, value) in &self.environment {
            text += &format!("  {name}={value}\n");
        }
        for note in self.missing_nics.iter().chain(&self.notes) {
            text += &format!("  # {}\n", printable(note));
        }
        if let Some(flags) = &self.differs_from_saved {
            let flags = printable(flags);
            text += &format!(
                "\nThis differs from the saved options, which `apply` would replace: {flags}\n"
            );
        }
        let (changes, all) = (self.changes().count(), self.settings.len());
        text + &format!("\n{changes} of {all} settings would change. Nothing was changed.\n")
    }

    fn step_text(&self, step: Step) -> String {
        let row = |setting: &Setting| {
            let (present, wanted) = shown(setting);
            let label = setting.key.label(&self.nics);
            match (setting.differs(), setting.key.resets_link()) {
                (false, _) => vec![label, present, "(as wanted)".to_owned()],
                (true, false) => vec![label, present, format!("-> {wanted}")],
                (true, true) => vec![label, present, format!("-> {wanted} (resets the link)")],
            }
        };
        let rows: Vec<_> = self.settings.iter().filter(|s| s.step == step).map(row).collect();
        let mut text = format!("\n{step}: {}\n", step.reason());
        if !rows.is_empty() {
            let warning =
                if step.tier() == Tier::LowersSecurity { "LOWERS SECURITY: " } else { "" };
            text += &format!("  cost: {warning}{}\n", step.cost());
            if let Some(gain) = self.published_gain(step) {
                text += &format!("  published: {gain}\n");
            }
            text += &table("    ", &rows);
        }
        for Skipped { subject, why, .. } in self.skipped.iter().filter(|s| s.step == step) {
            let verb = if matches!(why, HostError::Failed(_)) { "cannot read" } else { "skipped" };
            let subject = subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default();
            text += &format!("    {}\n", printable(&format!("{verb}{subject}: {why}")));
        }
        text
    }

    /// The whole plan, with values as the kernel and ethtool spell them.
    pub fn to_json(&self) -> Value {
        let nics = self.nics.iter().zip(&self.layout).map(|(nic, slices)| {
            let queues = slices.iter().map(|slice| {
                json!({ "irq_cpu": slice.irq(), "rps_cpus": slice.rps(), "xps_cpus": slice.xps() })
            });
            let queues: Vec<_> = queues.collect();
            json!({ "name": nic.name, "id": nic.id, "driver": nic.driver, "queues": queues })
        });
        let settings = self.settings.iter().map(|setting| self.setting_to_json(setting));
        let skipped = self.skipped.iter().map(|Skipped { step, subject, why }| {
            let error = matches!(why, HostError::Failed(_));
            json!({ "step": step, "subject": subject, "why": why.to_string(), "error": error })
        });
        let environment =
            self.environment.iter().map(|(name, value)| (name.to_string(), json!(value)));
        json!({
            "version": 1,
            "cpus": self.cpus,
            "nics": nics.collect::<Vec<_>>(),
            "settings": settings.collect::<Vec<_>>(),
            "skipped": skipped.collect::<Vec<_>>(),
            "environment": environment.collect::<Map<_, _>>(),
            "notes": self.missing_nics.iter().chain(&self.notes).collect::<Vec<_>>(),
            "differs_from_saved": self.differs_from_saved,
        })
    }

    /// One of its settings, as `plan` and `check` show it to programs.
    pub fn setting_to_json(&self, setting: &Setting) -> Value {
        json!({
            "step": setting.step,
            "tier": setting.step.tier(),
            "setting": setting.key.label(&self.nics),
            "key": setting.key,
            "present": setting.present,
            "wanted": setting.wanted,
            "differs": setting.differs(),
            "resets_link": setting.key.resets_link(),
            "reason": setting.step.reason(),
            "cost": setting.step.cost(),
            "published_gain": self.published_gain(setting.step),
        })
    }
}
