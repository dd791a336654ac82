//! A plan as a script that needs no corelane, for user data or an image.
//!
//! It runs on other hosts and in other boots than the one that was inspected. So it holds every
//! wanted value, not only those that differ here, and finds interrupts by name.

use super::access;
use super::key::{GRUB_DROP_IN, Key};
use super::plan::{Plan, Setting};
use super::step::Tier;
use crate::host::probe::irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::tools::qdisc::{self, Qdiscs};
use crate::host::text::{printable, quote};

/// The script's opening, and then one paragraph for each function that it may need.
const PRELUDE: &str = include_str!("prelude.sh");

/// Puts the opening and the functions that are called, directly or not, in front of `body`.
fn with_prelude(body: String) -> String {
    // A function calls only those above it.
    PRELUDE.trim_end().rsplit("\n\n").fold(body, |script, paragraph| {
        let defined = paragraph.lines().find_map(|line| line.strip_suffix("() {"));
        let is_called = |name| {
            let code = script.lines().filter(|line| !line.starts_with('#'));
            code.flat_map(|line| line.split([' ', '('])).any(|word| word == name)
        };
        if defined.is_none_or(is_called) { format!("{paragraph}\n\n{script}") } else { script }
    })
}

fn line<S: AsRef<str>>(function: &str, words: &[S]) -> String {
    let words: String = words.iter().map(|word| format!(" {}", quote(word.as_ref()))).collect();
    format!("{function}{words}\n")
}

/// The name of the interrupt behind an affinity, whether or not its queue exists yet.
fn interrupt_name(key: &Key, nics: &[Nic]) -> Option<String> {
    let Key::Affinity { queue, tx_only, .. } = key else { return None };
    let like = key.nic_among(nics)?.vectors.iter().find(|vector| vector.tx_only == *tx_only)?;
    Some(like.name.of_queue(*queue))
}

/// The plan as a POSIX shell script.
pub fn plan_to_shell(plan: &Plan) -> String {
    let comment = |text: String| format!("# {}\n", printable(&text));
    let mut script = String::new();
    for step in plan.steps() {
        script += &comment(format!("{step}: {}", step.reason()));
        let warning = if step.tier() == Tier::LowersSecurity { "LOWERS SECURITY: " } else { "" };
        script += &comment(format!("cost: {warning}{}", step.cost()));
        let settings = || plan.settings.iter().filter(|setting| setting.step == step);
        let mut names: Vec<_> =
            settings().filter_map(|setting| interrupt_name(&setting.key, &plan.nics)).collect();
        if !names.is_empty() {
            names.insert(0, irqbalance::DROP_IN.to_owned());
            script += &line("exempt", &names);
        }
        script.extend(settings().map(|setting| commands(plan, setting)));
        let skipped = plan.skipped.iter().filter(|skipped| skipped.step == step);
        script.extend(skipped.map(|skipped| comment(format!("skipped {skipped}"))));
        script += "\n";
    }
    script += "# Server settings for the result:\n";
    script.extend(plan.environment.iter().map(|(name, value)| comment(format!("{name}={value}"))));
    script.extend(plan.missing_nics.iter().chain(&plan.notes).cloned().map(comment));
    with_prelude(script + "\n[ \"$failures\" -eq 0 ]\n")
}

fn commands(plan: &Plan, Setting { key, wanted, at_least, .. }: &Setting) -> String {
    let nic = key.nic_among(&plan.nics).map_or("", |nic| &nic.name);
    if let Some(file) = key.file(nic) {
        return match at_least {
            Some(least) => line("raise", &[&least.to_string(), &file]),
            None => line("put", &[wanted, &file]),
        };
    }
    match key {
        Key::Affinity { .. } => interrupt_name(key, &plan.nics)
            .map(|name| line("pin", &[wanted, &name]))
            .unwrap_or_default(),
        Key::Qdisc { .. } => {
            // Not `wanted` itself, which may be a `noqueue` that only this host has by default.
            let qdiscs = Qdiscs::noqueue(wanted.starts_with("mq "));
            let tc: String = qdiscs.commands(nic).iter().map(|tc| line("run", tc)).collect();
            let Some(needed) = qdiscs.needs_default() else { return tc };
            let file = qdisc::DEFAULT;
            let before = line("put", &[needed, file]);
            format!("usual=$(cat {file})\n{before}{tc}put \"$usual\" {file}\n")
        }
        Key::GrubDropIn => {
            let folder = GRUB_DROP_IN.rsplit_once('/').map_or("/", |(folder, _)| folder);
            let put = line("put", &[wanted.trim_end(), GRUB_DROP_IN]);
            format!("run mkdir -p {folder}\n{put}run update-grub\n")
        }
        Key::Module { name } => line("unload", &[name]),
        _ => access::command(key, nic, wanted).map(|words| line("run", &words)).unwrap_or_default(),
    }
}
