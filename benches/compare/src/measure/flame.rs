//! A flame graph of one server under load.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use inferno::collapse::{Collapse, perf};
use inferno::flamegraph;

use super::{Bench, turns};
use crate::rig::{self, Place};
use crate::servers::Server;
use crate::workloads::Workload;

/// Returns the SVG.
pub fn draw(bench: &Bench, workload: &Workload, server: &Server) -> Result<String> {
    let running = [bench.start(server, workload)?];
    let samples = bench.launcher.scratch().join("perf.data");
    // The software clock works in a virtual machine, and DWARF unwinds the binary as it ships.
    let mut record = rig::tool("perf");
    record
        .args("record --event cpu-clock --freq 997 --call-graph dwarf --no-buildid".split(' '))
        .arg(format!("--pid={}", running[0].pid()))
        .args(["--no-bpf-event", "--output"])
        .arg(&samples)
        // perf starts this once it has attached, and records until it ends.
        .args(["--", "sh", "-c", "echo; read -r _; true"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let place = Place::new(&running[0].place.namespace, bench.client_cpus()?)?;
    let mut recorder = place.confine(&mut record).spawn().context("cannot run perf")?;

    let attached = recorder.stdout.as_mut().context("perf has no pipe")?.read_exact(&mut [0]);
    let loaded = attached
        .context("perf did not start")
        .and_then(|()| turns::round(bench, &running, workload));
    // This closes the shell's input.
    let said = recorder.wait_with_output()?.stderr;
    let stacks = loaded
        .and_then(|_| collapse(&samples))
        .with_context(|| format!("perf record said: {}", String::from_utf8_lossy(&said).trim()))?;

    let mut options = flamegraph::Options::default();
    options.title = format!("{}: {}", server.name, workload.about);
    options.subtitle = Some("Kernel frames are orange".into());
    options.colors = flamegraph::Palette::Multi(flamegraph::color::MultiPalette::Java);
    let mut svg = Vec::new();
    flamegraph::from_reader(&mut options, &stacks[..], &mut svg)?;
    Ok(String::from_utf8(svg)?)
}

fn collapse(samples: &Path) -> Result<Vec<u8>> {
    let mut script = rig::tool("perf");
    script.args(["script", "--no-inline", "--fields", "comm,tid,time,event,ip,sym,dso", "--input"]);
    let text = rig::output(script.arg(samples))?;
    let mut options = perf::Options::default();
    options.annotate_kernel = true;
    let mut stacks = Vec::new();
    perf::Folder::from(options).collapse(text.as_bytes(), &mut stacks)?;
    ensure!(!stacks.is_empty(), "perf took no samples");
    Ok(stacks)
}
