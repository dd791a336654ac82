//! `corelane doctor`.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use corelane::internal::host::System;
use corelane::internal::host::doctor::{self, Finding, Sample, Target};

use crate::shared::{Cpus, HostArgs, Outcome, print};

const FOUND: u8 = 1;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// NICs, by name or PCI address [default: those that were tuned, or all that are up]
    #[arg(long, value_name = "NIC", value_delimiter = ',')]
    nic: Vec<String>,
    /// The workers' CPUs, such as 0-3,8 [default: those of --pid, or those that were tuned, or all]
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// Judge this running server's limits, sandbox and CPUs instead of this command's own
    #[arg(long)]
    pid: Option<u32>,
    /// How to write the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with 1 if there is a finding
    #[arg(long, conflicts_with = "watch")]
    strict: bool,
    /// Leave out the findings with these ids, such as mitigations,seccomp
    #[arg(long, value_name = "ID", value_delimiter = ',', conflicts_with = "watch")]
    #[arg(value_parser = PossibleValuesParser::new(Finding::ids()), hide_possible_values = true)]
    ignore: Vec<String>,
    /// Show packets, interrupts and drops per queue per second, and the EC2 allowance counters
    #[arg(long)]
    watch: bool,
    /// The time between readings
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    #[arg(requires = "watch")]
    interval: Duration,
    /// Stop after this many readings
    #[arg(long, value_name = "N", requires = "watch")]
    count: Option<u64>,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// For programs; with --watch, one line for each reading
    Json,
    /// Metrics for node_exporter's textfile collector
    Prometheus,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if interval < Duration::from_millis(10) {
        Err("the least is 10ms".to_owned())
    } else {
        Ok(interval)
    }
}

pub fn run(args: Args) -> Outcome {
    let host = args.host.open()?;
    let cpus = args.cpus.clone().unwrap_or_default().0;
    let target = Target { nics: args.nic.clone(), cpus, pid: args.pid };
    if args.watch {
        return watch(&host, &target, &args);
    }
    let mut report = doctor::examine(&host, &target)?;
    report.ignore(&args.ignore);
    print(&match args.format {
        Format::Text => report.to_text(),
        Format::Json => {
            serde_json::to_string_pretty(&report).map_err(|error| error.to_string())? + "\n"
        }
        Format::Prometheus => report.to_prometheus(),
    })?;
    Ok(ExitCode::from(if args.strict && !report.findings.is_empty() { FOUND } else { 0 }))
}

fn watch(host: &System, target: &Target, args: &Args) -> Outcome {
    if let Format::Prometheus = args.format {
        return Err("--watch has no --format prometheus, which gives totals; leave one out".into());
    }
    let mut earlier = Sample::take(host, target)?;
    let mut taken_at = Instant::now();
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        thread::sleep(args.interval);
        let sample = Sample::take(host, target)?;
        let now = Instant::now();
        let rates = sample.since(&earlier, now - taken_at);
        let text = match args.format {
            Format::Json => serde_json::to_string(&rates).map_err(|error| error.to_string())?,
            _ => rates.to_text(),
        };
        if !print(&(text + "\n"))? {
            break;
        }
        earlier = sample;
        taken_at = now;
    }
    Ok(ExitCode::SUCCESS)
}
