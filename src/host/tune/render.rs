//! A plan as text for people, and as JSON for programs.

use serde_json::{Map, Value, json};

use super::plan::{Plan, Setting, Skipped};
use super::step::{GAINS_NOTE, Step, Tier};
use crate::host::machine::HostError;
use crate::host::probe::cpulist::name_cpus;
use crate::host::text::{printable, table};

/// The whole plan, for a terminal.
pub fn plan_to_text(plan: &Plan) -> String {
    let mut text = format!("Tuning for {}", name_cpus(&plan.cpus));
    for (nic, slices) in plan.nics.iter().zip(&plan.layout) {
        let driver = nic.driver.as_deref().unwrap_or("virtual");
        let queues = if slices.len() == 1 { "queue" } else { "queues" };
        text += &format!(", {} ({driver}, {} {queues})", printable(&nic.name), slices.len());
    }
    text += "\nEach step lists its settings, as they are now and, after ->, as they would be.\n";
    for step in plan.steps() {
        text += &step_text(plan, step);
    }

    text += "\nAfterwards, give the server these variables:\n";
    for (name, value) in &plan.environment {
        text += &format!("  {name}={value}\n");
    }
    text += "  # Steering hands a connection to the server's thread on the CPU that gets its packets.\n";
    for note in plan.missing_nics.iter().chain(&plan.notes) {
        text += &format!("  # {}\n", printable(note));
    }
    if let Some(flags) = &plan.differs_from_saved {
        let flags = printable(flags);
        text += &format!(
            "\nThis differs from the saved options, which `apply` would replace: {flags}\n"
        );
    }
    let (changes, all) = (plan.changes().count(), plan.settings.len());
    let has_gain = |setting: &Setting| plan.published_gain(setting.step).is_some();
    if plan.changes().any(has_gain) {
        text += &format!("\n{GAINS_NOTE}");
    }
    text += &format!("\n{changes} of {all} settings would change. Nothing was changed.\n");
    if changes > 0 {
        text += "To change them, run this as root with `apply` in place of `plan`. \
                 `corelane tune revert` undoes that.\n";
    }
    text
}

fn step_text(plan: &Plan, step: Step) -> String {
    let row = |setting: &Setting| {
        let (present, wanted) = setting.shown();
        let label = setting.key.label(&plan.nics);
        match (setting.differs(), setting.key.resets_link()) {
            (false, _) => vec![label, present, "(stays)".to_owned()],
            (true, false) => vec![label, present, format!("-> {wanted}")],
            (true, true) => vec![label, present, format!("-> {wanted} (resets the link)")],
        }
    };
    let rows: Vec<_> =
        plan.settings.iter().filter(|setting| setting.step == step).map(row).collect();
    let mut text = format!("\n{step}: {}\n", step.reason());
    if !rows.is_empty() {
        let warning = if step.tier() == Tier::LowersSecurity { "LOWERS SECURITY: " } else { "" };
        text += &format!("  cost: {warning}{}\n", step.cost());
        let has_changes = plan.changes().any(|change| change.step == step);
        if let Some(gain) = plan.published_gain(step).filter(|_| has_changes) {
            text += &format!("  others saw: {gain}\n");
        }
        text += &table("    ", &rows);
    }
    for Skipped { subject, why, .. } in plan.skipped.iter().filter(|skipped| skipped.step == step) {
        let verb = if matches!(why, HostError::Failed(_)) { "cannot read" } else { "skipped" };
        let subject = subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default();
        text += &format!("    {}\n", printable(&format!("{verb}{subject}: {why}")));
    }
    text
}

/// The whole plan, with values as the kernel and ethtool spell them.
pub fn plan_to_json(plan: &Plan) -> Value {
    let nics = plan.nics.iter().zip(&plan.layout).map(|(nic, slices)| {
        let queues = slices.iter().map(|slice| {
            json!({ "irq_cpu": slice.irq(), "rps_cpus": slice.rps(), "xps_cpus": slice.xps() })
        });
        let queues: Vec<_> = queues.collect();
        json!({ "name": nic.name, "id": nic.id, "driver": nic.driver, "queues": queues })
    });
    let settings = plan.settings.iter().map(|setting| setting_to_json(plan, setting));
    let skipped = plan.skipped.iter().map(|Skipped { step, subject, why }| {
        let error = matches!(why, HostError::Failed(_));
        json!({ "step": step, "subject": subject, "why": why.to_string(), "error": error })
    });
    let environment = plan.environment.iter().map(|(name, value)| (name.to_string(), json!(value)));
    json!({
        "version": 1,
        "cpus": plan.cpus,
        "nics": nics.collect::<Vec<_>>(),
        "settings": settings.collect::<Vec<_>>(),
        "skipped": skipped.collect::<Vec<_>>(),
        "environment": environment.collect::<Map<_, _>>(),
        "notes": plan.missing_nics.iter().chain(&plan.notes).collect::<Vec<_>>(),
        "differs_from_saved": plan.differs_from_saved,
    })
}

/// One of a plan's settings, as `plan` and `check` show it to programs.
pub fn setting_to_json(plan: &Plan, setting: &Setting) -> Value {
    json!({
        "step": setting.step,
        "tier": setting.step.tier(),
        "setting": setting.key.label(&plan.nics),
        "key": setting.key,
        "present": setting.present,
        "wanted": setting.wanted,
        "differs": setting.differs(),
        "resets_link": setting.key.resets_link(),
        "reason": setting.step.reason(),
        "cost": setting.step.cost(),
        "published_gain": plan.published_gain(setting.step),
    })
}
