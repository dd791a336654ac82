//! Runs every check on a host, and holds what they have found.

use std::cmp::Reverse;

use serde::Serialize;

use super::counters::{self, Counters};
use super::cures::Cures;
use super::finding::Finding;
use super::prometheus::{self, Tuning};
use super::target::Target;
use super::{conflicts, kernel, lanes, network, process};
use crate::host::machine::Machine;
use crate::host::text::printable;
use crate::host::tune::{self, Config, GAINS_NOTE, Options, Step};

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
    /// How many findings were left out on request.
    ignored: usize,
    /// The state of tuning, unless the host is not tuned.
    #[serde(skip)]
    tuning: Option<Tuning>,
    #[serde(skip)]
    counters: Counters,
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
    let journal = tune::saved(root);
    let saved = journal.clone().ok().flatten();
    let chosen = target.options(saved.as_ref());
    // Replies that leave by the wrong NIC are a fault whatever was chosen. Busy polling is a
    // trade-off, which is offered only to an operator who has not chosen a profile yet.
    let mut options = chosen.clone();
    options.steps.insert(Step::Routes);
    if saved.is_none() {
        options.steps.insert(Step::BusyPoll);
    }
    let host = tune::inspect(machine, &options)?;
    let plan = tune::plan(&host, &options);

    let server = target.pid.filter(|_| target.cpus.is_empty());
    let workers = server.and_then(|pid| process::worker_cpus(root, pid));
    let workers = workers.unwrap_or(host.cpus.clone());
    let is_chosen = |step: Step| chosen.steps.contains(&step);
    let mut report = Report {
        version: 1,
        nics: plan.nics.iter().map(|nic| lanes::trace(root, nic, &workers, &chosen)).collect(),
        worker_cpus: workers,
        findings: Vec::new(),
        ignored: 0,
        unchecked: plan.failures().map(ToString::to_string).collect(),
        tuning: saved.as_ref().map(|saved| Tuning {
            paused: saved.paused,
            drifted_settings: plan.changes().filter(|change| is_chosen(change.step)).count(),
            errors: plan.missing_nics.len()
                + plan.failures().filter(|failure| is_chosen(failure.step)).count(),
        }),
        counters: Counters::read(machine, &plan.nics),
    };
    let left_out: Vec<_> =
        (&Options::default().steps - &chosen.steps).into_iter().map(Step::name).collect();
    if !left_out.is_empty() {
        report
            .unchecked
            .push(format!("{}, which the saved options leave out", left_out.join(", ")));
    }
    if let Err(error) = journal {
        let title = "tuning's record (its journal) cannot be read, so nothing keeps the host tuned";
        let cure = "repair the journal, or remove it, reboot and tune again";
        report.findings.push(Finding::new("journal", 60, title).evidence(error).cure(cure));
    }

    let file = Config::load(root, None).unwrap_or_else(|error| {
        // The parser's message has several lines, which point at the fault.
        let first_line = error.lines().next().unwrap_or_default();
        report.unchecked.push(format!("{first_line}; `corelane tune plan` says more"));
        Config::default()
    });
    let cures = Cures::new(root, saved.as_ref(), file, target, &plan);
    let Report { nics, findings, unchecked, counters, worker_cpus, .. } = &mut report;
    let is_paused = saved.as_ref().is_some_and(|saved| saved.paused);
    findings.extend(network::findings(root, &host, &plan, &chosen, is_paused, &cures));
    findings.extend(conflicts::findings(root, &plan, &chosen));
    findings.extend(counters::findings(counters, root, &cures));
    unchecked.extend(counters.failures().map(|why| format!("EC2 allowances: {why}")));
    findings.extend(kernel::findings(machine, &cures));
    findings.extend(process::findings(machine, &process, worker_cpus.len()));
    findings.extend(lanes::findings(nics, findings, &cures));
    findings.sort_by_key(|finding| Reverse(finding.weight()));
    Ok(report)
}

impl Report {
    /// Leaves out the findings with these ids.
    pub fn ignore(&mut self, ids: &[String]) {
        let all = self.findings.len();
        self.findings.retain(|finding| !ids.iter().any(|id| id == finding.id));
        self.ignored += all - self.findings.len();
    }

    /// The state of tuning, the findings and the counters, as metrics.
    pub fn to_prometheus(&self) -> String {
        prometheus::page(self.tuning, &self.findings, &self.counters)
    }

    /// The report for a terminal.
    pub fn to_text(&self) -> String {
        let mut text = String::from(if self.nics.is_empty() { "" } else { lanes::INTRODUCTION });
        text.extend(self.nics.iter().map(|lanes| lanes.draw() + "\n"));
        if self.findings.is_empty() && self.ignored == 0 {
            text += "Nothing was found that costs this host speed.\n";
        } else if self.ignored > 0 {
            text += &format!("Findings that were ignored: {}\n", self.ignored);
        }
        if !self.findings.is_empty() {
            text += "What costs speed under heavy load, the most first. The word in brackets is \
                     for --ignore.\n\n";
        }
        for (index, finding) in self.findings.iter().enumerate() {
            text += &format!("{:>2}. {} [{}]\n", index + 1, printable(&finding.title), finding.id);
            text += &format!("    found:      {}\n", printable(&finding.evidence));
            if let Some(gain) = finding.published_gain {
                text += &format!("    others saw: {gain}\n");
            }
            text += &format!("    to fix it:  {}\n\n", printable(&finding.cure));
        }
        text.extend(self.unchecked.iter().map(|why| format!("Not checked: {}\n", printable(why))));
        if self.findings.iter().any(|finding| finding.published_gain.is_some()) {
            text += GAINS_NOTE;
        }
        if self.findings.iter().any(|finding| finding.cure.contains("corelane tune apply")) {
            text += "`corelane tune plan` shows all that `apply` would change, and what that costs. \
                     `apply` needs root.\n";
        }
        text
    }
}
