//! `corelane tune`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Subcommand, ValueEnum};
use corelane::internal::host::tune::{
    self, CONFIG, Config, Event, JOURNAL, Options, Plan, Profile, Step, Totals,
};
use corelane::internal::host::{Machine, Nic, System};
use serde::Serialize;
use serde_json::json;

use crate::shared::{Cpus, ERROR, HostArgs, Outcome, complain, print};

const DRIFT: u8 = 1;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show what would change, why, and at what cost; needs no root
    Plan {
        #[command(flatten)]
        flags: Flags,
        /// How to write the plan
        #[arg(long, value_enum, default_value_t)]
        format: PlanFormat,
    },
    /// Make the changes, after writing the old values to a journal
    Apply {
        #[command(flatten)]
        flags: Flags,
        /// How to write the result
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Exit with 0 if the host matches the plan, 1 if it has drifted, and 2 on an error
    ///
    /// Without options, the plan is that of the last `apply`.
    Check {
        #[command(flatten)]
        flags: Flags,
        /// How to write the result
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Restore the old values, and remove the journal
    Revert,
    /// Repeat the last `apply`, unless it was reverted or paused; the systemd units run this
    Reapply,
    /// Stop `reapply` from undoing changes made by hand, until `resume`, `apply` or a reboot
    Pause,
    /// Let `reapply` restore the tuning again
    Resume,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum PlanFormat {
    /// For people
    #[default]
    Text,
    /// For programs
    Json,
    /// A stand-alone script, for user data or an image
    Shell,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// For programs
    Json,
}

#[derive(Debug, clap::Args)]
struct Flags {
    /// A TOML file with these options; flags win over it [default: /etc/corelane/tune.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// NICs, by name or PCI address [default: every physical NIC that is up]
    #[arg(long, value_name = "NIC", value_delimiter = ',')]
    nic: Vec<String>,
    /// The CPUs that take queues, such as 0-3,8 [default: all that are not set aside]
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// The steps to start from [default: safe]
    #[arg(long, value_parser = profile())]
    profile: Option<Profile>,
    /// Add these steps
    #[arg(long, value_name = "STEP", value_delimiter = ',', value_parser = step())]
    with: Vec<Step>,
    /// Start from these steps instead of the profile's
    #[arg(long, value_name = "STEP", value_delimiter = ',', value_parser = step())]
    #[arg(hide_possible_values = true)]
    only: Vec<Step>,
    /// Leave these steps out
    #[arg(long, value_name = "STEP", value_delimiter = ',', value_parser = step())]
    #[arg(hide_possible_values = true)]
    skip: Vec<Step>,
}

fn profile() -> impl TypedValueParser<Value = Profile> {
    let values = [
        PossibleValue::new("safe").help("Steps that suit any server"),
        PossibleValue::new("benchmark").help("Those, and steps that give something up for speed"),
    ];
    let choose = |name: String| if name == "safe" { Profile::Safe } else { Profile::Benchmark };
    PossibleValuesParser::new(values).map(choose)
}

fn step() -> impl TypedValueParser<Value = Step> {
    let values = Step::ALL.iter().map(|step| PossibleValue::new(step.name()).help(step.reason()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Step>())
}

impl Flags {
    fn as_config(&self) -> Config {
        Config {
            nic: self.nic.clone(),
            cpus: self.cpus.clone().unwrap_or_default().0,
            profile: self.profile,
            only: self.only.clone(),
            with: self.with.clone(),
            skip: self.skip.clone(),
        }
    }

    fn is_empty(&self) -> bool {
        self.config.is_none() && self.as_config().is_empty()
    }

    /// The options of the flags and the tuning file together.
    fn options(&self, host: &System) -> Result<Options, String> {
        let file = Config::load(host.root(), self.config.as_deref())?;
        Ok(self.as_config().over(file).options())
    }
}

pub fn run(args: Args) -> Outcome {
    let host = args.host.open()?;
    match args.action {
        Action::Plan { flags, format } => show_plan(&host, &flags, format),
        Action::Apply { flags, format } => apply(&host, &flags, format),
        Action::Check { flags, format } => check(&host, &flags, format),
        Action::Revert => revert(&host),
        Action::Reapply => reapply(&host),
        Action::Pause => {
            set_paused(&host, true, "paused until `corelane tune resume`, `apply` or a reboot")
        }
        Action::Resume => {
            set_paused(&host, false, "resumed; the next `reapply` restores the tuning")
        }
    }
}

fn plan(host: &System, options: &Options) -> Result<Plan, String> {
    Ok(tune::plan(&tune::inspect(host, options)?, options))
}

fn show_plan(host: &System, flags: &Flags, format: PlanFormat) -> Outcome {
    let plan = plan(host, &flags.options(host)?)?;
    print(&match format {
        PlanFormat::Text => tune::plan_to_text(&plan),
        PlanFormat::Json => format!("{:#}\n", tune::plan_to_json(&plan)),
        PlanFormat::Shell => tune::plan_to_shell(&plan),
    })?;
    for failure in plan.failures() {
        complain(&format!("warning: left out {failure}"));
    }
    Ok(ExitCode::SUCCESS)
}

/// The events of an `apply`, for programs.
#[derive(Default, Serialize)]
struct Applied {
    version: u32,
    changed: Vec<String>,
    skipped: Vec<String>,
    warnings: Vec<String>,
    failed: Vec<String>,
}

fn apply(host: &System, flags: &Flags, format: Format) -> Outcome {
    let options = flags.options(host)?;
    if let Format::Text = format {
        let totals = tune::apply(host, &options, &mut show)?;
        return finish(totals, "`corelane tune revert` restores the old values");
    }
    let mut applied = Applied { version: 1, ..Applied::default() };
    let totals = tune::apply(host, &options, &mut |event| {
        // These go to standard error at once, since a warning comes before the link resets.
        if matches!(event, Event::Warning(_) | Event::Failed(_)) {
            show(event.clone());
        }
        match event {
            Event::Changed(what) => applied.changed.push(what),
            Event::Skipped(what) => applied.skipped.push(what),
            Event::Warning(what) => applied.warnings.push(what),
            Event::Failed(what) => applied.failed.push(what),
        }
    })?;
    print(&format!("{:#}\n", json!(applied)))?;
    Ok(status(totals))
}

fn check(host: &System, flags: &Flags, format: Format) -> Outcome {
    let saved = tune::saved(host.root())?;
    let paused = saved.as_ref().is_some_and(|saved| saved.paused);
    let mut warnings = Vec::new();
    if paused {
        warnings.push("tuning is paused; `corelane tune resume` ends that".to_owned());
    }
    let options = match saved.filter(|_| flags.is_empty()) {
        Some(saved) => {
            warnings.extend(compare_with_file(host, &saved.options));
            saved.options
        }
        None => flags.options(host)?,
    };
    let plan = plan(host, &options)?;
    warnings.extend(plan.offline_cpus.clone());
    let mut errors = plan.missing_nics.clone();
    errors.extend(plan.failures().map(ToString::to_string));
    let status = if !errors.is_empty() {
        ERROR
    } else if plan.changes().next().is_some() {
        DRIFT
    } else {
        0
    };

    for warning in &warnings {
        complain(&format!("warning: {warning}"));
    }
    for error in &errors {
        complain(&format!("cannot check: {error}"));
    }
    let all = plan.settings.len();
    match format {
        Format::Text => {
            for setting in plan.changes() {
                print(&format!("drift    {}: {}\n", setting.step, plan.line(setting)))?;
            }
            let doubt = if errors.is_empty() { "" } else { ", but others could not be checked" };
            let matching = all - plan.changes().count();
            print(&format!("{matching} of {all} settings match the plan{doubt}\n"))?;
        }
        Format::Json => {
            let drift: Vec<_> =
                plan.changes().map(|setting| tune::setting_to_json(&plan, setting)).collect();
            let result = json!({
                "version": 1,
                "matches": status == 0,
                "paused": paused,
                "settings": all,
                "drift": drift,
                "warnings": warnings,
                "errors": errors,
            });
            print(&format!("{result:#}\n"))?;
        }
    }
    Ok(ExitCode::from(status))
}

/// A warning if the tuning file declares other options than the saved ones.
fn compare_with_file(host: &System, saved: &Options) -> Option<String> {
    let file = match Config::load(host.root(), None) {
        Ok(file) => file,
        Err(error) => return Some(error),
    };
    let nics = Nic::all(host.root());
    let differs = !file.is_empty() && !file.options().same_as(saved, &nics);
    differs.then(|| format!("{CONFIG} differs from the saved options, {}", saved.to_flags(&nics)))
}

fn revert(host: &System) -> Outcome {
    match tune::revert(host, &mut show)? {
        Some(totals) if totals.failed > 0 => {
            let journal = host.root().path(JOURNAL);
            finish(totals, &format!("run it again, or remove {} to give up", journal.display()))
        }
        Some(totals) => finish(totals, "the host is as it was"),
        None => print("there is no journal, so nothing to revert\n").map(|_| ExitCode::SUCCESS),
    }
}

fn reapply(host: &System) -> Outcome {
    // This runs every minute, so it leaves out what it skips every time.
    let mut show_news = |event| {
        if !matches!(event, Event::Skipped(_)) {
            show(event)
        }
    };
    Ok(status(tune::reapply(host, &mut show_news)?.unwrap_or_default()))
}

fn set_paused(host: &System, paused: bool, done: &str) -> Outcome {
    let is_tuned = tune::set_paused(host, paused, &mut show)?;
    let said = if is_tuned { done } else { "the host is not tuned, so `reapply` does nothing" };
    print(&format!("{said}\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// A link that resets may take the terminal with it, and the run must go on regardless.
fn show(event: Event) {
    match event {
        Event::Changed(what) => drop(print(&format!("changed  {what}\n"))),
        Event::Skipped(what) => drop(print(&format!("skipped  {what}\n"))),
        Event::Warning(what) => complain(&format!("warning: {what}")),
        Event::Failed(what) => complain(&format!("failed: {what}")),
    }
}

fn finish(totals: Totals, advice: &str) -> Outcome {
    let Totals { changed, skipped, failed } = totals;
    print(&format!("{changed} changed, {skipped} skipped, {failed} failed; {advice}\n"))?;
    Ok(status(totals))
}

fn status(totals: Totals) -> ExitCode {
    ExitCode::from(if totals.failed > 0 { ERROR } else { 0 })
}
