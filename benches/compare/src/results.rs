//! What a run found. This is the shape of results.json.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::binaries::WORKSPACE;
use crate::rig;
use crate::servers::{Server, Side};
use crate::workloads::Workload;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    version: u32,
    pub machine: Machine,
    pub rounds: u32,
    pub seconds: f64,
    pub sections: Vec<Section>,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cpus: usize,
    pub kernel: String,
    /// The load average over the minute before the run.
    pub load: f64,
    /// Of the checkout, if it is one.
    pub commit: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Section {
    pub workload: String,
    pub about: String,
    #[serde(default)]
    pub in_overview: bool,
    /// The share of all CPU time that the host of a virtual machine took meanwhile.
    pub stolen: f64,
    pub figures: Figures,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Figures {
    Cpu { against: Vec<String>, costs: Vec<Cost> },
    Memory { footprints: Vec<Footprint> },
    RoundTrip { trips: Vec<Trip> },
    Sweep { curves: Vec<Curve<SweepPoint>> },
    Latency { rate: u32, samples: u64, curves: Vec<Curve<Percentile>> },
    Ladder { workers: usize, shares_cpus: bool, rungs: Vec<Rung> },
    Overload { curves: Vec<Curve<Goodput>> },
    Storm { waits: Vec<StormWait> },
    OneConnection { uses: Vec<CoreUse> },
    Failed { why: String },
}

/// A server's CPU time for each request.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub server: String,
    pub side: Side,
    pub nanoseconds: Spread,
    /// Its cost over that of each server in the same run.
    pub over: BTreeMap<String, Spread>,
    /// The length of a body, in a workload that compresses.
    pub compressed_bytes: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Footprint {
    pub server: String,
    pub side: Side,
    pub bytes: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Trip {
    pub server: String,
    pub rates: Rates,
}

#[derive(Serialize, Deserialize)]
pub struct Curve<Point> {
    pub server: String,
    pub side: Side,
    pub points: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
pub struct SweepPoint {
    pub connections: usize,
    pub rates: Rates,
}

#[derive(Serialize, Deserialize)]
pub struct Percentile {
    pub percentile: f64,
    pub micros: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Goodput {
    /// The offered load, as a multiple of the capacity.
    pub load: f64,
    /// These two are in requests per second.
    pub capacity: f64,
    pub useful: f64,
}

#[derive(Serialize, Deserialize)]
pub struct StormWait {
    pub server: String,
    pub side: Side,
    pub median_millis: f64,
    pub worst_millis: Spread,
    /// Until every new client had its answer.
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct CoreUse {
    pub server: String,
    pub side: Side,
    pub per_second: Spread,
    pub cpus: Spread,
}

#[derive(Serialize, Deserialize)]
pub struct Rung {
    pub step: String,
    pub rates: Rates,
    pub busy_polled_packets: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Rates {
    pub per_second: Spread,
    pub p50_micros: f64,
    pub p99_micros: f64,
    /// How many CPUs the server kept busy.
    pub server_cpus: f64,
}

/// A figure over several rounds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Results {
    pub fn new(machine: Machine, rounds: u32, seconds: f64) -> Self {
        Self { version: VERSION, machine, rounds, seconds, sections: Vec::new() }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(json["version"] == VERSION, "its version is {}, not {VERSION}", json["version"]);
        Ok(serde_json::from_value(json)?)
    }

    pub fn add(&mut self, workload: &Workload, measured: Result<Figures>, stolen: f64) -> &Section {
        let figures =
            measured.unwrap_or_else(|error| Figures::Failed { why: format!("{error:#}") });
        let section = Section {
            workload: workload.name.into(),
            about: workload.about.into(),
            in_overview: workload.in_overview,
            stolen,
            figures,
        };
        self.sections.push_mut(section)
    }

    pub fn section(&self, workload: &str) -> Result<&Section> {
        let section = self.sections.iter().find(|it| it.workload == workload);
        section.with_context(|| format!("the run does not have the workload {workload}"))
    }

    pub fn failures(&self) -> Vec<&str> {
        let failed = self.sections.iter().filter(|it| matches!(it.figures, Figures::Failed { .. }));
        failed.map(|it| it.workload.as_str()).collect()
    }
}

impl Machine {
    pub fn read() -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find_map(|it| it.strip_prefix("model name")?.split_once(": "));
        let load = fs::read_to_string("/proc/loadavg")?;
        let describe = ["-C", WORKSPACE, "rev-parse", "--short", "HEAD"];
        Ok(Self {
            cpu: model.map_or(std::env::consts::ARCH, |it| it.1).into(),
            cpus: rig::allowed_cpus()?.len(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().into(),
            load: load.split(' ').next().unwrap_or_default().parse()?,
            commit: rig::output(rig::tool("git").args(describe)).ok().map(|it| it.trim().into()),
        })
    }
}

impl Goodput {
    /// The useful answers, in per cent of the capacity.
    pub fn percent(&self) -> f64 {
        100.0 * self.useful / self.capacity
    }
}

impl<Point> Curve<Point> {
    pub fn new(server: &Server) -> Self {
        Self { server: server.name.clone(), side: server.side(), points: Vec::new() }
    }
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, low: values[0], high: values[last] }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).median
}
