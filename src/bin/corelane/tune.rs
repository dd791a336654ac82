//! `corelane tune`.

use std::process::ExitCode;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Subcommand, ValueEnum};
use corelane::internal::host::tune::{self, Event, JOURNAL, Options, Plan, Profile, Step, Totals};
use corelane::internal::host::{Machine, System};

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
        choice: Choice,
        /// How to write the plan
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Make the changes, after writing the old values to a journal
    Apply(Choice),
    /// Exit with 0 if the host matches the plan, 1 if it has drifted, and 2 on an error
    ///
    /// Without options, the plan is that of the last `apply`.
    Check(Choice),
    /// Restore the old values, and remove the journal
    Revert,
    /// Repeat the last `apply`, unless it was reverted; the systemd units run this
    Reapply,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// For programs
    Json,
    /// A stand-alone script, for user data or an image
    Shell,
}

#[derive(Debug, clap::Args)]
struct Choice {
    /// NICs, by name or PCI address [default: every physical NIC that is up]
    #[arg(long, value_name = "NIC", value_delimiter = ',')]
    nic: Vec<String>,
    /// The CPUs that take queues, such as 0-3,8 [default: all that are not isolated]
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

impl Choice {
    fn is_empty(&self) -> bool {
        let no_steps = [&self.with, &self.only, &self.skip].iter().all(|steps| steps.is_empty());
        no_steps && self.nic.is_empty() && self.cpus.is_none() && self.profile.is_none()
    }

    fn options(self) -> Options {
        let steps =
            Options::new(self.profile.unwrap_or_default(), &self.only, &self.with, &self.skip);
        Options { nics: self.nic, cpus: self.cpus.unwrap_or_default().0, ..steps }
    }
}

pub fn run(args: Args) -> Outcome {
    let host = args.host.open()?;
    match args.action {
        Action::Plan { choice, format } => {
            let plan = plan(&host, &choice.options())?;
            print(&match format {
                Format::Text => plan.to_text(),
                Format::Json => format!("{:#}\n", plan.to_json()),
                Format::Shell => plan.to_shell(),
            })?;
            plan.failures().for_each(|hole| complain(&format!("warning: left out {hole}")));
            Ok(ExitCode::SUCCESS)
        }
        Action::Apply(choice) => {
            let totals = tune::apply(&host, &choice.options(), &mut show)?;
            finish(totals, "`corelane tune revert` restores the old values")
        }
        Action::Check(choice) => check(&host, choice),
        Action::Revert => match tune::revert(&host, &mut show)? {
            Some(totals) if totals.failed > 0 => {
                let journal = host.root().path(JOURNAL);
                finish(totals, &format!("run it again, or remove {} to give up", journal.display()))
            }
            Some(totals) => finish(totals, "the host is as it was"),
            None => print("there is no journal, so nothing to revert\n").map(|_| ExitCode::SUCCESS),
        },
        Action::Reapply => {
            // It runs every minute, so it speaks only of news.
            let mut news = |event| {
                if !matches!(event, Event::Skipped(_)) {
                    show(event)
                }
            };
            let failed = tune::reapply(&host, &mut news)?.is_some_and(|totals| totals.failed > 0);
            Ok(ExitCode::from(if failed { ERROR } else { 0 }))
        }
    }
}

fn plan(host: &System, options: &Options) -> Result<Plan, String> {
    Ok(tune::plan(&tune::inspect(host, options)?, options))
}

fn check(host: &System, choice: Choice) -> Outcome {
    let saved = tune::saved_options(host.root())?.filter(|_| choice.is_empty());
    let plan = plan(host, &saved.unwrap_or_else(|| choice.options()))?;
    for setting in plan.changes() {
        print(&format!("drift    {}: {}\n", setting.step, plan.line(setting)))?;
    }
    plan.failures().for_each(|hole| complain(&format!("cannot check {hole}")));
    let (drifted, all) = (plan.changes().count(), plan.settings.len());
    print(&format!("{} of {all} settings match the plan\n", all - drifted))?;
    Ok(ExitCode::from(match (plan.failures().count(), drifted) {
        (0, 0) => 0,
        (0, _) => DRIFT,
        _ => ERROR,
    }))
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

fn finish(Totals { changed, skipped, failed }: Totals, advice: &str) -> Outcome {
    print(&format!("{changed} changed, {skipped} skipped, {failed} failed; {advice}\n"))?;
    Ok(ExitCode::from(if failed > 0 { ERROR } else { 0 }))
}
