//! A report in Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;

use super::counters::{Counters, NicCounters};
use super::finding::Finding;

/// How a tuned host stands against its saved options.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub paused: bool,
    pub drifted_settings: usize,
    /// The NICs that are missing and the settings that cannot be read.
    pub errors: usize,
}

/// The label pairs of one sample, and its value.
type Sample<'a> = (Vec<(&'static str, &'a str)>, u64);

#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds a metric, unless it has no sample. A name that ends with `_total` is a counter's.
    fn add(&mut self, name: &str, help: &str, samples: Vec<Sample<'_>>) {
        if samples.is_empty() {
            return;
        }
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP corelane_{name} {help}\n# TYPE corelane_{name} {kind}\n");
        for (labels, value) in samples {
            let pairs: Vec<_> =
                labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
            let labels =
                if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
            self.0 += &format!("corelane_{name}{labels} {value}\n");
        }
    }

    fn add_one(&mut self, name: &str, help: &str, value: u64) {
        self.add(name, help, vec![(Vec::new(), value)]);
    }
}

fn escape(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// The state of tuning, the findings and the counters, as metrics.
pub(super) fn page(tuning: Option<Tuning>, findings: &[Finding], counters: &Counters) -> String {
    let mut page = Page::default();
    page.add_one(
        "tune_applied",
        "1 if the host has saved tuning options.",
        tuning.is_some().into(),
    );
    if let Some(tuning) = tuning {
        page.add_one("tune_paused", "1 while tuning is paused.", tuning.paused.into());
        let help = "Settings that differ from the saved options.";
        page.add_one("tune_drifted_settings", help, tuning.drifted_settings as u64);
        let help = "NICs that are missing, and settings that cannot be read.";
        page.add_one("tune_errors", help, tuning.errors as u64);
    }

    let mut counts = BTreeMap::<&str, u64>::new();
    for finding in findings {
        *counts.entry(finding.id).or_default() += 1;
    }
    let findings = counts.into_iter().map(|(id, count)| (vec![("id", id)], count));
    page.add("doctor_findings", "Findings of `corelane doctor`.", findings.collect());

    add_nic_counters(&mut page, &counters.nics);
    let help = "Packets dropped from a CPU's full backlog.";
    page.add_one("softnet_dropped_total", help, counters.softnet_dropped);
    let overflows =
        counters.listen_overflows.iter().map(|&(name, count)| (vec![("counter", name)], count));
    let help = "Connections that found a listener's queue full.";
    page.add("listen_overflows_total", help, overflows.collect());
    page.0
}

fn add_nic_counters(page: &mut Page, nics: &[NicCounters]) {
    let mut dropped = Vec::new();
    let mut exceeded = Vec::new();
    let mut resets = Vec::new();
    let mut trackable = Vec::new();
    for counters in nics {
        let nic = ("nic", counters.nic.name.as_str());
        for (name, count) in counters.dropped {
            dropped.push((vec![nic, ("counter", name)], count));
        }
        for (name, count) in counters.allowances() {
            exceeded.push((vec![nic, ("allowance", name)], count));
        }
        if let Some(count) = counters.resets() {
            resets.push((vec![nic], count));
        }
        if let Some(&count) = counters.driver.get("conntrack_allowance_available") {
            trackable.push((vec![nic], count));
        }
    }
    page.add("nic_dropped_total", "Packets that arrived and were not delivered.", dropped);
    page.add("nic_allowance_exceeded_total", "Packets over an allowance of EC2's.", exceeded);
    page.add("nic_resets_total", "Resets of the device by its driver.", resets);
    let help = "Connections that EC2 can still track.";
    page.add("nic_conntrack_allowance_available", help, trackable);
}
