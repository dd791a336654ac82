//! `corelane doctor`: what costs a host speed. It only reads, and needs no root.

mod counters;
mod kernel;
mod lanes;
mod network;
mod process;
mod watch;

use std::cmp::Reverse;

use serde::Serialize;

pub use watch::{Rates, Sample};

use super::machine::Machine;
use super::table::printable;
use super::tune::{self, Options, Step};

/// What to examine.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// NICs by name or bus address. None means those that were tuned, or all that are up.
    pub nics: Vec<String>,
    /// The workers' CPUs. None means those of the process.
    pub cpus: Vec<usize>,
    /// The server whose limits and sandbox count. `None` means this process.
    pub pid: Option<u32>,
}

/// Something that costs speed.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// A name for programs, which does not change.
    pub id: &'static str,
    /// What is wrong.
    pub title: String,
    /// What shows it.
    pub evidence: String,
    /// What others gained by curing it, on their hardware.
    pub published_gain: Option<&'static str>,
    /// What to do.
    pub cure: String,
    /// Sets the order: the published gain in percent, or where there is none, our guess at it.
    #[serde(skip)]
    weight: u32,
}

impl Finding {
    fn new(id: &'static str, weight: u32, title: impl Into<String>) -> Self {
        let (evidence, cure) = Default::default();
        Self { id, title: title.into(), evidence, published_gain: None, cure, weight }
    }

    fn evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }

    fn gain(self, gain: impl Into<Option<&'static str>>) -> Self {
        Self { published_gain: gain.into(), ..self }
    }

    fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: cure.into(), ..self }
    }
}

/// All that was found.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    version: u32,
    /// The CPUs that have, or would have, a worker.
    pub worker_cpus: Vec<usize>,
    /// The path from each queue to its workers.
    pub nics: Vec<lanes::Lanes>,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
}

/// The options that the host was tuned with, or else the defaults, narrowed to the target.
fn options(machine: &dyn Machine, target: &Target) -> Options {
    let mut options = tune::saved_options(machine.root()).ok().flatten().unwrap_or_default();
    options.steps.extend(Options::default().steps);
    if !target.nics.is_empty() {
        (options.nics, options.saved) = (target.nics.clone(), false);
    }
    if !target.cpus.is_empty() {
        (options.cpus, options.saved) = (target.cpus.clone(), false);
    }
    options
}

/// Examines a host.
///
/// # Errors
///
/// Its CPUs cannot be read, or a NIC, CPU or process that was named does not exist.
pub fn examine(machine: &dyn Machine, target: &Target) -> Result<Report, String> {
    let root = machine.root();
    let process = target.pid.map_or("self".to_owned(), |pid| pid.to_string());
    if target.pid.is_some() && !root.has(&format!("/proc/{process}/status")) {
        return Err(format!("there is no process {process}"));
    }
    let mut options = options(machine, target);
    options.steps.extend([Step::BusyPoll, Step::Routes]);
    let host = tune::inspect(machine, &options)?;
    let plan = tune::plan(&host, &options);

    let of_the_server = target.pid.filter(|_| target.cpus.is_empty());
    let workers =
        of_the_server.and_then(|pid| process::worker_cpus(root, pid)).unwrap_or(host.cpus);
    let mut report = Report {
        version: 1,
        nics: plan.nics.iter().map(|nic| lanes::trace(root, nic, &workers)).collect(),
        worker_cpus: workers,
        findings: Vec::new(),
        unchecked: plan.failures().map(ToString::to_string).collect(),
    };
    report.unchecked.extend(tune::saved_options(root).err());
    network::examine(&mut report, root, &plan);
    counters::examine(&mut report, machine, &plan.nics);
    kernel::examine(&mut report, machine);
    process::examine(&mut report, machine, &process);
    report.findings.sort_by_key(|finding| Reverse(finding.weight));
    Ok(report)
}

impl Report {
    /// The report for a terminal.
    pub fn to_text(&self) -> String {
        let mut text: String = self.nics.iter().map(|lanes| lanes.draw() + "\n").collect();
        if self.findings.is_empty() {
            text += "Nothing was found that costs this host speed.\n";
        }
        for (index, finding) in self.findings.iter().enumerate() {
            text += &format!("{:>2}. {}\n", index + 1, printable(&finding.title));
            text += &format!("    evidence:  {}\n", printable(&finding.evidence));
            text.extend(finding.published_gain.map(|gain| format!("    published: {gain}\n")));
            text += &format!("    cure:      {}\n\n", printable(&finding.cure));
        }
        text.extend(self.unchecked.iter().map(|why| format!("Not checked: {}\n", printable(why))));
        if self.findings.iter().any(|finding| finding.published_gain.is_some()) {
            text += "Published gains were measured by others, on their hardware.\n";
        }
        text
    }
}
